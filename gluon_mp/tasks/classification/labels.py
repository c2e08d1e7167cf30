"""From labels as written to a model's: classes, several labels or scores, and their numbers."""

import re
import unicodedata
from collections import Counter
from typing import NamedTuple

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.headers import is_number
from gluon_mp.data.records import Chosen
from gluon_mp.data.sample import is_position, words_of
from gluon_mp.tasks.classification import notation
from gluon_mp.tasks.classification.columns import TAGS
from gluon_mp.tasks.classification.examples import Examples
from gluon_mp.tasks.classification.label_sets import LabelSets
from gluon_mp.tasks.classification.notation import JOINED_IDS, THOUSANDS, parts, plain

MAX_LABELS = 20_000
_LARGEST_SCORE = 1e18  # Its square fits in float32.
_AMOUNT = re.compile(r"[+-]?[$€£¥]? ?\d[\d.,'\s]*[$€£¥%]?")
_NO_LABEL = re.compile(r"[\[{]|[BI]-[A-Za-z]|0\.\d*[1-9]\d*$")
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
        if self.multi:
            return [self.classes[at] for at in np.flatnonzero(target)]
        return self.classes[int(target)]

    def counts(self, targets: np.ndarray | LabelSets) -> np.ndarray:
        """The rows of each class."""
        if isinstance(targets, LabelSets):
            return targets.counts()
        if self.multi:
            return targets.sum(axis=0)
        return np.bincount(targets, minlength=len(self.classes or []))

    def targets(self, examples: Examples) -> np.ndarray:
        """For each row a class's number, a row of 0 and 1, or a score."""
        return self.compact_targets(examples)[:]

    def compact_targets(self, examples: Examples) -> np.ndarray | LabelSets:
        """For a training set, of which a few rows are needed at a time."""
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
        rows = enumerate(notation.several(written, classes))
        return LabelSets([[number(row, x) for x in labels] for row, labels in rows], len(classes))


def _scores(examples: Examples) -> np.ndarray:
    written = examples.labels or []
    for row, label in enumerate(written):
        if not (is_number(label) and abs(notation.number(label)) < _LARGEST_SCORE):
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


def find_labels(train: Examples, label_type: str | None) -> Labels:
    written, names = train.labels or [], train.columns.labels
    if len(names) > 1:
        if label_type not in (None, "multi"):
            raise UserError("Several columns in --label_column need --label_type multi.")
        return Labels(list(names), multi=True)
    counts = Counter(filter(None, written))
    _refuse_totals(train, counts)
    label_type = label_type or _evident_type(train, counts)
    if label_type == "score":
        return Labels(None)
    multi = label_type == "multi"
    classes = _distinct(notation.labels_in(written) if multi else set(counts), train)
    if not 2 <= len(classes) <= MAX_LABELS:
        hint = " To learn an annotator's verdicts, give --label_column answer."
        raise UserError(
            f"Column {names[0]} of {train.path} has {len(classes):,} different labels; from 2 to "
            f"{MAX_LABELS:,} can be learnt. Check --label_column, or use --label_type score."
            + hint
            * ("answer" in train.columns.header)
        )
    if not multi:
        _warn_of_strays(train)
    elif all(map(is_position, classes)):
        classes.sort(key=int)
    return Labels(classes, multi)


def _evident_type(train: Examples, counts: Counter[str]) -> str:
    """Lists are several labels, and numbers with fractions a score. Joined labels need the flag."""
    lists = [found for found in map(notation.as_list, counts) if found is not None]
    if len(lists) > len(counts) / 2 or any(len(found) > 1 for found in lists):
        if not all(isinstance(label, Chosen) for label in counts):
            _refuse_other_lists(train)
        return "multi"
    numbers = [label for label in counts if is_number(label)]
    mostly_numbers = sum(counts[label] for label in numbers) > counts.total() / 2
    fractions = mostly_numbers and any(notation.number(label) % 1 for label in numbers)
    named_score = bool(_SCORE_WORDS & set(words_of(train.columns.labels[0])))
    if fractions and not _may_be_ids(counts, named_score):
        return "score"
    if any(map(notation.is_plain, counts)) and (joined := _first_joined(counts, bool(numbers))):
        other = "score" if fractions or named_score else "class"
        raise UserError(
            f"{train.place_of(joined)}: {joined!r} may be several labels, or one {other}. Say "
            f"which, with --label_type multi or --label_type {other}."
        )
    amounts = sum(bool(_AMOUNT.fullmatch(label)) for label in counts)
    scattered = amounts > max(10, counts.total() / 2) or named_score and amounts > 20
    if scattered and amounts > 0.9 * len(counts):
        raise UserError(
            f"Column {train.columns.labels[0]} of {train.path} has {amounts:,} different numbers, "
            "which may be scores or classes. Say which, with --label_type score or --label_type "
            "class."
        )
    return "class"


