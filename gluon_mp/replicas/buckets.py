"""Gradients that are views of one array, so that one call zeroes, adds, scales or reduces many."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from mxnet import autograd, nd
from mxnet.gluon import Parameter
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private

# Values in a bucket. Every call costs a GPU's host the same, so there they are few and large.
CAPACITY = {"cpu": 2**20, "gpu": 2**24}
_ALIGNMENT = 64  # Values. GPU kernels expect arrays to start as allocations do.


class Bucket(NamedTuple):
    arrays: list[NDArray]  # One per context.
    places: dict[Parameter, slice]
    views: dict[Parameter, list[NDArray]]  # The very lists that the members hold.

    def members(self) -> list[Parameter]:
        """A parameter that is frozen, cast or moved gets other gradients, and so leaves."""
        found = mxnet_private.gradient_lists(self.views)
        return [param for param, grads in zip(self.views, found) if grads is self.views[param]]

    def rejoin(self) -> None:
        """Take back those that fit again. Their graphs must not have been recorded yet."""
        for param in self.views.keys() - self.members():
            if param.grad_req != "null" and _kinds(param.list_data()) == _kinds(self.arrays):
                self.views[param][:] = self.cut(param)
                mxnet_private.set_gradients(param, self.views[param])

    def cut(self, param: Parameter) -> list[NDArray]:
        with autograd.pause():
            return [array[self.places[param]].reshape(param.shape) for array in self.arrays]


def make_buckets(params: Sequence[Parameter], shared: Sequence[Bucket] = ()) -> list[Bucket]:
    """Of neighbours, whose gradients are ready at about the same time. Large ones stay alone.

    A lane's may take the memory of the `shared` buckets.
    """
    contexts = params[0].list_ctx()
    capacity = CAPACITY["gpu" if contexts[0].device_type == "gpu" else "cpu"]
    groups: list[dict[Parameter, slice]] = []
    end, dtype = 0, None
    for param in dict.fromkeys(params):
        size = math.prod(param.shape)
        if param.grad_req == "null" or size >= capacity:
            continue
        if end + size > capacity or param.list_data()[0].dtype != dtype:
            groups.append({})
            end, dtype = 0, param.list_data()[0].dtype
        groups[-1][param] = slice(end, end + size)
        end += size + -size % _ALIGNMENT

    buckets: list[Bucket] = []
    for places in (places for places in groups if len(places) > 1):
        last = list(places)[-1]
        if shared:
            arrays = [mxnet_private.alias_on(shared[len(buckets)].arrays[0], contexts[0])]
        else:
            dtype = last.list_data()[0].dtype
            arrays = [nd.zeros(places[last].stop, context, dtype) for context in contexts]
        buckets.append(bucket := Bucket(arrays, places, {p: list(p.list_grad()) for p in places}))
        for param, grads in bucket.views.items():
            # In the same objects, because a loop may keep a list of its gradients.
            for grad, view in zip(grads, bucket.cut(param)):
                grad.handle, view.handle = view.handle, grad.handle
            mxnet_private.set_gradients(param, grads)
    return buckets


def zero(arrays: Iterable[NDArray]) -> None:
    """Multiplying by zero would keep a NaN."""
    alike: dict[object, list[NDArray]] = {}
    for array in arrays:
        if array.stype == "default":
            alike.setdefault((array.context, array.dtype), []).append(array)
        else:
            nd.zeros_like(array, out=array)
    for dense in alike.values():
        nd.reset_arrays(*dense, num_arrays=len(dense))


def scale(arrays: Sequence[NDArray], factor: float) -> None:
    with autograd.pause():
        if factor == 0:
            zero(arrays)
        elif factor != 1:
            for array in arrays:
                if array.dtype == np.float16:  # The factor itself may be too small for float16.
                    (array.astype(np.float32) * factor).astype(np.float16).copyto(array)
                else:
                    array *= factor


def _kinds(arrays: Sequence[NDArray]) -> list[object]:
    return [(array.context, array.dtype) for array in arrays]
