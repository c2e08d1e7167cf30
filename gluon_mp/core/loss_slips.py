"""Losses that were averaged or divided as on one GPU. Their recorded graph shows it."""

import collections
import contextlib
import traceback
import warnings
from collections.abc import Sequence
from typing import Any

import mxnet as mx
from mxnet import autograd
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol

from gluon_mp.core.sharding import arrays_in, last_cut
from gluon_mp.core.terms import Term, Terms, pairs_of

# Divisors are looked at in these first updates, one of which is a full batch. Later, some short
# batch would have as many rows as an innocent divisor.
WATCHED_UPDATES = 2
_SAME_VALUES = {"Reshape", "expand_dims", "Cast", "_copyto", "negative", "_mul_scalar"}
_SUMS_AND_QUOTIENTS = {"_plus_scalar", "_div_scalar", "broadcast_add", "broadcast_div"}
_LAYERS = {"FullyConnected", "Embedding", "Convolution", "RNN", "_CachedOp"}
_DO_NOT_DIVIDE = "Remove that division: the gradient is divided by all real tokens of the update."


class LossSlips:
    """Sees each shard of a loop that does not say how many rows its shards have."""

    def __init__(self) -> None:
        self._updates = 0
        self._unreduced: set[str] = set()  # The terms that have had several losses in a shard.
        self.forget()

    def forget(self) -> None:
        self._single: dict[str, int] = {}  # The rows of a shard in which a term had one loss.
        self._seen: list[tuple[str, Term, float | None]] = []

    def see(self, returned: Terms) -> None:
        for name, (losses, mask) in pairs_of(returned).items():
            term = Term(losses, mask)
            if losses.size > 1:
                self._unreduced.add(name)
            elif (rows := _rows_behind(losses)) == 1:
                continue
            elif _is_total(_graph(losses)):
                raise reduced(name, rows)
            elif rows:
                self._single[name] = rows
            if self._updates < WATCHED_UPDATES:
                shard = _read_by(_graph(losses), [array for array, _ in last_cut])
                shard = shard or [one for one in _callers_arrays() if len(one) in losses.shape]
                self._seen.append((name, term, find_divisor(name, losses, [shard, mask])))

    def finish(self, workers: int) -> None:
        """A term with one loss in one shard, such as its only masked word, need not be a mean."""
        single, seen = self._single, self._seen
        self.forget()
        for name in single.keys() - self._unreduced:
            raise reduced(name, single[name])
        for name, divisor in {(name, divisor) for name, _, divisor in seen if divisor}:
            terms = [term for other, term, _ in seen if other == name]
            each = [sizes_of(term) for term in terms]
            sums = [sum(sizes) * times for sizes in zip(*each) for times in (1, workers)]
            pieces = collections.Counter(term.losses.context for term in terms).values()
            check_divisor(name, divisor, [*sum(each, ()), *sums, *pieces, len(terms)])
        self._updates += 1


def reduced(name: str, rows: int | None) -> ValueError:
    return ValueError(
        f"A shard gave one {name} for {rows or 'all its'} rows. Pass the losses unreduced, not "
        "summed or averaged: a mean of means depends on how the batch is cut."
    )


def sizes_of(term: Term) -> tuple[int, ...]:
    return term.count, term.losses.size, *term.losses.shape


def find_divisor(name: str, losses: NDArray, shard: Any) -> float | None:
    """The number by which the losses were divided last, unless that is part of a usual formula."""
    last = _skip(_graph(losses), _SAME_VALUES)
    if _operator(last) == "broadcast_div":
        total = last.get_children()[1]
        if _is_total(total) and _read_by(total, arrays_in(shard)):  # Not that of class weights.
            raise ValueError(f"The {name} is divided by a total of its shard. {_DO_NOT_DIVIDE}")
    if _operator(last) != "_div_scalar":
        return None
    divided, divisor = last.get_children()[0], float(last.attr("scalar"))
    is_half_square = divisor == 2 and _operator(divided) in ("square", "_power_scalar")
    return None if is_half_square or divisor == _addends(divided) else divisor


def check_divisor(name: str, divisor: float, sizes: Sequence[int]) -> None:
    if divisor == 1 or divisor not in sizes:
        return
    said = (
        f"The {name} is divided by {divisor:g}, as many as the batch or a shard has rows, tokens "
        f"or pieces. {_DO_NOT_DIVIDE} If it is a weight, multiply by 1 / {divisor:g}."
    )
    if divisor != 2:
        raise ValueError(said)
    warnings.warn(said, stacklevel=4)  # As likely a part of the formula.


def _rows_behind(losses: NDArray) -> int | None:
    """The rows from which one loss was computed, if they can be told."""
    if (graph := _graph(losses)) is None:
        return None
    if cut := [rows for array, rows in last_cut if _read_by(graph, [array])]:
        return min(cut)
    if not _is_total(graph):
        return None
    if _LAYERS.isdisjoint(map(_operator, graph.get_internals())):  # A penalty on the weights.
        return 1
    # The array nearest to the mean tells, unless it may be a mere number.
    found = [array for array in _read_by(graph, _callers_arrays()) if not _is_total(_graph(array))]
    return next((len(array) for array in found if array.size > 1), 1 if found else None)


def _callers_arrays() -> list[NDArray]:
    """A graph has no shapes, so those of a shard that was cut by hand are in variables only."""
    values = [value for frame, _ in traceback.walk_stack(None) for value in frame.f_locals.values()]
    groups = [group for group in values if type(group) in (tuple, list) and len(group) <= 16]
    values += [value for group in groups for value in group]
    return [value for value in values if isinstance(value, NDArray) and value.shape]


def _read_by(graph: Symbol | None, arrays: Sequence[NDArray]) -> list[NDArray]:
    """Those from which it was computed, the latest first."""
    named = {own.list_outputs()[0]: one for one in arrays if (own := _graph(one)) is not None}
    steps = [] if graph is None else graph.get_internals().list_outputs()
    return [named[step] for step in reversed(steps) if step in named]


def _graph(array: NDArray) -> Symbol | None:
    with contextlib.suppress(mx.MXNetError):  # It was not recorded.
        return autograd.get_symbol(array)
    return None


def _skip(node: Symbol, operators: set[str]) -> Symbol:
    while _operator(node) in operators:
        node = node.get_children()[0]
    return node


def _operator(node: Symbol | None) -> str | None:
    return None if node is None else node.attr("op_name")


def _addends(node: Symbol) -> int:
    found = 1
    while _operator(node) in ("broadcast_add", "elemwise_add"):
        node, found = node.get_children()[0], found + 1
    return found


def _is_total(node: Symbol) -> bool:
    """Whether it adds up rows. Gluon's losses average over all axes but those."""
    node = _skip(node, _SAME_VALUES | _SUMS_AND_QUOTIENTS)
    if _operator(node) not in ("mean", "sum") or node.attr("exclude") == "True":
        return False
    return node.attr("axis") in (None, "None", "()")
