"""The metrics of retrieval and of scored pairs, in memory that grows only with the rows."""

from typing import Any, NamedTuple

import numpy as np

from gluon_mp.base import portable
from gluon_mp.training.correlation import correlations
from gluon_mp.training.intervals import Measure, RowScores, summed
from gluon_mp.training.task import Metrics

_TOP = 10
_NAMES = ("loss", "recall@1", "recall@10", "mrr", "ndcg@10")
_GAINS = portable.log(2) / portable.log(np.arange(2, _TOP + 2))


class Measured(NamedTuple):
    by_row: RowScores
    header: list[str]
    rows: list[list[Any]]  # For each query or pair.


def first_ranks(cosines: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """Of the ten best relevant passages. They lose ties, or equal vectors would be perfect.

    >>> first_ranks(np.array([0.1, 0.9, 0.5, 0.5]), np.array([True, False, True, False])).tolist()
    [3, 4]
    >>> first_ranks(np.full(3, np.nan), np.array([True, False, False])).tolist()
    [3]
    """
    best = np.sort(cosines[relevant])[::-1][:_TOP]
    others = cosines[~relevant & ~(cosines < best[-1])]  # NaN is a tie.
    return 1 + np.arange(len(best)) + (~(others < best[:, None])).sum(axis=1)


def of_ranks(ranks: np.ndarray, relevant: int, counts_any_hit: bool) -> list[float]:
    """Recall at 1 and 10, the reciprocal rank, and nDCG at 10."""
    found = [int((ranks <= top).sum()) for top in (1, _TOP)]
    recalls = [min(count, 1) if counts_any_hit else count / relevant for count in found]
    gain = _GAINS[ranks[ranks <= _TOP] - 1].sum() / _GAINS[:relevant].sum()
    return list(map(float, [*recalls, 1 / ranks[0], gain]))


def means(queries: list[list[float]]) -> RowScores:
    """Of each query's loss, and its `of_ranks`."""

    def of_sums(sums: np.ndarray) -> Metrics:
        return dict(zip(_NAMES, (sums[1:] / sums[0]).tolist()))

    return summed([[1, *numbers] for numbers in queries], of_sums, "queries")


def pair_losses(logits: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each pair, the loss of training over the comparisons that it takes part in."""
    levels = np.unique(scores, return_inverse=True)[1]
    rising, falling = portable.exp(logits), portable.exp(-logits)
    below = np.append(0, np.bincount(levels, rising).cumsum())[levels]
    above = np.append(np.bincount(levels, falling)[::-1].cumsum()[::-1], 0)[levels + 1]
    return portable.log(1 + below * falling + above * rising)


def correlated(pairs: list[list[float]]) -> RowScores:
    """Of each pair's loss, cosine and score."""

    def measure(rows: list[Any]) -> Measure:
        losses, cosines, scores = np.array(rows).T.copy()
        of_cosines = correlations(cosines, scores)

        def metrics(weights: np.ndarray) -> Metrics:
            loss = float((losses * weights).sum() / weights.sum())
            return {"loss": loss} | of_cosines(weights)

        return metrics

    return RowScores(pairs, measure, "cosines of pairs")
