"""What translation models have in common: their loss, and the three calls of a search."""

import functools
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np
from mxnet import gluon, nd

from gluon_mp.core.sharding import to_context
from gluon_mp.models.graph import Graph
from gluon_mp.models.layers import WordOutput
from gluon_mp.ops.arrays import Array, namespace, tokens_at
from gluon_mp.ops.dropout import NO_NOISE, Noise

Arrays = dict[str, Array]


class Decoding(NamedTuple):
    """A decoder's state. Each sentence has the same number of rows, one for each hypothesis."""

    memory: Arrays  # By sentence. It does not change.
    state: Arrays  # By row.


class Seq2Seq(gluon.HybridBlock):
    """A model gives `encode`, `decode` and `output`. Ids are (rows, time), in int32."""

    output: WordOutput

    def encode(self, source: Array, lengths: Array, noise: Noise) -> Decoding:
        raise NotImplementedError

    def decode(
        self, words: Array, decoding: Decoding, beams: int, noise: Noise
    ) -> tuple[Array, Arrays]:
        """What `output` reads after each of the words, and the state after the last."""
        raise NotImplementedError

    def hybrid_forward(
        self,
        F: Any,
        source: Array,
        lengths: Array,
        target: Array,
        places: Array,
        noise: Noise = NO_NOISE,
    ) -> Array:
        """What `output` reads after the target's words at `row x time + step`."""
        hidden, _ = self.decode(target, self.encode(source, lengths, noise), 1, noise)
        return tokens_at(hidden, places)


class Stepper:
    """Runs a model a word at a time, with one graph call for each."""

    def __init__(self, net: Seq2Seq) -> None:
        self._net = net
        self._start = Graph(net, self._encode)
        self._steps: dict[tuple[int, int], Graph] = {}

    def start(self, source: np.ndarray, lengths: np.ndarray, context: mx.Context) -> Decoding:
        """One row for each sentence."""
        return _grouped(self._start(context, source=source, lengths=lengths))

    def advance(
        self, decoding: Decoding, words: np.ndarray, choices: int
    ) -> tuple[nd.NDArray, nd.NDArray, Decoding]:
        """After each row's word: the log-probabilities and ids of the likeliest, and the state."""
        some = next(iter(decoding.memory.values()))
        key = (len(words) // len(some), choices)
        if key not in self._steps:
            self._steps[key] = Graph(self._net, functools.partial(self._decode, *key))
        found = self._steps[key](some.context, words=words[:, None], **_flat(decoding))
        return found["log_p"], found["ids"], Decoding(decoding.memory, _grouped(found).state)

    def select(
        self, decoding: Decoding, rows: np.ndarray, sentences: np.ndarray | None = None
    ) -> Decoding:
        """Go on with these rows. They are of these sentences, or with None of all."""
        memory = decoding.memory if sentences is None else _take(decoding.memory, sentences)
        return Decoding(memory, _take(decoding.state, rows))

    def _encode(self, source: Array, lengths: Array) -> Arrays:
        return _flat(self._net.encode(source, lengths, NO_NOISE))

    def _decode(self, beams: int, choices: int, words: Array, **arrays: Array) -> Arrays:
        hidden, state = self._net.decode(words, _grouped(arrays), beams, NO_NOISE)
        log_p, ids = self._net.output.best(namespace(words).reshape(hidden, shape=(-3, 0)), choices)
        return {"log_p": log_p, "ids": ids, **_flat(Decoding({}, state))}


def _flat(decoding: Decoding) -> Arrays:
    groups = decoding._asdict().items()
    return {f"{group}.{name}": array for group, arrays in groups for name, array in arrays.items()}


def _grouped(flat: Arrays) -> Decoding:
    def group(prefix: str) -> Arrays:
        return {k.removeprefix(prefix): array for k, array in flat.items() if k.startswith(prefix)}

    return Decoding(group("memory."), group("state."))


def _take(arrays: Arrays, rows: np.ndarray) -> Arrays:
    if not arrays:
        return {}
    chosen = to_context(rows.astype(np.int32), next(iter(arrays.values())).context)
    return {name: nd.take(array, chosen) for name, array in arrays.items()}
