"""Each context's sum of gradients over the backward passes of one update."""

import math
import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import mxnet as mx
from mxnet import autograd, nd
from mxnet.gluon import Parameter
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private

# Values in a bucket. Every call costs a GPU's host the same, so there they are few and large.
BUCKET = {"cpu": 2**20, "gpu": 2**24}
_ALIGNMENT = 64  # Values. GPU kernels expect arrays to start as allocations do.


class Bucket(NamedTuple):
    """Gradients that are views of one array, so that one call zeroes, adds or reduces them all."""

    arrays: list[NDArray]  # One per context.
    views: dict[int, list[NDArray]]  # By the parameter's index.


def make_buckets(params: Sequence[Parameter]) -> list[Bucket]:
    """Of neighbours, whose gradients are ready at about the same time. Large ones stay alone."""
    contexts = params[0].list_ctx()
    capacity = BUCKET["gpu" if contexts[0].device_type == "gpu" else "cpu"]
    groups: list[dict[int, slice]] = []
    end, dtype = 0, None
    for index, param in enumerate(params):
        size = math.prod(param.shape)
        if param.grad_req == "null" or size >= capacity:
            continue
        if end + size > capacity or param.list_data()[0].dtype != dtype:
            groups.append({})
            end, dtype = 0, param.list_data()[0].dtype
        groups[-1][index] = slice(end, end + size)
        end += size + -size % _ALIGNMENT

    def bucket(places: dict[int, slice]) -> Bucket:
        last = max(places)
        dtype = params[last].list_data()[0].dtype
        arrays = [nd.zeros(places[last].stop, context, dtype) for context in contexts]
        views = {
            index: [array[place].reshape(params[index].shape) for array in arrays]
            for index, place in places.items()
        }
        return Bucket(arrays, views)

    return [bucket(places) for places in groups if len(places) > 1]


class _Block(NamedTuple):
    """A bucket, or a gradient that is in none, on one context."""

    array: NDArray
    grads: dict[int, NDArray]
    is_overwritten: bool  # Whether a backward pass overwrites any of it, and does not add.


class Replica:
    """One context's part. Any thread may call `backward`."""

    def __init__(self, weights: dict[int, NDArray], blocks: list[_Block], adding: set[int]) -> None:
        self.arrays = [block.array for block in blocks]
        self._weights = weights
        self._overwritten = [block.array for block in blocks if block.is_overwritten]
        self._summing = [block.array for block in blocks if not block.is_overwritten]
        self._grads = {
            i: g for block in blocks if block.is_overwritten for i, g in block.grads.items()
        }
        self._adding = [grad for index, grad in self._grads.items() if index in adding]
        self._lock = threading.Lock()
        self.reset()

    def reset(self) -> None:
        self.unused = set(self._weights)
        self._passes = 0
        self._earlier: list[NDArray] = []

    def backward(self, heads: list[NDArray], head_grads: list[NDArray], retain: bool) -> None:
        with self._lock:
            with autograd.pause():
                if self._passes:
                    self._set_aside()
                zero(self._adding if self._passes else self._adding + self._summing)
            mxnet_private.set_fresh(self._weights.values(), False)
            autograd.backward(heads, head_grads, retain)
            self._passes += 1
            stale = mxnet_private.stale(self._weights)
            self.unused &= stale
            with autograd.pause():
                zero([self._grads[index] for index in stale if index in self._grads])

    def complete(self) -> None:
        """Leave the sum over all passes in the gradients."""
        if not self._passes:
            zero(self.arrays)
        for array, earlier in zip(self._overwritten, self._earlier):
            _add_to(array, earlier)
        self._earlier = []

    def release(self, unused: set[int]) -> None:
        """Let the Trainer update all but the parameters that no device used."""
        stale = self._weights.keys() if self._passes != 1 else self.unused
        mxnet_private.set_fresh((self._weights[index] for index in stale - unused), True)
        mxnet_private.set_fresh((self._weights[index] for index in unused), False)

    def _set_aside(self) -> None:
        """Save what the next backward pass would overwrite.

        Switching to grad_req="add" would save memory, but it fails for sparse gradients, and
        some operators overwrite such a gradient silently.
        """
        if not self._earlier:
            self._earlier = [array.copy() for array in self._overwritten]
        else:
            for earlier, array in zip(self._earlier, self._overwritten):
                _add_to(earlier, array)


class Gradients:
    """The replicas of some parameters' gradients, which follow freezing and unfreezing."""

    def __init__(self, params: Sequence[Parameter], buckets: Sequence[Bucket] = ()) -> None:
        self._params, self._buckets = params, buckets
        self._seen: list[list[NDArray] | None] = []
        self.replicas: dict[mx.Context, Replica] = {}

    def begin(self) -> None:
        """With buckets, this must come before the forward passes."""
        found = mxnet_private.gradient_lists(self._params)
        if not self._seen or any(now is not seen for now, seen in zip(found, self._seen)):
            with autograd.pause():
                self._arrange()
            self._seen = mxnet_private.gradient_lists(self._params)
        for replica in self.replicas.values():
            replica.reset()

    def _arrange(self) -> None:
        trained = {i: param for i, param in enumerate(self._params) if param.grad_req != "null"}
        adding = {index for index, param in trained.items() if param.grad_req == "add"}
        groups, alone = [], dict(trained)
        for bucket in self._buckets:
            zero(bucket.arrays)  # What a frozen parameter leaves behind.
            if members := [index for index in bucket.views if index in trained]:
                groups.append((bucket.arrays, members))
            for index in members:
                mxnet_private.set_gradients(alone.pop(index), bucket.views[index])
        groups += [(param.list_grad(), [index]) for index, param in alone.items()]
        for at, context in enumerate(self._params[0].list_ctx()):
            blocks = [
                _Block(
                    arrays[at],
                    {index: trained[index].list_grad()[at] for index in members},
                    not adding.issuperset(members),
                )
                for arrays, members in groups
            ]
            weights = {index: param.list_data()[at] for index, param in trained.items()}
            self.replicas[context] = Replica(weights, blocks, adding)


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


def _add_to(total: NDArray, part: NDArray) -> None:
    if total.stype == "default":
        nd.elemwise_add(total, part, out=total)
    else:  # Sparse arrays cannot be added in place.
        nd.elemwise_add(total, part).copyto(total)
