"""Each context's sum of gradients over the backward passes of one update."""

import contextlib
import enum
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import mxnet as mx
from mxnet import autograd, nd
from mxnet.gluon import Parameter
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private
from gluon_mp.base.slices import add_in_tree, sums_after
from gluon_mp.replicas.buckets import Bucket, make_buckets, scale, zero


class Order(NamedTuple):
    """That gradients are added in the fixed tree, so that their sum has the same bits anywhere."""

    adds_whole: bool = False  # The operators finish a gradient before they add it to another.
    lanes: Sequence[Sequence[Parameter]] = ()  # They make the passes for the only context.


class Phase(enum.Enum):
    """How far an update has come."""

    IDLE = enum.auto()
    ADDING = enum.auto()
    REDUCED = enum.auto()
    CLIPPED = enum.auto()
    ZEROED = enum.auto()  # By the clip, for a norm that was not finite.


class _Block(NamedTuple):
    """A bucket, or a gradient that is in none, on one context."""

    array: NDArray
    grads: dict[int, NDArray]
    is_overwritten: bool  # Whether a backward pass may not just add to what is there.


class Replica:
    """One context's part."""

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
        self.lock = threading.Lock()
        self.reset()

    def reset(self, passes: int = 0) -> None:
        """If it is told how many passes will come, it adds them in the tree, and else in a row."""
        self.unused = set(self._weights)
        self._passes = 0
        self._sums = dict(enumerate(sums_after(passes))) or {0: 0}
        self._earlier: list[list[NDArray]] = []  # Sums that wait for their other half.

    def before_pass(self) -> None:
        with autograd.pause():
            self._make_room()
        mxnet_private.set_fresh(self._weights.values(), False)

    def after_pass(self) -> None:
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
        self.params, self.contexts = params, params[0].list_ctx()
        self.phase = Phase.IDLE
        self.warns_of_overflow = True
        # If nothing but the optimizer reads them, it can multiply them in its own pass.
        self.defers_scaling, self.deferred_factor = False, 1.0
        self.replicas: dict[mx.Context, Replica] = {}
        self._buckets, self._order = buckets, order
        self._seen: list[object] = []
        self._passes: Mapping[mx.Context, int] = {}
        self._lanes: list[Gradients] = []
        adds_whole, lanes = order or Order()
        for twins in lanes:
            is_first = not self._lanes  # It leaves its gradients where the Trainer looks for them.
            for param, twin in zip(params, twins):
                if is_first and param.grad_req != "null":
                    alias = mxnet_private.alias_on(param.list_grad()[0], twin.list_ctx()[0])
                    mxnet_private.set_gradients(twin, [alias])
            own = make_buckets(twins, buckets if is_first else ())
            self._lanes.append(Gradients(twins, own, Order(adds_whole)))

    def plan(self, passes: Mapping[mx.Context, int]) -> None:
        """Before the forward passes: how many each context will make, which an order needs."""
        self._passes = passes if self._order else {}
        for bucket in self._buckets:
            bucket.rejoin()
        self._arrange()
        for lane in self._lanes:
            lane.plan(passes)
            self.replicas |= lane.replicas
            nd.waitall()  # The engine does not know what memory a lane shares.

    def begin(self) -> None:
        self._arrange()
        self.phase, self.deferred_factor = Phase.ADDING, 1.0
        for context, replica in self.replicas.items():
            replica.reset(self._passes.get(context, 0))

    def weights_behind(self, heads: Sequence[NDArray]) -> list[tuple[Parameter, mx.Context]]:
        """The trained replicas from which these were computed, on whatever context they ended."""
        names = mxnet_private.variables_behind(heads)
        return [self._variables[name] for name in names if name in self._variables]

    @contextlib.contextmanager
    def locked(self, contexts: Collection[mx.Context]) -> Iterator[None]:
        """A pool of threads may take two micro-batches of one context at once."""
        with contextlib.ExitStack() as stack:
            for context, replica in self.replicas.items():
                if context in contexts:
                    stack.enter_context(replica.lock)
            yield

    @contextlib.contextmanager
    def adding(self, contexts: Collection[mx.Context]) -> Iterator[None]:
        """Around a backward pass that reaches the weights on these contexts."""
        for context in contexts:
            self.replicas[context].before_pass()
        yield
        for context in contexts:
            self.replicas[context].after_pass()

    def unused(self) -> set[int]:
        """The indices of the parameters that no pass has reached."""
        return set.intersection(*(replica.unused for replica in self.replicas.values()))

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

    def wait_for(self, context: mx.Context) -> None:
        """Until its backward passes have ended."""
        for array in self.replicas[context].arrays:
            array.wait_to_read()

    def arrays(self, params: Collection[Parameter] | None = None) -> list[list[NDArray]]:
        """The fewest arrays that hold these gradients, or all, each as a list by context."""
        self._arrange()
        found = []
        for arrays, members in self._groups:
            chosen = members if params is None else [p for p in members if p in params]
            found += [arrays] if len(chosen) == len(members) else [p.list_grad() for p in chosen]
        return found

    def scale(self, factor: float, params: Collection[Parameter] | None = None) -> None:
        if self.defers_scaling and factor:
            self.deferred_factor *= factor
        else:
            scale([array for replicas in self.arrays(params) for array in replicas], factor)

    def _arrange(self) -> None:
        lists = mxnet_private.gradient_lists(self.params)
        found = [*lists, *(grads and grads[0] for grads in lists)]  # `rejoin` refills a list.
        if self._seen and all(now is seen for now, seen in zip(found, self._seen)):
            return
        self._seen = found
        trained = {param: i for i, param in enumerate(self.params) if param.grad_req != "null"}
        self._groups = []
        for bucket in self._buckets:
            if members := [param for param in bucket.members() if param in trained]:
                self._groups.append((bucket.arrays, members))
                with autograd.pause():  # What was left behind would count in the norm.
                    zero(view for p in bucket.views.keys() - members for view in bucket.cut(p))
        joined = {param for _, members in self._groups for param in members}
        self._groups += [(param.list_grad(), [param]) for param in trained if param not in joined]
        self._variables = {
            mxnet_private.variables_behind([weight])[0]: (param, weight.context)
            for param in trained
            for weight in param.list_data()
        }
        adding = {index for param, index in trained.items() if param.grad_req == "add"}
        pairs = bool(self._order and self._order.adds_whole) and len(adding) == len(trained)
        for at, context in enumerate(self.contexts):
            blocks = [
                _Block(
                    arrays[at],
                    {trained[param]: param.list_grad()[at] for param in members},
                    self._order is not None or any(param.grad_req != "add" for param in members),
                )
                for arrays, members in self._groups
            ]
            weights = {index: param.list_data()[at] for param, index in trained.items()}
            self.replicas[context] = Replica(weights, blocks, adding, pairs)


def _add_to(totals: list[NDArray], parts: list[NDArray]) -> list[NDArray]:
    for total, part in zip(totals, parts):
        if total.stype == "default":
            nd.elemwise_add(total, part, out=total)
        else:  # Sparse arrays cannot be added in place.
            nd.elemwise_add(total, part).copyto(total)
    return totals
