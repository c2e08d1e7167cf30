"""Runs a graph of native operators in the caller's thread, on NumPy arrays and without gradients.

MXNet's engine takes longer to hand a few rows to its worker and back than the operators take.
"""

import array
import ctypes
import json
from collections.abc import Callable, Mapping
from typing import Any

import mxnet as mx
import numpy as np

from gluon_mp.base.mxnet_private import host_view
from gluon_mp.ops.arrays import Array, on_host
from gluon_mp.ops.native import library
from gluon_mp.ops.native.glue import glue

Node = dict[str, Any]  # As in MXNet's JSON.
Place = tuple[int, int]  # Of an array: its node's number, and which of that node's outputs it is.
Step = tuple[Callable[..., list[Array]], list[Place], list[Place]]  # What it reads and makes.
_TYPES = [np.dtype("float32"), np.dtype("int32")]  # By their numbers in src/sequence.cc.


class HostGraph:
    def __init__(self, symbol: mx.sym.Symbol, weights: Mapping[str, mx.nd.NDArray]) -> None:
        """The weights are on one CPU context. They are read where they are, so they may change."""
        graph = json.loads(symbol.tojson())
        nodes: list[Node] = graph["nodes"]
        named = {node["name"]: (at, 0) for at, node in enumerate(nodes) if node["op"] == "null"}
        self._inputs = {name: place for name, place in named.items() if name not in weights}
        self._weights = {place: weights[name] for name, place in named.items() if name in weights}
        self._changing = [each for each in self._weights.values() if not library.is_frozen(each)]
        self._heads = [(number, output) for number, output, _ in graph["heads"]]
        counts, stages = np.diff(graph["node_row_ptr"]).tolist(), _stages(nodes)
        outputs = [[(at, output) for output in range(count)] for at, count in enumerate(counts)]
        # The arrays that are read outside their own stage.
        passed_on = {*self._heads} | {
            place
            for node, stage in zip(nodes, stages)
            for place in _inputs(node)
            if stages[place[0]] != stage
        }
        self._steps: list[Step] = []
        for stage in sorted(set(stages)):
            own = {number: node for number, node in enumerate(nodes) if stages[number] == stage}
            if stage % 2:
                made = [place for number in own for place in outputs[number]]
                self._steps.append(_sequence(list(own.values()), made, passed_on, self._weights))
                continue
            for number, node in own.items():
                if node["op"] != "null":
                    run = glue(node["op"], node.get("attrs", {}))
                    self._steps.append((run, _inputs(node), outputs[number]))

    def __call__(self, inputs: Mapping[str, Array]) -> list[np.ndarray]:
        for weight in self._changing:  # An update may still be writing to it.
            weight.wait_to_read()
        values = self._weights | {place: inputs[name] for name, place in self._inputs.items()}
        for run, read, made in self._steps:
            values.update(zip(made, run(*[values[place] for place in read])))
        return [on_host(values[place]) for place in self._heads]


def has_native_operators(symbol: mx.sym.Symbol) -> bool:
    return any(map(_is_native, json.loads(symbol.tojson())["nodes"]))


def _stages(nodes: list[Node]) -> list[int]:
    """Each node's earliest. MXNet's own operators run in even stages, and ours in odd ones."""
    stages: list[int] = []
    for node in nodes:
        latest = max((stages[number] for number, _ in _inputs(node)), default=0)
        stages.append(latest + (latest + _is_native(node)) % 2)
    return stages


def _sequence(
    steps: list[Node],
    made: list[Place],
    passed_on: set[Place],
    weights: Mapping[Place, mx.nd.NDArray],
) -> Step:
    """One call for all these. src/sequence.cc describes its text and its lists of numbers."""
    inputs = dict.fromkeys(place for step in steps for place in _inputs(step))
    fixed = [place for place in inputs if place in weights]
    read = [place for place in inputs if place not in weights and place not in made]
    given = [place for place in made if place in passed_on]
    numbers = {place: str(number) for number, place in enumerate(fixed + read + made)}
    lines = [" ".join(numbers[place] for place in given)]
    for step in steps:
        lines += [step["attrs"]["call"], " ".join(numbers[place] for place in _inputs(step))]
    text, first = "\n".join(lines).encode(), _described([host_view(weights[at]) for at in fixed])
    plan, run = library.function("plan_sequence"), library.function("run_sequence")
    plan.restype = run.restype = ctypes.c_char_p

    def call(*values: Array) -> list[Array]:
        arrays = [np.ascontiguousarray(on_host(each)) for each in values]
        described = first + _described(arrays)
        shapes = plan(text, ctypes.c_void_p(described.buffer_info()[0]), len(fixed) + len(arrays))
        outputs = [np.empty(shape, _TYPES[kind]) for kind, *shape in _checked(shapes)]
        _checked(run((ctypes.c_void_p * len(outputs))(*[each.ctypes.data for each in outputs])))
        return outputs

    return call, read, given


def _described(arrays: list[np.ndarray]) -> "array.array[int]":
    numbers: list[int] = []
    for each in arrays:
        numbers += each.ctypes.data, _TYPES.index(each.dtype), each.ndim, *each.shape
    return array.array("q", numbers)


def _checked(answer: bytes) -> Any:
    """It is a JSON list, or else the message of an error."""
    if not answer.startswith(b"["):
        raise mx.MXNetError(answer.decode().removeprefix("MXNetError: "))
    return json.loads(answer.decode())


def _is_native(node: Node) -> bool:
    return node["op"].startswith(library.PREFIX)


def _inputs(node: Node) -> list[Place]:
    return [(entry[0], entry[1]) for entry in node["inputs"]]
