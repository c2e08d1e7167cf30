"""Losses that were averaged or divided as on one GPU. Their recorded graph shows it."""

import collections
import contextlib
import warnings
from collections.abc import Sequence

import mxnet as mx
from mxnet import autograd
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol

from gluon_mp.core.sharding import last_cut
from gluon_mp.core.terms import Term, Terms, pairs_of

# Divisors are looked at in these first updates, one of which is a full batch. Later, some short
# batch would have as many rows as an innocent divisor.
WATCHED_UPDATES = 2
_SAME_VALUES = {"Reshape", "expand_dims", "Cast", "_copyto", "negative", "_mul_scalar"}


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
        for name, pair in pairs_of(returned).items():
            term = Term(*pair)
            if term.losses.size > 1:
                self._unreduced.add(name)
            elif (rows := _rows_behind(term.losses)) == 1:
                continue
            elif _is_total(_last_operation(term.losses), through="_div_scalar"):
                raise reduced(name, rows)
            elif rows:
                self._single[name] = rows
            if self._updates < WATCHED_UPDATES:
                self._seen.append((name, term, find_divisor(name, term.losses)))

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


def find_divisor(name: str, losses: NDArray) -> float | None:
    """The number by which the losses were divided last."""
    last = _last_operation(losses)
    if _operator(last) == "broadcast_div" and _is_total(last.get_children()[1]):
        raise ValueError(f"The {name} is divided by a total of its shard. {_DO_NOT_DIVIDE}")
    return float(last.attr("scalar")) if _operator(last) == "_div_scalar" else None


def check_divisor(name: str, divisor: float, sizes: Sequence[int]) -> None:
    if divisor == 1 or divisor not in sizes:
        return
    said = (
        f"The {name} is divided by {divisor:g}, as many as the batch or a shard has rows, tokens "
        f"or pieces. {_DO_NOT_DIVIDE} If it is a weight, multiply by 1 / {divisor:g}."
    )
    if divisor != 2:
        raise ValueError(said)
    warnings.warn(said, stacklevel=4)  # As likely the mean of two losses.


_DO_NOT_DIVIDE = "Remove that division: the gradient is divided by all real tokens of the update."


def _rows_behind(losses: NDArray) -> int | None:
    """Known if they were computed from a shard of `split_batch`."""
    inputs = set(graph.list_inputs()) if (graph := _graph(losses)) is not None else set()
    if all(name.startswith("var") for name in inputs):  # Of parameters alone, as a penalty is.
        return 1
    used = (rows for array, rows in last_cut if getattr(_graph(array), "name", None) in inputs)
    return min(used, default=None)


def _graph(array: NDArray) -> Symbol | None:
    with contextlib.suppress(mx.MXNetError):  # It was not recorded.
        return autograd.get_symbol(array)
    return None


def _last_operation(losses: NDArray) -> Symbol:
    return _skip(_graph(losses), _SAME_VALUES)


def _skip(node: Symbol, operators: set[str]) -> Symbol:
    while _operator(node) in operators:
        node = node.get_children()[0]
    return node


def _operator(node: Symbol | None) -> str | None:
    return None if node is None else node.attr("op_name")


def _is_total(node: Symbol, through: str = "_plus_scalar") -> bool:
    """Whether it adds up rows. Gluon's losses average over all axes but those."""
    node = _skip(node, {*_SAME_VALUES, through})
    if _operator(node) in ("broadcast_div", "broadcast_add"):
        return _is_total(node.get_children()[0], through)
    if _operator(node) not in ("mean", "sum") or node.attr("exclude") == "True":
        return False
    return node.attr("axis") in (None, "None", "()")
