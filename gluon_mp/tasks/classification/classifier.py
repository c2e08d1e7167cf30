"""A model with its labels and columns: from texts to logits or scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gluon_mp.data.corpus import Sequences
from gluon_mp.encoders.model import Model
from gluon_mp.tasks.classification.columns import Columns
from gluon_mp.tasks.classification.labels import Labels
from gluon_mp.tasks.classification.metrics import score
from gluon_mp.training.task import Metrics


@dataclass(frozen=True)
class Own:
    """This task's part of a model's card. The defaults are for a model from elsewhere."""

    text_columns: list[str] = field(default_factory=list)
    label_columns: list[str] = field(default_factory=list)
    header: list[str] = field(default_factory=list)
    positive_label: str | None = None
    learnt_scale: Sequence[float] = (0.0, 1.0)  # Of checkpoints. The saved model's head needs none.


class Classifier:
    def __init__(self, model: Model) -> None:
        self.model, own = model, Own(**model.card.own)
        self.labels = Labels(model.card.classes, model.card.head == "multi")
        self.columns = Columns(*map(tuple, (own.text_columns, own.label_columns, own.header)))
        classes, named = self.labels.classes, own.positive_label
        self._positive = classes.index(named) if classes and named in classes else None

    def outputs(
        self, texts: Sequence[Sequence[str]], label: str | None = "Predicting"
    ) -> tuple[np.ndarray, int]:
        """Each row's logits or score, and how many rows were truncated."""
        encoded = self.model.tokenizer.encode(texts)
        ids, types = Sequences.of(encoded.ids), Sequences.of(encoded.types)
        found = np.array(self.model.logits(ids, types, label=label))
        return found.reshape(len(texts), self.model.card.outputs), encoded.truncated

    def score(self, outputs: np.ndarray, targets: np.ndarray) -> Metrics:
        return score(outputs, targets, self._positive)
