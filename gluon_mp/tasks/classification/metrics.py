"""Metrics of a whole set of rows."""

import numpy as np
from scipy import special, stats

from gluon_mp.tasks.classification.labels import Labels
from gluon_mp.training.task import Metrics

THRESHOLD = 0.5


def score(outputs: np.ndarray, targets: np.ndarray, positive: int | None = None) -> Metrics:
    """`outputs` has each row's logits, or its one score. `f1` is that of the class `positive`."""
    outputs = outputs.astype(float)
    if outputs.shape[1] == 1:
        return _of_scores(outputs[:, 0], targets.astype(float))
    if targets.ndim == 2:
        return _of_several(outputs, targets.astype(bool))
    classes, predicted = outputs.shape[1], outputs.argmax(axis=1)
    hits, claimed, true = tallies(outputs, targets)
    f1, rows = _ratio(2 * hits, claimed + true), len(targets)
    macro_f1 = float(f1[claimed + true > 0].mean())
    positive = 1 if positive is None and classes == 2 else positive
    spread = np.sqrt((rows**2 - claimed @ claimed) * (rows**2 - true @ true))
    return {
        "loss": float(-special.log_softmax(outputs, axis=1)[np.arange(rows), targets].mean()),
        "accuracy": float(np.mean(predicted == targets)),
        "f1": macro_f1 if positive is None else float(f1[positive]),
        "mcc": float(_ratio(hits.sum() * rows - claimed @ true, spread)),
        "macro_f1": macro_f1,
    }


def probabilities(logits: np.ndarray, labels: Labels) -> np.ndarray:
    logits = logits.astype(float)
    return special.expit(logits) if labels.multi else special.softmax(logits, axis=1)


def tallies(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each class: the rows rightly given it, all that are given it, and all that have it."""
    if targets.ndim == 2:
        given, true = special.expit(logits) > THRESHOLD, targets.astype(bool)
        return np.array([marks.sum(axis=0) for marks in (given & true, given, true)], float)
    given, targets = logits.argmax(axis=1), targets.astype(int)
    parts = (given[given == targets], given, targets)
    return np.array([np.bincount(part, minlength=logits.shape[1]) for part in parts], float)


def by_class(logits: np.ndarray, targets: np.ndarray) -> dict[str, list]:
    hits, claimed, true = tallies(logits, targets)
    return {
        "precision": _ratio(hits, claimed).tolist(),
        "recall": _ratio(hits, true).tolist(),
        "f1": _ratio(2 * hits, claimed + true).tolist(),
        "rows": true.astype(int).tolist(),
        "predicted": claimed.astype(int).tolist(),
    }


def _of_scores(predicted: np.ndarray, targets: np.ndarray) -> Metrics:
    # A constant has no correlation. 0 keeps it comparable with later scores.
    varied = np.isfinite(predicted).all() and np.ptp(predicted) > 0 and np.ptp(targets) > 0
    squared = float(np.mean((predicted - targets) ** 2))
    return {
        "loss": squared,
        "pearson": float(np.corrcoef(predicted, targets)[0, 1]) if varied else 0.0,
        "spearman": float(stats.spearmanr(predicted, targets)[0]) if varied else 0.0,
        "rmse": squared**0.5,
        "mae": float(np.mean(np.abs(predicted - targets))),
    }


def _of_several(logits: np.ndarray, targets: np.ndarray) -> Metrics:
    hits, claimed, true = tallies(logits, targets)
    return {
        "loss": float(np.mean(np.logaddexp(0, logits) - logits * targets)),
        "micro_f1": float(_ratio(2 * hits.sum(), claimed.sum() + true.sum())),
        "macro_f1": float(_ratio(2 * hits, claimed + true).mean()),
    }


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """0 where there is nothing to divide by."""
    return np.where(below > 0, above / np.where(below > 0, below, 1), 0.0)
