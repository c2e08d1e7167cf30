"""How a quantized export's answers differ from its run's, on the run's validation rows."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from gluon_mp.data.text import MAX_CHARACTERS
from gluon_mp.interop.heads import REGRESSION
from gluon_mp.interop.onnx_runtime import as_graph
from gluon_mp.loading import open_predictor
from gluon_mp.tasks.spec import Opening
from gluon_mp.training.predictor import UseFlags

_TEXT_COLUMNS = (["text"], ["text_1", "text_2"], ["question", "context"])


def changed_answers(run: Path, exported: Path) -> str:
    if not (rows := _validation_rows(run)):
        return f"{run} has no validation predictions, so the int8 model's answers are not checked."
    model = Opening(str(run), UseFlags(run).job(), UseFlags.batch_size)
    predictor, counted = open_predictor(model)[1], f"{len(rows):,} validation rows"
    before = predictor.predict(rows)
    model.encoder.graph = as_graph(exported)
    pairs = [pair for pair in zip(before, predictor.predict(rows)) if pair[0]]
    if model.encoder.config.head is REGRESSION:
        moves = [abs(ours.score - theirs.score) for ours, theirs in pairs]
        return f"In int8, the scores of {counted} move by {np.mean(moves):.3g} on average."
    changed = sum(_chosen(ours) != _chosen(theirs) for ours, theirs in pairs)
    return f"In int8, {changed:,} of {counted} get another answer."


def _chosen(answer: Any) -> Any:
    """Without its probabilities."""
    if hasattr(answer, "tags"):
        return answer.tags
    return set(answer.labels) if hasattr(answer, "labels") else answer[0]


def _validation_rows(run: Path) -> list[Any]:
    """As `predict` takes them. The run's own files have them also if its data has moved."""
    if (path := run / "valid_predictions.conll").is_file():
        sentences = path.read_bytes().decode().split("\n\n")[:-1]
        return [[line.split("\t")[0] for line in each.split("\n")] for each in sentences]
    if not (path := run / "valid_predictions.tsv").is_file():
        return []
    csv.field_size_limit(MAX_CHARACTERS)
    with path.open(encoding="utf-8", newline="") as file:
        table = csv.DictReader(file, delimiter="\t")
        known = [names for names in _TEXT_COLUMNS if {*names} <= {*(table.fieldnames or ())}]
        return [[row[name] for name in known[0]] for row in table] if known else []