def _may_be_ids(counts: Counter[str], named_score: bool) -> bool:
    """Whether numbers such as 2,5 may as well be two labels."""
    if any(label.count(",") > 1 and JOINED_IDS.fullmatch(label) for label in counts):
        return not any("." in label or THOUSANDS.match(label) for label in counts)
    pairs = [label.split(",") for label in counts if re.fullmatch(r"\d{1,9},\d{1,9}", label)]
    if not pairs or named_score or any(set(label) & set(".-+eE") for label in counts):
        return False
    if any(a == b or re.fullmatch(r"0\d+|\d{4,}", b) for a, b in pairs):
        return False  # No list of ids has 3,3 or 3,05.
    in_order = all(int(a) < int(b) for a, b in pairs)
    varied = all(len(set(side)) > 2 for side in zip(*pairs))
    with_comma = sum(count for label, count in counts.items() if "," in label)
    return with_comma <= 0.8 * counts.total() or in_order and varied


def _first_joined(counts: Counter[str], has_numbers: bool) -> str | None:
    """A label made of others. `Arts, Culture` is none while its parts come nowhere else."""
    starts = {part for label in counts for part in parts(label)[:1]}
    for label in counts:
        own, words = parts(label), label.split()
        if len(own) > 1 and (own[0] in counts or starts.intersection(own[1:])):
            return label
        if has_numbers and JOINED_IDS.fullmatch(label):
            return label
        if len(words) > 1 and all(word in counts for word in words):
            return label
    if (mark := notation.joining_mark(counts)) and mark != notation.SPACES:
        return next(label for label in counts if re.search(mark, label))
    return None


def _refuse_other_lists(train: Examples) -> None:
    """Tags, spans and probabilities are lists too."""
    rows = list(map(parts, train.labels or []))
    if notation.marks_size(rows):
        return
    per_word = all(len(row) == len(texts[0].split()) for row, texts in zip(rows, train.texts))
    repeats = [at for at, row in enumerate(rows) if len(set(row)) < len(row)]
    odd = [at for at, row in enumerate(rows) if any(map(_NO_LABEL.match, row))]
    if per_word or len(repeats) > len(rows) / 4:
        odd += repeats
    if odd:
        raise UserError(
            f"{train.place(min(odd))} has a list that seems to hold tags, spans or "
            f"probabilities. {TAGS} If they are labels of the whole text, give --label_type multi."
        )


def _refuse_totals(train: Examples, counts: Counter[str]) -> None:
    text, label = train.texts[-1][0], (train.labels or [""])[-1]
    if text.lower().rstrip(":") in ("total", "sum") and is_number(label) and counts[label] == 1:
        raise UserError(f"{train.place(-1)} is a row of totals, and no example. Remove it.")


def _distinct(found: set[str], train: Examples) -> list[str]:
    """In order, with the shortest spelling of each number."""
    longest_first = sorted(found, key=lambda label: (len(label), label), reverse=True)
    classes = sorted({plain(label): label for label in longest_first}.values())
    spellings: dict[str, str] = {}
    for label in classes:
        first = spellings.setdefault(unicodedata.normalize("NFKC", label).casefold(), label)
        if first != label:
            log.warning(f"{train.path}: {first!r} and {label!r} look alike, and are two classes.")
    return classes


def _warn_of_strays(train: Examples) -> None:
    """A class of one row is often a typing error, or a row that is no example."""
    written = list(filter(None, train.labels or []))
    counts = Counter(map(plain, written))
    strays = [label for label in written if counts[plain(label)] == 1]
    if strays and len(written) >= 20:
        log.warning(
            f"{train.place_of(strays[0])}: no other row has the label {strays[0]!r}. Classes "
            f"with one row: {len(strays):,} of {len(counts):,}."
        )
