"""The global gradient norm, and clipping by it."""

import collections
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from mxnet import autograd, nd
from mxnet.gluon import Parameter, ParameterDict
from mxnet.ndarray import NDArray

from gluon_mp.core.gradients import zero
from gluon_mp.core.refusals import check_array_mode
from gluon_mp.ops.kernels import PLAIN, Kernels

# `dot` is MXNet's fastest sum of squares, but adds in float32. Over this many values it stays
# within 1e-5 even if all are equal, which is the worst case.
_CHUNK = 2**16
# Replicas are compared in their smallest gradients, up to this many values.
_COMPARED = 2**18
# A rescaler tells by these why gradients are zero, and whether a loop knew their norm.
calls: collections.Counter[str] = collections.Counter()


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
    listed = params.values() if isinstance(params, Mapping | ParameterDict) else params
    listed = list(listed) if isinstance(listed, Iterable) else [None]
    if not all(isinstance(param, Parameter) for param in listed):
        raise ValueError(
            "Pass the parameters, as in clip_grad_global_norm(net.collect_params(), 1). A list "
            "of gradients does not say which are replicas of one another, and their norm would "
            "grow with the number of contexts."
        )
    replicas = [param.list_grad() for param in dict.fromkeys(listed) if param.grad_req != "null"]
    if not replicas:
        raise ValueError("No parameter has a gradient to clip. Was the iterator already used?")
    _check_reduced(replicas)
    norm = global_norm([grads[0] for grads in replicas])
    calls.update(all=1, zeroing=int(not math.isfinite(norm)))
    warn_if_not_finite(norm)
    scale_gradients([grad for grads in replicas for grad in grads], clip_factor(norm, max_norm))
    return norm


def clip_factor(norm: float, max_norm: float | None) -> float:
    """What gradients of this norm are multiplied by. 0 means that they are unusable."""
    if not math.isfinite(norm):
        return 0.0
    return max_norm / norm if max_norm is not None and norm > max_norm else 1.0


def warn_if_not_finite(norm: float) -> None:
    if not math.isfinite(norm):
        warnings.warn(f"The gradient norm is {norm}; the gradients were zeroed.", stacklevel=3)


def check_max_norm(max_norm: float) -> None:
    if not max_norm > 0:
        raise ValueError(f"max_norm must be positive, not {max_norm}.")


def global_norm(grads: Sequence[NDArray], kernels: Kernels = PLAIN) -> float:
    """The norm of one replica's gradients. It waits for them, so their errors surface here."""
    with autograd.pause():
        dense = [grad if grad.stype == "default" else grad.data for grad in grads]
        alike: dict[object, list[NDArray]] = {}
        for values in (values for values in dense if values.size):
            alike.setdefault((values.context, values.dtype), []).append(values)
        squares = sum(_sum_of_squares(arrays, kernels) for arrays in alike.values())
        # Finite values may have squares outside float32. On a GPU, a second look at a norm that is
        # next to 0 is not worth a float64 copy of the gradients.
        on_cpus = all(grad.context.device_type != "gpu" for grad in dense[:1])
        if squares == math.inf or squares < 1e-24 and on_cpus:
            squares = sum(_sum_in_chunks(arrays, np.float64) for arrays in alike.values())
    return math.sqrt(squares)


def scale_gradients(grads: Sequence[NDArray], factor: float) -> None:
    with autograd.pause():
        if factor == 0:
            zero(grads)
        elif factor != 1:
            for grad in grads:
                if grad.dtype == np.float16:  # The factor itself may be too small for float16.
                    (grad.astype(np.float32) * factor).astype(np.float16).copyto(grad)
                else:
                    grad *= factor


def _sum_of_squares(arrays: Sequence[NDArray], kernels: Kernels) -> float:
    """Of dense arrays of one type on one context."""
    if kernels.sum_of_squares and arrays[0].dtype == np.float32:
        return kernels.sum_of_squares(arrays)
    if arrays[0].context.device_type == "gpu":  # On CPUs it adds in one float32, and is 2.7% low.
        return _total(nd.multi_sum_sq(*arrays, num_arrays=len(arrays)))
    return _sum_in_chunks(arrays, np.float32)


def _sum_in_chunks(arrays: Sequence[NDArray], dtype: type) -> float:
    parts = []
    for array in arrays:
        size, values = array.size, array.reshape(-1).astype(dtype, copy=False)
        step = _CHUNK if dtype is np.float32 else size
        for start in range(0, size, step):
            chunk = values if size <= step else values[start : start + step]
            parts.append(nd.dot(chunk, chunk))
    return _total(nd.concat(*parts, dim=0))


def _total(parts: NDArray) -> float:
    return float(parts.asnumpy().sum(dtype=float))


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
                "allreduce_grads(), then clip, then trainer.update(1)."
            )
