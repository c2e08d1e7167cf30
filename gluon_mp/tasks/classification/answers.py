"""From a model's outputs to the cells that a user reads."""

from typing import Any

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.tasks.classification.labels import Labels
from gluon_mp.tasks.classification.metrics import THRESHOLD, probabilities


def answer_columns(labels: Labels, top_k: int | None = None) -> list[str]:
    if top_k is not None and top_k < 1:
        raise UserError("--top_k must be at least 1.")
    if labels.classes is None:
        if (top_k or 1) > 1:
            raise UserError("--top_k is for classes, and this model predicts a score.")
        return ["score"]
    names = ["labels", "probabilities"] if labels.multi else ["label", "probability"]
    for rank in _more_ranks(labels, top_k):
        names += [f"label_{rank + 1}", f"probability_{rank + 1}"]
    return names


def answer_cells(labels: Labels, outputs: np.ndarray, top_k: int | None = None) -> list[list[Any]]:
    """For each row, those of `answer_columns`. Labels come in the order of their probability."""
    if labels.classes is None:
        return outputs.astype(float).tolist()
    rows = []
    for chances in probabilities(outputs, labels):
        order = np.argsort(-chances, kind="stable")
        if labels.multi:
            given = order[chances[order] > THRESHOLD]
            cells = [[labels.classes[at] for at in given], chances[given].tolist()]
        else:
            cells = [labels.classes[order[0]], float(chances[order[0]])]
        for rank in _more_ranks(labels, top_k):
            cells += [labels.classes[order[rank]], float(chances[order[rank]])]
        rows.append(cells)
    return rows


def _more_ranks(labels: Labels, top_k: int | None) -> range:
    return range(0 if labels.multi else 1, min(top_k or 0, len(labels.classes or [])))
