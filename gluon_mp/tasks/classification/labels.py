"""From the labels as written to the numbers that the model learns."""

import contextlib
import json
import re
import unicodedata
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.headers import is_number, words_of
from gluon_mp.tasks.classification.columns import TAGS
from gluon_mp.tasks.classification.examples import Examples

MAX_LABELS = 20_000
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_IDS = re.compile(r"\d+([\s,;|]+\d+)+")
_PYTHON_STRING = re.compile("'([^']*)'|\"([^\"]*)\"")
_SCORE_WORDS = {"score", "rating", "stars", "price", "similarity", "value", "amount"}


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
        return (
            [self.classes[at] for at in np.flatnonzero(target)]
            if self.multi
            else self.classes[int(target)]
        )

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
                f"{examples.place(written.index(''))} has no label in column "
                f"{examples.columns.labels[0]}."
            )
        if (classes := self.classes) is None:
            return _scores(examples)
        numbers = {_plain(name): at for at, name in enumerate(classes)}
        numbers |= {name: at for at, name in enumerate(classes)}

        def number(row: int, label: str) -> int:
            found = numbers.get(label, numbers.get(_plain(label)))
            if found is None:
                raise UserError(
                    f"{examples.place(row)}: the label {label!r} is not one of the model's "
                    f"({', '.join(classes[:8])}{', ...' * (len(classes) > 8)})."
                )
            return found

        if not self.multi:
            return np.array([number(*pair) for pair in enumerate(written)], np.int32)
        marks = np.zeros((len(written), len(classes)), np.int8)
        for row, labels in enumerate(_several(written, len(classes))):
            marks[row, [number(row, label) for label in labels]] = 1
        return marks


def find_labels(train: Examples, label_type: str | None) -> Labels:
    written, names = train.labels or [], train.columns.labels
    if len(names) > 1:
        if label_type not in (None, "multi"):
            raise UserError("Several columns in --label_column need --label_type multi.")
        return Labels(list(names), multi=True)
    label_type = label_type or _evident_type(train)
    if label_type == "score":
        return Labels(None)
    if label_type == "multi":
        size = _marks_size(list(map(_parts, written)))
        found = set(map(str, range(size))) or {x for row in _several(written) for x in row}
        classes = _distinct(found, train)
        if all(re.fullmatch("[0-9]{1,9}", name) for name in classes):
            classes.sort(key=int)
    else:
        classes = _distinct(set(written) - {""}, train)
    if not 2 <= len(classes) <= MAX_LABELS:
        raise UserError(
            f"Column {names[0]} of {train.path} has {len(classes):,} different labels; from 2 to "
            f"{MAX_LABELS:,} can be learnt. Check --label_column, or use --label_type score."
        )
    return Labels(classes, label_type == "multi")


def hold_out(train: Examples, labels: Labels, seed: int) -> tuple[Examples, Examples]:
    """A tenth of each class, or of each range of scores. Every class stays in the training part."""
    values, random = labels.targets(train), np.random.default_rng(seed)
    if labels.multi:  # A row counts for its rarest label.
        values = np.where(values, values.sum(axis=0), len(values) + 1).argmin(axis=1)
    order = random.permutation(len(values))
    order = order[np.argsort(values[order], kind="stable")]
    by_class = defaultdict(list)
    for row in order.tolist():
        by_class[values[row] if labels.classes else 0].append(row)
    spare = [row for rows in by_class.values() for row in rows[1:]]
    if not spare:
        raise UserError(f"{train.path} has too few rows to hold some out. Give --valid.")
    size = min(len(spare), max(1, round(len(values) / 10)))
    held = {spare[int((index + 0.5) * len(spare) / size)] for index in range(size)}
    kept = [row for row in range(len(values)) if row not in held]
    return train.subset(kept), train.subset(sorted(held))


def _evident_type(train: Examples) -> str:
    """Lists are several labels, and numbers with fractions a score. Joined labels need the flag."""
    written = train.labels or []
    counts = Counter(filter(None, written))
    lists = [label for label in counts if _as_list(label) is not None]
    if len(lists) > len(counts) / 2 or any(len(_parts(label)) > 1 for label in lists):
        _refuse_tags(train)
        return "multi"
    numbers = {label for label in counts if is_number(label)}
    is_score = any(_number(label) % 1 for label in numbers)
    is_score = is_score and sum(counts[label] for label in numbers) > len(written) / 2
    if is_score and not _may_be_ids(counts, train.columns.labels[0]):
        return "score"
    for row, label in enumerate(written):
        parts = _parts(label)
        if len(parts) > 1 and (_IDS.fullmatch(label) and numbers or counts.keys() & set(parts)):
            other = "score" if is_score else "class"
            raise UserError(
                f"{train.place(row)}: {label!r} may be several labels, or one {other}. Say which, "
                f"with --label_type multi or --label_type {other}."
            )
    return "class"


