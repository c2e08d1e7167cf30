"""Metrics of a whole set of rows."""

import numpy as np
from scipy import stats
from sklearn import metrics

from gluon_mp.training.task import Metrics


def score(outputs: np.ndarray, targets: np.ndarray) -> Metrics:
    """`outputs` has each row's logits, or its one predicted score."""
    outputs = outputs.astype(float)
    if outputs.shape[1] == 1:
        predicted = outputs[:, 0]
        # A constant has no correlation. 0 keeps it comparable with later scores.
        varied = np.isfinite(predicted).all() and np.ptp(predicted) > 0 and np.ptp(targets) > 0
        return {
            "loss": float(np.mean((predicted - targets) ** 2)),
            "pearson": float(stats.pearsonr(predicted, targets)[0]) if varied else 0.0,
            "spearman": float(stats.spearmanr(predicted, targets)[0]) if varied else 0.0,
        }
    predicted = outputs.argmax(axis=1)
    average = "binary" if outputs.shape[1] == 2 else "macro"
    return {
        "loss": float(-log_probabilities(outputs)[np.arange(len(targets)), targets].mean()),
        "accuracy": float(np.mean(predicted == targets)),
        "f1": float(metrics.f1_score(targets, predicted, average=average, zero_division=0)),
        "mcc": float(metrics.matthews_corrcoef(targets, predicted)),
    }


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
