"""Finding the texts and the label among the columns of a training file."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gluon_mp.base.errors import UserError
from gluon_mp.data.flags import TableFlags, listed
from gluon_mp.data.headers import NO_VALUE, column, column_name, is_number
from gluon_mp.data.sources import Json
from gluon_mp.data.table import Table, is_position
from gluon_mp.tasks.classification.notation import indicates

TAGS = "For a tag on each word, use finetune_tagger."
_LABELS = "label labels goldlabel category class intent sentiment score rating target isduplicate"
USUAL_LABELS = _LABELS.split()
_TEXTS = (
    "sentence1,sentence2 text1,text2 texta,textb premise,hypothesis question1,question2 "
    "question,sentence question,answer text,textpair "
    "text sentence review message utterance content comment"
)
# In a training file, one of these may be half of a pair. A model knows how many texts it takes.
_LESSER_TEXTS = "tweet body description commenttext reviewtext post sms document query title"


@dataclass(frozen=True)
class Columns:
    """Those of a training file: names, or positions from 0."""

    texts: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()  # One, or a column of 0 and 1 for each label.
    header: tuple[str, ...] = ()


class Layout(NamedTuple):
    texts: list[int]
    labels: list[int]

    def columns(self, table: Table) -> Columns:
        texts, labels = (tuple(map(table.name_of, positions)) for positions in self)
        return Columns(texts, labels, tuple(table.header))


def open_table(
    path: Path, flags: TableFlags, encoding: str, wanted: Columns, *, whole: bool
) -> Table:
    asked = [name for name in (*wanted.texts, *wanted.labels) if not is_position(name)]
    known = [*asked, *wanted.header, *USUAL_LABELS, *_TEXTS.replace(",", " ").split()]
    named = bool(asked) and not wanted.header
    return Table(path, flags, encoding, known=known, named=named, whole=whole)


def training_layout(table: Table, label_column: str | None, multi: bool) -> Layout:
    texts = [table.require(name, "--text_columns") for name in table.flags.texts]
    texts = texts or usual_texts(table)
    labels = asked_labels(table, label_column) or usual_label(table, texts, multi)
    labels = labels or _likely_labels(table, texts, multi)
    if not texts:
        texts = [at for at in data_columns(table) if at not in labels]
        if len(texts) == 2 and (short := [at for at in texts if repeats_words(table, at)]):
            table.warn(
                f"Column {table.name_of(short[0])} of {table.name} has few values, and is taken "
                "as half of a pair of texts. If it is not, give --text_columns."
            )
    if len(texts) not in (1, 2) or set(labels) & set(texts):
        raise UserError(
            f"Name one or two columns of {table.name} with --text_columns. {table.columns_listed}."
        )
    if len(texts) == 1 and not table.flags.texts:
        _warn_of_unread_prose(table, Layout(texts, labels))
    return Layout(texts, labels)


def asked_labels(table: Table, label_column: str | None) -> list[int]:
    if label_column and (whole := table.find(label_column)) is not None:
        return [whole]
    return [table.require(name, "--label_column") for name in listed(label_column)]


def judge_first_row(table: Table, label: int, classes: Collection[str]) -> None:
    """By its label, if it has no known name."""
    if table.header or table.flags.header:
        return
    first, *others = table.column(label)
    if all(map(str.isidentifier, cells := table.sample[0].cells)):  # `cat` repeats a header.
        others = column([row for row in table.sample if row.cells != cells], label)
    if not first or not others or first in others or first in classes or is_number(first):
        return
    if re.search(r"[,;|]|^\[|^[\d\s]+$", first):
        return  # Several labels, which need not come together again.
    if all(map(is_number, filter(None, others))) and first.lower() not in NO_VALUE:
        table.take_header(0)
        return
    raise table.header_or_row(table.sample[0], f"no other row has the label {first!r}")


def usual_texts(table: Table, count: int = 0, *, lesser: bool = False) -> list[int]:
    """By their names. A `count` of 0 is one or two."""
    names, usual = set(map(column_name, table.header)), f"{_TEXTS} {_LESSER_TEXTS * lesser}"
    groups = [group.split(",") for group in usual.split()]
    groups = [group for group in groups if set(group) <= names and count in (0, len(group))]
    found = [[table.require(name, "--text_columns") for name in group] for group in groups]
    others = [at for group in found for at in group if at not in found[0]]
    if others:
        _warn_of_choice(table, "text", found[0], others[0], "--text_columns")
    return found[0] if found else []


def usual_label(table: Table, texts: list[int], multi: bool) -> list[int]:
    found = [at for at in map(table.find, USUAL_LABELS) if at is not None and at not in texts]
    if multi and len(indicators := _indicators(table)) > 1 and set(found) <= set(indicators):
        return []  # With a column for each label, one of them may be called `target`.
    if len(found) > 1:
        _warn_of_choice(table, "label", found[:1], found[1], "--label_column")
    return found[:1]


def _warn_of_choice(table: Table, role: str, chosen: list[int], other: int, flag: str) -> None:
    table.warn(
        f"{table.name}: {' and '.join(map(table.name_of, chosen))} is taken as the {role}, and "
        f"{table.name_of(other)} is not read. To choose, give {flag}."
    )


def _warn_of_unread_prose(table: Table, layout: Layout) -> None:
    """It may be half of a pair. `usual_texts` has warned of those with usual names."""
    for at in sorted({*data_columns(table)} - {*layout.texts, *layout.labels}):
        cells, is_usual = table.column(at), column_name(table.name_of(at)) in _TEXTS.split()
        if not is_usual and sum(len(cell.split()) for cell in cells) >= 3 * len(cells):
            _warn_of_choice(table, "text", layout.texts, at, "--text_columns")


def _likely_labels(table: Table, texts: list[int], multi: bool) -> list[int]:
    """With no name to go by: the shorter of the first and the last column."""
    indicators = _indicators(table)
    if multi and len(indicators) > 1:
        return indicators
    data = data_columns(table)
    ends = [at for at in data[-1:] + data[:1] if at not in texts]
    if ends and len(data) > 1 and table.named_width in (2, 3) and len(indicators) < 2:
        label = min(ends, key=lambda at: sum(map(len, table.column(at))))
        if texts and (others := [at for at in data if at not in (*texts, label)]):
            _warn_of_choice(table, "label", [label], others[0], "--label_column")
        return [label]
    lists = [cell for cell in table.sample[0].cells if isinstance(cell, Json) and cell.is_list]
    hint = " For a column for each label, give --label_type multi." * (len(indicators) > 1)
    raise UserError(
        f"Name the labels of {table.name} with --label_column. {table.columns_listed}.{hint}"
        + f" {TAGS}" * (len(lists) > 1)
    )


def _indicators(table: Table) -> list[int]:
    """Columns of 0 and 1. A few other cells do not hide one: they get an error with their line."""

    def is_indicator(cells: list[str]) -> bool:
        marks = [indicates(cell) for cell in cells if cell]
        return bool(marks) and marks.count(None) <= len(marks) / 10

    return [at for at in range(table.named_width) if is_indicator(table.column(at))]


def data_columns(table: Table, at_least: int = 3) -> list[int]:
    return [at for at in range(table.named_width) if not table.holds_ids(at, at_least)]


def repeats_words(table: Table, position: int) -> bool:
    return len(set(table.column(position))) < min(20, len(table.sample) / 4)
