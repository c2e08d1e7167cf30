"""The optimizers that `--optimizer` names, and updating many tensors in one call."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private
from gluon_mp.base.errors import UserError
from gluon_mp.core.clipping import global_norm
from gluon_mp.core.refusals import DIVERGING
from gluon_mp.ops.kernels import Operator

# MXNet's test stubs, and one for matrices only.
_NOT_GENERAL = {"test", "ccsgd", "groupadagrad"}
# The most tensors that `multi_adamw_update` takes. `multi_sgd_update` takes a few more.
_AT_ONCE = 50
_LAMB_AT_ONCE = 45
_BERT_ADAM = "gluonnlp.optimizer.bert_adam.BERTAdam"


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

    def _advance(self, indices: Sequence[int]) -> list[tuple[float, ...]]:
        """Count a step for each parameter, and return its coefficients."""
        self._update_count(indices)
        counts = map(self._index_update_count.get, indices)
        settings = list(zip(self._get_lrs(indices), self._get_wds(indices), counts))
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
    """AdamW, with each matrix's step scaled to the rate times its norm (You et al. 2020).

    MXNet's own depends on the hardware. Its norms are 2.7% low on CPUs. It also scales vectors,
    and so makes a full step of the rounding noise that is all the gradient of a key's bias.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(bias_correction=True, **settings)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        if not isinstance(index, tuple | list):
            super().update_multi_precision(index, weight, grad, state)
            return
        vectors, matrices = list[Any](), list[Any]()
        for tensor in zip(index, weight, grad, state):
            (vectors if tensor[1].ndim == 1 else matrices).append(tensor)
        if vectors:
            super().update_multi_precision(*zip(*vectors))
        for start in range(0, len(matrices), _LAMB_AT_ONCE):
            self._scale_together(*zip(*matrices[start : start + _LAMB_AT_ONCE]))

    def update(self, index: int, weight: NDArray, grad: NDArray, state: Any) -> None:
        if weight.ndim == 1:
            super().update(index, weight, grad, state)
            return
        self._update_count(index)
        count, decay = self._index_update_count[index], self._get_wd(index)
        step = mx.nd.lamb_update_phase1(weight, grad, *state, t=count, wd=decay, **self._settings())
        norms = global_norm([weight]), global_norm([step])
        ratio = norms[0] / norms[1] if all(norms) else 1
        mx.nd.sgd_update(weight, step, lr=self._get_lr(index) * ratio, out=weight)

    def _scale_together(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        """For GPUs, where this operator's norms are right."""
        self._update_count(indices)
        inputs = [array for w, g, state in zip(weights, grads, states) for array in (w, g, *state)]
        settings = {
            "num_tensors": len(indices),
            "step_count": list(map(self._index_update_count.get, indices)),
            "learning_rates": _listed(self._get_lrs(indices)),
            "wds": _listed(self._get_wds(indices)),
        }
        mxnet_private.invoke(
            "_multi_lamb_update", inputs, settings | self._settings(), out=inputs[::4]
        )

    def _settings(self) -> dict[str, float]:
        own = {"epsilon": self.epsilon, "rescale_grad": self.rescale_grad}
        return own | self._shared_settings()


def create_optimizer(name: str, *, wd: float = 0.0, **adam: float) -> mx.optimizer.Optimizer:
    """`adam` holds the settings that only Adam and its variants take. The loop sets the rate."""
    name = name.lower()
    if name in ("adamw", "bertadam"):
        return AdamW(bias_correction=name == "adamw", wd=wd, **adam)
    if name == "adam":
        return Adam(wd=wd, **adam)
    if name == "lamb":
        return LAMB(wd=wd, **adam)
    stock = {n for n, kind in mx.optimizer.Optimizer.opt_registry.items() if kind not in DIVERGING}
    known = sorted({*stock, "adamw", "bertadam"} - _NOT_GENERAL)
    if name not in known:
        raise UserError(f"--optimizer {name} is not one of {', '.join(known)}.")
    return mx.optimizer.create(name, wd=wd)


def aggregate(optimizer: mx.optimizer.Optimizer) -> None:
    """Make an optimizer update many tensors per call, if it can. Call it before the Trainer.

    That spares the host, which is what GPUs wait for. On CPUs these operators are the slower ones.
    A user's subclass may expect one tensor at a time, so it is left as it is.
    """
    kind = type(optimizer)
    if kind is mx.optimizer.Adam:
        optimizer.__class__ = Adam  # Not a copy, because its owner may go on setting its rate.
    if kind in (mx.optimizer.Adam, Adam, AdamW, LAMB):
        optimizer.aggregate_num = sys.maxsize  # These make their own batches.
    elif kind is mx.optimizer.SGD or f"{kind.__module__}.{kind.__name__}" == _BERT_ADAM:
        optimizer.aggregate_num = _AT_ONCE  # MXNet's LAMB is at its limit already.


def use_kernel(optimizer: mx.optimizer.Optimizer, kernel: Operator) -> None:
    """Let our Adam or AdamW update with `Kernels.adam`. Call it before the Trainer."""
    if type(optimizer) in (Adam, AdamW) and not optimizer.clip_gradient:
        optimizer.kernel, optimizer.aggregate_num = kernel, sys.maxsize


def _in_batches(places: list[int]) -> list[list[int]]:
    return [places[start : start + _AT_ONCE] for start in range(0, len(places), _AT_ONCE)]


def _listed(numbers: list[float]) -> str:
    """Operators take their settings as text. Printing a float is slow, and most are equal."""
    texts = {number: f"{number:.9g}" for number in set(numbers)}
    return f"[{','.join(map(texts.__getitem__, numbers))}]"
