"""The rules of Adam's variants, and their update of one tensor. grouped.py updates many."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import mxnet as mx
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private
from gluon_mp.base.portable import power
from gluon_mp.ops.norm import global_norm


class Step(NamedTuple):
    """One tensor's update: w = (1 - shrink) w - rate m / (sqrt(v) + epsilon)."""

    rate: float
    epsilon: float
    shrink: float = 0.0
    penalty: float = 0.0  # Times the weight, added to the gradient.


class AdamW(mx.optimizer.Adam):
    """Adam with decoupled weight decay. Without bias correction it is GluonNLP's BERTAdam."""

    def __init__(self, *, bias_correction: bool, **settings: Any) -> None:
        super().__init__(**settings)
        self.bias_correction = bias_correction

    def update(self, index: int, weight: NDArray, grad: NDArray, state: Any) -> None:
        """On CPUs, this takes less than half the time of `adamw_update`."""
        (step,) = next_steps(self, [index])
        if step.shrink:
            weight *= 1 - step.shrink
        own = {"lr": step.rate, "epsilon": step.epsilon, "rescale_grad": self.rescale_grad}
        mx.nd.adam_update(
            weight, grad, *state, out=weight, lazy_update=self.lazy_update, **own, **moments(self)
        )


class LAMB(AdamW):
    """AdamW in which a matrix's step is the rate times its own norm (You et al. 2020).

    Biases and norms take AdamW's step. A bias whose gradient is only rounding noise, as that of
    attention's keys is, would otherwise move by a full step in a direction set by the hardware.
    """

    def __init__(self, *, epsilon: float = 1e-6, **settings: Any) -> None:
        super().__init__(bias_correction=True, epsilon=epsilon, **settings)

    def update(self, index: int, weight: NDArray, grad: NDArray, state: Any) -> None:
        """With our own norms, since MXNet's are 2.7% low on CPUs for BERT's embeddings."""
        if weight.ndim == 1:
            super().update(index, weight, grad, state)
            return
        ((rate, decay, count),) = mxnet_private.count_step(self, [index])
        own = {"epsilon": self.epsilon, "rescale_grad": self.rescale_grad, "t": count, "wd": decay}
        step = mx.nd.lamb_update_phase1(weight, grad, *state, **own, **moments(self))
        size, length = global_norm([weight]), global_norm([step])
        mx.nd.sgd_update(
            weight, step, lr=rate * (size / length if size and length else 1), out=weight
        )


def rule(adam: mx.optimizer.Adam, rate: float, decay: float, count: int) -> Step:
    """The step number `count` of MXNet's Adam, or of AdamW."""
    root, mean = math.sqrt(1 - power(adam.beta2, count)), 1 - power(adam.beta1, count)
    if not isinstance(adam, AdamW):
        return Step(rate * (root / mean), adam.epsilon, penalty=decay)
    if adam.bias_correction:
        return Step(rate * root / mean, adam.epsilon * root, shrink=rate * decay)
    return Step(rate, adam.epsilon, shrink=rate * decay)


def next_steps(adam: mx.optimizer.Adam, indices: Sequence[int]) -> list[Step]:
    """Count a step for each of these parameters, and return it."""
    settings = mxnet_private.count_step(adam, indices)
    known = {setting: rule(adam, *setting) for setting in set(settings)}
    return [known[setting] for setting in settings]


def moments(adam: mx.optimizer.Adam) -> dict[str, float]:
    """The settings by which MXNet's operators take a gradient into its moments."""
    return {"beta1": adam.beta1, "beta2": adam.beta2, "clip_gradient": adam.clip_gradient or -1}
