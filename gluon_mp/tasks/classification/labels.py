"""From the labels as written to the numbers that the model learns."""

from typing import NamedTuple

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.data.headers import is_number
from gluon_mp.tasks.classification import notation
from gluon_mp.tasks.classification.examples import Examples
from gluon_mp.tasks.classification.notation import THOUSANDS, plain


class Labels(NamedTuple):
    """What a model predicts: one of the classes, any number of them, or with no classes a score."""

    classes: list[str] | None
    multi: bool = False

    @property
    def kind(self) -> str:
        return "multi" if self.multi else "class" if self.classes else "score"

    def names(self, target: np.ndarray) -> str | list[str] | float:
        """What one row's target stands for."""
        if self.classes is None:
            return float(str(target))  # Without the digits that float32 adds.
        if self.multi:
            return [self.classes[at] for at in np.flatnonzero(target)]
        return self.classes[int(target)]

    def counts(self, targets: np.ndarray) -> np.ndarray:
        """The rows of each class."""
        if self.multi:
            return targets.sum(axis=0)
        return np.bincount(targets, minlength=len(self.classes or []))

    def targets(self, examples: Examples) -> np.ndarray:
        """For each row a class's number, a row of 0 and 1, or a score."""
        written = examples.labels or []
        if not self.multi and "" in written:
            raise UserError(
                f"{examples.place_of('')} has no label in column {examples.columns.labels[0]}."
            )
        if (classes := self.classes) is None:
            return _scores(examples)
        numbers = {plain(name): at for at, name in enumerate(classes)}
        numbers |= {name: at for at, name in enumerate(classes)}

        def number(row: int, label: str) -> int:
            found = numbers.get(label, numbers.get(plain(label)))
            if found is None:
                raise UserError(
                    f"{examples.place(row)}: the label {label!r} is not one of the model's "
                    f"({', '.join(classes[:8])}{', ...' * (len(classes) > 8)})."
                )
            return found

        if not self.multi:
            return np.array([number(*pair) for pair in enumerate(written)], np.int32)
        marks = np.zeros((len(written), len(classes)), np.int8)
        for row, labels in enumerate(notation.several(written, classes)):
            marks[row, [number(row, label) for label in labels]] = 1
        return marks


def _scores(examples: Examples) -> np.ndarray:
    written = examples.labels or []
    for row, label in enumerate(written):
        if not (
            is_number(label) and abs(notation.number(label)) < 1e18
        ):  # Its square fits in float32.
            raise UserError(
                f"{examples.place(row)}: the score {label!r} is not a plain number, or is too "
                "large. Write it with no unit and no mark for thousands. If the labels are "
                "classes, use --label_type class or multi."
            )
    commas = [row for row, label in enumerate(written) if "," in label]
    has_points = any("." in label for label in written)
    if commas and (has_points or all(THOUSANDS.fullmatch(written[row]) for row in commas)):
        raise UserError(
            f"{examples.place(commas[0])}: the comma in {written[commas[0]]} may mark decimals or "
            "thousands. Write the scores with a decimal point and no other mark."
        )
    return np.array(list(map(notation.number, written)), np.float32)
