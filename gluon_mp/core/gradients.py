"""Each context's sum of gradients over the backward passes of one update."""

import math
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import mxnet as mx
from mxnet import autograd, nd
from mxnet.gluon import Parameter
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private
from gluon_mp.base.slices import add_in_tree, sums_after
from gluon_mp.core.working_weights import hand_back

# Values in a bucket. Every call costs a GPU's host the same, so there they are few and large.
BUCKET = {"cpu": 2**20, "gpu": 2**24}
_ALIGNMENT = 64  # Values. GPU kernels expect arrays to start as allocations do.


class Bucket(NamedTuple):
    """Gradients that are views of one array, so that one call zeroes, adds or reduces them all."""

    arrays: list[NDArray]  # One per context.
    views: dict[int, list[NDArray]]  # By the parameter's index.


def make_buckets(params: Sequence[Parameter], shared: Sequence[Bucket] = ()) -> list[Bucket]:
    """Of neighbours, whose gradients are ready at about the same time. Large ones stay alone.

    A lane's may take the memory of the `shared` buckets.
    """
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

    def bucket(number: int, places: dict[int, slice]) -> Bucket:
        last = max(places)
        dtype = params[last].list_data()[0].dtype
        if shared:
            arrays = [mxnet_private.alias_on(shared[number].arrays[0], contexts[0])]
        else:
            arrays = [nd.zeros(places[last].stop, context, dtype) for context in contexts]
        views = {
            index: [array[place].reshape(params[index].shape) for array in arrays]
            for index, place in places.items()
        }
        return Bucket(arrays, views)

    return [bucket(*one) for one in enumerate(places for places in groups if len(places) > 1)]


class Order(NamedTuple):
    """That gradients are added in the fixed tree, so that their sum has the same bits anywhere."""

    adds_whole: bool = False  # The operators finish a gradient before they add it to another.
    lanes: Sequence[Sequence[Parameter]] = ()  # They make the passes for the only context.


class _Block(NamedTuple):
    """A bucket, or a gradient that is in none, on one context."""

    array: NDArray
    grads: dict[int, NDArray]
    is_overwritten: bool  # Whether a backward pass may not just add to what is there.


class Replica:
    """One context's part. Any thread may call `backward`."""

    def __init__(
        self, weights: dict[int, NDArray], blocks: list[_Block], adding: set[int], pairs: bool
    ) -> None:
        """With `pairs`, the second pass of a pair in the tree adds to the first in place."""
        self.arrays = [block.array for block in blocks]
        self._weights, self._pairs = weights, pairs
        self._overwritten = [block.array for block in blocks if block.is_overwritten]
        self._summing = [block.array for block in blocks if not block.is_overwritten]
        self._written: dict[int, NDArray] = {}
        self._adding: list[NDArray] = []
        for block in (block for block in blocks if block.is_overwritten):
            self._written |= {i: grad for i, grad in block.grads.items() if i not in adding}
            parts = [grad for index, grad in block.grads.items() if index in adding]
            self._adding += [block.array] if len(parts) == len(block.grads) else parts
        self._lock = threading.Lock()
        self.reset()

    def reset(self, passes: int = 0) -> None:
        """If it is told how many passes will come, it adds them in the tree, and else in a row."""
        self.unused = set(self._weights)
        self._passes = 0
        self._sums = dict(enumerate(sums_after(passes))) or {0: 0}
        self._earlier: list[list[NDArray]] = []  # Sums that wait for their other half.

    def backward(self, heads: list[NDArray], head_grads: list[NDArray], retain: bool) -> None:
        with self._lock:
            with autograd.pause():
                self._make_room()
            mxnet_private.set_fresh(self._weights.values(), False)
            autograd.backward(heads, head_grads, retain)
            hand_back(heads[0].context)
            self._passes += 1
            stale = mxnet_private.stale(self._weights)
            self.unused &= stale
            with autograd.pause():
                zero([self._written[index] for index in stale if index in self._written])

    def complete(self) -> None:
        """Leave the sum over all passes in the gradients."""
        if not self._passes:
            zero(self.arrays)
        while self._earlier:
            _add_to(self._overwritten, self._earlier.pop())

    def release(self, unused: set[int]) -> None:
        """Let the Trainer update all but the parameters that no device used."""
        stale = self._weights.keys() if self._passes != 1 else self.unused
        mxnet_private.set_fresh((self._weights[index] for index in stale - unused), True)
        mxnet_private.set_fresh((self._weights[index] for index in unused), False)

    def _make_room(self) -> None:
        """Save what the next backward pass would overwrite.

        Switching to grad_req="add" would save memory, but it fails for sparse gradients, and
        some operators overwrite such a gradient silently.
        """
        if not self._passes:
            zero(self._adding + self._summing)
            return
        sums = self._sums.get(self._passes - 1, 1)
        if self._pairs and not sums and self._sums.get(self._passes):
            self._sums[self._passes] -= 1
            return
        for _ in range(sums - 1):
            _add_to(self._overwritten, self._earlier.pop())
        if sums:
            _add_to(self._earlier[-1], self._overwritten)
        else:
            self._earlier.append([array.copy() for array in self._overwritten])
        zero(self._adding)


