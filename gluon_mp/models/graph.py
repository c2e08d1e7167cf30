"""A function of a network as one call into MXNet, at any shapes and on any of its devices."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import mxnet as mx
from mxnet.ndarray import NDArray

from gluon_mp.core.sharding import to_context
from gluon_mp.ops.arrays import Array, constant_named

_tracing = threading.Lock()


class _Compiled(NamedTuple):
    run: Callable[..., Any]
    fixed: list[NDArray | None]  # The weights and constants, with gaps for the inputs.
    gaps: dict[str, int]
    outputs: list[str]


class Graph:
    """Hybridizes `function(**arrays)`, which returns arrays by name.

    Gluon gives a block one graph, and a model needs several: to train, to start a search and to
    advance it. The network must already be on its devices.
    """

    def __init__(
        self,
        net: mx.gluon.Block,
        function: Callable[..., Mapping[str, Array]],
        weight: Callable[[mx.gluon.Parameter, mx.Context], NDArray] = mx.gluon.Parameter.data,
    ) -> None:
        self._net, self._function, self._weight = net, function, weight
        self._compiled: dict[tuple[object, ...], _Compiled] = {}

    def __call__(self, context: mx.Context, /, **inputs: Any) -> dict[str, NDArray]:
        """The inputs are NumPy arrays or NDArrays."""
        key = (context, *inputs)
        if key not in self._compiled:
            with _tracing:
                self._compiled[key] = self._compile(context, list(inputs))
        run, fixed, gaps, names = self._compiled[key]
        arguments = list(fixed)
        for name, place in gaps.items():
            arguments[place] = to_context(inputs[name], context)
        outputs = run(*arguments)
        return dict(zip(names, outputs if len(names) > 1 else [outputs]))

    def _compile(self, context: mx.Context, inputs: list[str]) -> _Compiled:
        outputs = self._function(**{name: mx.sym.var(name) for name in inputs})
        symbol, params = mx.sym.Group(list(outputs.values())), self._net.collect_params()
        names = symbol.list_inputs()

        def fixed(name: str) -> NDArray | None:
            if name in inputs:
                return None
            if name in params:
                return self._weight(params[name], context)
            return constant_named(name, context)

        gaps = {name: place for place, name in enumerate(names) if name in inputs}
        run = mx.nd.CachedOp(symbol, [("inline_limit", 0)])
        return _Compiled(run, list(map(fixed, names)), gaps, list(outputs))
