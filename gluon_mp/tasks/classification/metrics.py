"""Metrics of a whole set of rows, the one that chooses the best model, and how they are worded."""

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.data.text import excerpt
from gluon_mp.encoders.model import log_softmax
from gluon_mp.tasks.classification.flags import ValidationFlags
from gluon_mp.tasks.classification.label_sets import LabelSets, blocks
from gluon_mp.tasks.classification.labels import Labels
from gluon_mp.training.tally import Tally
from gluon_mp.training.task import Metrics

_CHOICES = {
    "class": ("accuracy", "f1", "macro_f1", "mcc", "loss"),
    "multi": ("micro_f1", "macro_f1", "loss"),
    "score": ("pearson", "spearman", "rmse", "mae", "loss"),
}
_LISTED = {"class": 2, "multi": 2, "score": 3}  # How many of those a line of GluonNLP's form has.
_WORDS = {
    "macro_f1": "macro F1",
    "micro_f1": "micro F1",
    "mcc": "MCC",
    "pearson": "Pearson",
    "spearman": "Spearman",
    "rmse": "RMSE",
    "mae": "MAE",
}


def score(outputs: np.ndarray, targets: np.ndarray, positive: int | None = None) -> Metrics:
    """`outputs` has each row's logits, or its one score. `f1` is that of the class `positive`."""
    rows, classes = outputs.shape
    if classes == 1:
        return _of_scores(outputs[:, 0].astype(float), targets.astype(float))
    tally = tally_of(outputs, targets)
    losses = [_losses(outputs[part].astype(float), targets[part]) for part in blocks(rows, classes)]
    loss = float(np.concatenate(losses).mean())
    if targets.ndim == 2:
        return {
            "loss": loss,
            "micro_f1": tally.scores()[2],
            "macro_f1": tally.macro_f1(range(classes)),
        }
    macro_f1, right = tally.macro_f1(tally.kinds), tally.both.total()
    positive = 1 if positive is None and classes == 2 else positive
    given, true = (
        np.array([c[k] for k in tally.kinds], float) for c in (tally.predicted, tally.true)
    )
    spread = np.sqrt((rows**2 - given @ given) * (rows**2 - true @ true))
    return {
        "loss": loss,
        "accuracy": right / rows,
        "f1": macro_f1 if positive is None else tally.scores(positive)[2],
        "mcc": float((right * rows - given @ true) / spread) if spread else 0.0,
        "macro_f1": macro_f1,
    }


def tally_of(logits: np.ndarray, targets: np.ndarray) -> Tally:
    """By the classes' numbers. Of several labels, a row is given those with a logit above 0."""
    tally = Tally()
    if targets.ndim == 1:
        true, predicted = (
            set(zip(x.tolist(), range(len(x)))) for x in (targets, logits.argmax(axis=1))
        )
        tally.count(true, predicted)
        return tally
    for part in blocks(*logits.shape):  # A new model gives each row half of all labels.
        has, given = targets[part] != 0, logits[part] > 0
        for counts, marks in (
            (tally.true, has),
            (tally.predicted, given),
            (tally.both, has & given),
        ):
            sums = marks.sum(axis=0)
            counts.update(dict(zip(np.flatnonzero(sums).tolist(), sums[sums > 0].tolist())))
    return tally


def _losses(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each row's."""
    if targets.ndim == 2:
        return np.mean(np.logaddexp(0, logits) - logits * targets, axis=1)
    return -log_softmax(logits, axis=1)[np.arange(len(logits)), targets]


def _of_scores(predicted: np.ndarray, targets: np.ndarray) -> Metrics:
    # A constant has no correlation. 0 keeps it comparable with later scores.
    varied = np.isfinite(predicted).all() and np.ptp(predicted) > 0 and np.ptp(targets) > 0
    squared = float(np.mean((predicted - targets) ** 2))
    return {
        "loss": squared,
        "pearson": float(np.corrcoef(predicted, targets)[0, 1]) if varied else 0.0,
        "spearman": float(np.corrcoef(_ranks(predicted), _ranks(targets))[0, 1]) if varied else 0.0,
        "rmse": squared**0.5,
        "mae": float(np.mean(np.abs(predicted - targets))),
    }


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share the mean of theirs."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2


class Scoring:
    def __init__(
        self, flags: ValidationFlags, labels: Labels, usual: tuple[str, ...] | None
    ) -> None:
        """`usual` are a GLUE task's own metrics."""
        choices, classes = _CHOICES[labels.kind], labels.classes or []
        usual = usual or choices[: _LISTED[labels.kind]]
        self.chosen = (flags.metric or usual[0]).lower()
        if self.chosen not in choices:
            raise UserError(
                f"--metric {flags.metric} is not one of {', '.join(choices)}, which these labels "
                "have."
            )
        self.lower_is_better = self.chosen in ("loss", "rmse", "mae")
        self._labels, self._listed = labels, list(dict.fromkeys([*usual, self.chosen]))
        self._given = flags.positive_label
        if self._given is not None and labels.kind != "class":
            raise UserError("--positive_label is for rows that have one class each.")
        if self._given is not None and self._given not in classes:
            raise UserError(
                f"--positive_label {self._given} is not one of {excerpt(', '.join(classes), 300)}."
            )
        is_binary = labels.kind == "class" and len(classes) == 2
        self._positive = self._given or (classes[1] if is_binary else None)

    def listed(self, metrics: Metrics) -> str:
        """As GluonNLP logs them."""
        names, shown = {"pearson": "pearsonr"}, filter(metrics.__contains__, self._listed)
        return ",".join(f"{names.get(name, name)}:{metrics[name]:.4f}" for name in shown)

    def in_words(self, metrics: Metrics) -> str:
        words = _WORDS | {"f1": f"F1 of {self._positive!r}"}
        shown = [name for name in metrics if name != "f1" or self._positive]  # Else it is macro F1.
        return ", ".join(f"{words.get(name, name)} {metrics[name]:.4f}" for name in shown)

    def note(self, targets: np.ndarray | LabelSets) -> str:
        best = "lowest" if self.lower_is_better else "highest"
        note = f"The best model has the {best} validation {self.chosen}; see --metric."
        if self._labels.kind != "class":
            return note
        if not self._positive:
            return f"{note} f1 is the mean over the classes."
        note += f" f1 is that of the class {self._positive!r}"
        share = np.mean(targets[:] == (self._labels.classes or []).index(self._positive))
        if share > 0.75 and not self._given:
            note += f", which {share:.0%} of the rows have. For a rare class, give --positive_label"
        return f"{note}."
