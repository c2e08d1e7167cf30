"""Precision and recall, of classes, labels, tags and entities alike."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence, Set
from typing import Any

import numpy as np

Marks = tuple[Sequence[Any], ...]  # The kinds of a row's things: true, predicted, and both.


class Tally:
    """By kind, the things that were true, that were predicted, and that were both."""

    def __init__(self) -> None:
        self.true, self.predicted, self.both = (Counter[Any]() for _ in range(3))

    @classmethod
    def of(cls, kinds: Sequence[Any], counts: Iterable[np.ndarray]) -> "Tally":
        """From how many of each kind were true, were predicted, and were both."""
        tally = cls()
        for own, sums in zip((tally.true, tally.predicted, tally.both), counts):
            own.update({kind: n for kind, n in zip(kinds, sums.astype(int).tolist()) if n})
        return tally

    def count(self, true: Set[tuple], predicted: Set[tuple]) -> None:
        """A thing is its kind, and then its place."""
        for counts, kinds in zip((self.true, self.predicted, self.both), marks(true, predicted)):
            counts.update(kinds)

    @property
    def kinds(self) -> list[Any]:
        return sorted(self.true | self.predicted)

    def scores(self, *kinds: Any) -> tuple[float, float, float]:
        """Precision, recall and F1 of those kinds together, or of all."""
        true, predicted, both = (
            sum(counts[kind] for kind in kinds) if kinds else counts.total()
            for counts in (self.true, self.predicted, self.both)
        )
        return both / max(predicted, 1), both / max(true, 1), 2 * both / max(true + predicted, 1)

    def macro_f1(self, kinds: Collection[Any]) -> float:
        return sum(self.scores(kind)[2] for kind in kinds) / max(len(kinds), 1)

    def only_prediction(self) -> Any:
        """The one kind that is ever predicted, though several are true."""
        return min(self.predicted) if len(self.predicted) == 1 < len(self.true) else None

    def unbeaten_majority(self) -> Any:
        """The commonest kind, if always predicting it would do as well. Each place has one kind."""
        kind = max(sorted(self.true), key=self.true.__getitem__)
        return kind if self.both.total() <= self.true[kind] < self.true.total() else None


def marks(true: Set[tuple], predicted: Set[tuple]) -> Marks:
    return tuple([thing[0] for thing in things] for things in (true, predicted, true & predicted))


def weighted_tally(rows: Sequence[Marks]) -> Callable[[np.ndarray], Tally]:
    """From the number of times that each row counts, quickly enough for a bootstrap."""
    kinds = sorted({kind for row in rows for some in row for kind in some})
    numbers = {kind: number for number, kind in enumerate(kinds)}
    parts = [
        (
            np.array([numbers[kind] for some in column for kind in some], int),
            np.repeat(np.arange(len(rows)), list(map(len, column))),
        )
        for column in zip(*rows)
    ]

    return lambda weights: Tally.of(kinds, (np.bincount(kind, weights[row]) for kind, row in parts))
