"""What a user needs to judge a run: the data as understood, and where the best model errs."""

import functools
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gluon_mp.data.output import as_tsv
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.classification import metrics
from gluon_mp.tasks.classification.classifier import answer_columns, answers, cells_of
from gluon_mp.tasks.classification.examples import Examples
from gluon_mp.tasks.classification.labels import Labels
from gluon_mp.training.task import Review

_COMMONEST, _RAREST = 25, 5  # The classes that a note lists, if there are more.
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


def weaknesses(labels: Labels, outputs: np.ndarray, targets: np.ndarray) -> list[str]:
    """The ways in which a good-looking score may hide a model that has learnt nothing."""
    if labels.classes is None:
        error, spread = metrics.score(outputs, targets)["rmse"], float(targets.std())
        said = (
            f"The model's error (RMSE {error:.4g}) is no lower than that of always predicting the "
            f"mean ({spread:.4g}). Train with more --epochs or another --lr."
        )
        return [said] if error >= spread > 0 else []
    tally, found = metrics.tally_of(outputs, targets), []
    if labels.multi and not tally.predicted:
        found.append("The model gives no row a label.")
    if not labels.multi and (only := tally.only_prediction()) is not None:
        found.append(f"The model predicts one class, {labels.classes[only]!r}, for every row.")
    if not labels.multi and (commonest := tally.unbeaten_majority()) is not None:
        found.append(
            f"The model's accuracy ({tally.both.total() / len(targets):.4f}) does not beat always "
            f"predicting the majority class, {labels.classes[commonest]!r} "
            f"({tally.true[commonest] / len(targets):.4f})."
        )
    if found:
        found[-1] += " Train with --class_weights balanced, more --epochs or another --lr."
    return found


def review_of(valid: Examples, labels: Labels, outputs: np.ndarray) -> Review:
    targets, found = labels.targets(valid), answers(labels, outputs)
    names = answer_columns(labels)
    texts = ["text"] if len(valid.texts[0]) == 1 else ["text_1", "text_2"]
    rows = (
        [index, *cells_of(answer), labels.names(target), *row]
        for index, answer, target, row in zip(valid.indices, found, targets, valid.texts)
    )
    table = as_tsv(["index", *names, f"true_{names[0]}", *texts], rows)
    review = Review({"valid_predictions.tsv": table}, {}, weaknesses(labels, outputs, targets))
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
        shown = zip(valid.texts[::2], (answer.best for answer in found[::2]))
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
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # Of a script it lacks.
        figure.savefig(path, format="png")
