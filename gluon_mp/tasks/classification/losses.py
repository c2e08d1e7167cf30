"""Each row's loss, with the weights of the classes."""

import math

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.data.flags import listed
from gluon_mp.data.text import excerpt
from gluon_mp.models.bert_heads import cross_entropy
from gluon_mp.ops.arrays import Array, namespace
from gluon_mp.tasks.classification.labels import Labels


def row_losses(labels: Labels, outputs: Array, targets: Array, weights: Array) -> Array:
    """A row counts as one token whatever its weight, so no cut of a batch changes its share."""
    F = namespace(outputs)
    if labels.multi:
        terms = F.Activation(F.where(targets, -outputs, outputs), act_type="softrelu")
        return F.mean(terms * weights, axis=1)
    if labels.classes:
        return cross_entropy(outputs, targets) * weights
    return F.square(F.reshape(outputs, shape=(-1,)) - targets) * weights


def class_weights(given: str | None, labels: Labels, targets: np.ndarray) -> np.ndarray | None:
    """With several labels, a weight is that of the rows which have the label."""
    if given is None:
        return None
    if (classes := labels.classes) is None:
        raise UserError("--class_weights is for classes, and these labels are scores.")
    if given == "balanced":
        counts = np.maximum(labels.counts(targets), 1)
        others = np.maximum(len(targets) - counts, 1)
        return others / counts if labels.multi else len(targets) / len(classes) / counts
    weights, parts = np.ones(len(classes)), [part.rpartition("=") for part in listed(given)]
    in_order = len(parts) == len(classes) and "=" not in given
    try:
        for at, (name, _, value) in enumerate(parts):
            weights[at if in_order else classes.index(name.strip())] = float(value)
    except ValueError:
        weights[:] = math.nan
    if not (parts and np.all((weights >= 0) & (weights <= 1e6)) and weights.any()):
        raise UserError(
            f"--class_weights {given} must be balanced, or weights from 0 to 1e6 for some of the "
            f"classes, as in {classes[0]}=5,{classes[1]}=0.5."
        )
    return weights


def row_weights(weights: np.ndarray | None, targets: np.ndarray) -> np.ndarray:
    if weights is None:
        return np.ones(targets.shape, np.float32)
    found = np.where(targets, weights, 1) if targets.ndim == 2 else weights[targets]
    return found.astype(np.float32)


def weights_note(labels: Labels, weights: np.ndarray) -> str:
    named = (f"{name} {weight:.3g}" for name, weight in zip(labels.classes or [], weights))
    return f"Weights in the training loss: {excerpt(', '.join(named), 600)}"
