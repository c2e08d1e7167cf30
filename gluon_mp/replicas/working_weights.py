"""One device's joined or float16 weights: made before a forward pass, a few launches for all.

A backward pass leaves their gradients here, and `hand_back` passes them on to the masters.
"""

import itertools
import math
from collections.abc import Mapping, Sequence

import mxnet as mx
import numpy as np
from mxnet import autograd, nd
from mxnet.gluon import Parameter
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private
from gluon_mp.ops.working import WeightLayout

_ALIGNMENT = 64  # Values. GPU kernels expect arrays to start as allocations do.
_AT_ONCE = 60  # The most tensors that `multi_sgd_update` takes.
# So that devices can add the last layers' gradients while they work out the first layers'.
_FEWEST_GROUPS = 3


class WorkingWeights:
    def __init__(
        self,
        layouts: Mapping[str, WeightLayout],
        params: Mapping[str, Parameter],
        context: mx.Context,
    ) -> None:
        """The layouts come in the model's order. No master is in two, and all have one type."""
        count = sum(len(layout.masters) for layout in layouts.values())
        size = math.ceil(count / max(_FEWEST_GROUPS, math.ceil(count / (_AT_ONCE - 2))))
        parts: list[dict[str, WeightLayout]] = []
        for name, layout in layouts.items():
            if not parts or sum(len(other.masters) for other in parts[-1].values()) >= size:
                parts.append({})
            parts[-1][name] = layout
        most = max((sum(_room(r, params) for r in part.values()) for part in parts), default=1)
        staging = nd.zeros(most, context)  # In float32. One group after another passes through it.
        self.groups = [_Group(part, params, staging) for part in parts]
        self.arrays = {name: view for group in self.groups for name, view in group.views.items()}

    def refresh(self) -> None:
        with autograd.pause(), mx.engine.bulk(3 * len(self.groups)):
            for group in self.groups:
                group.refresh()

    def hand_back(self) -> None:
        """Call it after a backward pass. The masters then look as if that had reached them."""
        for group in reversed(self.groups):
            group.hand_back()


class _Group:
    """Working weights that are views of one array, as their gradients are of another."""

    def __init__(
        self, layouts: Mapping[str, WeightLayout], params: Mapping[str, Parameter], staging: NDArray
    ) -> None:
        self._context = context = staging.context
        self._masters = [params[name] for layout in layouts.values() for name in layout.masters]
        joined = [layout for layout in layouts.values() if len(layout.masters) > 1]
        # Values move in blocks of this many, which no run of rows ends within.
        runs = (math.prod(params[layout.masters[0]].shape) // layout.groups for layout in joined)
        block = math.gcd(_ALIGNMENT, *runs)
        rooms = (_room(layout, params) for layout in layouts.values())
        *starts, end = itertools.accumulate(rooms, initial=0)
        dtype = next(iter(layouts.values())).dtype
        flat = staging[:end], nd.zeros(end, context, dtype), nd.zeros(end, context, dtype)
        self._staged, self._values, self._grads = (part.reshape(-1, block) for part in flat)
        order = np.arange(end // block)
        self.views: dict[str, NDArray] = {}
        self._slots: list[NDArray] = []
        for (name, layout), start in zip(layouts.items(), starts):
            count, shape = len(layout.masters), params[layout.masters[0]].shape
            stop = start + count * math.prod(shape)
            staged, values, grads = (part[start:stop] for part in flat)
            self._slots += [slot.reshape(shape) for slot in staged.reshape(count, -1)]
            self.views[name] = values.reshape(-1, *shape[1:])
            autograd.mark_variables([self.views[name]], [grads.reshape(-1, *shape[1:])])
            if count > 1:
                own = order[start // block : stop // block]
                own[:] = own.reshape(count, layout.groups, -1).swapaxes(0, 1).flatten()
        self._there, self._back = (
            nd.array(places, context, np.int32) if joined else None
            for places in (order, np.argsort(order))
        )

    def refresh(self) -> None:
        _copy([master.data(self._context) for master in self._masters], self._slots)
        _rearrange(self._staged, self._there, self._values)

    def hand_back(self) -> None:
        if len(mxnet_private.stale(dict(enumerate(self.views.values())))) == len(self.views):
            return  # The pass was of another graph.
        with autograd.pause(), mx.engine.bulk(3):
            _rearrange(self._grads, self._back, self._staged)
            _copy(self._slots, [master.grad(self._context) for master in self._masters])
        mxnet_private.set_fresh(self.views.values(), False)
        mxnet_private.set_fresh((master.data(self._context) for master in self._masters), True)


def _room(layout: WeightLayout, params: Mapping[str, Parameter]) -> int:
    size = sum(math.prod(params[name].shape) for name in layout.masters)
    return size + -size % _ALIGNMENT


def _rearrange(source: NDArray, places: NDArray | None, target: NDArray) -> None:
    if places is None:
        nd.cast(source, target.dtype, out=target)
    elif source.dtype == target.dtype:
        nd.take(source, places, out=target)
    elif source.dtype == np.float32:
        nd.take(nd.cast(source, target.dtype), places, out=target)
    else:
        nd.cast(nd.take(source, places), target.dtype, out=target)


def _copy(sources: Sequence[NDArray], targets: Sequence[NDArray]) -> None:
    """In one launch, as a step of SGD at the rate 0. What is not finite becomes NaN."""
    zeros = str([0] * len(sources))
    settings = {"num_weights": len(sources), "lrs": zeros, "wds": zeros}
    pairs = [array for source in sources for array in (source, source)]
    mxnet_private.invoke("multi_sgd_update", pairs, settings, out=list(targets))
