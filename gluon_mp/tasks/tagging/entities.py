"""Entities from tags, and their scores as CoNLL's script and seqeval count them."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from gluon_mp.training.intervals import Measure, RowScores
from gluon_mp.training.tally import Marks, Tally, marks, weighted_tally
from gluon_mp.training.task import Metrics

OUTSIDE = "O"
_PREFIXED = re.compile(r"([BIESLUM]|[bieslum](?=-))(?:[-_](.+))?")
_SUFFIXED = re.compile(r"(.+)[-_]([BIESLUM])")  # As Korean corpora write them.
_SAME_AS = {"L": "E", "U": "S", "M": "I"}  # BILOU and BMES are BIOES in other letters.


def is_prefixed(tag: str) -> bool:
    return bool(_PREFIXED.fullmatch(tag))


def split_tag(tag: str) -> tuple[str, str] | None:
    """The place of its word in an entity, as a letter of BIOES, and the entity's type.

    >>> split_tag("U-PER"), split_tag("PER_B"), split_tag("PER")
    (('S', 'PER'), ('B', 'PER'), None)
    """
    if parts := _PREFIXED.fullmatch(tag):
        letter, kind = parts[1].upper(), parts[2] or "_"
    elif parts := _SUFFIXED.fullmatch(tag):
        kind, letter = parts.groups()
    else:
        return None
    return _SAME_AS.get(letter, letter), kind


def is_entity_tag(cell: str) -> bool:
    """Whether a cell is evidently one, as the word `I` is not."""
    return cell == OUTSIDE or len(cell) > 1 and bool(split_tag(cell))


def marks_entities(tags: Collection[str]) -> bool:
    """Whether a set of tags is IOB1, BIO or BIOES. Some parts of speech are bare letters too."""
    inside = {tag for tag in tags if tag.upper() != OUTSIDE}
    has_suffixes = any(tag.endswith(("-B", "_B")) for tag in inside)  # NN-S is a noun.
    marked = list(filter(split_tag if has_suffixes else is_prefixed, inside))
    typed = sum(len(tag) > 1 for tag in marked)
    return 2 * typed >= len(inside) > 0 or len(marked) == len(inside) and "B" in inside


def find_entities(tags: Sequence[str]) -> set[tuple[str, int, int]]:
    """Each entity's type, first word and last word. An I that continues nothing starts one.

    >>> sorted(find_entities(["I-PER", "I-PER", "B-PER", "O", "S-LOC"]))
    [('LOC', 4, 4), ('PER', 0, 1), ('PER', 2, 2)]
    """
    found: list[tuple[str, int, int]] = []
    open_kind = None
    for place, tag in enumerate(tags):
        if not (parts := split_tag(tag)):
            open_kind = None
            continue
        prefix, kind = parts
        first = found.pop()[1] if prefix in "IE" and kind == open_kind else place
        found.append((kind, first, place))
        open_kind = kind if prefix in "BI" else None
    return set(found)


class TagTally(Tally):
    """Of entities by their type, or else of words by their tag."""

    def __init__(self, by_entity: bool) -> None:
        super().__init__()
        self.by_entity, self._rows = by_entity, list[tuple[Marks, list[float]]]()

    def add(
        self, true: Sequence[str], predicted: Sequence[str], losses: Sequence[float] = ()
    ) -> None:
        """One sentence. A word whose true tag the model lacks has no loss."""
        right = sum(one == other for one, other in zip(true, predicted, strict=True))
        units = self._units(true), self._units(predicted)
        self.count(*units)
        self._rows.append((marks(*units), [len(true), right, len(losses), sum(losses)]))

    def row_scores(self) -> RowScores:
        return RowScores(self._rows, self._measure, "entities" if self.by_entity else "tags")

    def metrics(self) -> Metrics:
        return self.row_scores().metrics()

    def _measure(self, rows: list[tuple[Marks, list[float]]]) -> Measure:
        tally_of = weighted_tally([marked for marked, _ in rows])
        columns = np.array([numbers for _, numbers in rows], float).T.copy()

        def metrics(weights: np.ndarray) -> Metrics:
            tally, (words, right, known, loss) = tally_of(weights), (columns * weights).sum(axis=1)
            found = {"accuracy": float(right / max(words, 1))}
            if self.by_entity:
                precision, recall, f1 = tally.scores()
                found = {"f1": f1, "precision": precision, "recall": recall} | found
            else:
                found["f1"] = tally.macro_f1(tally.kinds)
            return found | ({"loss": float(loss / known)} if known else {})

        return metrics

    def rows(self) -> list[tuple[str, float, float, float, int]]:
        """Each type's precision, recall, F1 and true count."""
        return [(kind, *self.scores(kind), self.true[kind]) for kind in self.kinds]

    def weakness(self) -> str | None:
        """How a good-looking accuracy may hide a model that has learnt nothing."""
        if self.by_entity and self.true and not self.predicted:
            return "The model predicts one class, outside any entity, for every word."
        if only := self.only_prediction():
            unit = "entity" if self.by_entity else "word"
            return f"The model predicts one class, {only!r}, for every {unit}."
        if not self.by_entity and (commonest := self.unbeaten_majority()):
            return f"The model does not beat always predicting the majority class, {commonest!r}."
        return None

    def _units(self, tags: Sequence[str]) -> set[Any]:
        return find_entities(tags) if self.by_entity else set(zip(tags, range(len(tags))))
