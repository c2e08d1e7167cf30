"""Precision and recall, of classes, labels, tags and entities alike."""

from collections import Counter
from collections.abc import Collection, Set
from typing import Any


class Tally:
    """By kind, the things that were true, that were predicted, and that were both."""

    def __init__(self) -> None:
        self.true, self.predicted, self.both = (Counter[Any]() for _ in range(3))

    def count(self, true: Set[tuple], predicted: Set[tuple]) -> None:
        """A thing is its kind, and then its place."""
        self.true.update(thing[0] for thing in true)
        self.predicted.update(thing[0] for thing in predicted)
        self.both.update(thing[0] for thing in true & predicted)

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
        return sum(self.scores(kind)[2] for kind in kinds) / len(kinds)

    def only_prediction(self) -> Any:
        """The one kind that is ever predicted, though several are true."""
        return min(self.predicted) if len(self.predicted) == 1 < len(self.true) else None

    def unbeaten_majority(self) -> Any:
        """The commonest kind, if always predicting it would do as well. Each place has one kind."""
        kind = max(sorted(self.true), key=self.true.__getitem__)
        return kind if self.both.total() <= self.true[kind] < self.true.total() else None
