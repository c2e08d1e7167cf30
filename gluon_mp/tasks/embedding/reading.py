"""From a table to examples."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.data.account import Account, Fate
from gluon_mp.data.cache import digest
from gluon_mp.data.headers import is_number
from gluon_mp.data.records import written_list
from gluon_mp.data.sample import Row
from gluon_mp.data.table import Table
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.embedding import demo
from gluon_mp.tasks.embedding.columns import (
    NO_LABEL,
    Layout,
    find_layout,
    open_table,
    unread_columns,
)
from gluon_mp.tasks.embedding.flags import ColumnFlags, DataFlags
from gluon_mp.training.splits import Reader

_INCOMPLETE = Fate(
    "rows",
    "lack a text or their label, and are left out",
    "Check --text_columns and --label_column.",
    is_loss=True,
)


class Kind(Enum):
    PAIRS = "queries with their passages"
    SCORES = "pairs with a score"
    CLASSES = "texts with a class"


class Example(NamedTuple):
    texts: tuple[str, ...]  # A query, a passage and hard negatives; a scored pair; or one text.
    label: float | str | None = None


@dataclass(frozen=True)
class Examples:
    name: str
    kind: Kind
    rows: list[Example]
    columns: str = ""  # As they were understood, for the log.

    def digest(self) -> str:
        return digest([self.kind.name, self.rows])

    def summary(self) -> str:
        return f"{self.name}: {len(self.rows):,} {self.kind.value}{self.columns}."

    def first_example(self) -> str:
        texts, label = self.rows[0]
        roles = ["query", "passage", *["hard negative"] * len(texts)]
        names = roles if self.kind is Kind.PAIRS else ["text", "text"]
        parts = [f"{name} {excerpt(text)!r}" for name, text in zip(names[:4], texts)]
        if label is not None:
            parts.append(f"{'score' if self.kind is Kind.SCORES else 'class'} {label!r}")
        return f"First example: {', '.join(parts)}"


def read_examples(
    path: Path, flags: ColumnFlags, encoding: str, account: Account, *, insists: bool = True
) -> Examples:
    """Unless it `insists`, the flags hold only for a table that has their columns."""
    asked = (*flags.texts, *{flags.label_column or NO_LABEL} - {NO_LABEL})
    table = open_table(path, flags, encoding, asked, to_predict=False)
    if not insists and None in map(table.find, asked):
        flags = replace(flags, text_columns=None, label_column=None)
    texts, label = layout = find_layout(table, flags)
    kind = Kind.PAIRS if label is None else Kind.SCORES if len(texts) == 2 else Kind.CLASSES
    lists = {at for at in texts[1:] if kind is Kind.PAIRS and table.holds_lists(at)}
    needed = texts[:2] if label is None else [*texts, label]
    rows = [row for row in table.rows(needed, optional=texts) if row.cells]
    found = [list(_examples(table, row, layout, lists)) for row in rows]
    account.count(_INCOMPLETE, found.count([]), of=len(rows), source=table.name)
    if not any(found):
        raise UserError(f"{table.name} has no row with all of {_listed(table, needed)}.")
    columns = f" ({table.header_note}). Texts: {_listed(table, texts)}"
    if label is not None:
        columns += f". Label: {_listed(table, [label])}"
    if unread := unread_columns(table, layout):
        columns += f". Not read: {excerpt(_listed(table, unread), 200)}"
    return Examples(table.name, kind, list(itertools.chain(*found)), columns)


def _listed(table: Table, columns: Sequence[int]) -> str:
    return f"column{'s' * (len(columns) > 1)} {', '.join(map(table.name_of, columns))}"


def _examples(table: Table, row: Row, layout: Layout, lists: set[int]) -> Iterator[Example]:
    """One for each of the row's passages. The columns in `lists` have several texts in a cell."""

    def texts_in(at: int) -> list[str]:
        if at not in lists or not row.cells[at].strip():
            return list(filter(None, [table.text(row, at, "See --text_columns.")]))
        items = written_list(row.cells[at].strip())
        if items is None or not all(isinstance(item, str) for item in items):
            raise UserError(
                f"{table.place(row.line)}: {table.name_of(at)} is neither a text nor a list of "
                "texts. See --text_columns."
            )
        return list(filter(None, map(str.strip, items)))

    cells = list(map(texts_in, layout.texts))
    negatives = tuple(itertools.chain(*cells[2:]))
    written = None if layout.label is None else table.text(row, layout.label, "Give one label.")
    for texts in itertools.product(*cells[:2]) if written != "" else ():
        is_score = written is not None and len(texts) == 2
        yield Example(texts + negatives, _score(table, row, written or "") if is_score else written)


def _score(table: Table, row: Row, cell: str) -> float:
    written = {"true": "1", "false": "0"}.get(cell.lower(), cell)
    if is_number(written) and math.isfinite(score := float(written.replace(",", "."))):
        return score
    raise UserError(
        f"{table.place(row.line)} has the label {excerpt(cell)!r}, where a pair needs a number "
        "that is higher for more similar texts. If every pair is a match, give --label_column "
        f"{NO_LABEL}."
    )


class ExampleReader(Reader):
    whole: Examples  # The training files, with the rows that are held out.

    def __init__(self, data: DataFlags) -> None:
        self._data, self.account = data, Account()

    def demonstration(self) -> tuple[Examples, Examples]:
        train, valid = ([Example(pair) for pair in pairs] for pairs in demo.questions())
        return Examples("Training data", Kind.PAIRS, train), Examples("Held out", Kind.PAIRS, valid)

    def training(self, path: Path) -> Examples:
        return read_examples(path, self._data, self._data.encoding, self.account)

    def scored(self, path: Path, is_test: bool) -> Examples:
        """It may be of another kind, as when a search model is validated on scored pairs."""
        return read_examples(path, self._data, self._data.encoding, self.account, insists=False)

    def joined(self, parts: list[Examples], pattern: object) -> Examples:
        for part in parts:
            if part.kind is not parts[0].kind:
                raise UserError(
                    f"{parts[0].name} has {parts[0].kind.value}, and {part.name} has "
                    f"{part.kind.value}. Train on one kind in a run, and then on the other from it."
                )
        return replace(parts[0], name=str(pattern), rows=[row for p in parts for row in p.rows])

    def learn_from(self, train: list[Examples]) -> None:
        self.whole = self.joined(train, ", ".join(part.name for part in train))
        self.unit = "pair" if self.whole.kind is Kind.SCORES else "text"

    def keys(self, rows: Examples) -> list[tuple[str, ...]]:
        return [row.texts if rows.kind is Kind.SCORES else row.texts[:1] for row in rows.rows]

    def draw(self, firsts: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Texts with a class are held out in twos, so that each has one of its class to find."""
        if self.whole.kind is not Kind.CLASSES:
            return super().draw(firsts, random)
        waiting: dict[object, int] = {}
        twos = []
        for row in random.permutation(firsts):
            label = self.whole.rows[row].label
            if label in waiting:
                twos.append((waiting.pop(label), row))
            else:
                waiting[label] = row
        return random.permutation(np.array(twos, int))[: max(2, len(firsts) // 20)].ravel()

    def answers(self, rows: Examples) -> list[float | str | None]:
        return [row.label for row in rows.rows]

    def without(self, rows: Examples, numbers: set[int]) -> Examples:
        return replace(rows, rows=super().without(rows.rows, numbers))

    def only(self, train: list[Examples], numbers: set[int]) -> Examples:
        return Examples("Held out", self.whole.kind, super().only([self.whole.rows], numbers))
