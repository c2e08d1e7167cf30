"""Finding the texts and the label among the columns of a user's table."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gluon_mp.base.errors import UserError
from gluon_mp.data.flags import TableFlags, listed
from gluon_mp.data.headers import NO_VALUE, column_name, is_number
from gluon_mp.data.sources import Json
from gluon_mp.data.table import Table, is_position

TAGS = "For a tag on each word, use finetune_tagger."
_LABELS = "label labels goldlabel category class intent sentiment score rating target isduplicate"
_TEXTS = (
    "sentence1,sentence2 text1,text2 texta,textb premise,hypothesis question1,question2 "
    "question,sentence question,answer text sentence review message utterance content comment"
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
    known = [*asked, *wanted.header, *_LABELS.split(), *_TEXTS.replace(",", " ").split()]
    named = bool(asked) and not wanted.header
    return Table(path, flags, encoding, known=known, named=named, whole=whole)


def training_layout(table: Table, label_column: str | None, multi: bool) -> Layout:
    texts = [table.require(name, "--text_columns") for name in table.flags.texts]
    texts = texts or _usual_texts(table, _TEXTS)
    labels = asked_labels(table, label_column) or _usual_label(table, texts, multi)
    labels = labels or _likely_labels(table, texts, multi)
    if not texts:
        texts = [at for at in _data_columns(table) if at not in labels]
        if len(texts) == 2 and (short := [at for at in texts if _repeats_words(table, at)]):
            table.warn(
                f"Column {table.name_of(short[0])} of {table.name} has few values, and is taken "
                "as half of a pair of texts. If it is not, give --text_columns."
            )
    if len(texts) not in (1, 2) or set(labels) & set(texts):
        raise UserError(
            f"Name one or two columns of {table.name} with --text_columns. {table.columns_listed}."
        )
    return Layout(texts, labels)


def asked_labels(table: Table, label_column: str | None) -> list[int]:
    if label_column and (whole := table.find(label_column)) is not None:
        return [whole]
    return [table.require(name, "--label_column") for name in listed(label_column)]


def later_texts(table: Table, trained: Columns, asked: Sequence[str]) -> list[int]:
    """In a file to score or to predict, whose columns need not be those of training."""
    count = len(trained.texts)
    if asked:
        if len(asked) not in ((count,) if count else (1, 2)):
            raise UserError(f"This model reads {count or '1 or 2'} --text_columns.")
        return [table.require(name, "--text_columns") for name in asked]
    if named := _by_name(table, trained.texts, trained):
        return named
    positions = [int(name) for name in trained.texts if is_position(name)]
    labels = {table.find(name) for name in _LABELS.split()}
    data = [at for at in _data_columns(table, at_least=1) if at not in labels]
    if table.width == 1 >= count and not labels - {None} or table.width == count == len(data):
        return list(range(table.width))  # There is room only for the texts, whatever their names.
    if len(positions) == count:  # Training had no names, so this file's own decide.
        if found := _usual_texts(table, f"{_TEXTS} {_LESSER_TEXTS}", count):
            return found
        if len(data) == (count or 1):
            return data
        if positions and set(positions) <= set(data) and not _misses_prose(table, positions, data):
            return positions
    elif not table.header and table.width == len(trained.header):
        positions = [trained.header.index(name) for name in trained.texts if name in trained.header]
        if len(positions) == count and not _misses_prose(table, positions, data):
            return positions
    cause = "has no column" if len(positions) < count else "does not seem to have texts in column"
    raise UserError(
        f"{table.name} {cause} {' and '.join(trained.texts) or 'text'}. {table.columns_listed}; "
        "name the texts with --text_columns."
    )


def later_labels(table: Table, trained: Columns, texts: list[int]) -> list[int]:
    """No column, if the file has no labels."""
    found = _by_name(table, trained.labels, trained)
    if not found and len(trained.labels) < 2:
        found = _usual_label(table, texts, multi=False)
    if not found and not trained.labels:  # The model does not say, but there may be no choice.
        others = [at for at in _data_columns(table) if at not in texts]
        found = others if len(others) == 1 else []
    if not found and trained.labels and table.width > len(texts):
        places = {name: at for at, name in enumerate(trained.header)}
        if all(map(is_position, trained.labels)):
            found = [int(name) for name in trained.labels]
        elif not table.header and table.width == len(trained.header):
            found = [places[name] for name in trained.labels if name in places]
        if any(at >= table.width or table.holds_ids(at) and table.header for at in found):
            return []
    return [] if set(found) & set(texts) else found


def judge_first_row(table: Table, label: int, classes: Collection[str]) -> None:
    """By its label, if it has no known name."""
    if table.header or table.flags.header:
        return
    first, *others = table.column(label)
    if not first or not others or first in others or first in classes or is_number(first):
        return
    if re.search(r"[,;|]|^\[|^[\d\s]+$", first):
        return  # Several labels, which need not come together again.
    if all(map(is_number, filter(None, others))) and first.lower() not in NO_VALUE:
        table.take_header(0)
        return
    raise table.header_or_row(table.sample[0], f"no other row has the label {first!r}")


def _by_name(table: Table, names: Sequence[str], trained: Columns) -> list[int]:
    """A position means the same only under the same header."""
    same = trained.header and [*map(column_name, trained.header)] == [
        *map(column_name, table.header)
    ]
    found = [table.find(name) if same or not is_position(name) else None for name in names]
    return [] if None in found else [at for at in found if at is not None]


def _usual_texts(table: Table, usual: str, count: int = 0) -> list[int]:
    names = set(map(column_name, table.header))
    groups = [group.split(",") for group in usual.split()]
    groups = [group for group in groups if set(group) <= names and count in (0, len(group))]
    found = [[table.require(name, "--text_columns") for name in group] for group in groups]
    others = [at for group in found for at in group if at not in found[0]]
    if others:
        _warn_of_choice(table, "text", found[0], others[0], "--text_columns")
    return found[0] if found else []


def _usual_label(table: Table, texts: list[int], multi: bool) -> list[int]:
    found = [at for at in map(table.find, _LABELS.split()) if at is not None and at not in texts]
    if not found or multi and set(found) <= set(flags := _indicators(table)) and len(flags) > 1:
        return []
    if len(found) > 1:
        _warn_of_choice(table, "label", found[:1], found[1], "--label_column")
    return found[:1]


def _warn_of_choice(table: Table, role: str, chosen: list[int], other: int, flag: str) -> None:
    table.warn(
        f"{table.name}: {' and '.join(map(table.name_of, chosen))} is taken as the {role}, and "
        f"{table.name_of(other)} is not read. To choose, give {flag}."
    )


def _likely_labels(table: Table, texts: list[int], multi: bool) -> list[int]:
    """With no name to go by: the shorter of the first and the last column."""
    indicators = _indicators(table)
    if multi and len(indicators) > 1:
        return indicators
    data = _data_columns(table)
    ends = [at for at in data[-1:] + data[:1] if at not in texts]
    if ends and len(data) > 1 and table.named_width in (2, 3) and len(indicators) < 2:
        return [min(ends, key=lambda at: sum(map(len, table.column(at))))]
    lists = [cell for cell in table.sample[0].cells if isinstance(cell, Json) and cell.is_list]
    hint = " For a column for each label, give --label_type multi." * (len(indicators) > 1)
    raise UserError(
        f"Name the labels of {table.name} with --label_column. {table.columns_listed}.{hint}"
        + f" {TAGS}" * (len(lists) > 1)
    )


def indicates(cell: str) -> bool | None:
    """Whether a row has the label of a column, or None for a cell that says neither."""
    if cell.lower() in ("1", "1.0", "true", "yes", "x"):
        return True
    return False if cell.lower() in ("0", "0.0", "false", "no", "") else None


def _indicators(table: Table) -> list[int]:
    values = {at: set(table.column(at)) for at in range(table.named_width)}
    return [at for at, own in values.items() if any(own) and None not in map(indicates, own)]


def _data_columns(table: Table, at_least: int = 3) -> list[int]:
    return [at for at in range(table.named_width) if not table.holds_ids(at, at_least)]


def _repeats_words(table: Table, position: int) -> bool:
    return len(set(table.column(position))) < min(20, len(table.sample) / 4)


def _misses_prose(table: Table, chosen: list[int], data: list[int]) -> bool:
    """Whether single words are chosen, such as names or dates, and sentences are left."""

    def spaces(at: int) -> float:
        return sum(cell.count(" ") for cell in table.column(at)) / len(table.sample)

    def length(at: int) -> int:
        return sum(map(len, table.column(at)))

    left = [at for at in data if at not in chosen and not _repeats_words(table, at)]
    return any(
        spaces(at) < 0.2 and spaces(other) >= 1 and length(other) > length(at)
        for at in chosen
        for other in left
    )
