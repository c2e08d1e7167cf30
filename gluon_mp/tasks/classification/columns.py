"""Finding the texts and the label among a training file's columns, and again in a later file."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from gluon_mp.base.errors import UserError
from gluon_mp.data.flags import TableFlags, listed
from gluon_mp.data.formats import FOLDER, TABLES, open_file
from gluon_mp.data.headers import is_number
from gluon_mp.data.records import Chosen
from gluon_mp.data.sample import column, column_name, is_id_name, is_position
from gluon_mp.data.table import Table
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.classification.notation import indicates

TAGS = "For a tag on each word, use finetune_tagger."
_LABELS = "label labels goldlabel category class intent sentiment score rating target isduplicate"
_USUAL_LABELS = _LABELS.split()
_TEXTS = (
    "sentence1,sentence2 text1,text2 texta,textb premise,hypothesis question1,question2 "
    "question,sentence question,answer text,textpair "
    "text sentence review message utterance content comment"
)
# In a training file, one of these may be half of a pair. A model knows how many texts it takes.
_LESSER_TEXTS = (
    "query,passage query,document query,doc query,answer question,passage question,context "
    "tweet body description commenttext reviewtext post sms document query title"
)
_WORD = re.compile(r"[^\W\d_]{2}")
_ONE_OR_BOTH = "--text_columns, which takes one column or a pair"


class Columns(NamedTuple):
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
    """A file that is not read `whole` is one to predict, and so may be plain lines."""
    asked = [name for name in (*wanted.texts, *wanted.labels) if not is_position(name)]
    known = [*asked, *wanted.header, *_USUAL_LABELS, *_TEXTS.replace(",", " ").split()]
    named = bool(asked) and not wanted.header
    file = open_file(path, encoding, (*TABLES, FOLDER))
    return Table(
        file, flags, known=known, named=named, whole=whole, to_predict=not whole, every=not whole
    )


def training_layout(table: Table, label_column: str | None, multi: bool) -> Layout:
    if table.path.is_dir() and not _questions(table):
        raise UserError(
            f"{table.name} has no folder for each class. If its files are tables, name them, as in "
            f"'{table.path}/*'."
        )
    texts = [table.require(name, "--text_columns") for name in table.flags.texts]
    texts = texts or _usual_texts(table)
    labels = asked_labels(table, label_column) or _usual_label(table, texts, multi)
    labels = labels or _likely_labels(table, texts, multi)
    questions = _questions(table)
    data = [at for at in table.data_columns() if at not in questions]
    if not texts:
        texts = [at for at in data if at not in labels]
        if len(texts) == 2 and any(_repeats_words(table, at) for at in texts):
            raise table.choice("text", texts, _ONE_OR_BOTH)
    if len(texts) not in (1, 2) or set(labels) & set(texts):
        raise UserError(
            f"Name one or two columns of {table.name} with --text_columns. {table.columns_listed}."
        )
    unread = [at for at in data if at not in (*texts, *labels)]
    prose = [at for at in unread if table.mean_words(at) >= 3 and not table.holds_lists(at)]
    if len(texts) == 1 and prose and not table.flags.texts:
        raise table.choice("text", texts + prose, _ONE_OR_BOTH)
    return Layout(texts, labels)


def asked_labels(table: Table, label_column: str | None) -> list[int]:
    if label_column and (whole := table.find(label_column)) is not None:
        return [whole]
    return [table.require(name, "--label_column") for name in listed(label_column)]


def doubt_first_label(table: Table, label: int, classes: Collection[str]) -> None:
    """In a table with no header, a label that no other row has may be its column's name."""
    if table.header or table.flags.header:
        return
    first, *others = table.column(label)
    if all(map(str.isidentifier, cells := table.sample[0].cells)):  # `cat` repeats a header.
        others = column([row for row in table.sample if row.cells != cells], label)
    if not first or not others or first in others or first in classes or is_number(first):
        return
    if re.search(r"[,;|]|^\[|^[\d\s]+$", first):
        return  # Several labels, which need not come together again.
    raise table.header_or_row(table.sample[0], f"no other row has the label {first!r}")


def _usual_texts(table: Table, count: int = 0, *, lesser: bool = False) -> list[int]:
    """By their names. A `count` of 0 is one or two."""
    names, usual = set(map(column_name, table.header)), f"{_TEXTS} {_LESSER_TEXTS * lesser}"
    groups = [group.split(",") for group in usual.split()]
    groups = [group for group in groups if set(group) <= names and count in (0, len(group))]
    found = [[table.require(name, "--text_columns") for name in group] for group in groups]
    if others := [at for group in found for at in group if at not in found[0]]:
        raise table.choice("text", found[0] + others, _ONE_OR_BOTH)
    return found[0] if found else []


def _usual_label(table: Table, texts: list[int], multi: bool) -> list[int]:
    if questions := _questions(table):
        if len(questions) > 1:
            raise table.choice("label", questions, "--label_column")
        return questions
    found = [at for at in table.find_all(_USUAL_LABELS) if at not in texts]
    if multi and len(indicators := _indicators(table)) > 1 and set(found) <= set(indicators):
        return []  # With a column for each label, one of them may be called `target`.
    if len(found) > 1 and not table.find_all(_USUAL_LABELS[:3]):  # Those say what they are.
        raise table.choice("label", found, "--label_column")
    return found[:1]


