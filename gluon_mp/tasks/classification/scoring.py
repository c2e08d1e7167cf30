"""Which metric chooses the best model, and how metrics are worded."""

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.classification.flags import ValidationFlags
from gluon_mp.tasks.classification.labels import Labels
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
        names = {"pearson": "pearsonr"}
        return ",".join(f"{names.get(name, name)}:{metrics[name]:.4f}" for name in self._listed)

    def in_words(self, metrics: Metrics) -> str:
        words = _WORDS | {"f1": f"F1 of {self._positive!r}"}
        shown = [name for name in metrics if name != "f1" or self._positive]  # Else it is macro F1.
        return ", ".join(f"{words.get(name, name)} {metrics[name]:.4f}" for name in shown)

    def note(self, targets: np.ndarray) -> str:
        best = "lowest" if self.lower_is_better else "highest"
        note = f"The best model has the {best} validation {self.chosen}; see --metric."
        if self._labels.kind != "class":
            return note
        if not self._positive:
            return f"{note} f1 is the mean over the classes."
        note += f" f1 is that of the class {self._positive!r}"
        share = np.mean(targets == (self._labels.classes or []).index(self._positive))
        if share > 0.75 and not self._given:
            note += f", which {share:.0%} of the rows have. For a rare class, give --positive_label"
        return f"{note}."
