"""What a user needs to judge a run: the data as understood, and where the best model errs."""

import functools

import numpy as np

from gluon_mp.data.results import as_tsv
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.classification import metrics
from gluon_mp.tasks.classification.answers import answer_cells, answer_columns
from gluon_mp.tasks.classification.confusion import draw_confusion
from gluon_mp.tasks.classification.examples import Examples
from gluon_mp.tasks.classification.labels import Labels
from gluon_mp.training.task import Files

_COMMONEST, _RAREST = 25, 5  # The classes that a note lists, if there are more.


def as_understood(train: Examples, labels: Labels) -> list[str]:
    targets = labels.targets(train)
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
    hits, claimed, true = metrics.tallies(outputs, targets)
    found = []
    if labels.multi and not claimed.any():
        found.append("The model gives no row a label.")
    if not labels.multi and np.count_nonzero(claimed) == 1 < np.count_nonzero(true):
        only = labels.classes[claimed.argmax()]
        found.append(f"The model predicts one class, {only!r}, for every row.")
    if not labels.multi and hits.sum() <= true.max() < len(targets):
        found.append(
            f"The model's accuracy ({hits.sum() / len(targets):.4f}) does not beat always "
            f"predicting the majority class, {labels.classes[true.argmax()]!r} "
            f"({true.max() / len(targets):.4f})."
        )
    if found:
        found[-1] += " Train with --class_weights balanced, more --epochs or another --lr."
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
    draw = functools.partial(draw_confusion, labels.classes, targets, outputs.argmax(axis=1))
    return files, {"confusion.png": draw}
