"""What a user needs to judge a run: the data as understood, and where the best model errs."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gluon_mp.base import portable
from gluon_mp.data.output import as_tsv
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.classification import metrics
from gluon_mp.tasks.classification.classifier import Classifier, answer_columns, answers, cells_of
from gluon_mp.tasks.classification.columns import unread_note
from gluon_mp.tasks.classification.decision import Decision, probabilities
from gluon_mp.tasks.classification.examples import Examples
from gluon_mp.tasks.classification.labels import Labels
from gluon_mp.tasks.classification.precision_recall import Ranking
from gluon_mp.training.task import Metrics, Review

_COMMONEST, _RAREST = 25, 5  # The classes that a note lists, if there are more.
_MOST_POINTS = 5_000_000  # Of a precision-recall curve, which are all sorted.
_MOST = 30  # Classes in the confusion matrix. Of more, those with the most errors are drawn.


def as_understood(train: Examples, labels: Labels) -> list[str]:
    targets = labels.compact_targets(train)
    first, columns = labels.names(targets[0]), train.columns
    notes = [f"First example, from {train.place(0)} ({train.header_note}):"]
    notes += [
        f"  Text (column {name}): {excerpt(text)}"
        for name, text in zip(columns.texts, train.texts[0])
    ]
    role = {"class": "Label", "multi": "Labels", "score": "Score"}[labels.kind]
    shown = ", ".join(map(str, first)) if isinstance(first, list) else str(first)
    notes.append(f"  {role} (column {excerpt(', '.join(columns.labels))}): {excerpt(shown)}")
    notes += [f"  {unread_note(train.unread)}"] * bool(train.unread)
    if labels.classes is None:
        scores = targets[:]
        spread = f"{scores.min():g} to {scores.max():g}, with a mean of {scores.mean():g}"
        return [*notes, f"Scores: from {spread}"]
    counts = labels.counts(targets)
    named = [f"{excerpt(name, 40)} ({count:,})" for name, count in zip(labels.classes, counts)]
    if len(named) > _COMMONEST + _RAREST:
        named = [named[at] for at in np.argsort(-counts, kind="stable")]
        named[_COMMONEST:-_RAREST] = ["..."]
    kind = "labels, any number on a row" if labels.multi else "classes"
    return [*notes, f"{len(counts):,} {kind}, with their rows: {', '.join(named)}"]


def weaknesses(
    classifier: Classifier, outputs: np.ndarray, targets: np.ndarray, decision: Decision
) -> list[str]:
    """The ways in which a good-looking score may hide a model that has learnt nothing."""
    labels, metric = classifier.labels, classifier.metric
    if labels.classes is None:
        error, spread = metrics.score(outputs, targets)["rmse"], float(targets.std())
        said = (
            f"The model's error (RMSE {error:.4g}) is no lower than that of always predicting the "
            f"mean ({spread:.4g})."
        )
        return [said] if error >= spread > 0 else []
    tally, found = metrics.tally_of(outputs, targets, decision), []
    if labels.multi and not tally.predicted:
        found.append("The model gives no row a label.")
    if not labels.multi and (only := tally.only_prediction()) is not None:
        found.append(f"The model predicts one class, {labels.classes[only]!r}, for every row.")
    if not labels.multi and len(tally.true) > 1:
        sign = -1 if metric in metrics.LOWER_IS_BETTER else 1
        own = metrics.score(outputs, targets, decision)[metric]
        blind = _blind_scores(labels, targets, decision.positive)
        best = max(blind, key=lambda way: sign * blind[way][metric])
        if sign * own <= sign * blind[best][metric]:
            found.append(
                f"The model's {metric} ({own:.4f}) does not beat always predicting {best} "
                f"({blind[best][metric]:.4f})."
            )
    return found


def _blind_scores(labels: Labels, targets: np.ndarray, positive: int | None) -> dict[str, Metrics]:
    """What one answer for all rows would score, by that answer."""
    classes, counts = labels.classes or [], labels.counts(targets)
    prior = np.broadcast_to(portable.log(counts + 1e-30), (len(targets), len(counts)))
    ways = {f"the majority class, {classes[counts.argmax()]!r}": Decision(positive)}
    if positive is not None:
        ways[repr(classes[positive])] = Decision(positive, threshold=0)
    return {way: metrics.score(prior, targets, decision) for way, decision in ways.items()}


def advice(labels: Labels, has_weights: bool) -> str:
    weights = "--class_weights balanced, " * (labels.kind != "score" and not has_weights)
    return f"Train with {weights}more --epochs or another --lr."


def precision_recall_plot(
    labels: Labels, outputs: np.ndarray, targets: np.ndarray, positive: int | None
) -> Callable[[Path], None] | None:
    """Several labels share their threshold, so they are pooled. Those of no row are left out."""
    if labels.multi:
        title, shown = "All labels together", np.flatnonzero(targets.any(axis=0))
        is_true = targets[:, shown]
    elif labels.classes and positive is not None:
        title, shown = f"The class {excerpt(labels.classes[positive], 40)!r}", np.array([positive])
        is_true = targets == positive
    else:
        return None

    def draw(path: Path) -> None:
        chances = probabilities(outputs, labels.multi)[:, shown]
        with _any_script():
            Ranking(chances.ravel(), is_true.ravel()).draw(title, path)

    return draw if is_true.any() and is_true.size <= _MOST_POINTS else None


def scored_rows(
    examples: Examples, labels: Labels, outputs: np.ndarray, targets: np.ndarray, decision: Decision
) -> tuple[list[str], Iterator[list[Any]]]:
    """The names of some columns, and for each row its index, its loss, and those."""
    names = answer_columns(labels)
    texts = ["text"] if len(examples.texts[0]) == 1 else ["text_1", "text_2"]

    def rows() -> Iterator[list[Any]]:
        found, losses = (
            answers(labels, outputs, None, decision),
            metrics.row_losses(outputs, targets),
        )
        for at, (index, loss) in enumerate(zip(examples.indices, losses.tolist())):
            yield [
                index,
                loss,
                *cells_of(found[at]),
                labels.names(targets[at]),
                *examples.texts[at],
            ]

    return [*names, f"true_{names[0]}", *texts], rows()


def review_of(valid: Examples, classifier: Classifier, outputs: np.ndarray, cure: str) -> Review:
    labels, decision = classifier.labels, classifier.decision
    targets = labels.targets(valid)
    columns, rows = scored_rows(valid, labels, outputs, targets, decision)
    table = as_tsv(["index", *columns], ([index, *cells] for index, _, *cells in rows))
    faults = weaknesses(classifier, outputs, targets, decision)
    review = Review(
        {"valid_predictions.tsv": table}, {}, [*faults[:-1], *(f"{x} {cure}" for x in faults[-1:])]
    )
    if plot := precision_recall_plot(labels, outputs, targets, decision.positive):
        review.plots["precision_recall.png"] = plot
    if classes := labels.classes:
        tally = metrics.tally_of(outputs, targets)
        each = (
            [k, *tally.scores(n), tally.true[n], tally.predicted[n]] for n, k in enumerate(classes)
        )
        header = ["class", "precision", "recall", "f1", "rows", "predicted"]
        review.files["valid_classes.tsv"] = as_tsv(header, each)
    if classes and not labels.multi:
        given = outputs.argmax(axis=1)
        review.plots["confusion.png"] = functools.partial(_draw_confusion, classes, targets, given)
        shown = zip(valid.texts[::2], (answer.best for answer in answers(labels, outputs[::2])))
        review.samples = ["{:9} {:.2f}  {}".format(*best, row[0]) for row, best in shown]
    return review


def predictions_file(examples: Examples, labels: Labels, outputs: np.ndarray) -> bytes:
    """What `predict` writes for the file of these examples."""
    names = answer_columns(labels)
    found = zip(examples.indices, examples.texts, answers(labels, outputs))
    cells = {index: cells_of(answer) for index, texts, answer in found if any(texts)}
    blank = [None] * len(names)
    rows = ([index, *cells.get(index, blank)] for index in range(examples.file_rows))
    return as_tsv(["index", *names], rows)


def _draw_confusion(
    classes: Sequence[str], true: np.ndarray, predicted: np.ndarray, path: Path
) -> None:
    from matplotlib.figure import Figure  # Slow to import.

    wrong = true != predicted
    errors = np.bincount([*true[wrong], *predicted[wrong]], minlength=len(classes))
    shown = np.sort(np.argsort(-errors, kind="stable")[:_MOST])
    counts = (true == shown[:, None]).astype(int) @ (predicted[:, None] == shown).astype(int)
    shares = counts / np.maximum(np.bincount(true, minlength=len(classes))[shown], 1)[:, None]

    side = 4 + 0.25 * len(shown)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="Share of the true class", shrink=0.7)
    names, places = [excerpt(classes[at], 28) for at in shown], range(len(shown))
    axes.set_xticks(places, names, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(places, names, parse_math=False)
    part = f": the {len(shown)} most confused of {len(classes):,} classes"
    title = "Validation rows" + part * (len(shown) < len(classes))
    axes.set(xlabel="Predicted", ylabel="True", title=title)
    for row, column in zip(*np.nonzero(counts)):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=8)
    with _any_script():
        figure.savefig(path, format="png")


@contextlib.contextmanager
def _any_script() -> Iterator[None]:
    """Matplotlib warns of each character that its font lacks."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")
        yield
