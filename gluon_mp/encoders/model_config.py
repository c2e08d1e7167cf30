"""All of a model but its weights and tokenizer."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from gluon_mp.interop.bert_config import Config, architecture
from gluon_mp.interop.embedding_head import EMBEDDING
from gluon_mp.interop.heads import (
    MASKED_LM,
    MULTI_LABEL,
    REGRESSION,
    SINGLE_LABEL,
    SPANS,
    TAGS,
    Head,
)
from gluon_mp.models.bert import Architecture, Dropout
from gluon_mp.models.bert_heads import NO_DROPOUT, Headed
from gluon_mp.ops.kernels import Kernels

_ALL = (SINGLE_LABEL, MULTI_LABEL, REGRESSION, TAGS, SPANS, MASKED_LM, EMBEDDING)
HEADS: dict[str, Head] = {head.name: head for head in _ALL}


@dataclass(frozen=True)
class ModelConfig:
    config: Config  # The pretrained model's config.json.
    tokenizer_config: dict[str, Any]
    head: Head
    classes: list[str] | None  # The labels or tags, in the order of the logits.
    max_len: int
    own: dict[str, Any] = field(default_factory=dict)  # The task's. Others' models have none.
    new_head: bool = False  # It was random before the run's first update.

    @property
    def shape(self) -> Architecture:
        return architecture(self.config)

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.classes else self.head.outputs

    def network(self, ops: Kernels, dropout: Dropout = NO_DROPOUT) -> Headed:
        return self.head.network(ops, self.shape, self.outputs, self.own, dropout)

    def record(self) -> dict[str, Any]:
        """The "model" of run.json."""
        shared = json.loads(json.dumps(vars(self) | {"head": self.head.name}))
        return shared.pop("own") | shared

    @classmethod
    def read(cls, record: dict[str, Any]) -> "ModelConfig":
        own: dict[str, Any] = record | {"head": HEADS[record["head"]]}
        shared = {key.name: own.pop(key.name) for key in fields(cls) if key.name != "own"}
        return cls(**shared, own=own)


def known_rows(ours: Sequence[str], theirs: Sequence[str]) -> list[int | None]:
    """Where each of our labels is among a head's, or None for one that is not there.

    Letter case counts only where it tells labels apart. Data sets often give a named class by
    its number, so 0, 1 and so on stand for a head's labels in order, if they are as many.
    """
    best: list[int | None] = [None] * len(ours)
    for spell in (str, str.casefold, _bare_number):
        places = {spell(label): place for place, label in enumerate(theirs)}
        found = [places.get(spell(label)) for label in ours]
        is_clear = len(places) == len(theirs) and len(set(map(spell, ours))) == len(ours)
        if is_clear and found.count(None) < best.count(None):
            best = found
    numbers = set(map(str, range(len(theirs))))
    if None in best and set(ours) == numbers and not any(label.isdigit() for label in theirs):
        return list(map(int, ours))
    return best


def _bare_number(label: str) -> str:
    """Without what Transformers and pandas add."""
    return label.removeprefix("LABEL_").removesuffix(".0")


def match_labels(ours: Sequence[str], theirs: Sequence[str]) -> list[int] | None:
    """The rows, if the head knows all our labels."""
    rows = [row for row in known_rows(ours, theirs) if row is not None]
    return rows if len(rows) == len(ours) else None
