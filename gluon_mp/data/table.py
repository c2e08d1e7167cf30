"""The one reader of tables: a header, columns by name or position, and rows that fit them."""

import itertools
import re
import statistics
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data import headers
from gluon_mp.data.flags import TableFlags
from gluon_mp.data.headers import column_name, filled
from gluon_mp.data.separated import Row, Warn, look_ahead
from gluon_mp.data.sources import Json, open_source
from gluon_mp.data.text import ending, input_name

_SAMPLE = 1000  # Rows from which a stream's layout is judged.


def is_position(name: str) -> bool:
    return bool(re.fullmatch("[0-9]{1,9}", name))


class Table:
    """Judged by its first rows, and then read once, as a stream.

    `known` are names that make a row the header, and `is_name` marks cells that suggest one. With
    `named`, the user has named a column, so there is a header. `whole` judges by all the rows.
    """

    def __init__(
        self,
        path: Path,
        flags: TableFlags,
        encoding: str,
        *,
        known: Iterable[str] = (),
        is_name: Callable[[str], bool] = headers.reads_as_name,
        named: bool = False,
        whole: bool = False,
        warn: Warn = log.warning,
    ) -> None:
        self.path, self.name, self.flags, self.warn = path, input_name(path), flags, warn
        self._source = source = open_source(path, encoding, flags, warn)
        self.unit, self.separator = source.unit, source.text and source.text.separator
        self._ahead: list[Row] = list(source.rows) if whole else []
        self.sample = list(filter(filled, self._ahead))  # The first rows of data, but blank ones.
        while len(self.sample) < headers.HEADER_WITHIN and (
            more := look_ahead(source.rows, _SAMPLE, lambda row: sum(map(len, row.cells)))
        ):
            self._ahead += more
            self.sample += filter(filled, more)
            if len(more) < _SAMPLE and len(self.sample) > 1:
                break
        if not self.sample and not source.keys:
            raise UserError(f"{self.name} is empty.")
        self.header: list[str] = list(source.keys or [])
        self._header_row: Row | None = None
        if not source.keys and flags.header != "no":
            at = self._find_header(set(map(column_name, known)) - {""}, is_name, named)
            if at is not None:
                self.take_header(at)
        # Without the empty columns that spreadsheets leave at the end.
        self.widths = [_used_width(row.cells) for row in self.sample]
        self.width = len(self.header) or statistics.median_high(self.widths)

    def place(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"

    @property
    def named_width(self) -> int:
        return _used_width(self.header) or self.width

    @property
    def columns_listed(self) -> str:
        if self.header:
            return f"It has {', '.join(filter(None, self.header))}"
        return f"It has {self.width}, and no header"

    @property
    def header_note(self) -> str:
        if self._header_row:
            return f"header on {self.unit} {self._header_row.line}"
        return "named columns" if self.header else "no header"

    def name_of(self, position: int) -> str:
        """By which `find` gives it back."""
        name = "".join(self.header[position : position + 1])
        return name if name and self._named(name) == [position] else str(position)

    def find(self, name: str) -> int | None:
        """The position of a column, from its name or from a position as text."""
        found = self._named(name)
        if len(found) > 1:
            raise UserError(f"{self.name} has two columns {name}. Give its position, from 0.")
        if found:
            return found[0]
        widest = len(self.header) or max(self.widths)
        return int(name) if is_position(name) and int(name) < widest else None

    def require(self, name: str, flag: str) -> int:
        if (position := self.find(name)) is None:
            raise UserError(f"{self.name} has no column {name}. {self.columns_listed}; see {flag}.")
        return position

    def column(self, position: int) -> list[str]:
        """Its cells in the sample."""
        return headers.column(self.sample, position)

    def holds_ids(self, position: int, at_least: int = 3) -> bool:
        """Or nothing at all. Fewer than `at_least` cells prove nothing."""
        if self.header and headers.is_id_name(self.header[position]):
            return True
        cells = self.column(position)
        if not self.header and len(cells) > at_least:
            cells = cells[1:]  # It may yet prove to be a header.
        return not any(cells) or len(cells) >= at_least and headers.are_ids(cells)

    def header_or_row(self, row: Row, cause: str) -> UserError:
        return UserError(
            f"{self.place(row.line)}: {cause}, so this may be a header or a row. Say which, with "
            "--header yes or --header no."
        )

    def doubt_first_row(self) -> None:
        """For a task that has no label by which to judge it."""
        if self.header or self.flags.header or ending(self.path) == ".txt":
            return
        if headers.is_words_above_sentences(first := self.sample[0], self.sample[1:]):
            self.warn(
                f"{self.place(first.line)} ({', '.join(first.cells)}) is read as a row. If it is "
                "a header, give --header yes and --text_columns."
            )

    def rows(
        self, used: Collection[int], *, optional: Collection[int] = (), exact: bool = False
    ) -> Iterator[Row]:
        """Each row below the header, at least `width` wide. A blank one has no cells.

        A row may lack cells after those that are `used`, unless the width must be `exact`. Those
        that are `optional` are read too.
        """
        text = self._source.text
        guessed = not self.header and self.width > 2 and not self.flags.texts
        if guessed and text and text.cuts_prose():
            raise UserError(
                f"{self.place(self.sample[0].line)} has {self.width} columns, but a "
                f"{text.separator!r} before a space seems to be part of a text. Put such texts "
                "in quotes, or name the columns with --text_columns."
            )
        read = max([*used, *optional]) + 1
        self.width, named = max(self.width, read), max(self.named_width, read)
        empty_lines: list[Row] = []
        warned = not self.header
        for row in itertools.chain(self._ahead, self._source.rows):
            if len(row.cells) < 2 <= self.width and not filled(row) and not self._source.keys:
                empty_lines.append(Row(row.line, []))  # At the end of a table they are no rows.
                continue
            yield from empty_lines
            empty_lines.clear()
            if not filled(row) or self._repeats_header(row):
                yield Row(row.line, [])
                continue
            if text:
                self._check_width(row, self.width if exact else max(used) + 1)
            if not warned and not self._source.keys and _used_width(row.cells) > named:
                warned = True
                self.warn(
                    f"{self.place(row.line)} has {row.cells[_used_width(row.cells) - 1][:40]!r} in "
                    "a column with no name, which is not read. If it is part of a text, put that "
                    "whole text in quotes."
                )
            missing = self.width - len(row.cells)
            yield Row(row.line, row.cells + [""] * missing) if missing > 0 else row

    def leave_out_short_rows(self) -> int:
        """Of a table that was read whole. Returns their number."""
        short = {row.line for row in self.sample if len(row.cells) < self.width}
        self._ahead = [row for row in self._ahead if row.line not in short]
        return len(short)

    def text(self, row: Row, position: int, cure: str) -> str:
        """A cell that must be no list."""
        cell = row.cells[position]
        if isinstance(cell, Json) and cell.is_list:
            raise UserError(
                f"{self.place(row.line)}: {self.name_of(position)} is a list, not a text. {cure}"
            )
        return cell.strip()

    def _named(self, name: str) -> list[int]:
        wanted, names = column_name(name), list(map(column_name, self.header))
        found = [at for at, own in enumerate(names) if own == wanted]
        if not found and self._source.keys:  # An inner key may go without its object's.
            found = [at for at, own in enumerate(names) if own.endswith(f".{wanted}")]
        return found if wanted else []

    def _find_header(
        self, known: set[str], is_name: Callable[[str], bool], named: bool
    ) -> int | None:
        rows, stated = self.sample, self.flags.header == "yes"
        single = max(map(filled, rows[: headers.HEADER_WITHIN])) == 1
        if (at := headers.named_header(rows, known)) is not None:
            if single and at and not stated:
                raise self.header_or_row(rows[at], f"its only cell is {rows[at].cells[0]!r}")
            return at
        at = headers.first_full_row(rows)
        if stated or named:
            return at
        if single and ending(self.path) == ".txt":
            return None
        return at if headers.stands_out(rows[at], rows[at + 1 :], is_name) else None

    def take_header(self, at: int) -> None:
        """Makes a row of the sample the header."""
        self._header_row = row = self.sample[at]
        self.header = [cell.strip() for cell in row.cells]
        self._header_names = [name for name in map(column_name, row.cells) if name]
        self._ahead = [other for other in self._ahead if other.line > row.line]
        self.sample = [other for other in self.sample[at + 1 :] if not self._repeats_header(other)]
        if not self._ahead or not self.sample and len(self.header) > 1:
            raise UserError(f"{self.name} has a header and no rows.")
        one_more = {len(other.cells) for other in self.sample} == {len(self.header) + 1}
        if one_more and any(self.column(len(self.header))) and headers.are_ids(self.column(0)):
            self.header.insert(0, "")  # R's write.table has no name above its row names.

    def _repeats_header(self, row: Row) -> bool:
        """As in files that `cat` has joined. In one column, it may as well be a text."""
        if not self._header_row or len(self._header_names) < 2:
            return False
        if sum(map(len, row.cells)) > 2 * sum(map(len, self.header)) + 20:
            return False
        names = [name for name in map(column_name, row.cells) if name]
        if names != self._header_names and sorted(names) == sorted(self._header_names):
            raise UserError(
                f"{self.place(row.line)} is a second header, with the columns in another order. "
                "Give the joined files the same order."
            )
        return names == self._header_names

    def _check_width(self, row: Row, needed: int) -> None:
        cells = row.cells
        cut_in_quotes = len(cells) < self.width and cells[-1][:1] == '"' != cells[-1][-1]
        if cut_in_quotes or len(cells) < needed or _used_width(cells) > self.width:
            raise self._misfit(row)

    def _misfit(self, row: Row) -> UserError:
        cure = "Does a text hold a separator or a line break? Put such a text in quotes."
        if self.header and {len(other.cells) for other in self.sample} == {self.width + 1}:
            cure += " If the first column holds R's row names, write with row.names = FALSE."
        if not self.header and row.line == self.sample[0].line and filled(row) == 1:
            cure += " A title needs a header under it."
        return UserError(
            f"{self.place(row.line)} has {len(row.cells)} columns, not {self.width}. {cure}"
        )


def _used_width(cells: list[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width
