"""The optimizers that `--optimizer` names, and updating many tensors in one call."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from gluon_mp.base.errors import UserError

# These keep state, or draw noise, once per call and not per replica.
DIVERGING = (mx.optimizer.Nadam, mx.optimizer.SGLD, mx.optimizer.LBSGD)
# MXNet's test stubs, and one for matrices only.
_NOT_GENERAL = {"test", "ccsgd", "groupadagrad"}
# The most tensors that `multi_adamw_update` takes. `multi_sgd_update` takes a few more.
_AT_ONCE = 50


class _Step(NamedTuple):
    """One tensor's update: w = (1 - shrink) w - rate m / (sqrt(v) + epsilon)."""

    weight: NDArray
    grad: NDArray
    mean: NDArray
    variance: NDArray
    rate: float
    epsilon: float
    shrink: float
    penalty: float  # Times the weight, added to the gradient.


class Adam(mx.optimizer.Adam):
    """MXNet's Adam, which also takes lists of tensors if `aggregate_num` is set."""

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        if not isinstance(index, tuple | list):
            super().update_multi_precision(index, weight, grad, state)
        elif weight[0].dtype == np.float32 and not any(map(_is_sparse, grad)):
            self._update_together(self._steps(index, weight, grad, state))
        else:
            for one in zip(index, weight, grad, state):
                super().update_multi_precision(*one)

    def update(self, index: int, weight: NDArray, grad: NDArray, state: Any) -> None:
        self._update_alone(*self._steps([index], [weight], [grad], [state]))

    def _coefficients(self, rate: float, decay: float, count: int) -> tuple[float, ...]:
        """The last four fields of a `_Step`."""
        correction = math.sqrt(1 - self.beta2**count) / (1 - self.beta1**count)
        return rate * correction, self.epsilon, 0.0, decay

    def _steps(self, indices: Sequence[int], weights: Any, grads: Any, states: Any) -> list[_Step]:
        self._update_count(indices)
        counts = [self._index_update_count[index] for index in indices]
        settings = list(zip(self._get_lrs(indices), self._get_wds(indices), counts))
        known = {setting: self._coefficients(*setting) for setting in set(settings)}
        return [
            _Step(weight, grad, *state, *known[setting])
            for weight, grad, state, setting in zip(weights, grads, states, settings)
        ]

    def _update_alone(self, step: _Step) -> None:
        """On CPUs, this takes less than half the time of `adamw_update`."""
        weight = step.weight
        if step.shrink:
            weight *= 1 - step.shrink
        mx.nd.adam_update(
            *step[:4],
            out=weight,
            lr=step.rate,
            wd=step.penalty,
            epsilon=step.epsilon,
            rescale_grad=self.rescale_grad,
            lazy_update=self.lazy_update,
            **self._shared_settings(),
        )

    def _update_together(self, steps: list[_Step]) -> None:
        if penalized := [step for step in steps if step.penalty]:
            mx.nd.multi_sgd_update(  # With the roles swapped, it adds weights to gradients.
                *(array for step in penalized for array in (step.grad, step.weight)),
                out=[step.grad for step in penalized],
                num_weights=len(penalized),
                lrs=[-step.penalty / self.rescale_grad for step in penalized],
                wds=[0] * len(penalized),
            )
        rescale = mx.nd.full(1, self.rescale_grad, steps[0].weight.context)
        for epsilon in {step.epsilon for step in steps}:
            alike = [step for step in steps if step.epsilon == epsilon]
            weights, grads, means, variances, rates, _, shrinks, _ = zip(*alike)
            mx.nd.contrib.multi_adamw_update(
                *(weights, grads, means, variances, rescale),
                out=weights,
                lrs=rates,
                wds=shrinks,
                etas=[1] * len(alike),
                epsilon=epsilon,
                **self._shared_settings(),
            )

    def _shared_settings(self) -> dict[str, float]:
        return {"beta1": self.beta1, "beta2": self.beta2, "clip_gradient": self.clip_gradient or -1}


class AdamW(Adam):
    """Adam with decoupled weight decay. Without bias correction it is GluonNLP's BERTAdam."""

    def __init__(self, *, bias_correction: bool, **settings: Any) -> None:
        super().__init__(**settings)
        self._bias_correction = bias_correction

    def _coefficients(self, rate: float, decay: float, count: int) -> tuple[float, ...]:
        if not self._bias_correction:
            return rate, self.epsilon, rate * decay, 0.0
        root = math.sqrt(1 - self.beta2**count)
        return rate * root / (1 - self.beta1**count), self.epsilon * root, rate * decay, 0.0


def create_optimizer(name: str, *, wd: float = 0.0, **adam: float) -> mx.optimizer.Optimizer:
    """`adam` holds the settings that only Adam and its variants take. The loop sets the rate."""
    name = name.lower()
    if name in ("adamw", "bertadam"):
        return AdamW(bias_correction=name == "adamw", wd=wd, **adam)
    if name == "adam":
        return Adam(wd=wd, **adam)
    stock = {n for n, kind in mx.optimizer.Optimizer.opt_registry.items() if kind not in DIVERGING}
    known = sorted({*stock, "adamw", "bertadam"} - _NOT_GENERAL)
    if name not in known:
        raise UserError(f"--optimizer {name} is not one of {', '.join(known)}.")
    return mx.optimizer.create(name, wd=wd, **(adam if name == "lamb" else {}))


def aggregate(optimizer: mx.optimizer.Optimizer) -> None:
    """Make an optimizer update many tensors per call, if it can. Call it before the Trainer.

    That spares the host, which is what GPUs wait for. On CPUs these operators are the slower ones.
    A user's subclass may expect one tensor at a time, so it is left as it is.
    """
    kind = type(optimizer)
    if kind is mx.optimizer.Adam:
        optimizer.__class__ = Adam  # Not a copy, because its owner may go on setting its rate.
    is_gluonnlps = (kind.__module__, kind.__name__) == ("gluonnlp.optimizer.bert_adam", "BERTAdam")
    if is_gluonnlps or kind in (mx.optimizer.Adam, mx.optimizer.SGD, Adam, AdamW):
        optimizer.aggregate_num = _AT_ONCE  # LAMB is at its limit already.


def _is_sparse(array: NDArray) -> bool:
    return isinstance(array, mx.nd.sparse.BaseSparseNDArray)
