"""Runs a graph of native operators in the caller's thread, on NumPy arrays and without gradients.

MXNet's engine takes longer to hand a few rows to its worker and back than the operators take.
"""

import ctypes
import functools
import json
import struct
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


class HostGraph:
    def __init__(self, symbol: mx.sym.Symbol, weights: Mapping[str, mx.nd.NDArray]) -> None:
        """The weights are on one CPU context. They are read where they are, so they may change."""
        graph = json.loads(symbol.tojson())
        nodes: list[Node] = graph["nodes"]
        named = {node["name"]: (at, 0) for at, node in enumerate(nodes) if node["op"] == "null"}
        self._inputs = {name: place for name, place in named.items() if name not in weights}
        placed = {place: weights[name] for name, place in named.items() if name in weights}
        self._changing = [each for each in placed.values() if not library.is_frozen(each)]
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
                self._steps.append(_sequence(list(own.values()), made, passed_on, placed))
                continue
            for number, node in own.items():
                if node["op"] != "null":
                    run = glue(node["op"], node.get("attrs", {}))
                    self._steps.append((run, _inputs(node), outputs[number]))
        used = {*self._heads}.union(*(read for _, read, _ in self._steps))
        self._for_glue = {place: weight for place, weight in placed.items() if place in used}
        self._kept = placed  # The sequences have only their addresses.

    def __call__(self, inputs: Mapping[str, Array]) -> list[np.ndarray]:
        for weight in self._changing:  # An update may still be writing to it.
            weight.wait_to_read()
        values = self._for_glue | {place: inputs[name] for name, place in self._inputs.items()}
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
    """One call for all these. src/sequence.cc describes its text."""
    inputs = dict.fromkeys(place for step in steps for place in _inputs(step))
    fixed = [place for place in inputs if place in weights]
    read = [place for place in inputs if place not in weights and place not in made]
    given = [place for place in made if place in passed_on]
    numbers = {place: str(number) for number, place in enumerate(fixed + read + made)}
    lines = [" ".join(numbers[place] for place in given)]
    for step in steps:
        lines += [step["attrs"]["call"], " ".join(numbers[place] for place in _inputs(step))]
    text, views = "\n".join(lines).encode(), [host_view(weights[place]) for place in fixed]
    plan, run = library.function("plan_sequence"), library.function("run_sequence")
    plan.restype = run.restype = ctypes.c_char_p

    def call(*values: Array) -> list[Array]:
        arrays = views + [np.ascontiguousarray(on_host(each)) for each in values]
        shapes = _checked(plan(text, _addresses(arrays), len(arrays)))
        outputs = [np.empty(shape, dtype) for shape, dtype in shapes]
        _checked(run(_addresses(outputs)))
        return outputs

    return call, read, given


def _addresses(arrays: list[np.ndarray]) -> bytes:
    return struct.pack(f"{len(arrays)}P", *map(id, arrays))


@functools.lru_cache(maxsize=256)
def _checked(answer: bytes) -> list[tuple[list[int], np.dtype]]:
    """It is a JSON list of types with shapes, or else the message of an error."""
    if not answer.startswith(b"["):
        raise mx.MXNetError(answer.decode().removeprefix("MXNetError: "))
    return [(shape, np.dtype(code)) for code, *shape in json.loads(answer)]


def _is_native(node: Node) -> bool:
    return node["op"].startswith(library.PREFIX)


def _inputs(node: Node) -> list[Place]:
    return [(entry[0], entry[1]) for entry in node["inputs"]]
