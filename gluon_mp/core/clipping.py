"""Clipping by the global gradient norm."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from mxnet.gluon import Parameter, ParameterDict
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private
from gluon_mp.core.refusals import check_array_mode
from gluon_mp.ops.norm import global_norm
from gluon_mp.replicas.buckets import scale
from gluon_mp.replicas.gradients import Gradients, Phase

# Replicas that no rescaler has reduced are compared in their smallest gradients, up to this many
# values.
_COMPARED = 2**18
_NOT_REDUCED = "have not been reduced. Call allreduce_grads(), then clip, then trainer.update(1)."


def clip_grad_global_norm(
    params: Iterable[Parameter] | Mapping[str, Parameter] | ParameterDict, max_norm: float
) -> float:
    """Scale every replica's gradients so that their norm is at most `max_norm`.

    Call it after the allreduce, and follow it with `trainer.update(1)`. It returns the norm
    before clipping. If that is not finite, it warns and zeroes the gradients; skip the update
    then, or momentum will still move the weights.
    """
    check_array_mode()
    check_max_norm(max_norm)
    reduced, others = _by_rescaler(params)
    _check_reduced(others)
    norms = [global_norm(grads[0] for grads in others)] + [
        gradients.deferred_factor * global_norm(grads[0] for grads in gradients.arrays(own))
        for gradients, own in reduced.items()
    ]
    norm = math.sqrt(math.fsum(part * part for part in norms))
    factor = max_norm / norm if norm > max_norm else 1.0
    if not math.isfinite(norm):
        factor = 0.0
        if all(gradients.warns_of_overflow for gradients in reduced):
            warn_of_overflow(norm)
    scale([grad for grads in others for grad in grads], factor)
    for gradients, own in reduced.items():
        gradients.scale(factor, own)
        gradients.phase = Phase.CLIPPED if factor else Phase.ZEROED
    return norm


def warn_of_overflow(norm: float) -> None:
    warnings.warn(f"The gradient norm is {norm}; the gradients were zeroed.", stacklevel=3)


def check_max_norm(max_norm: float) -> None:
    if not max_norm > 0:
        raise ValueError(f"max_norm must be positive, not {max_norm}.")


def _by_rescaler(params: object) -> tuple[dict[Gradients, set[Parameter]], list[list[NDArray]]]:
    """Those that rescalers have reduced, and so keep in buckets, and the others' gradients."""
    given = params.values() if isinstance(params, Mapping | ParameterDict) else params
    listed: list[Parameter] = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(param, Parameter) for param in listed):
        raise ValueError(
            "Pass the parameters, as in clip_grad_global_norm(net.collect_params(), 1). A list "
            "of gradients does not say which are replicas of one another, and their norm would "
            "grow with the number of contexts."
        )
    reduced: dict[Gradients, set[Parameter]] = {}
    others = []
    for param in (param for param in dict.fromkeys(listed) if param.grad_req != "null"):
        gradients = mxnet_private.attached_to_trainer_of(param)
        if gradients is None or gradients.phase is Phase.IDLE:
            others.append(param.list_grad())
        elif gradients.phase is Phase.ADDING:
            raise RuntimeError(f"The rescaler's gradients {_NOT_REDUCED}")
        else:
            reduced.setdefault(gradients, set()).add(param)
    if not reduced and not others:
        raise ValueError("No parameter has a gradient to clip. Was the iterator already used?")
    return reduced, others


def _check_reduced(replicas: Sequence[list[NDArray]]) -> None:
    compared = 0
    for first, *others in sorted(replicas, key=lambda grads: math.prod(grads[0].shape)):
        size = math.prod(first.shape)  # A sparse array has no `size`.
        if not others or compared and compared + size > _COMPARED:
            continue
        compared += size
        expected = first.asnumpy()
        if not all(np.array_equal(expected, grad.asnumpy(), equal_nan=True) for grad in others):
            raise RuntimeError(f"The gradients differ between contexts, so they {_NOT_REDUCED}")
