"""Texts with their labels as written, from a user's table."""

import hashlib
import itertools
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.cache import digest
from gluon_mp.data.corpus import chunks
from gluon_mp.data.flags import TableFlags, listed
from gluon_mp.data.headers import NO_VALUE
from gluon_mp.data.records import Chosen, Json
from gluon_mp.data.sample import Row
from gluon_mp.data.table import Table
from gluon_mp.data.text import excerpt, input_name
from gluon_mp.tasks.classification import columns, notation
from gluon_mp.tasks.classification.columns import Columns, Layout

Texts = tuple[str, ...]
_HIDDEN = {"-1", "-100", "[]", "[-1]"}  # What data sets put in place of the labels that they hide.


@dataclass
class Examples:
    path: Path
    columns: Columns
    lines: list[int] = field(default_factory=list)
    texts: list[Texts] = field(default_factory=list)
    labels: list[str] | None = None
    indices: list[int] = field(default_factory=list)  # Among the file's rows, with blank ones.
    file_rows: int = 0
    unit: str = "line"
    header_note: str = "no header"
    paths: list[Path] = field(default_factory=list)  # Each row's, if they are from several files.
    unread: Sequence[str] = ()  # Other columns of text.

    def subset(self, rows: Sequence[int]) -> "Examples":
        def pick(values: list) -> list:
            return [values[row] for row in rows] if values else []

        return replace(
            self,
            lines=pick(self.lines),
            texts=pick(self.texts),
            labels=self.labels and pick(self.labels),
            indices=pick(self.indices),
            paths=pick(self.paths),
        )

    def digest(self) -> str:
        """Of the rows, so that a file saved in another way is still the same data."""
        hashed = hashlib.sha256()
        for rows in chunks(zip(self.texts, self.labels or itertools.repeat(None))):
            hashed.update(digest(rows).encode())
        return hashed.hexdigest()

    def summary(self) -> str:
        labels = f" Label: column {excerpt(', '.join(self.columns.labels))}." * bool(self.labels)
        return (
            f"{input_name(self.path)}: {len(self.texts):,} rows ({self.header_note}). Text: column "
            f"{' and '.join(self.columns.texts)}.{labels}"
        ) + f" {columns.unread_note(self.unread)}" * bool(self.unread)

    def place(self, row: int) -> str:
        path = self.paths[row] if self.paths else self.path
        return f"{input_name(path)}, {self.unit} {self.lines[row]}"

    def place_of(self, label: str) -> str:
        return self.place((self.labels or []).index(label))


def joined(parts: Sequence[Examples]) -> Examples:
    first = parts[0]
    for other in parts:
        ours, theirs = first.columns, other.columns
        if len(ours.texts) != len(theirs.texts) or ours.labels[1:] != theirs.labels[1:]:
            raise UserError(f"--train needs files of one kind. {first.summary()} {other.summary()}")
    names = ("lines", "texts", "labels", "indices")
    rows: Any = {name: [x for part in parts for x in getattr(part, name) or ()] for name in names}
    paths = [path for part in parts for path in part.paths or [part.path] * len(part.texts)]
    return replace(first, **rows, paths=paths)


def as_one_file(parts: Sequence[Examples], pattern: Path) -> Examples:
    """A glob's files. Their rows are numbered through, and have labels only if all have."""
    whole, starts = joined(parts), [0, *itertools.accumulate(part.file_rows for part in parts)]
    whole.indices = [start + at for start, part in zip(starts, parts) for at in part.indices]
    whole.labels = whole.labels if all(part.labels for part in parts) else None
    note = f"{len(parts):,} files, the first with {whole.header_note}"
    return replace(whole, path=pattern, file_rows=starts[-1], header_note=note)


def read_training(
    path: Path, flags: TableFlags, encoding: str, label_column: str | None, multi: bool = False
) -> Examples:
    wanted = Columns(flags.texts, listed(label_column))
    table = columns.open_table(path, flags, encoding, wanted, whole=True)
    layout = columns.training_layout(table, label_column, multi)
    if len(layout.labels) == 1:
        columns.doubt_first_label(table, layout.labels[0], ())
    return take_examples(table, layout)


