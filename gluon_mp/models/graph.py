"""A function of a network as one call, at any shapes and on any of its devices."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import mxnet as mx
from mxnet.ndarray import NDArray

from gluon_mp.ops.arrays import Array, constant_named, to_context
from gluon_mp.ops.native.sequence import HostGraph, has_native_operators
from gluon_mp.ops.working import WeightLayout, as_inputs
from gluon_mp.replicas.working_weights import WorkingWeights

_tracing = threading.Lock()
_MOST_VALUES = 2**31 - 2  # In an array. Past that, MXNet's sizes overflow.
_MOST_HEADS = 64


class _Compiled(NamedTuple):
    run: Callable[[Mapping[str, Any]], list[Array]]  # From the inputs.
    outputs: list[str]
    working: WorkingWeights


class Graph:
    """Hybridizes `function(**arrays)`, which returns arrays by name.

    Gluon gives a block one graph, and a model needs several: to train, to start a search and to
    advance it. The network must already be on its devices.

    A graph `for_updates` makes fewer launches, and `hand_back` must follow each backward pass.
    """

    def __init__(
        self,
        net: mx.gluon.Block,
        function: Callable[..., Mapping[str, Array]],
        weight: Callable[[mx.gluon.Parameter, mx.Context], NDArray] = mx.gluon.Parameter.data,
        for_updates: bool = False,
    ) -> None:
        self._net, self._function, self._weight = net, function, weight
        self._for_updates = for_updates
        self._compiled: dict[tuple[object, ...], _Compiled] = {}

    def __call__(self, context: mx.Context, /, **inputs: Any) -> dict[str, Array]:
        """The inputs are NumPy arrays or NDArrays.

        The outputs are NDArrays, but NumPy's from native kernels if no gradient can follow.
        """
        forward_only = not (self._for_updates or mx.autograd.is_recording())
        key = (context, forward_only, *inputs)
        if key not in self._compiled:
            with _tracing:
                self._compiled[key] = self._compile(context, list(inputs), forward_only)
        run, names, working = self._compiled[key]
        if working.arrays:
            working.refresh()
        return dict(zip(names, run(inputs)))

    def hand_back(self, context: mx.Context) -> None:
        """Pass the gradients of the working weights on to the parameters."""
        for key, compiled in list(self._compiled.items()):
            if key[0] == context:
                compiled.working.hand_back()

    def _compile(self, context: mx.Context, inputs: list[str], forward_only: bool) -> _Compiled:
        params = self._net.collect_params()
        written = {name for name in params if params[name].grad_req == "write"}
        symbol, outputs, layouts = self._trace(inputs, written if self._for_updates else set())
        working, names = WorkingWeights(layouts, params, context), symbol.list_inputs()

        def fixed(name: str) -> NDArray:
            if name in layouts:
                return working.arrays[name]
            if name in params:
                return self._weight(params[name], context)
            return constant_named(name, context)

        weights = {name: fixed(name) for name in names if name not in inputs}
        if forward_only and has_native_operators(symbol):
            return _Compiled(HostGraph(symbol, weights), outputs, working)
        cached = mx.nd.CachedOp(symbol, [("inline_limit", 0)])
        with_gaps = [weights.get(name) for name in names]
        gaps = {name: place for place, name in enumerate(names) if name in inputs}
        widest = max(max(param.shape) for param in params.values())

        def in_engine(given: Mapping[str, Any]) -> list[Array]:
            arguments = list(with_gaps)
            for name, place in gaps.items():
                arguments[place] = to_context(given[name], context)
            if self._for_updates and _most_values(given.values(), widest) > _MOST_VALUES:
                _check_sizes(symbol, arguments)
            found = cached(*arguments)
            return found if len(outputs) > 1 else [found]

        return _Compiled(in_engine, outputs, working)

    def _trace(
        self, inputs: list[str], masters: set[str]
    ) -> tuple[mx.sym.Symbol, list[str], dict[str, WeightLayout]]:
        with as_inputs(masters) as layouts:
            outputs = self._function(**{name: mx.sym.var(name) for name in inputs})
        symbol = mx.sym.Group(list(outputs.values()))
        names = symbol.list_inputs()
        layouts = {name: layout for name, layout in layouts.items() if name in names}
        uses = Counter([*names, *(name for layout in layouts.values() for name in layout.masters)])
        # Only the graph adds up the gradients of a weight with two uses, as a tied embedding has.
        if tied := {name for name in masters if uses[name] > 1}:
            return self._trace(inputs, masters - tied)
        return symbol, list(outputs), layouts


def _most_values(inputs: Iterable[Any], widest: int) -> int:
    """A quick bound on any array: each token has a layer's outputs, or all heads' scores."""
    shapes = [array.shape for array in inputs]
    time = max((shape[1] for shape in shapes if len(shape) > 1), default=0)
    return max(map(math.prod, shapes)) * max(widest, _MOST_HEADS * time)


def _check_sizes(symbol: mx.sym.Symbol, arguments: list[Any]) -> None:
    """Kernels would write out of bounds before MXNet noticed. The cure is that of a full device."""
    given = {name: array.shape for name, array in zip(symbol.list_inputs(), arguments)}
    largest = max(symbol.get_internals().infer_shape(**given)[1], key=math.prod)
    if math.prod(largest) > _MOST_VALUES:
        raise MemoryError(f"An array of the shape {largest} has more values than MXNet can hold.")
