"""Adam and its variants, which update one tensor or many in a call."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private
from gluon_mp.core.clipping import global_norm
from gluon_mp.ops.kernels import Operator

# The most tensors that `multi_lamb_update` takes. Adam's and SGD's operators take a few more.
AT_ONCE = 45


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

    kernel: Operator | None = None  # See `use_kernel`.

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        if not isinstance(index, tuple | list):
            super().update_multi_precision(index, weight, grad, state)
        elif weight[0].dtype == np.float32 and set(map(type, grad)) == {NDArray}:  # Not sparse.
            together = self._update_in_one_pass if self.kernel else self._update_together
            together(weight, grad, state, self._advance(index))
        else:
            for one in zip(index, weight, grad, state):
                super().update_multi_precision(*one)

    def update(self, index: int, weight: NDArray, grad: NDArray, state: Any) -> None:
        self._update_alone(_Step(weight, grad, *state, *self._advance([index])[0]))

    def _coefficients(self, rate: float, decay: float, count: int) -> tuple[float, ...]:
        """The last four fields of a `_Step`."""
        correction = math.sqrt(1 - self.beta2**count) / (1 - self.beta1**count)
        return rate * correction, self.epsilon, 0.0, decay

    def _count_step(self, indices: Sequence[int]) -> list[tuple[float, float, int]]:
        """Returns each parameter's rate, weight decay and new step count."""
        self._update_count(indices)
        counts = map(self._index_update_count.__getitem__, indices)
        return list(zip(self._get_lrs(indices), self._get_wds(indices), counts))

    def _advance(self, indices: Sequence[int]) -> list[tuple[float, ...]]:
        """Count a step for each parameter, and return its coefficients."""
        settings = self._count_step(indices)
        known = {setting: self._coefficients(*setting) for setting in set(settings)}
        return [known[setting] for setting in settings]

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

    def _update_in_one_pass(self, weights: Any, grads: Any, states: Any, coefficients: Any) -> None:
        assert self.kernel
        shared = {"rescale": self.rescale_grad, "beta1": self.beta1, "beta2": self.beta2}
        for own in set(coefficients):
            alike = [at for at, other in enumerate(coefficients) if other == own]
            tensors = [(weights[at], grads[at], *states[at]) for at in alike]
            self.kernel(tensors, **dict(zip(_Step._fields[4:], own)), **shared)

    def _update_together(self, weights: Any, grads: Any, states: Any, coefficients: Any) -> None:
        rescale = mx.nd.array([self.rescale_grad], weights[0].context)
        rates, epsilons, shrinks, penalties = zip(*coefficients)
        for some in _in_batches([at for at, penalty in enumerate(penalties) if penalty]):
            # With the roles swapped, SGD adds weights to gradients.
            inputs = [array for at in some for array in (grads[at], weights[at])]
            settings = {
                "num_weights": len(some),
                "lrs": _listed([-penalties[at] / self.rescale_grad for at in some]),
                "wds": [0] * len(some),
            }
            mxnet_private.invoke("multi_sgd_update", inputs, settings, out=inputs[::2])
        for epsilon in set(epsilons):
            for some in _in_batches([at for at, own in enumerate(epsilons) if own == epsilon]):
                inputs = [array for at in some for array in (weights[at], grads[at], *states[at])]
                settings = {
                    "num_weights": len(some),
                    "lrs": _listed([rates[at] for at in some]),
                    "wds": _listed([shrinks[at] for at in some]),
                    "etas": [1] * len(some),
                    "epsilon": epsilon,
                    **self._shared_settings(),
                }
                mxnet_private.invoke(
                    "_multi_adamw_update", [*inputs, rescale], settings, out=inputs[::4]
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


class LAMB(AdamW):
    """AdamW in which a matrix's step is the rate times its own norm (You et al. 2020).

    Biases and norms take AdamW's step. A bias whose gradient is only rounding noise, as that of
    attention's keys is, would otherwise move by a full step in a direction set by the hardware.
    """

    def __init__(self, *, epsilon: float = 1e-6, **settings: Any) -> None:
        super().__init__(bias_correction=True, epsilon=epsilon, **settings)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        if not isinstance(index, tuple | list):
            super().update_multi_precision(index, weight, grad, state)
            return
        tensors = list(zip(index, weight, grad, state))
        is_matrix = [array.ndim > 1 for array in weight]
        if vectors := [tensor for tensor, matrix in zip(tensors, is_matrix) if not matrix]:
            super().update_multi_precision(*zip(*vectors))
        for some in _in_batches([tensor for tensor, matrix in zip(tensors, is_matrix) if matrix]):
            self._update_matrices(*zip(*some))

    def update(self, index: int, weight: NDArray, grad: NDArray, state: Any) -> None:
        """With our own norms, since MXNet's are 2.7% low on CPUs for BERT's embeddings."""
        if weight.ndim == 1:
            super().update(index, weight, grad, state)
            return
        ((rate, decay, count),) = self._count_step([index])
        step = mx.nd.lamb_update_phase1(weight, grad, *state, t=count, wd=decay, **self._settings())
        size, length = global_norm([weight]), global_norm([step])
        mx.nd.sgd_update(
            weight, step, lr=rate * (size / length if size and length else 1), out=weight
        )

    def _update_matrices(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        """For GPUs, where this operator's norms are right."""
        rates, decays, counts = zip(*self._count_step(indices))
        inputs = [array for w, g, state in zip(weights, grads, states) for array in (w, g, *state)]
        settings = {
            "num_tensors": len(indices),
            "step_count": list(counts),
            "learning_rates": _listed(rates),
            "wds": _listed(decays),
            **self._settings(),
        }
        mxnet_private.invoke("_multi_lamb_update", inputs, settings, out=inputs[::4])

    def _settings(self) -> dict[str, float]:
        own = {"epsilon": self.epsilon, "rescale_grad": self.rescale_grad}
        return self._shared_settings() | own


def _in_batches(items: list[Any]) -> list[list[Any]]:
    return [items[start : start + AT_ONCE] for start in range(0, len(items), AT_ONCE)]


def _listed(numbers: Sequence[float]) -> str:
    """Operators take their settings as text. Printing a float is slow, and most are equal."""
    texts = {number: f"{number:.9g}" for number in set(numbers)}
    return f"[{','.join(map(texts.__getitem__, numbers))}]"