def _may_be_ids(counts: Counter[str], column: str) -> bool:
    """Whether numbers such as 2,5 may as well be two labels."""
    if any(label.count(",") > 1 and _IDS.fullmatch(label) for label in counts):
        return not any("." in label or _THOUSANDS.match(label) for label in counts)
    pairs = [label.split(",") for label in counts if "," in label]
    if not pairs or _SCORE_WORDS & set(words_of(column)):
        return False
    mostly = sum(count for label, count in counts.items() if "," in label) > 0.8 * counts.total()
    only_decimal = any(a == b or b.startswith("0") or len(b) > 2 for a, b, *_ in pairs)
    return not (mostly or only_decimal or any(set(label) & set(".-+eE") for label in counts))


def _refuse_tags(train: Examples) -> None:
    rows = list(map(_parts, train.labels or []))
    per_word = all(len(row) == len(texts[0].split()) for row, texts in zip(rows, train.texts))
    repeats = [at for at, row in enumerate(rows) if len(set(row)) < len(row)]
    if repeats and not _marks_size(rows) and (per_word or len(repeats) > len(rows) / 4):
        raise UserError(
            f"{train.place(repeats[0])} has a list in which a label comes twice. {TAGS} For "
            "several labels on a whole text, give --label_type multi."
        )


def _as_list(label: str) -> list[str] | None:
    """As JSON, Python or NumPy writes one."""
    if label[:1] + label[-1:] != "[]":
        return None
    if re.fullmatch(r"[\d.,\s]*", label[1:-1]):
        return [_plain(part.rstrip(".")) for part in re.findall(r"[\d.]+", label)]
    with contextlib.suppress(ValueError, RecursionError):
        items = json.loads(label, parse_int=str, parse_float=str)
        return [str(int(x) if isinstance(x, bool) else x).strip() for x in items]
    items = [single or double for single, double in _PYTHON_STRING.findall(label)]
    return None if _PYTHON_STRING.sub("", label[1:-1]).strip(", \n") else items


def _parts(label: str) -> list[str]:
    parts = _as_list(label)
    if parts is None:
        parts = re.split(r"[\s,;|]+" if _IDS.fullmatch(label) else "[,;|]", label)
    return list(filter(None, map(str.strip, parts)))


def _marks_size(rows: list[list[str]]) -> int:
    """The length of lists that have a 0 or 1 for each label, as [0, 1, 1]. Ids do not repeat."""
    sizes = set(map(len, rows))
    only_marks = len(sizes) == 1 and {part for row in rows for part in row} <= {"0", "1"}
    return sizes.pop() if only_marks and any(row != sorted(set(row)) for row in rows) else 0


def _several(written: list[str], classes: int | None = None) -> list[list[str]]:
    rows = list(map(_parts, written))
    if (size := _marks_size(rows)) and classes in (None, size):
        return [[str(at) for at, mark in enumerate(row) if mark == "1"] for row in rows]
    return rows


def _plain(label: str) -> str:
    """pandas writes 1 as 1.0 in a column that has had a gap."""
    whole = re.fullmatch(r"\+?(-?\d+)(\.0+)?", label)
    return whole[1] if whole else label


def _distinct(found: set[str], train: Examples) -> list[str]:
    """In order, with one spelling of each number."""
    by_value = {_plain(label): label for label in sorted(found, key=lambda x: (len(x), x))[::-1]}
    classes, spellings = sorted(by_value.values()), dict[str, str]()
    for label in classes:
        first = spellings.setdefault(unicodedata.normalize("NFKC", label).casefold(), label)
        if first != label:
            log.warning(f"{train.path}: {first!r} and {label!r} look alike, and are two classes.")
    return classes


def _scores(examples: Examples) -> np.ndarray:
    written = examples.labels or []
    for row, label in enumerate(written):
        if not (is_number(label) and abs(_number(label)) < 1e18):  # Its square fits in float32.
            raise UserError(
                f"{examples.place(row)}: the score {label!r} is not a number, or is too large. If "
                "the labels are classes, use --label_type class or multi."
            )
    commas = [row for row, label in enumerate(written) if "," in label]
    has_points = any("." in label for label in written)
    if commas and (has_points or all(_THOUSANDS.fullmatch(written[row]) for row in commas)):
        raise UserError(
            f"{examples.place(commas[0])}: the comma in {written[commas[0]]} may mark decimals or "
            "thousands. Write the scores with a decimal point and no other mark."
        )
    return np.array(list(map(_number, written)), np.float32)


def _number(label: str) -> float:
    return float(label.replace(",", "."))