def _questions(table: Table) -> list[int]:
    """The columns that the file itself marks as labels."""
    rows = (row.cells for row in table.sample if table.is_keyed)
    return sorted({at for cells in rows for at, x in enumerate(cells) if isinstance(x, Chosen)})


def _likely_labels(table: Table, texts: list[int], multi: bool) -> list[int]:
    """With no name to go by: the shorter of the first and the last column."""
    indicators = _indicators(table)
    if multi and len(indicators) > 1:
        return indicators
    data = table.data_columns()
    ends = [at for at in data[-1:] + data[:1] if at not in texts]
    if ends and len(data) > 1 and table.named_width in (2, 3) and len(indicators) < 2:
        label = min(ends, key=lambda at: sum(map(len, table.column(at))))
        if texts and (others := [at for at in data if at not in (*texts, label)]):
            raise table.choice("label", [label, *others], "--label_column")
        return [label]
    lists = list(filter(table.holds_lists, range(table.width)))
    hint = " For a column for each label, give --label_type multi." * (len(indicators) > 1)
    raise UserError(
        f"Name the labels of {table.name} with --label_column. {table.columns_listed}.{hint}"
        + f" {TAGS}" * bool(lists)
    )


def _indicators(table: Table) -> list[int]:
    """Columns of 0 and 1. A few other cells do not hide one: they get an error with their line."""

    def is_indicator(cells: list[str]) -> bool:
        marks = [indicates(cell) for cell in cells if cell]
        return bool(marks) and marks.count(None) <= len(marks) / 10

    return [at for at in range(table.named_width) if is_indicator(table.column(at))]


def _repeats_words(table: Table, position: int) -> bool:
    return len(set(table.column(position))) < min(20, len(table.sample) / 4)


def unread_texts(table: Table, read: Collection[int]) -> list[str]:
    """The names of the other columns that hold words."""
    others = (at for at in table.data_columns() if at not in read)
    return [table.name_of(at) for at in others if any(map(_WORD.search, table.column(at)))]


def unread_note(names: Sequence[str]) -> str:
    return (
        f"Columns of text that are not read: {excerpt(', '.join(names), 200)}. See --text_columns."
    )


def find_texts(table: Table, trained: Columns, asked: Sequence[str]) -> list[int]:
    count = len(trained.texts)  # 0 for a model from elsewhere, which does not say.
    if asked:
        if len(asked) not in ((count,) if count else (1, 2)):
            raise UserError(f"This model reads {count or '1 or 2'} --text_columns.")
        return [table.require(name, "--text_columns") for name in asked]
    if named := _by_name(table, trained.texts, trained):
        return named
    labels = table.find_all(_USUAL_LABELS) + _questions(table)
    data = [at for at in table.data_columns(at_least=1) if at not in labels]
    only_column = table.width == 1 and not labels and not any(map(is_id_name, table.header))
    if only_column and count <= 1 or table.width == count == len(data):
        return list(range(table.width))  # There is room only for the texts, whatever their names.
    had_names = not all(map(is_position, trained.texts))
    if not had_names:  # So this file's own decide.
        if found := _usual_texts(table, count, lesser=True):
            return found
        if len(data) == (count or 1):
            return data
    found = _by_place(table, trained.texts, trained)
    if found and (had_names or set(found) <= set(data)) and not _misses_prose(table, found, data):
        return found
    cause = "has no column" if had_names else "does not seem to have texts in column"
    raise UserError(
        f"{table.name} {cause} {' and '.join(trained.texts) or 'text'}. {table.columns_listed}; "
        "name the texts with --text_columns."
    )


def find_label_columns(table: Table, trained: Columns, texts: list[int]) -> list[int]:
    """No column, if the file has no labels."""
    found = _by_name(table, trained.labels, trained)
    if not found and len(trained.labels) < 2:
        found = _usual_label(table, texts, multi=False)
    if not found and not trained.labels:  # The model does not say, but there may be no choice.
        others = [at for at in table.data_columns() if at not in texts]
        found = others if len(others) == 1 else []
    if not found:
        found = _by_place(table, trained.labels, trained)
        if any(at >= table.width or table.header and table.holds_ids(at) for at in found):
            return []
    return [] if set(found) & set(texts) else found


def _by_name(table: Table, names: Sequence[str], trained: Columns) -> list[int]:
    """A position means the same only under the same header."""
    ours, theirs = (list(map(column_name, header)) for header in (table.header, trained.header))
    if any(map(is_position, names)) and not (ours and ours == theirs):
        return []
    found = table.find_all(names)
    return found if len(found) == len(names) else []


def _by_place(table: Table, names: Sequence[str], trained: Columns) -> list[int]:
    """Where they were in training, if one of the two files has no names for them."""
    if all(map(is_position, names)):
        return list(map(int, names))
    if table.header or table.width != len(trained.header) or set(names) - set(trained.header):
        return []
    return list(map(trained.header.index, names))


def _misses_prose(table: Table, chosen: list[int], data: list[int]) -> bool:
    """Whether single words are chosen, such as names or dates, and sentences are left."""

    def length(at: int) -> int:
        return sum(map(len, table.column(at)))

    left = [at for at in data if at not in chosen and not _repeats_words(table, at)]
    return any(
        table.mean_words(at) < 1.2 and table.mean_words(other) >= 1.5 and length(other) > length(at)
        for at in chosen
        for other in left
    )
