"""From the labels as written to the numbers that the model learns."""

import math
import re
import unicodedata
from collections import defaultdict

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.tasks.classification.columns import Examples, is_number

MAX_LABELS = 20_000
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def find_classes(train: Examples, label_type: str | None) -> list[str] | None:
    """The classes in order, or None for a score: mostly numbers, some with a fraction."""
    labels = train.labels or []
    if label_type is None:
        numbers = [_number(label) for label in labels if is_number(label)]
        fractional = any(number % 1 for number in numbers)
        label_type = "score" if fractional and len(numbers) > len(labels) / 2 else "class"
    if label_type == "score":
        return None
    classes = sorted(set(labels))
    if not 2 <= len(classes) <= MAX_LABELS:
        raise UserError(
            f"Column {train.columns.label} of {train.path} has {len(classes):,} different labels; "
            f"from 2 to {MAX_LABELS:,} can be learnt. Check --label_column, or use "
            "--label_type score."
        )
    spellings: dict[str, str] = {}
    for label in classes:
        first = spellings.setdefault(unicodedata.normalize("NFKC", label).casefold(), label)
        if first != label:
            log.warning(f"{train.path}: {first!r} and {label!r} look alike, and are two classes.")
    return classes


def targets(examples: Examples, classes: list[str] | None) -> np.ndarray:
    labels = examples.labels or []
    numbers = {label: number for number, label in enumerate(classes or [])}
    for line, label in zip(examples.lines, labels):
        if classes is None and not (is_number(label) and math.isfinite(_number(label))):
            raise UserError(
                f"{examples.path}, line {line}: the score {label!r} is not a number. If the "
                "labels are classes, use --label_type class."
            )
        if classes is not None and label not in numbers:
            raise UserError(
                f"{examples.path}, line {line}: the label {label!r} is not one of those of the "
                f"training rows ({', '.join(classes[:8])}{', ...' * (len(classes) > 8)})."
            )
    if classes is not None:
        return np.array([numbers[label] for label in labels], np.int32)
    commas = [(line, label) for line, label in zip(examples.lines, labels) if "," in label]
    if commas and (
        any("." in label for label in labels) or all(_THOUSANDS.fullmatch(c) for _, c in commas)
    ):
        raise UserError(
            f"{examples.path}, line {commas[0][0]}: the comma in {commas[0][1]} may mark "
            "decimals or thousands. Write the scores with a decimal point and no other mark."
        )
    return np.array(list(map(_number, labels)), np.float32)


def hold_out(train: Examples, classes: list[str] | None, seed: int) -> tuple[Examples, Examples]:
    """A tenth of each class, or of each range of scores. Every class stays in the training part."""
    values, random = targets(train, classes), np.random.default_rng(seed)
    order = random.permutation(len(values))
    order = order[np.argsort(values[order], kind="stable")]
    by_class = defaultdict(list)
    for row in order.tolist():
        by_class[values[row] if classes else 0].append(row)
    spare = [row for rows in by_class.values() for row in rows[1:]]
    if not spare:
        raise UserError(f"{train.path} has too few rows to hold some out. Give --valid.")
    size = min(len(spare), max(1, round(len(values) / 10)))
    held = {spare[int((index + 0.5) * len(spare) / size)] for index in range(size)}
    kept = [row for row in range(len(values)) if row not in held]
    return train.subset(kept), train.subset(sorted(held))


def _number(label: str) -> float:
    return float(label.replace(",", "."))
