"""A model with its labels and columns: from texts to answers, and from those to cells."""

import base64
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gluon_mp.base import portable
from gluon_mp.base.errors import UserError
from gluon_mp.data.corpus import Sequences
from gluon_mp.encoders.model import Model
from gluon_mp.interop.heads import MULTI_LABEL
from gluon_mp.tasks.classification import metrics
from gluon_mp.tasks.classification.columns import Columns
from gluon_mp.tasks.classification.decision import (
    MOST_PROBABLE,
    Decision,
    DecisionFlags,
    decision_of,
    probabilities,
    second_class,
)
from gluon_mp.tasks.classification.examples import Texts
from gluon_mp.tasks.classification.label_sets import blocks
from gluon_mp.tasks.classification.labels import Labels
from gluon_mp.training.task import Metrics


@dataclass(frozen=True)
class Own:
    """This task's part of a model's config. The defaults are for a model from elsewhere."""

    text_columns: Sequence[str] = ()
    label_columns: Sequence[str] = ()
    header: Sequence[str] = ()
    positive_label: str | None = None  # Default: the second of two.
    learnt_scale: Sequence[float] = (0.0, 1.0)  # Of checkpoints. The saved model's head needs none.
    activation: str | None = None  # The class of PyTorch that a cross-encoder's files name.
    reads_mean: bool = False  # Of the tokens, in place of the first one.
    metric: str | None = None  # That chose the model.


class Label(NamedTuple):
    label: str
    probability: float


class SeveralLabels(NamedTuple):
    labels: list[str]
    probabilities: list[float]


class Score(NamedTuple):
    score: float


class Answer(NamedTuple):
    best: Label | SeveralLabels | Score
    top: list[Label]  # The most probable, as many as were asked for.


class Classifier:
    def __init__(self, model: Model) -> None:
        self.model, own = model, Own(**model.config.own)
        self.labels = Labels(model.config.classes, model.config.head is MULTI_LABEL)
        self.columns = Columns(*map(tuple, (own.text_columns, own.label_columns, own.header)))
        self._activation = (own.activation or "Identity").rpartition(".")[2]
        if self._activation not in ("Identity", "Sigmoid"):
            raise UserError(
                f"The model's score goes through {own.activation}, where gluon_mp supports only "
                "Identity and Sigmoid."
            )
        self.metric = own.metric or metrics.usual_metric(self.labels)
        self.is_from_elsewhere = "positive_label" not in model.config.own
        usual = None if self.is_from_elsewhere else second_class(self.labels)
        named = own.positive_label
        self.positive = named if named in (self.labels.classes or []) else usual
        self.decision = decision_of(self.labels, self.positive)

    def decide(self, flags: DecisionFlags) -> Decision:
        return decision_of(self.labels, flags.positive_label or self.positive, flags.threshold)

    def outputs(
        self, texts: Sequence[Sequence[str]], label: str | None = "Predicting"
    ) -> np.ndarray:
        """Each row's logits or score."""
        encoded = self.model.encode(texts, self.model.account)
        ids, types = Sequences.of(encoded.ids), Sequences.of(encoded.types)
        # As text they can go between workers, in a sixth of the memory of a list of floats.
        rows = self.model.logits(
            ids, types, lambda _, x: base64.b64encode(x.tobytes()).decode(), label
        )
        found = np.empty((len(texts), self.model.config.outputs), np.float32)
        for row in found[::-1]:
            row[:] = np.frombuffer(base64.b64decode(rows.pop()), np.float32)
        return portable.sigmoid(found) if self._activation == "Sigmoid" else found

    def answer(
        self, rows: Sequence[Texts], top_k: int | None, decision: Decision
    ) -> list[Answer | None]:
        """A blank row has none."""
        outputs = self.outputs(list(filter(any, rows)), label=None)
        found = iter(answers(self.labels, outputs, top_k, decision))
        return [next(found) if any(row) else None for row in rows]

    def score(self, outputs: np.ndarray, targets: np.ndarray) -> Metrics:
        return metrics.score(outputs, targets, self.decision)


def answers(
    labels: Labels,
    outputs: np.ndarray,
    top_k: int | None = None,
    decision: Decision = MOST_PROBABLE,
) -> list[Answer]:
    if (classes := labels.classes) is None:
        return [Answer(Score(float(value)), []) for value in outputs[:, 0]]
    found, multi = [], labels.multi
    parts = (outputs[part].astype(float) for part in blocks(*outputs.shape))
    pairs = (zip(probabilities(part, multi), decision.given(part, multi)) for part in parts)
    for row, given in itertools.chain.from_iterable(pairs):
        count, order = int(given.sum()) if multi else 1, np.argsort(-row, kind="stable")
        if not multi and order[0] != given:  # A threshold chose another than the most probable.
            order = np.append(given, order[order != given])
        top = [Label(classes[at], float(row[at])) for at in order[: max(count, top_k or 1)]]
        several = SeveralLabels([one.label for one in top[:count]], row[order[:count]].tolist())
        found.append(Answer(several if multi else top[0], top[: top_k or 0]))
    return found


def answer_columns(labels: Labels, top_k: int | None = None) -> list[str]:
    if top_k is not None and top_k < 1:
        raise UserError("--top_k must be at least 1.")
    if labels.classes is None:
        if (top_k or 1) > 1:
            raise UserError("--top_k is for classes, and this model predicts a score.")
        return ["score"]
    ranks = range(1 if labels.multi else 2, min(top_k or 0, len(labels.classes)) + 1)
    more = [f"{field}_{rank}" for rank in ranks for field in Label._fields]
    return [*(SeveralLabels if labels.multi else Label)._fields, *more]


def cells_of(answer: Answer) -> list[Any]:
    """Those of `answer_columns`."""
    more = answer.top[1:] if isinstance(answer.best, Label) else answer.top
    return [*answer.best, *(cell for label in more for cell in label)]
