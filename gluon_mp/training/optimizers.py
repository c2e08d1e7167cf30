"""The optimizers that `--optimizer` names."""

import math
from typing import Any

import mxnet as mx
from mxnet.ndarray import NDArray

from gluon_mp.base.errors import UserError


class AdamW(mx.optimizer.Adam):
    """Adam with decoupled weight decay. Without bias correction it is GluonNLP's BERTAdam.

    On CPUs, a multiplication and `adam_update` take less than half the time of `adamw_update`.
    """

    def __init__(self, *, bias_correction: bool, **settings: Any) -> None:
        super().__init__(**settings)
        self._bias_correction = bias_correction

    def update(self, index: int, weight: NDArray, grad: NDArray, state: Any) -> None:
        self._update_count(index)
        rate, decay, epsilon = self._get_lr(index), self._get_wd(index), self.epsilon
        if decay:
            weight *= 1 - rate * decay
        if self._bias_correction:
            count = self._index_update_count[index]
            correction = math.sqrt(1 - self.beta2**count)
            rate, epsilon = rate * correction / (1 - self.beta1**count), epsilon * correction
        mx.nd.adam_update(
            weight,
            grad,
            *state,
            out=weight,
            lr=rate,
            beta1=self.beta1,
            beta2=self.beta2,
            epsilon=epsilon,
            rescale_grad=self.rescale_grad,
        )


def create_optimizer(name: str, *, wd: float = 0.0, **adam: float) -> mx.optimizer.Optimizer:
    """`adam` holds the settings that only Adam and its variants take. The loop sets the rate."""
    name = name.lower()
    if name in ("adamw", "bertadam"):
        return AdamW(bias_correction=name == "adamw", wd=wd, **adam)
    known = sorted({*mx.optimizer.Optimizer.opt_registry, "adamw", "bertadam"} - _UNUSABLE)
    if name not in known:
        raise UserError(f"--optimizer {name} is not one of {', '.join(known)}.")
    return mx.optimizer.create(name, wd=wd, **(adam if name in ("adam", "lamb") else {}))


# MXNet's test stubs, one for matrices only, and the three that give each replica another update.
_UNUSABLE = {"test", "ccsgd", "groupadagrad", "nadam", "sgld", "lbsgd"}