def read_scored(
    path: Path,
    flags: TableFlags,
    encoding: str,
    trained: Columns,
    classes: Collection[str],
    *,
    asked: Columns | None = None,
    optional: bool = False,
) -> Examples:
    """A file like the training file, but for the columns that are `asked` for by flags."""
    asked = asked or Columns()
    wanted = Columns(asked.texts or trained.texts, asked.labels or trained.labels, trained.header)
    table = columns.open_table(path, flags, encoding, wanted, whole=True)
    texts = columns.find_texts(table, trained, asked.texts)
    labels = columns.asked_labels(table, ",".join(asked.labels))
    labels = labels or columns.find_label_columns(table, trained, texts)
    if len(labels) == 1:
        columns.doubt_first_label(table, labels[0], classes)
    if placeholder := _placeholder(table, labels, classes):
        cause = f"Every label of {table.name} is {placeholder}, so it counts as unlabelled"
        if not optional:
            raise UserError(f"{cause} and cannot be scored. To label it, use predict.")
        log.warning(f"{cause}: it gets predictions and no score.")
        labels = []
    if not labels and not optional:
        raise UserError(
            f"{table.name} has no column {' and '.join(trained.labels) or 'label'}. "
            f"{table.columns_listed}; see --label_column."
        )
    return take_examples(table, Layout(texts, labels))


def take_examples(table: Table, layout: Layout) -> Examples:
    found = Examples(table.path, layout.columns(table), unit=table.unit)
    found.header_note, labels = table.header_note, []
    read = [*layout.texts, *layout.labels]
    found.unread = columns.unread_texts(table, read)
    for row in table.rows(layout.texts, optional=layout.labels):
        # For a blank row, `predict` writes a record with only its index.
        if row.cells and not (table.is_keyed and not any(row.cells[at] for at in read)):
            found.lines.append(row.line)
            found.indices.append(found.file_rows)
            found.texts.append(texts_of(table, row, layout.texts))
            labels.append(_label(table, row, layout.labels))
        found.file_rows += 1
    found.labels = notation.typed(labels) if layout.labels else None
    if not found.texts:
        raise UserError(f"{table.name} has no rows.")
    if blank := [line for line, texts in zip(found.lines, found.texts) if not all(texts)]:
        if len(blank) == len(found.lines):
            raise UserError(f"Every row of {table.name} has a blank text. Check --text_columns.")
        log.warning(
            f"{table.name}: {len(blank):,} rows have a blank text, first {table.unit} {blank[0]}."
        )
    return found


def texts_of(table: Table, row: Row, positions: Sequence[int]) -> Texts:
    return tuple(table.text(row, at, columns.TAGS) for at in positions)


def _placeholder(table: Table, positions: list[int], classes: Collection[str]) -> str | None:
    """What stands on every row in place of a label, if something does."""
    values = {notation.plain(cell.lower()) for at in positions for cell in table.column(at)}
    placeholders = _HIDDEN | ({"", "?", *NO_VALUE} - set(map(str.lower, classes)))
    if values and values <= placeholders:
        return " or ".join(sorted(value or "blank" for value in values))
    return None


def _label(table: Table, row: Row, positions: list[int]) -> str:
    """A column for each label becomes a list of those that the row has."""
    if len(positions) < 2:
        cell = row.cells[positions[0]] if positions else ""
        return cell if isinstance(cell, Json | Chosen) else cell.strip()
    marks = {table.name_of(at): notation.indicates(row.cells[at].strip()) for at in positions}
    for at, (name, mark) in zip(positions, marks.items()):
        if mark is None:
            raise UserError(
                f"{table.place(row.line)}: column {name} has {row.cells[at]!r}. With a column for "
                "each label, each cell is 0 or 1."
            )
    return json.dumps([name for name, mark in marks.items() if mark], ensure_ascii=False)
