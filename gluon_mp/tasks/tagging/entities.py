"""Entities from tags, and their scores as CoNLL's script and seqeval count them."""

import re
import statistics
from collections import Counter
from collections.abc import Collection, Sequence

from gluon_mp.training.task import Metrics

OUTSIDE = "O"
_PREFIXED = re.compile(r"([BIESLUM]|[bieslum](?=-))(?:[-_](.+))?")
_SAME_AS = {"L": "E", "U": "S", "M": "I"}  # BILOU and BMES are BIOES in other letters.


def is_prefixed(tag: str) -> bool:
    return bool(_PREFIXED.fullmatch(tag))


def marks_entities(tags: Collection[str]) -> bool:
    """Whether a set of tags is IOB1, BIO or BIOES. Some parts of speech are bare letters too."""
    inside = {tag for tag in tags if tag.upper() != OUTSIDE}
    prefixed = [tag for tag in inside if is_prefixed(tag)]
    typed = sum(len(tag) > 1 for tag in prefixed)
    return 2 * typed >= len(inside) > 0 or len(prefixed) == len(inside) and "B" in inside


def find_entities(tags: Sequence[str]) -> set[tuple[str, int, int]]:
    """Each entity's type, first word and last word. An I that continues nothing starts one.

    >>> sorted(find_entities(["I-PER", "I-PER", "B-PER", "O", "S-LOC"]))
    [('LOC', 4, 4), ('PER', 0, 1), ('PER', 2, 2)]
    """
    found: list[tuple[str, int, int]] = []
    open_kind = None
    for place, tag in enumerate(tags):
        if not (parts := _PREFIXED.fullmatch(tag)):
            open_kind = None
            continue
        letter, kind = parts[1].upper(), parts[2] or "_"
        prefix = _SAME_AS.get(letter, letter)
        first = found.pop()[1] if prefix in "IE" and kind == open_kind else place
        found.append((kind, first, place))
        open_kind = kind if prefix in "BI" else None
    return set(found)


class Tally:
    """Counts of what was true, what was predicted, and what was both: by type, or else by tag."""

    def __init__(self, by_entity: bool) -> None:
        self.by_entity = by_entity
        self._true, self._predicted, self._both = (Counter[str]() for _ in range(3))
        self._words = self._right = 0

    def add(self, true: Sequence[str], predicted: Sequence[str]) -> None:
        self._words += len(true)
        self._right += sum(one == other for one, other in zip(true, predicted, strict=True))
        wanted, found = self._units(true), self._units(predicted)
        self._true.update(kind for kind, *_ in wanted)
        self._predicted.update(kind for kind, *_ in found)
        self._both.update(kind for kind, *_ in wanted & found)

    def metrics(self) -> Metrics:
        """Without entities, F1 is the mean over the tags."""
        accuracy = {"accuracy": self._right / self._words}
        if not self.by_entity:
            return accuracy | {"f1": statistics.fmean(f1 for *_, f1, _ in self.rows())}
        precision, recall, f1 = self._scores(self._true | self._predicted)
        return {"f1": f1, "precision": precision, "recall": recall} | accuracy

    def rows(self) -> list[tuple[str, float, float, float, int]]:
        """Each type's precision, recall, F1 and true count."""
        kinds = sorted(self._true | self._predicted)
        return [(kind, *self._scores([kind]), self._true[kind]) for kind in kinds]

    def weakness(self) -> str | None:
        """How a good-looking accuracy may hide a model that has learnt nothing."""
        if self.by_entity and self._true and not self._predicted:
            return "The model predicts one class, outside any entity, for every word."
        if len(self._predicted) == 1 < len(self._true):
            unit = "entity" if self.by_entity else "word"
            return f"The model predicts one class, {min(self._predicted)!r}, for every {unit}."
        if not self.by_entity and self._right <= max(self._true.values()) < self._words:
            commonest = self._true.most_common(1)[0][0]
            return f"The model does not beat always predicting the majority class, {commonest!r}."
        return None

    def _units(self, tags: Sequence[str]) -> set[tuple[str, int, int]]:
        if self.by_entity:
            return find_entities(tags)
        return {(tag, place, place) for place, tag in enumerate(tags)}

    def _scores(self, kinds: Collection[str]) -> tuple[float, float, float]:
        true, predicted, both = (
            sum(counts[kind] for kind in kinds)
            for counts in (self._true, self._predicted, self._both)
        )
        return both / max(predicted, 1), both / max(true, 1), 2 * both / max(true + predicted, 1)
