"""Metrics of a whole set of rows, the one that chooses the best model, and how they are worded."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gluon_mp.base import portable
from gluon_mp.base.errors import UserError
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.classification.decision import (
    MOST_PROBABLE,
    Decision,
    decision_of,
    probabilities,
)
from gluon_mp.tasks.classification.flags import ValidationFlags
from gluon_mp.tasks.classification.label_sets import blocks
from gluon_mp.tasks.classification.labels import Labels
from gluon_mp.tasks.classification.precision_recall import Ranking
from gluon_mp.training.correlation import correlations
from gluon_mp.training.intervals import Measure, RowScores, summed
from gluon_mp.training.tally import Marks, Tally, weighted_tally
from gluon_mp.training.task import Metrics

LOWER_IS_BETTER = ("loss", "rmse", "mae")
_CHOICES = {
    "class": ("accuracy", "f1", "macro_f1", "mcc", "average_precision", "loss"),
    "multi": ("micro_f1", "macro_f1", "average_precision", "loss"),
    "score": ("pearson", "spearman", "rmse", "mae", "loss"),
}
_MOST_RESAMPLED_LABELS = 200  # For the intervals of means over labels: a draw takes rows x labels.
_LISTED = {"class": 2, "multi": 2, "score": 3}  # How many of those a line of GluonNLP's form has.
_WORDS = {
    "macro_f1": "macro F1",
    "micro_f1": "micro F1",
    "mcc": "MCC",
    "average_precision": "average precision",
    "pearson": "Pearson",
    "spearman": "Spearman",
    "rmse": "RMSE",
    "mae": "MAE",
}


def score(outputs: np.ndarray, targets: np.ndarray, decision: Decision = MOST_PROBABLE) -> Metrics:
    """`outputs` has each row's logits, or its one score."""
    metrics = row_scores(outputs, targets, decision).metrics()
    if targets.ndim == 2 and "macro_f1" not in metrics:  # The means over very many labels.
        present = np.flatnonzero(targets.any(axis=0))
        each = [Ranking(outputs[:, at], targets[:, at]).average_precision() for at in present]
        metrics["macro_f1"] = tally_of(outputs, targets, decision).macro_f1(range(outputs.shape[1]))
        metrics["average_precision"] = sum(each) / max(len(each), 1)
    return metrics


