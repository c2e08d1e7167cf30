"""The labels of many rows. A 0 or 1 for each of 20,000 labels would take 20 KB a row."""

import itertools
from collections.abc import Sequence

import numpy as np

_BLOCK = 2**21  # Values.


def blocks(rows: int, labels: int) -> list[slice]:
    """Of rows, so few that a value for each of their labels takes little memory."""
    size = max(1, _BLOCK // labels)
    return [slice(start, start + size) for start in range(0, rows, size)]


class LabelSets:
    """Indexing it gives those rows, with a 0 or 1 for each label.

    >>> sets = LabelSets([[2, 0], [], [2]], 3)
    >>> sets[np.array([2, 0])].tolist(), sets.counts().tolist()
    ([[0, 0, 1], [1, 0, 1]], [1, 0, 2])
    """

    def __init__(self, rows: Sequence[Sequence[int]], labels: int) -> None:
        self._rows, self._labels = [sorted(set(row)) for row in rows], labels

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: int | slice | np.ndarray) -> np.ndarray:
        numbers = np.asarray(range(len(self))[rows] if isinstance(rows, slice) else rows, int)
        marks = np.zeros((numbers.size, self._labels), np.int8)
        for own, number in zip(marks, numbers.flat):
            own[self._rows[number]] = 1
        return marks.reshape(*numbers.shape, self._labels)

    def counts(self) -> np.ndarray:
        """The rows of each label."""
        return self._counts(self._rows)

    def rarest(self, rows: np.ndarray) -> np.ndarray:
        """Each row's label that fewest of these rows have. One with none counts for the first."""
        chosen = [self._rows[row] for row in rows]
        counts = self._counts(chosen).tolist()
        return np.array([min(row, key=counts.__getitem__, default=0) for row in chosen], int)

    def _counts(self, rows: list[list[int]]) -> np.ndarray:
        labels = np.fromiter(itertools.chain.from_iterable(rows), int)
        return np.bincount(labels, minlength=self._labels)
