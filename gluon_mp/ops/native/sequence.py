"""Joins a graph's native operators into a few calls of src/sequence.cc, which have no gradients."""

import json
from typing import Any

import mxnet as mx

from gluon_mp.ops.native.library import PREFIX

Node = dict[str, Any]  # As in MXNet's JSON.
Place = tuple[int, int]  # Of an array: its node's number, and which of that node's outputs it is.


def in_sequences(symbol: mx.sym.Symbol) -> mx.sym.Symbol:
    """The same outputs from the same inputs, though these may come in another order."""
    graph = json.loads(symbol.tojson())
    nodes: list[Node] = graph["nodes"]
    if not any(map(_is_native, nodes)):
        return symbol
    stages = _stages(nodes)
    heads = [(number, output) for number, output, _ in graph["heads"]]
    # The arrays that are read outside their own stage.
    passed_on = {*heads} | {
        place
        for node, stage in zip(nodes, stages)
        for place in _inputs(node)
        if stages[place[0]] != stage
    }
    joined: list[Node] = []
    moved: dict[Place, list[int]] = {}

    def append(node: Node, outputs: list[Place]) -> None:
        moved.update({place: [len(joined), output, 0] for output, place in enumerate(outputs)})
        joined.append(node | {"inputs": [moved[place] for place in _inputs(node)]})

    for stage in sorted(set(stages)):
        own = {number: node for number, node in enumerate(nodes) if stages[number] == stage}
        if stage % 2:
            append(*_sequence(own, passed_on))
        else:
            for number, node in own.items():
                append(node, [(number, output) for output in range(_output_count(graph, number))])
    variables = [number for number, node in enumerate(joined) if node["op"] == "null"]
    whole = {"nodes": joined, "arg_nodes": variables, "heads": [moved[place] for place in heads]}
    return mx.sym.load_json(json.dumps(whole | {"attrs": graph["attrs"]}))


def _stages(nodes: list[Node]) -> list[int]:
    """Each node's earliest. MXNet's own operators run in even stages, and ours in odd ones."""
    stages: list[int] = []
    for node in nodes:
        latest = max((stages[number] for number, _ in _inputs(node)), default=0)
        stages.append(latest + (latest + _is_native(node)) % 2)
    return stages


def _sequence(steps: dict[int, Node], passed_on: set[Place]) -> tuple[Node, list[Place]]:
    """One node for these, and which of their arrays it gives. src/node.h describes its text."""
    read: dict[Place, str] = {}  # With the names by which the steps know them, and so their types.
    made: dict[Place, str] = {}
    for number, step in steps.items():
        _, inputs, outputs, _ = map(str.split, step["attrs"]["call"].split("\n"))
        read |= {place: name for place, name in zip(_inputs(step), inputs) if place not in made}
        made |= {(number, output): name for output, name in enumerate(outputs)}
    given = {place: name for place, name in made.items() if place in passed_on}
    numbers = {place: str(number) for number, place in enumerate(read | made)}
    lines = ["sequence", " ".join(read.values()), " ".join(given.values()), ""]
    lines.append(" ".join(numbers[place] for place in given))
    for step in steps.values():
        lines += [step["attrs"]["call"], " ".join(numbers[place] for place in _inputs(step))]
    node = {"op": f"{PREFIX}sequence", "name": f"sequence{min(steps)}", "inputs": list(read)}
    return node | {"attrs": {"call": "\n".join(lines)}}, list(given)


def _is_native(node: Node) -> bool:
    return node["op"].startswith(PREFIX)


def _inputs(node: Node) -> list[Place]:
    return [(entry[0], entry[1]) for entry in node["inputs"]]


def _output_count(graph: dict[str, Any], number: int) -> int:
    return graph["node_row_ptr"][number + 1] - graph["node_row_ptr"][number]
