"""The global gradient norm, and clipping by it."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from mxnet import autograd, nd
from mxnet.gluon import Parameter, ParameterDict
from mxnet.ndarray import NDArray

# `dot` is MXNet's fastest sum of squares, but adds in float32. Over this many values it stays
# within 1e-5 even if all are equal, which is the worst case.
_CHUNK = 2**16
# Replicas are compared in their smallest gradients, up to this many values.
_COMPARED = 2**18


def clip_grad_global_norm(
    params: Iterable[Parameter] | Mapping[str, Parameter] | ParameterDict, max_norm: float
) -> float:
    """Scale every replica's gradients so that their norm is at most `max_norm`.

    Call it after the allreduce, and follow it with `trainer.update(1)`. It returns the norm
    before clipping. If that is not finite, it warns and zeroes the gradients; skip the update
    then, or momentum will still move the weights.
    """
    check_max_norm(max_norm)
    listed: Iterable[Parameter] = (
        params.values() if isinstance(params, Mapping | ParameterDict) else params
    )
    replicas = [param.list_grad() for param in dict.fromkeys(listed) if param.grad_req != "null"]
    if not replicas:
        raise ValueError("No parameter has a gradient to clip. Was the iterator already used?")
    with autograd.pause():
        _check_reduced(replicas)
        norm = global_norm([grads[0] for grads in replicas])
        if not math.isfinite(norm):
            warnings.warn(f"The gradient norm is {norm}; the gradients were zeroed.", stacklevel=2)
        for grads in replicas:
            for grad in grads:
                if not math.isfinite(norm):
                    nd.zeros_like(grad, out=grad)
                elif norm > max_norm:
                    scale_in_place(grad, max_norm / norm)
    return norm


def check_max_norm(max_norm: float) -> None:
    if not max_norm > 0:
        raise ValueError(f"max_norm must be positive, not {max_norm}.")


def global_norm(grads: Sequence[NDArray]) -> float:
    """The norm of one replica's gradients. It waits for them, so their errors surface here."""
    flat = [_values(grad) for grad in grads]
    flat = [values for values in flat if values.size]
    squares = _sum_of_squares(flat, np.float32)
    if not 1e-24 < squares < math.inf:  # Finite values may have squares outside float32.
        squares = _sum_of_squares(flat, np.float64)
    return math.sqrt(squares)


def scale_in_place(grad: NDArray, factor: float) -> None:
    if grad.dtype == np.float16:  # The factor itself may be too small for float16.
        (grad.astype(np.float32) * factor).astype(np.float16).copyto(grad)
    else:
        grad *= factor


def _values(grad: NDArray) -> NDArray:
    values = grad if grad.stype == "default" else grad.data
    return values.reshape(-1) if values.size else values


def _sum_of_squares(flat: Sequence[NDArray], dtype: type) -> float:
    sums: dict[object, list[NDArray]] = {}
    for values in flat:
        size, parts = values.size, sums.setdefault(values.context, [])
        values = values.astype(dtype, copy=False)
        for start in range(0, size, _CHUNK):
            chunk = values if size <= _CHUNK else values[start : start + _CHUNK]
            parts.append(nd.dot(chunk, chunk))
    with np.errstate(invalid="ignore"):
        totals = [nd.concat(*parts, dim=0).asnumpy().sum(dtype=float) for parts in sums.values()]
    return float(sum(totals))


def _check_reduced(replicas: Sequence[list[NDArray]]) -> None:
    compared = 0
    for first, *others in sorted(replicas, key=lambda grads: math.prod(grads[0].shape)):
        size = math.prod(first.shape)  # A sparse array has no `size`.
        if not others or compared and compared + size > _COMPARED:
            continue
        compared += size
        expected = first.asnumpy()
        if not all(np.array_equal(expected, grad.asnumpy(), equal_nan=True) for grad in others):
            raise RuntimeError(
                "The gradients differ between contexts, so they have not been reduced. Call "
                "trainer.allreduce_grads(), then clip, then trainer.update(1)."
            )
