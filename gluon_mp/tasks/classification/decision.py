"""From a row's logits to the class or the labels that it is given."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gluon_mp.base import portable
from gluon_mp.base.errors import UserError
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.classification.labels import Labels
from gluon_mp.tasks.classification.notation import plain


@dataclass(frozen=True)
class DecisionFlags:
    threshold: float | None = None
    """The probability above which a row gets a label, or the positive class. Default: 0.5 for
    several labels, and else the most probable class."""
    positive_label: str | None = None
    """The class that --threshold, f1 and average_precision are about. Default: the run's."""


class Decision(NamedTuple):
    positive: int | None = None  # The class that is being looked for.
    threshold: float | None = None

    def given(self, logits: np.ndarray, multi: bool) -> np.ndarray:
        """In the form of the targets: a class's number for each row, or a row of 0 and 1."""
        if self.threshold is None:
            return logits > 0 if multi else logits.argmax(axis=1)
        is_above = probabilities(logits, multi) > self.threshold
        if multi:
            return is_above
        others = np.where(np.arange(logits.shape[1]) == self.positive, -np.inf, logits)
        return np.where(is_above[:, self.positive], self.positive or 0, others.argmax(axis=1))


MOST_PROBABLE = Decision()


def probabilities(logits: np.ndarray, multi: bool) -> np.ndarray:
    return portable.sigmoid(logits) if multi else portable.softmax(logits, axis=1)


def decision_of(labels: Labels, positive: str | None, threshold: float | None = None) -> Decision:
    classes = labels.classes or []
    if positive is not None and labels.kind != "class":
        raise UserError("--positive_label is for rows that have one class each.")
    if positive is not None and positive not in classes:
        raise UserError(
            f"--positive_label {positive} is not one of {excerpt(', '.join(classes), 300)}."
        )
    if threshold is not None:
        if not 0 <= threshold <= 1:
            raise UserError(f"--threshold is a probability, from 0 to 1, and not {threshold}.")
        if not classes:
            raise UserError("--threshold is for classes or labels, and this model gives a score.")
        if positive is None and not labels.multi:
            raise UserError(
                "--threshold needs to know its class. Give --positive_label, as one of "
                f"{excerpt(', '.join(classes), 300)}."
            )
    return Decision(None if positive is None else classes.index(positive), threshold)


def second_class(labels: Labels) -> str | None:
    """Of two. It is the positive one in GLUE's tasks, and in a run that names none."""
    classes = labels.classes or []
    return classes[1] if len(classes) == 2 and not labels.multi else None


def rarer_class(labels: Labels, targets: np.ndarray, written: Iterable[str]) -> str | None:
    """Of two. Where a file's labels are 0 and 1, it has said which is the positive one."""
    if (second := second_class(labels)) is None:
        return None
    first, counts = (labels.classes or [])[0], labels.counts(targets)
    if set(map(plain, set(written))) <= {"0", "1"}:
        return first if plain(first) == "1" else second
    return first if counts[0] < counts[1] else second
