"""Each row's loss, with the weights of the classes, and the scale on which scores are learnt."""

import math
from typing import NamedTuple

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors
from gluon_mp.data.flags import listed
from gluon_mp.data.text import excerpt
from gluon_mp.models.bert_heads import cross_entropy
from gluon_mp.ops.arrays import Array, namespace
from gluon_mp.ops.kernels import Kernels
from gluon_mp.tasks.classification.label_sets import LabelSets
from gluon_mp.tasks.classification.labels import Labels


def row_losses(
    ops: Kernels, labels: Labels, outputs: Array, targets: Array, weights: Array
) -> Array:
    """A row counts as one token whatever its weight, so no cut of a batch changes its share."""
    F = namespace(outputs)
    if labels.multi:
        terms = cross_entropy(ops, F.stack(F.zeros_like(outputs), outputs, axis=-1), targets)
        return F.mean(terms * weights, axis=1)
    if labels.classes:
        return cross_entropy(ops, outputs, targets) * weights
    return F.square(F.reshape(outputs, shape=(-1,)) - targets) * weights


def class_weights(
    given: str | None, labels: Labels, targets: np.ndarray | LabelSets
) -> np.ndarray | None:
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


class Scale(NamedTuple):
    """Scores are learnt as (score - mean) / spread. Fine-tuning cannot move a head far."""

    mean: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, scores: np.ndarray) -> "Scale":
        """Those that are near 1 already, as STS-B's are, stay as other trainers take them."""
        mean, spread = float(scores.mean(dtype=float)), float(scores.std(dtype=float))
        return cls() if abs(mean) <= 5 and 0.2 <= spread <= 2.5 else cls(mean, spread or 1.0)

    @property
    def inverse(self) -> "Scale":
        return Scale(-self.mean / self.spread, 1 / self.spread)

    def apply(self, values: np.ndarray) -> np.ndarray:
        return values if self == Scale() else values.astype(float) * self.spread + self.mean

    def fold(self, weights: Tensors) -> Tensors:
        """Weights whose head gives what `apply` would make of these weights' output."""
        head = {
            "head.weight": weights["head.weight"] * self.spread,
            "head.bias": self.apply(weights["head.bias"]),
        }
        return weights | {name: values.astype(np.float32) for name, values in head.items()}

    def note(self) -> str:
        return (
            f"The training loss is that of (score - {self.mean:g}) / {self.spread:g}. Predictions "
            "and validation are on the scores' own scale."
        )
