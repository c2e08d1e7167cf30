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
from gluon_mp.data.headers import column_name
from gluon_mp.data.rows import Row, Warn, look_ahead
from gluon_mp.data.sources import Json, open_source
from gluon_mp.data.text import ending, excerpt, input_name

_SAMPLE = 1000  # Rows from which a stream's layout is judged.
_LONGEST_NAMES = 60  # Characters that a second header may have beyond twice the first's.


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
        self.unit, self.separator = source.unit, source.text.separator if source.text else None
        self._known = set(map(column_name, known)) - {""}
        self._ahead = list(source.rows) if whole else _first_rows(source.rows)
        self.sample = list(filter(Row.filled, self._ahead))  # The first rows of data.
        if not self.sample and not source.keys:
            raise UserError(f"{self.name} is empty.")
        self.header: list[str] = list(source.keys or [])
        self._header_row: Row | None = None
        if not source.keys and (at := self._find_header(is_name, named)) is not None:
            self.take_header(at)
        self.widths = list(map(Row.used_width, self.sample))
        self.width = len(self.header) or statistics.median_high(self.widths)

    def place(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"

    @property
    def named_width(self) -> int:
        """Up to the last column with a name. `Unnamed: 3` is what pandas makes of none."""
        names = [re.sub(r"^Unnamed: \d+$", "", name) for name in self.header]
        return Row(0, names).used_width() or self.width

    @property
    def columns_listed(self) -> str:
        if self.header:
            return f"It has {excerpt(', '.join(filter(None, self.header)), 600)}"
        return f"It has {self.width}, and no header"

    @property
    def header_note(self) -> str:
        if self._header_row:
            return f"header on {self.unit} {self._header_row.line}"
        return "named columns" if self.header else "no header"

    def name_of(self, position: int) -> str:
        """By which `find` gives it back."""
        name = self.header[position] if position < len(self.header) else ""
        return name if self._named(name) == [position] else str(position)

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
        first, *others = self.sample
        if not headers.is_words_above_sentences(first, others):
            return
        words = ", ".join(first.cells)
        if headers.is_spelt_as_names(first, others):
            raise self.header_or_row(first, f"no other row is written like {words!r}")
        self.warn(
            f"{self.place(first.line)} ({words}) is read as a row. If it is a header, give "
            "--header yes and --text_columns."
        )

    def take_header(self, at: int) -> None:
        """Makes a row of the sample the header."""
        self._header_row = row = self.sample[at]
        if sum(above.filled() >= row.filled() for above in self.sample[:at]) > 1:
            self.warn(f"{self.place(row.line)} is the header, so the rows above it are not read.")
        self.header = [cell.strip() for cell in row.cells]
        self._ahead = [other for other in self._ahead if other.line > row.line]
        self.sample = [other for other in self.sample[at + 1 :] if not self._is_header(other)]
        if not self._ahead or not self.sample and len(self.header) > 1:
            raise UserError(f"{self.name} has a header and no rows.")
        one_more = {len(other.cells) for other in self.sample} == {len(self.header) + 1}
        if one_more and any(self.column(len(self.header))) and headers.are_ids(self.column(0)):
            self.header.insert(0, "")  # R's write.table has no name above its row names.

    def rows(
        self, used: Collection[int], *, optional: Collection[int] = (), width: int = 0
    ) -> Iterator[Row]:
        """Each row below the header, filled up to the table's `width`. A blank one has no cells.

        A row may lack the cells after those that are `used`. Those that are `optional` are read
        too. A task that knows better than the sample how wide the table is can say so.
        """
        self._refuse_cut_prose(width or self.width)
        read = max([*used, *optional]) + 1
        width, needed = max(width or self.width, read), max(used) + 1
        named = max(self.named_width, read) if self._header_row else width
        empty_lines = 0  # At the end of a table they are no rows.
        for row in itertools.chain(self._ahead, self._source.rows):
            blank = not row.filled()
            if blank and len(row.cells) < 2 <= width and not self._source.keys:
                empty_lines += 1
                continue
            yield from (Row(line, []) for line in range(row.line - empty_lines, row.line))
            empty_lines = 0
            if blank or self._is_header(row):
                yield Row(row.line, [])
                continue
            if self._source.text:
                self._check_width(row, needed, width)
            if not self._source.keys and (last := row.used_width()) > named:
                named = last
                self.warn(
                    f"{self.place(row.line)} has {row.cells[last - 1][:40]!r} in a column with no "
                    "name, which is not read. If it is part of a text, put that whole text in "
                    "quotes."
                )
            missing = width - len(row.cells)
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

    def _find_header(self, is_name: Callable[[str], bool], named: bool) -> int | None:
        if self.flags.header == "no":
            return None
        rows, stated = self.sample, self.flags.header == "yes"
        single = max(map(Row.filled, rows[: headers.HEADER_WITHIN])) == 1
        if (at := headers.named_header(rows, self._known)) is not None:
            if single and at and not stated:
                raise self.header_or_row(rows[at], f"its only cell is {rows[at].cells[0]!r}")
            return at
        at = headers.first_full_row(rows)
        if stated or named:
            return at
        if single and ending(self.path) == ".txt":
            return None
        return at if headers.stands_out(rows[at], rows[at + 1 :], is_name) else None

    def _is_header(self, row: Row) -> bool:
        """Of a second file that `cat` has joined. In one column, it may as well be a text."""
        first = self._header_row or Row(0, [])
        if self._source.keys or row.characters() > 2 * first.characters() + _LONGEST_NAMES:
            return False
        names = headers.names_of(row)
        if len(set(names)) < 2:
            return False
        if not self._header_row and not self.flags.header and self._known.issuperset(names):
            raise UserError(
                f"{self.place(row.line)} seems to be a header, below rows that have none. Move it "
                "to the top. If it is a row, give --header no."
            )
        own = headers.names_of(first)
        if names != own and sorted(names) == sorted(own):
            raise UserError(
                f"{self.place(row.line)} is a second header, with the columns in another order. "
                "Give the joined files the same order."
            )
        return names == own

    def _refuse_cut_prose(self, width: int) -> None:
        text, guessed = self._source.text, not self.header and not self.flags.texts
        if guessed and width > 2 and text and text.cuts_prose():
            raise UserError(
                f"{self.place(self.sample[0].line)} has {width} columns, but a "
                f"{text.separator!r} before a space seems to be part of a text. Put such texts "
                "in quotes, or name the columns with --text_columns."
            )

    def _check_width(self, row: Row, needed: int, width: int) -> None:
        cells = row.cells
        cut_in_quotes = len(cells) < width and cells[-1][:1] == '"' != cells[-1][-1]
        if not cut_in_quotes and len(cells) >= needed and row.used_width() <= width:
            return
        cure = "Does a text hold a separator or a line break? Put such a text in quotes."
        if self.header and {len(other.cells) for other in self.sample} == {width + 1}:
            cure += " If the first column holds R's row names, write with row.names = FALSE."
        if not self.header and row.line == self.sample[0].line and row.filled() == 1:
            cure += " A title needs a header under it."
        raise UserError(f"{self.place(row.line)} has {len(cells)} columns, not {width}. {cure}")


def _first_rows(rows: Iterator[Row]) -> list[Row]:
    """A sample. It goes on past blank rows, and past a very long one, to have rows to compare."""
    found: list[Row] = []
    filled = 0
    while filled < 2 and (more := look_ahead(rows, _SAMPLE, Row.characters)):
        found += more
        filled += sum(bool(row.filled()) for row in more)
    return found