class Gradients:
    """The replicas of some parameters' gradients, which follow freezing and unfreezing."""

    def __init__(
        self, params: Sequence[Parameter], buckets: Sequence[Bucket], order: Order | None
    ) -> None:
        self._params, self._buckets, self._order = params, buckets, order
        adds_whole, lanes = order or Order()
        self._lanes: list[Gradients] = []
        for twins in lanes:
            is_first = not self._lanes  # It leaves its gradients where the Trainer looks for them.
            for param, twin in zip(params, twins):
                if is_first and param.grad_req != "null":
                    alias = mxnet_private.alias_on(param.list_grad()[0], twin.list_ctx()[0])
                    mxnet_private.set_gradients(twin, [alias])
            own = make_buckets(twins, buckets if is_first else ())
            self._lanes.append(Gradients(twins, own, Order(adds_whole)))
        self._seen: list[list[NDArray] | None] = []
        self.replicas: dict[mx.Context, Replica] = {}

    def begin(self, passes: Mapping[mx.Context, int]) -> None:
        """With buckets, this must come before the forward passes."""
        found = mxnet_private.gradient_lists(self._params)
        if not self._seen or any(now is not seen for now, seen in zip(found, self._seen)):
            with autograd.pause():
                self._arrange()
            self._seen = mxnet_private.gradient_lists(self._params)
        for lane in self._lanes:
            lane.begin(passes)
            self.replicas |= lane.replicas
            nd.waitall()  # The engine does not know what memory a lane shares.
        for context, replica in self.replicas.items():
            replica.reset(passes.get(context, 0) if self._order else 0)

    def complete(self) -> None:
        """Leave each context's sum in its gradients."""
        replicas = list(self.replicas.values())
        for replica in replicas[bool(self._lanes) :]:
            replica.complete()
        if self._lanes:
            nd.waitall()
            home, others = next(iter(self.replicas)), replicas[2:]
            moved = [[mxnet_private.alias_on(a, home) for a in lane.arrays] for lane in others]
            add_in_tree([replicas[0].arrays, *moved], _add_to)

    def _arrange(self) -> None:
        trained = {i: param for i, param in enumerate(self._params) if param.grad_req != "null"}
        adding = {index for index, param in trained.items() if param.grad_req == "add"}
        pairs = bool(self._order and self._order.adds_whole) and adding == trained.keys()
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
                    self._order is not None or not adding.issuperset(members),
                )
                for arrays, members in groups
            ]
            weights = {index: param.list_data()[at] for index, param in trained.items()}
            self.replicas[context] = Replica(weights, blocks, adding, pairs)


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


def _add_to(totals: list[NDArray], parts: list[NDArray]) -> list[NDArray]:
    for total, part in zip(totals, parts):
        if total.stype == "default":
            nd.elemwise_add(total, part, out=total)
        else:  # Sparse arrays cannot be added in place.
            nd.elemwise_add(total, part).copyto(total)
    return totals
