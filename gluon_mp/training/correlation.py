"""Pearson's and Spearman's correlation of predicted and true scores."""

import math
from collections.abc import Iterable

import numpy as np

from gluon_mp.training.intervals import Measure, Metrics


def correlations(predicted: np.ndarray, true: np.ndarray) -> Measure:
    both = np.array([predicted, true], float)
    places = [np.unique(values, return_inverse=True)[1] for values in both]

    def metrics(weights: np.ndarray) -> Metrics:
        # A constant has no correlation. 0 keeps it comparable with later scores.
        if not (np.isfinite(both).all() and np.ptp(both[:, weights > 0], axis=1).all()):
            return {"pearson": 0.0, "spearman": 0.0}
        ranks = [_ranks(each, weights) for each in places]
        return {"pearson": _pearson(both, weights), "spearman": _pearson(ranks, weights)}

    return metrics


def _pearson(both: Iterable[np.ndarray], weights: np.ndarray) -> float:
    x, y = (values - np.average(values, weights=weights) for values in both)
    xy, xx, yy = (float((product * weights).sum()) for product in (x * y, x * x, y * y))
    return xy / math.sqrt(xx * yy)


def _ranks(places: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From each value's place among the distinct ones. Equal values share the mean of theirs."""
    counts = np.bincount(places, weights)
    return (counts.cumsum() - counts / 2)[places]