def row_losses(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    parts = blocks(*outputs.shape)
    return np.concatenate([_losses(outputs[part].astype(float), targets[part]) for part in parts])


def _losses(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    if outputs.shape[1] == 1:
        return (outputs[:, 0] - targets) ** 2
    if targets.ndim == 2:
        softplus = np.maximum(outputs, 0) + portable.log(1 + portable.exp(-abs(outputs)))
        return (softplus - outputs * targets).mean(axis=1)
    return -portable.log_softmax(outputs, axis=1)[np.arange(len(targets)), targets]


def row_scores(
    outputs: np.ndarray, targets: np.ndarray, decision: Decision, names: Sequence[str] = ()
) -> RowScores:
    """With the classes' `names`, it can be compared with a model that has another order."""
    if outputs.shape[1] == 1:
        return RowScores(list(zip(outputs[:, 0].tolist(), targets.tolist())), _of_scores, "scores")
    if targets.ndim == 2:
        return _of_labels(outputs, targets, decision, names)
    kinds: Sequence[Any] = names or range(outputs.shape[1])
    losses, given = row_losses(outputs, targets).tolist(), decision.given(outputs, multi=False)
    positive = None if decision.positive is None else kinds[decision.positive]
    marked = [
        ((kinds[true],), (kinds[predicted],), (kinds[true],) * (true == predicted))
        for true, predicted in zip(targets.tolist(), given.tolist())
    ]
    chances = [0.0] * len(outputs)
    if decision.positive is not None:
        chances = probabilities(outputs, multi=False)[:, decision.positive].tolist()
    meaning = "classes" if positive is None else f"classes with --positive_label {positive}"
    measure = functools.partial(_of_classes, positive)
    return RowScores(list(zip(marked, losses, chances)), measure, meaning, ["accuracy"])


def _of_classes(positive: Any, rows: list[tuple[Marks, float, float]]) -> Measure:
    marked, losses, chances = zip(*rows)
    tally_by, lost = weighted_tally(marked), np.array(losses)
    ranking = Ranking(np.array(chances), np.array([true == (positive,) for true, *_ in marked]))

    def metrics(weights: np.ndarray) -> Metrics:
        tally = tally_by(weights)
        size, right, macro_f1 = tally.true.total(), tally.both.total(), tally.macro_f1(tally.kinds)
        true, given = tally.true, tally.predicted
        spread = math.prod(size**2 - sum(n * n for n in x.values()) for x in (true, given))
        covariance = right * size - sum(count * true[kind] for kind, count in given.items())
        found = {
            "loss": _mean(lost, weights),
            "accuracy": right / size,
            "f1": macro_f1,
            "mcc": covariance / math.sqrt(spread) if spread else 0.0,
            "macro_f1": macro_f1,
        }
        if positive is not None:
            found["precision"], found["recall"], found["f1"] = tally.scores(positive)
            found["average_precision"] = ranking.average_precision(weights)
        return found

    return metrics


def _of_labels(
    logits: np.ndarray, targets: np.ndarray, decision: Decision, names: Sequence[str]
) -> RowScores:
    """Each row has its loss, marks and logits. Of very many labels it has only the marks' sums."""
    labels = logits.shape[1]
    order, are_few = np.argsort(names or range(labels)), labels <= _MOST_RESAMPLED_LABELS
    parts = _label_marks(logits, targets, decision)
    counts = np.concatenate(
        [x[..., order] if are_few else x.sum(2, keepdims=True) for x in parts], 1
    )
    rows = np.column_stack([row_losses(logits, targets), np.ones(len(logits)), *counts])

    def of_sums(sums: np.ndarray) -> Metrics:
        tally = Tally.of(range(labels), sums[2:].reshape(3, -1))
        precision, recall, f1 = tally.scores()
        found = {"loss": float(sums[0] / sums[1]), "micro_f1": f1}
        found |= {"macro_f1": tally.macro_f1(range(labels))} if are_few else {}
        return found | {"precision": precision, "recall": recall}

    sums = summed(list(rows), of_sums, f"labels ({excerpt(', '.join(sorted(names)), 200)})")

    def with_precision(own: list[np.ndarray]) -> Measure:
        table = np.array(own)
        of_marks, true = sums.measure(list(table[:, :-labels])), table[:, 2 : 2 + labels].T != 0
        rankings = list(map(Ranking, table[:, -labels:].T, true))

        def metrics(weights: np.ndarray) -> Metrics:
            present = max(np.count_nonzero((true & (weights > 0)).any(axis=1)), 1)
            total = sum(ranking.average_precision(weights) for ranking in rankings)
            return of_marks(weights) | {"average_precision": total / present}

        return metrics

    if not are_few:
        return sums
    return RowScores(list(np.column_stack([rows, logits[:, order]])), with_precision, sums.meaning)


def _label_marks(
    logits: np.ndarray, targets: np.ndarray, decision: Decision
) -> Iterator[np.ndarray]:
    """For some rows at a time: which labels are true, which are given, and which are both."""
    for part in blocks(*logits.shape):
        has, given = targets[part] != 0, decision.given(logits[part], multi=True)
        yield np.array([has, given, has & given])


def _of_scores(rows: list[tuple[float, float]]) -> Measure:
    predicted, true = np.array(rows).T
    errors, correlated = predicted - true, correlations(predicted, true)

    def metrics(weights: np.ndarray) -> Metrics:
        squared = _mean(errors**2, weights)
        distances = {"rmse": math.sqrt(squared), "mae": _mean(abs(errors), weights)}
        return {"loss": squared} | correlated(weights) | distances

    return metrics


def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    return float((values * weights).sum() / weights.sum())


def tally_of(logits: np.ndarray, targets: np.ndarray, decision: Decision = MOST_PROBABLE) -> Tally:
    """By the classes' numbers."""
    if targets.ndim == 2:
        counts = np.sum([part.sum(axis=1) for part in _label_marks(logits, targets, decision)], 0)
    else:
        given = decision.given(logits, multi=False)
        counts = map(np.bincount, (targets, given, targets[targets == given]))
    return Tally.of(range(logits.shape[1]), counts)


def usual_metric(labels: Labels) -> str:
    return _CHOICES[labels.kind][0]


class Scoring:
    def __init__(
        self,
        flags: ValidationFlags,
        labels: Labels,
        usual: tuple[str, ...] | None,
        positive: str | None,
    ) -> None:
        """`usual` are a GLUE task's own metrics."""
        choices = _CHOICES[labels.kind]
        usual = usual or choices[: _LISTED[labels.kind]]
        self.chosen = (flags.metric or usual[0]).lower()
        if self.chosen not in choices:
            raise UserError(
                f"--metric {flags.metric} is not one of {', '.join(choices)}, which these labels "
                "have."
            )
        if self.chosen == "average_precision" and positive is None and not labels.multi:
            raise UserError(
                "With over two classes, --metric average_precision needs --positive_label."
            )
        decision_of(labels, positive)  # It refuses a class that is not there.
        self.lower_is_better = self.chosen in LOWER_IS_BETTER
        self._labels, self._listed = labels, list(dict.fromkeys([*usual, self.chosen]))
        self._positive = positive

    def listed(self, metrics: Metrics) -> str:
        """As GluonNLP logs them."""
        names, shown = {"pearson": "pearsonr"}, filter(metrics.__contains__, self._listed)
        return ",".join(f"{names.get(name, name)}:{metrics[name]:.4f}" for name in shown)

    def in_words(self, metrics: Metrics) -> str:
        words = _WORDS | {"f1": f"F1 of {self._positive!r}"}
        hidden = ["precision", "recall"] + ["f1"] * (not self._positive)  # It is then macro F1.
        shown = [name for name in metrics if name not in hidden]
        return ", ".join(f"{words.get(name, name)} {metrics[name]:.4f}" for name in shown)

    def notes(self, validates: bool) -> Iterator[str]:
        if validates:
            best = "lowest" if self.lower_is_better else "highest"
            yield f"The best model has the {best} validation {self.chosen}; see --metric."
        if self._positive:
            yield positive_note(self._positive)
        elif self._labels.kind == "class":
            yield "f1 is the mean over the classes."


def positive_note(name: str) -> str:
    return f"f1 and average_precision are those of the class {name!r}; see --positive_label."
