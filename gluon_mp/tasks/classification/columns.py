"""Finding the header, the texts and the label in a user's table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.tables import HEADER_WITHIN, Row, column_name, is_json, read_rows

_LABELS = "label labels goldlabel category class intent sentiment score rating target isduplicate"
_TEXTS = (
    "sentence1,sentence2 text1,text2 texta,textb premise,hypothesis question1,question2 "
    "question,sentence question,answer text sentence review message utterance content comment"
)
_NO_VALUE = ("na", "n/a", "nan", "none", "null")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Columns:
    """Names, or positions from 0. What is left out is found from the file."""

    texts: tuple[str, ...] = ()
    label: str | None = None
    header: bool | None = None
    # The header of the training file, which tells a header of another file from a row.
    known_names: tuple[str, ...] = ()


@dataclass
class Examples:
    path: Path
    columns: Columns  # By name, if the file has a header.
    lines: list[int] = field(default_factory=list)
    texts: list[tuple[str, ...]] = field(default_factory=list)
    labels: list[str] | None = None

    def subset(self, rows: Sequence[int]) -> "Examples":
        lines, texts = [self.lines[row] for row in rows], [self.texts[row] for row in rows]
        labels = None if self.labels is None else [self.labels[row] for row in rows]
        return Examples(self.path, self.columns, lines, texts, labels)


class Layout(NamedTuple):
    texts: list[int]
    label: int | None
    width: int


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def read_examples(path: Path, wanted: Columns, encoding: str, *, labelled: bool | None) -> Examples:
    """With `labelled` None, the labels are read if the file has them."""
    rows = list(read_rows(path, encoding, blank_records=labelled is False))
    start = _header_end(rows, wanted, path)
    header = [cell.strip() for cell in rows[start - 1].cells] if start else []
    if start == len(rows):
        raise UserError(f"{path} has a header and no rows.")
    layout = _layout(header, rows[start:], wanted, labelled, path)
    if not start and wanted.header is None and layout.label is not None:
        start = _is_header(rows, layout.label, path)
    names = header or [str(position) for position in range(layout.width)]
    label = None if layout.label is None else names[layout.label]
    found = Columns(tuple(names[at] for at in layout.texts), label, known_names=tuple(header))
    if start and not header:
        found = Columns(found.texts, found.label, known_names=tuple(rows[0].cells))
    examples = take_examples(path, rows[start:], layout, found)
    below = f"below the header on line {rows[start - 1].line}" if start else "with no --header"
    where = "" if is_json(path) else f" {below}"
    log.info(
        f"{path}: {len(rows) - start:,} rows{where}. Text: column {' and '.join(found.texts)}."
    )
    if blank := [line for line, texts in zip(examples.lines, examples.texts) if not all(texts)]:
        if len(blank) == len(examples.lines):
            raise UserError(f"Every row of {path} has a blank text. Check --text_columns.")
        log.warning(f"{path}: {len(blank):,} rows have a blank text, first line {blank[0]}.")
    return examples


def take_examples(path: Path, rows: list[Row], layout: Layout, columns: Columns) -> Examples:
    examples = Examples(path, columns)
    labels = []
    for line, cells in rows:
        broken = len(cells) < layout.width and cells[-1][:1] == '"' != cells[-1][-1]
        if broken or len(cells) <= max(layout.texts) or any(map(str.strip, cells[layout.width :])):
            raise UserError(
                f"{path}, line {line} has {len(cells)} columns, not {layout.width}. Does a text "
                "hold a separator or a line break? In a CSV file, put it in quotes."
            )
        examples.lines.append(line)
        examples.texts.append(tuple(cells[position].strip() for position in layout.texts))
        if layout.label is not None:
            labels.append(cells[layout.label].strip() if layout.label < len(cells) else "")
            if not labels[-1]:
                raise UserError(f"{path}, line {line} has no label in column {columns.label}.")
    examples.labels = None if layout.label is None else labels
    return examples


def _header_end(rows: list[Row], wanted: Columns, path: Path) -> int:
    """The index of the row after a header that is known by its names, or 0."""
    if rows[0].line == 0:  # JSONL's keys.
        return 1
    if wanted.header is False:
        return 0
    asked = [name for name in (*wanted.texts, wanted.label) if name and not name.isdigit()]
    usual = [*_LABELS.split(), *_TEXTS.replace(",", " ").split()]
    known = set(map(column_name, [*asked, *wanted.known_names, *usual])) - {""}
    matches = [len(known.intersection(map(column_name, r.cells))) for r in rows[:HEADER_WITHIN]]
    best = matches.index(max(matches))
    filled = [sum(map(bool, map(str.strip, row.cells))) for row in rows[:HEADER_WITHIN]]
    if max(filled) == 1 and best and not wanted.header:
        raise _header_or_row(path, rows[best], f"its only cell is {rows[best].cells[0]!r}")
    # One known word is not enough by itself: a label or a text may be "review".
    if matches[best] >= min(2, max(filled)):
        return best + 1
    title = next((at for at, count in enumerate(filled) if count >= min(2, max(filled))), 0)
    word = known.intersection(map(column_name, rows[title].cells))
    unique = not any(word.intersection(map(column_name, row.cells)) for row in rows[title + 1 :])
    if wanted.header or asked and not wanted.known_names or word and unique:
        return title + 1
    return 0


def _is_header(rows: list[Row], label: int, path: Path) -> bool:
    """Of a first row with no known name, judged by its label."""
    first, *others = (row.cells[label].strip() if label < len(row.cells) else "" for row in rows)
    if not first or not others or first in others or is_number(first):
        return False
    if all(map(is_number, filter(None, others))) and first.lower() not in _NO_VALUE:
        return True
    raise _header_or_row(path, rows[0], f"no other row has the label {first!r}")


def _header_or_row(path: Path, row: Row, cause: str) -> UserError:
    return UserError(
        f"{path}, line {row.line}: {cause}, so this may be a header or a row. Say which, with "
        "--header yes or --header no."
    )


def _layout(
    header: list[str], rows: list[Row], wanted: Columns, labelled: bool | None, path: Path
) -> Layout:
    names = list(map(column_name, header))
    width = len(header) or _usual_width(rows)
    listed = f"It has {', '.join(header)}" if header else f"It has {width}, and no header"

    def find(name: str | None) -> int | None:
        if name is not None and column_name(name) in names:
            if names.count(column_name(name)) > 1:
                raise UserError(f"{path} has two columns {name}. Give its position, from 0.")
            return names.index(column_name(name))
        return int(name) if name and name.isdigit() and int(name) < width else None

    label = find(wanted.label or next((name for name in _LABELS.split() if name in names), None))
    usual = (tuple(pair.split(",")) for pair in _TEXTS.split())
    texts = list(map(find, wanted.texts or next((p for p in usual if set(p) <= set(names)), ())))
    if not labelled and width == len(texts):  # There is room only for the texts.
        if None in texts and not (header and label is not None):
            return Layout(list(range(width)), None, width)  # Whatever their names.
        label = None
    if None in texts:
        missing = wanted.texts[texts.index(None)]
        raise UserError(f"{path} has no column {missing}. {listed}; see --text_columns.")
    if label is None and labelled:
        if wanted.label:
            raise UserError(f"{path} has no column {wanted.label}. {listed}; see --label_column.")
        ends = [at for at in (width - 1, 0) if at not in texts and not _is_index(rows, at)]
        if not ends or width not in (2, 3):
            raise UserError(f"Name the labels of {path} with --label_column. {listed}.")
        label = min(ends, key=lambda at: sum(len("".join(r.cells[at : at + 1])) for r in rows))
    positions = [at for at in texts if at is not None] or [
        at for at in range(width) if at != label and not _is_index(rows, at)
    ]
    if len(positions) not in (1, 2) or label in positions:
        raise UserError(f"Name one or two columns of {path} with --text_columns. {listed}.")
    if (
        labelled is None
        and label is not None
        and not any("".join(r.cells[label : label + 1]).strip() for r in rows)
    ):
        label = None  # A test file whose labels are yet to be filled in.
    return Layout(positions, None if labelled is False else label, width)


def _usual_width(rows: list[Row]) -> int:
    """Without the empty columns that spreadsheets leave at the end."""
    widths = sorted(max(at for at, cell in enumerate(row.cells, 1) if cell.strip()) for row in rows)
    return widths[len(widths) // 2]


def _is_index(rows: list[Row], position: int) -> bool:
    """Row numbers or ids, or an empty column."""
    cells = ["".join(row.cells[position : position + 1]).strip() for row in rows[1:]]
    distinct = len(set(cells)) == len(cells) > 2
    return (
        not any(cells)
        or distinct
        and all(re.fullmatch(r"\S*\d", c) and not re.search("[.,]", c) for c in cells)
    )
