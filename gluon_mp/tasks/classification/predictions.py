"""Predictions for a table: one row out for each row in, a few thousand at a time."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gluon_mp.base.console import Progress, log
from gluon_mp.base.errors import UserError
from gluon_mp.data.arrivals import in_chunks
from gluon_mp.data.flags import PredictionFlags, listed
from gluon_mp.data.results import as_tsv, chosen_format, write_table
from gluon_mp.data.sample import Row
from gluon_mp.data.table import Table
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.classification import columns
from gluon_mp.tasks.classification.classifier import Classifier, answer_columns, answers, cells_of
from gluon_mp.tasks.classification.columns import Columns
from gluon_mp.tasks.classification.examples import Examples, texts_of
from gluon_mp.tasks.classification.labels import Labels

_CHUNK = 2048  # Rows. Enough to find batches of one length among them.


def predict_table(
    classifier: Classifier,
    source: Path,
    output: Path | None,
    flags: PredictionFlags,
    encoding: str,
) -> None:
    labels, trained = classifier.labels, classifier.columns
    names, asked = answer_columns(labels, flags.top_k), listed(flags.keep_columns)
    wanted = Columns(flags.texts or trained.texts, asked, trained.header)
    table = columns.open_table(source, flags, encoding, wanted, whole=False)
    texts = columns.find_texts(table, trained, flags.texts)
    kept = [table.require(name, "--keep_columns") for name in asked]
    table.doubt_first_row()
    read = " and ".join(map(table.name_of, texts))
    log.info(f"{table.name} ({table.header_note}). Text: column {read}.")
    if not table.header and not flags.texts:
        _refuse_unread_prose(table, [*texts, *kept], labels)

    form, copied = chosen_format(output, flags.output_format) or "tsv", []
    if form == "jsonl":  # With its texts, it can be corrected in an annotation tool and read again.
        copied = list(zip(("text", "text_pair"), texts))
    copied = list(dict.fromkeys([*copied, *((table.name_of(at), at) for at in kept)]))
    header, kept = ["index", *names], [at for _, at in copied]
    for name, _ in copied:
        while name in header:
            name = f"input_{name}"
        header.append(name)

    def results() -> Iterator[list[Any]]:
        rows, indices = table.rows(texts, optional=kept), itertools.count()
        with Progress("Predicting", "rows") as progress:
            for chunk in in_chunks(rows, source, _CHUNK, Row.characters):
                inputs = [texts_of(table, row, texts) if row.cells else () for row in chunk]
                for row, answer in zip(chunk, classifier.answer(inputs, flags.top_k)):
                    cells = cells_of(answer) if answer else [None] * len(names)
                    yield [
                        next(indices),
                        *cells,
                        *(row.cells[at] if row.cells else None for at in kept),
                    ]
                progress.advance(len(chunk))
        classifier.report_truncated()

    write_table(output, header, results(), form)


def _refuse_unread_prose(table: Table, read: list[int], labels: Labels) -> None:
    """Plain lines, such as `it costs 1,000 a day`, may look like a table with no header."""
    unread = {cell for at in range(table.width) if at not in read for cell in table.column(at)}
    if prose := sorted(cell for cell in unread - set(labels.classes or []) if " " in cell):
        raise UserError(
            f"{table.name} has no header, and {excerpt(prose[0], 40)!r} may be part of a text or "
            "another column. Give --separator tab if each line is one text, or --text_columns."
        )


def predictions_file(examples: Examples, labels: Labels, outputs: np.ndarray) -> bytes:
    """What `predict` writes for the file of these examples."""
    names = answer_columns(labels)
    found = zip(examples.indices, examples.texts, answers(labels, outputs))
    cells = {index: cells_of(answer) for index, texts, answer in found if any(texts)}
    blank = [None] * len(names)
    rows = ([index, *cells.get(index, blank)] for index in range(examples.file_rows))
    return as_tsv(["index", *names], rows)
