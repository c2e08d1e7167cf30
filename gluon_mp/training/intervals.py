"""How much of a score is chance: its 95% interval, and a paired test of two models."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

Metrics = dict[str, float]
Measure = Callable[[np.ndarray], Metrics]  # From the number of times that each row counts.

DRAWS = 1000
FEWEST_ROWS = 20  # A bootstrap of fewer is far too sure of itself.
_Z = 1.959964  # The normal distribution's 97.5th percentile.


class RowScores(NamedTuple):
    """The metrics of a set, in a form that can be worked out again for other draws of its rows."""

    rows: list[Any]  # What they need of each row. The rows of two models can stand in one list.
    measure: Callable[[list[Any]], Measure]
    meaning: str  # What the rows hold. Two models can be compared if this is the same.
    proportions: Collection[str] = ()  # The metrics that are the share of rows that are right.

    def metrics(self) -> Metrics:
        return self.measure(self.rows)(np.ones(len(self.rows), int))


def summed(
    rows: Sequence[Sequence[float]],
    of_sums: Callable[[np.ndarray], Metrics],
    meaning: str,
    proportions: Collection[str] = (),
) -> RowScores:
    """For metrics that follow from the sums of a few numbers over the rows."""

    def measure(rows: list[Any]) -> Measure:
        columns = np.array(rows, float).T.copy()
        return lambda weights: of_sums((columns * weights).sum(axis=1))  # BLAS varies by CPU.

    return RowScores(list(rows), measure, meaning, proportions)


def intervals(scores: RowScores, names: Collection[str] = ()) -> dict[str, list[float] | None]:
    """Of those metrics, or of all: Wilson's for a proportion, and else the percentile bootstrap.

    There is none where the rows are too few, or too alike, to show how much the metric varies.
    """
    size, measure = len(scores.rows), scores.measure(scores.rows)
    point = {k: v for k, v in measure(np.ones(size, int)).items() if k in (names or [k])}
    resampled = size >= FEWEST_ROWS and not point.keys() <= set(scores.proportions)
    drawn = [measure(weights) for weights in _resamples(size)] if resampled else []
    return {
        name: _wilson(value, size)
        if name in scores.proportions
        else _middle([each.get(name, math.nan) for each in drawn])
        for name, value in point.items()
    }


def interval_in_words(name: str, scores: RowScores) -> str | None:
    if name not in (found := intervals(scores, [name])):
        return None
    rows = f"{len(scores.rows):,} row{'s' * (len(scores.rows) > 1)}"
    if interval := found[name]:
        return f"95% interval of its {name}, on {rows}: {interval[0]:.4f} to {interval[1]:.4f}"
    return f"Its {name} has no 95% interval, on {rows}: they are too few, or too alike"


class Difference(NamedTuple):
    value: float  # The second model's metric minus the first one's.
    interval: list[float] | None
    p_value: float  # The chance of so large a difference, either way, between equally good models.


def differences(first: RowScores, second: RowScores) -> dict[str, Difference]:
    """Of two models on the same rows, by a paired bootstrap and a paired permutation test."""
    size, measure = len(first.rows), first.measure(first.rows + second.rows)

    def difference(own: np.ndarray, swapped: np.ndarray) -> Metrics:
        """A swapped row counts for each model with the other's result."""
        before, after = measure(np.append(own, swapped)), measure(np.append(swapped, own))
        return {name: after[name] - before[name] for name in before if name in after}

    none, random = np.zeros(size, int), np.random.default_rng(0)
    drawn = [difference(weights, none) for weights in _resamples(size) if size >= FEWEST_ROWS]
    swaps = (random.integers(2, size=size) for _ in range(DRAWS))
    by_chance, found = [difference(1 - swapped, swapped) for swapped in swaps], {}
    for name, value in difference(none + 1, none).items():
        # The margin is for rounding, and an undefined difference counts against significance.
        smaller = sum(abs(each.get(name, math.nan)) < abs(value) - 1e-12 for each in by_chance)
        interval = _middle([each.get(name, math.nan) for each in drawn])
        found[name] = Difference(round(value, 12), interval, 1 - smaller / (DRAWS + 1))
    return found


def _resamples(size: int) -> Iterator[np.ndarray]:
    random = np.random.default_rng(0)
    return (np.bincount(random.integers(size, size=size), minlength=size) for _ in range(DRAWS))


def _middle(values: list[float]) -> list[float] | None:
    defined = list(filter(math.isfinite, values))
    low, high = np.quantile(defined, [0.025, 0.975]).tolist() if defined else (0, 0)
    return [low, high] if high - low > 1e-12 else None


def _wilson(share: float, rows: int) -> list[float]:
    """
    >>> np.round(_wilson(1.0, 8), 3).tolist()
    [0.676, 1.0]
    """
    middle = share + _Z**2 / (2 * rows)
    half = _Z * math.sqrt(share * (1 - share) / rows + (_Z / (2 * rows)) ** 2)
    return [min(max((middle + side) / (1 + _Z**2 / rows), 0.0), 1.0) for side in (-half, half)]
