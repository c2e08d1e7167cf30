"""Which columns of a table are its queries, passages, hard negatives and label."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from gluon_mp.base.errors import UserError
from gluon_mp.data.flags import TableFlags
from gluon_mp.data.formats import TABLES, open_file
from gluon_mp.data.headers import is_number
from gluon_mp.data.sample import column_name, is_position, words_of
from gluon_mp.data.table import Table
from gluon_mp.tasks.embedding.flags import ColumnFlags

NO_LABEL = "none"
_QUERIES = ["query", "question", "anchor", "sentence1", "text1", "texta", "question1"]
_PASSAGES = ["positive", "positives", "pos", "passage", "document", "doc", "context", "answer"]
_PASSAGES += ["sentence2", "text2", "textb", "textpair", "question2"]
_TEXTS = ["text", "sentence"]
_SCORES = ["score", "label", "similarity", "relevance", "isduplicate"]
_CLASSES = ["label", "class", "category", "intent", "topic"]
_NEGATIVE = re.compile(r"(hard)?neg(ative)?s?\d*")
_FLAGS = (
    "--text_columns QUERY,PASSAGE (and any hard negatives), or --text_columns with --label_column"
)


class Layout(NamedTuple):
    texts: list[int]  # A query, a passage and hard negatives; a scored pair; or one text.
    label: int | None


def open_table(
    path: Path, flags: TableFlags, encoding: str, asked: tuple[str, ...], *, to_predict: bool
) -> Table:
    names = [name for name in asked if not is_position(name)]
    known = [*names, *_QUERIES, *_PASSAGES, *_TEXTS, *_SCORES, *_CLASSES, "negative"]
    file = open_file(path, encoding, TABLES)
    how: Any = {"whole": not to_predict, "to_predict": to_predict, "every": to_predict}
    return Table(file, flags, known=known, named=bool(names), **how)


def find_layout(table: Table, flags: ColumnFlags) -> Layout:
    texts = [table.require(name, "--text_columns") for name in flags.texts]
    if flags.label_column is None:
        texts = texts or _named_texts(table)
        label = _find_label(table, texts)
    elif flags.label_column == NO_LABEL:
        texts, label = texts or _named_texts(table), None
    else:
        label = table.require(flags.label_column, "--label_column")
        texts = texts or [at for at in _named_texts(table) if at != label]
    texts = texts or _other_texts(table, label)
    if label is None and len(texts) < 2 or not texts or label in texts:
        raise UserError(
            f"{table.name} needs a query and a passage, a pair with a score, or a text with a "
            f"class. {table.columns_listed}. Name them with {_FLAGS}."
        )
    if label is not None and len(texts) > 2:
        raise UserError(
            f"{table.name} has {len(texts)} columns of text, and the label {table.name_of(label)}. "
            "For scored pairs, name two with --text_columns. For a query with a passage and hard "
            f"negatives, give --label_column {NO_LABEL}."
        )
    if label is None or not is_number(table.column(label)[0]):
        table.doubt_first_row()
    return Layout(texts, label)


def unread_columns(table: Table, layout: Layout) -> list[int]:
    return [at for at in table.data_columns() if at not in (*layout.texts, layout.label)]


def text_to_embed(table: Table, flags: TableFlags) -> int:
    if len(flags.texts) > 1:
        raise UserError("An embedding is of one text, so --text_columns takes one column.")
    if flags.texts:
        return table.require(flags.texts[0], "--text_columns")
    if table.width == 1:
        return 0
    found = _named(table, [*_QUERIES, *_PASSAGES, *_TEXTS]) or table.data_columns()
    if len(found) != 1:
        cure = "--text_columns" + ", or --separator tab if each line is one text" * (
            not table.header
        )
        raise table.choice("text", found or range(table.width), cure)
    return found[0]


def _named(table: Table, names: list[str]) -> list[int]:
    return [at for at, name in enumerate(table.header) if column_name(name) in names]


def _named_texts(table: Table) -> list[int]:
    """By the header, if it tells them all."""
    queries, passages, plain = (_named(table, names) for names in (_QUERIES, _PASSAGES, _TEXTS))
    if not (queries or passages):
        return plain if len(plain) == 1 and _named(table, _CLASSES) else []
    queries, passages = (queries, passages or plain) if queries else (plain, passages)
    for role, found in (("queries", queries), ("passages", passages)):
        if len(found) > 1:
            raise table.choice(role, found, _FLAGS)
    negatives = [
        at for at, name in enumerate(table.header) if _NEGATIVE.fullmatch(column_name(name))
    ]
    return queries + passages + negatives if queries and passages else []


def _find_label(table: Table, texts: list[int]) -> int | None:
    """By its name, or else the only column of numbers, unless names have told the texts."""
    others = [at for at in table.data_columns() if at not in texts]
    is_single = len(texts) == 1 or not texts and len(others) == 2
    named = [at for at in _named(table, _CLASSES if is_single else _SCORES) if at not in texts]
    numbers = [at for at in others if all(map(is_number, filter(None, table.column(at))))]
    if texts and table.header and not named:
        like = [at for at in others if {"label", "score"} & set(words_of(table.header[at]))]
        if len(texts) == 2 and (like or numbers):  # Its low scores would be learnt as matches.
            name = table.name_of((like or numbers)[0])
            raise UserError(
                f"Column {name} of {table.name} may say how well each pair matches. If so, give "
                f"--label_column {name}. If every pair is a match, give --label_column {NO_LABEL}."
            )
        return None
    found = named or numbers
    if len(found) > 1:
        raise table.choice("label", found, "--label_column")
    return found[0] if found else None


def _other_texts(table: Table, label: int | None) -> list[int]:
    """In their order, which must be all that there is to know."""
    texts = [at for at in table.data_columns() if at != label]
    if len(texts) > 2:
        raise table.choice("texts", texts, _FLAGS)
    for at in texts if len(texts) > 1 else ():
        cells = list(filter(None, table.column(at)))
        if 2 * len(set(cells)) <= len(cells) and table.mean_words(at) < 3:
            name = table.name_of(at)
            raise UserError(
                f"Column {name} of {table.name} may hold classes, or short texts. For classes, "
                f"give --label_column {name}. Else name the texts with --text_columns."
            )
    if len(texts) == 2 and (
        texts[0] in _named(table, _PASSAGES) or texts[1] in _named(table, _QUERIES)
    ):
        return texts[::-1]
    return texts
