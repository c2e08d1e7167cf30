"""What a user needs to judge a run: the data as understood, and where the best model errs."""

import functools
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gluon_mp.data.results import as_tsv
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.classification import metrics
from gluon_mp.tasks.classification.answers import answer_cells, answer_columns
from gluon_mp.tasks.classification.examples import Examples
from gluon_mp.tasks.classification.labels import Labels
from gluon_mp.training.task import Files

_LISTED = 30  # Classes, in a note or a plot.


def as_understood(train: Examples, labels: Labels, targets: np.ndarray) -> list[str]:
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
        spread = f"{targets.min():g} to {targets.max():g}, with a mean of {targets.mean():g}"
        return [*notes, f"Scores: from {spread}"]
    counts = labels.counts(targets)
    named = [f"{excerpt(name, 40)} ({count:,})" for name, count in zip(labels.classes, counts)]
    if len(named) > _LISTED:
        order = np.argsort(-counts, kind="stable")
        named = [
            *(named[at] for at in order[: _LISTED - 5]),
            "...",
            *(named[at] for at in order[-5:]),
        ]
    kind = "labels, any number on a row" if labels.multi else "classes"
    return [*notes, f"{len(counts):,} {kind}, with their training rows: {', '.join(named)}"]


def weaknesses(labels: Labels, outputs: np.ndarray, targets: np.ndarray) -> list[str]:
    """The ways in which a good-looking score may hide a model that has learnt nothing."""
    if labels.classes is None:
        error, spread = metrics.score(outputs, targets)["rmse"], float(targets.std())
        said = (
            f"The model's error (RMSE {error:.4g}) is no lower than that of always predicting the "
            f"mean ({spread:.4g}). Try more --epochs or another --lr."
        )
        return [said] if error >= spread > 0 else []
    hits, claimed, true = metrics.tallies(outputs, targets)
    cure = "Try --class_weights balanced, more --epochs or another --lr."
    if labels.multi:
        return [] if claimed.any() else [f"The model gives no validation row a label. {cure}"]
    found = []
    if np.count_nonzero(claimed) == 1 < np.count_nonzero(true):
        only = labels.classes[claimed.argmax()]
        found.append(f"The model predicts one class, {only!r}, for every validation row. {cure}")
    if hits.sum() <= true.max() < len(targets):
        found.append(
            f"The model's accuracy ({hits.sum() / len(targets):.4f}) does not beat always "
            f"predicting the majority class, {labels.classes[true.argmax()]!r} "
            f"({true.max() / len(targets):.4f}). See valid_classes.tsv for each class's recall."
        )
    return found


def review_files(
    valid: Examples, labels: Labels, outputs: np.ndarray, targets: np.ndarray
) -> tuple[Files, Files]:
    """Tables, and plots."""
    texts = ["text"] if len(valid.texts[0]) == 1 else ["text_1", "text_2"]
    names = answer_columns(labels)
    rows = (
        [index, *cells, labels.names(target), *row]
        for index, cells, target, row in zip(
            valid.indices, answer_cells(labels, outputs), targets, valid.texts
        )
    )
    header = ["index", *names, f"true_{names[0]}", *texts]
    files: Files = {"valid_predictions.tsv": as_tsv(header, rows)}
    if labels.classes is None:
        return files, {}
    table = metrics.by_class(outputs, targets)
    files["valid_classes.tsv"] = as_tsv(["class", *table], zip(labels.classes, *table.values()))
    if labels.multi:
        return files, {}
    draw = functools.partial(_draw_confusion, labels.classes, targets, outputs.argmax(axis=1))
    return files, {"confusion.png": draw}


def _draw_confusion(
    classes: Sequence[str], true: np.ndarray, predicted: np.ndarray, path: Path
) -> None:
    from matplotlib.figure import Figure  # Slow to import.

    wrong = true != predicted
    errors = np.bincount([*true[wrong], *predicted[wrong]], minlength=len(classes))
    shown = np.sort(np.argsort(-errors, kind="stable")[:_LISTED])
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
