"""What translation models have in common: their loss, and the three calls of a search."""

import functools
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np
from mxnet import gluon, nd

from gluon_mp.base import mxnet_private
from gluon_mp.models.graph import Graph
from gluon_mp.models.layers import WordOutput
from gluon_mp.ops.arrays import Array, namespace, to_context, tokens_at
from gluon_mp.ops.dropout import NO_NOISE, Noise

Arrays = dict[str, Array]
_LEAST_PAST = 1024  # Words.


class Decoding(NamedTuple):
    """A decoder's state. It has a row for each sentence, or in a search for each hypothesis."""

    memory: Arrays  # By sentence. It does not change.
    state: Arrays  # By row.
    # A search adds these after its first word.
    past: Arrays = {}  # By word that any row has read. It only grows, so nothing in it is moved.
    where: Arrays = {}  # Each row's `sentences` in the memory, and its words' `places` in the past.

    def by_row(self, *names: str) -> Arrays:
        """Of the memory."""
        if not self.where:
            return {name: self.memory[name] for name in names}
        sentences = self.where["sentences"]
        return {name: namespace(sentences).take(self.memory[name], sentences) for name in names}


class Seq2Seq(gluon.HybridBlock):
    """A model gives `encode`, `decode` and `output`. Ids are (rows, time), in int32."""

    output: WordOutput
    reads_past = False  # Whether what `decode` returns adds to the past, or is the next state.

    def encode(self, source: Array, lengths: Array, noise: Noise) -> Decoding:
        raise NotImplementedError

    def decode(self, words: Array, decoding: Decoding, noise: Noise) -> tuple[Array, Arrays]:
        """What `output` reads after each of the words, and what later words need of them."""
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
        hidden, _ = self.decode(target, self.encode(source, lengths, noise), noise)
        return tokens_at(hidden, places)


class Stepper:
    """Runs a model a word at a time, with one graph call for each."""

    def __init__(self, net: Seq2Seq) -> None:
        self._net = net
        self._start = Graph(net, self._encode)
        self._steps: dict[int, Graph] = {}
        self._past_names: list[str] = []

    def start(self, source: np.ndarray, lengths: np.ndarray, context: mx.Context) -> Decoding:
        """One row for each sentence."""
        return _grouped(self._start(context, source=source, lengths=lengths))

    def advance(
        self, decoding: Decoding, words: np.ndarray, choices: int, context: mx.Context
    ) -> tuple[Array, Array, Decoding]:
        """After each row's word: the log-probabilities and ids of the likeliest, and the state."""
        if choices not in self._steps:
            decode = functools.partial(self._decode, choices)
            self._steps[choices] = Graph(self._net, decode)
        memory, _, past, where = decoding
        found = self._steps[choices](context, words=words[:, None], **_flat(decoding))
        log_p, ids, rows = found.pop("log_p"), found.pop("ids"), np.arange(len(words), dtype="i4")
        where = where or {"sentences": rows, "places": np.zeros((len(rows), 0), np.int32)}
        if not self._net.reads_past:
            return log_p, ids, Decoding(memory, found, {}, where)
        used = int(where["places"].max(initial=-1)) + 1
        past = _appended(past, used, self._past_names, found["past"])
        places = np.concatenate([where["places"], used + rows[:, None]], axis=1)
        return log_p, ids, Decoding(memory, {}, past, where | {"places": places})

    def select(self, decoding: Decoding, rows: np.ndarray) -> Decoding:
        """Go on with these rows, in any number."""
        memory, state, past, where = decoding
        if isinstance(first := next(iter(state.values()), None), nd.NDArray):
            chosen = to_context(rows.astype(np.int32), first.context)
            state = {name: nd.take(array, chosen) for name, array in state.items()}
        else:
            state = {name: array[rows] for name, array in state.items()}
        return Decoding(memory, state, past, {name: each[rows] for name, each in where.items()})

    def _encode(self, source: Array, lengths: Array) -> Arrays:
        return _flat(self._net.encode(source, lengths, NO_NOISE))

    def _decode(self, choices: int, words: Array, **arrays: Array) -> Arrays:
        hidden, later = self._net.decode(words, _grouped(arrays), NO_NOISE)
        log_p, ids = self._net.output.best(hidden, choices)
        if self._net.reads_past:  # As one array, so that one call appends them all.
            self._past_names, later = list(later), {"past": mx.sym.stack(*later.values())}
        return {"log_p": log_p, "ids": ids, **later}


def _flat(decoding: Decoding) -> Arrays:
    groups = decoding._asdict().items()
    return {f"{group}.{name}": array for group, arrays in groups for name, array in arrays.items()}


def _grouped(flat: Arrays) -> Decoding:
    def group(prefix: str) -> Arrays:
        return {k.removeprefix(prefix): array for k, array in flat.items() if k.startswith(prefix)}

    return Decoding(*(group(f"{name}.") for name in Decoding._fields))


def _appended(past: Arrays, used: int, names: list[str], new: Array) -> Arrays:
    """The past with `new` after its first `used` words. Its arrays are views of one `table`."""
    count, rows, *rest = new.shape
    table = past.get("table")
    if table is None or used + rows > table.shape[1]:
        shape = count, max(2 * (used + rows), _LEAST_PAST), *rest
        is_numpy = isinstance(new, np.ndarray)
        larger = np.empty(shape, new.dtype) if is_numpy else nd.empty(shape, new.context, new.dtype)
        if table is not None:
            _write(larger, 0, table.shape[1], table)
        past = {"table": larger} | {name: larger[at] for at, name in enumerate(names)}
    _write(past["table"], used, used + rows, new)
    return past


def _write(table: Array, first: int, end: int, words: Array) -> None:
    if isinstance(table, np.ndarray):
        table[:, first:end] = words
    else:  # The same, without MXNet's checks, which take longer than the copy.
        bounds = {"begin": f"(None, {first})", "end": f"(None, {end})"}
        mxnet_private.invoke("_slice_assign", [table, words], bounds, out=table)
