"""The losses and counts of one update, added up over micro-batches and workers."""

import functools
import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from gluon_mp.comm.workers import Workers
from gluon_mp.core.terms import UNNAMED, Term, unit

Counts = dict[str, float]  # For each term, the sum of its masks.


class Totals(NamedTuple):
    """Over all workers, with the same bits on each."""

    means: dict[str, tuple[float, float]]  # Each term's mean and count.
    divisor: float  # Turns the reduced gradient into that of the sum of the means.
    passes: int
    unused: set[int]  # The indices of the parameters that no pass reached.
    notes: list[Any]  # By rank.

    @property
    def loss(self) -> float:
        return _in_a_row(mean for mean, _ in self.means.values())

    @property
    def tokens(self) -> float:
        return sum(count for _, count in self.means.values())


class Tally:
    """The gradient is that of sums, so one term needs no count until the end. Several must be
    weighed against each other in the backward pass, which therefore needs `settle` first.
    """

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        # Whether workers must exchange counts before the backward pass. The first update tells.
        self._several_terms: bool | None = None
        self._exchanged: tuple[Counts, Counts] | None = None
        self.forget()

    def forget(self) -> None:
        self.passes: list[dict[str, Term]] = []
        # Once settled: the counts on all workers, or nothing if there is only one term to weigh.
        self.counts: Counts | None = None

    def settle(self, expected: Mapping[str, float] | None = None) -> None:
        """With this worker's counts, or else with those of the passes, which must all be in."""
        if self.counts is not None:
            return
        own = self._own_counts() if expected is None else _add([expected])
        counts = own if self._workers.size == 1 else self._exchange(own, expected is not None)
        self.counts = counts if len(counts) > 1 else {}

    def report(self, unused: set[int], note: Any) -> dict[str, Any]:
        """It waits for the forward passes only, so most errors surface before any exchange."""
        counts = self._own_counts()
        sums = {name: [one[name].sum() for one in self.passes if name in one] for name in counts}
        passes = {"passes": len(self.passes), "unused": list(unused) if self.passes else []}
        return {"counts": counts, "sums": sums, "note": note} | passes

    def total(self, report: dict[str, Any]) -> Totals:
        reports, self._exchanged = self._workers.gather(report), None
        counts = _add(report["counts"] for report in reports)
        real = {name: count for name, count in counts.items() if count}
        weighed = {name: count for name, count in (self.counts or {}).items() if count}
        if weighed and not _are_close(weighed, real):
            raise ValueError(f"The counts given ahead add up to {weighed}, the masks to {real}.")
        if not weighed and len(real) > 1:
            raise ValueError(
                f"The terms {', '.join(real)} were not all there in the first update, or in the "
                "counts given ahead. Name each every time; its mask may be all 0."
            )
        means = {}
        for name, count in counts.items():
            # Sorted, so that it does not matter who had which micro-batch.
            sums = sorted(part for report in reports for part in report["sums"].get(name, ()))
            means[name] = _in_a_row(sums) / (count or 1), count
        unused = [set(report["unused"]) for report in reports if report["passes"]]
        return Totals(
            means,
            divisor=unit(real),
            passes=sum(report["passes"] for report in reports),
            unused=set.intersection(*unused) if unused else set(),
            notes=[report["note"] for report in reports],
        )

    def _own_counts(self) -> Counts:
        return _add({name: term.count for name, term in terms.items()} for terms in self.passes)

    def _exchange(self, own: Counts, ahead: bool) -> Counts:
        if self._several_terms is False:
            return {}
        # A worker that repeats a failed update must not ask the others a second time.
        if self._exchanged is None or self._exchanged[0] != own:
            self._exchanged = own, _add(self._workers.gather(own))
        counts = self._exchanged[1]
        if counts and self._several_terms is None:
            # A dict may gain a term later, as with heads that take turns.
            self._several_terms = len(counts) > 1 or not (ahead or UNNAMED in counts)
        return counts


def _add(parts: Iterable[Mapping[str, float]]) -> Counts:
    """Whole numbers stay integers."""
    listed: dict[str, list[float]] = {}
    for part in parts:
        for name, count in part.items():
            listed.setdefault(name, []).append(count)
    sums = {name: math.fsum(counts) for name, counts in listed.items()}
    return {name: int(total) if total.is_integer() else total for name, total in sums.items()}


def _are_close(expected: Counts, found: Counts) -> bool:
    """A user may have added float32 weights in float32."""
    return expected.keys() == found.keys() and all(
        math.isclose(expected[name], found[name], rel_tol=1e-5) for name in found
    )


def _in_a_row(numbers: Iterable[float]) -> float:
    """`sum` rounds otherwise from Python 3.12 on, and `math.fsum` raises for some infinities."""
    return functools.reduce(operator.add, numbers, 0.0)
