"""The one reader of tables: the header of any kind of file, and rows that fit it."""

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator

from gluon_mp.base.errors import UserError
from gluon_mp.data import headers
from gluon_mp.data.annotations import VERDICTS, Warn, are_verdicts
from gluon_mp.data.flags import CellFlags, TableFlags
from gluon_mp.data.formats import EXCEL, FOLDER, RECORDS, File
from gluon_mp.data.formulas import unguarded
from gluon_mp.data.keyed import Keyed, first_records
from gluon_mp.data.records import Json, Record
from gluon_mp.data.sample import Row, Sample, are_ids, column, column_name, is_position
from gluon_mp.data.separated import Separated
from gluon_mp.data.streaming import is_stream, until
from gluon_mp.data.text import STANDARD_STREAM, excerpt, look_ahead

_SAMPLE = 1000  # Rows from which a stream's layout is judged.
_LONGEST_NAMES = 60  # Characters that a second header may have beyond twice the first's.


class Table(Sample):
    """Judged by its first rows, and then read once, as a stream. Every cell is text.

    `known` are names that make a row the header, and `is_name` marks cells that suggest one. There
    is one if the user has `named` a column, or if `is_header` says so of the first row's cells.
    `whole` judges by all the rows.
    A file `to_predict` may be plain lines, or a pipe, which is judged by its first row.
    Rows that an annotator has turned down are blank, unless `every` one is wanted.
    """

    def __init__(
        self,
        file: File,
        flags: TableFlags,
        *,
        known: Iterable[str] = (),
        is_name: Callable[[str], bool] = headers.reads_as_name,
        is_header: Callable[[list[str]], object] = lambda cells: False,
        named: bool = False,
        whole: bool = False,
        to_predict: bool = False,
        every: bool = False,
        warn: Warn | None = None,
    ) -> None:
        self.path, self.flags, self.name, self.unit = file.path, flags, file.name, "line"
        self._file, self._every, self._warn = file, every, warn
        self.left_out, self.is_keyed = file.left_out, file.format in (*RECORDS, FOLDER)
        live = to_predict and is_stream(file.path)
        self._known = {column_name(x): x for x in known if column_name(x) and not is_position(x)}
        self._sheets: list[str] = []
        self._ahead: list[Row] = []
        self._text: Separated | None = None
        self._header_row: Row | None = None
        self.header, self._rare_keys = [], 0
        if self.is_keyed:
            self._open_records(whole, live)
        else:
            self._open_cells(whole, live, to_predict, named)
        self.separator = self._text.separator if self._text else None
        self._is_plain = bool(self._text and self._text.is_plain)
        self.sample = list(filter(Row.filled, self._ahead))
        if not self.sample and not self.header:
            raise UserError(f"{self.name} is empty.")
        if not self.is_keyed and flags.header != "no":
            self._decide_header(is_name, is_header, named)
        super().__init__(self.name, self.header, self.sample)

    def place(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"

    @property
    def header_note(self) -> str:
        sheet = f"only the sheet {excerpt(self._sheets[0])}, " if len(self._sheets) > 1 else ""
        if self._header_row:
            return f"{sheet}header on {self.unit} {self._header_row.line}"
        if self._rare_keys:
            return f"named columns, without {self._rare_keys:,} keys that few records have"
        return "named columns" if self.header else f"{sheet}no header"

    @property
    def columns_listed(self) -> str:
        sheet = (
            f" (only the first sheet, {excerpt(self._sheets[0])}, is read)"
            if self._sheets[1:]
            else ""
        )
        return super().columns_listed + sheet

    def header_or_row(self, row: Row, cause: str) -> UserError:
        return UserError(
            f"{self.place(row.line)}: {cause}, so this may be a header or a row. Say which, with "
            "--header yes or --header no."
        )

    def doubt_first_row(self) -> None:
        """For a task that has no label by which to judge it."""
        if self.header or self.flags.header or self._is_plain:
            return
        if headers.is_words_above_sentences(self.sample):
            raise self.header_or_row(self.sample[0], "no other row is only single words")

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
        has_notes = self.flags.texts and self.separator == "\t"  # Which cut no text, as commas may.
        named = max(self.named_width, read) if self._header_row and not has_notes else width
        empty_lines = 0  # At the end of a table they are no rows.
        rows: Iterator[Row] = itertools.chain(self._ahead, self._rows)
        if self._text and not self._is_plain:
            rows = unguarded(rows, self.sample)
        for row in self._accepted(rows, [*used, *optional]):
            blank = not row.filled()
            if blank and len(row.cells) < 2 <= width and not self.is_keyed:
                empty_lines += 1
                continue
            yield from (Row(line, []) for line in range(row.line - empty_lines, row.line))
            empty_lines = 0
            if blank or self._is_header(row):
                yield Row(row.line, [])
                continue
            if self._text:
                self._check_width(row, needed, width, named)
            missing = width - len(row.cells)
            yield Row(row.line, row.cells + [""] * missing) if missing > 0 else row

    def records(self) -> Iterator[Record]:
        """The rows of a table with a header. A known name has its known spelling."""
        if not self.header:
            raise UserError(f"{self.name} needs a header that names its columns.")
        names = [self._known.get(column_name(name), name) for name in self.header]
        rows = (row for row in self.rows([0], optional=range(self.width)) if row.cells)
        records = (Record(self.name, self.unit, at, dict(zip(names, cells))) for at, cells in rows)
        return self._file.accepted(records, self._every, self._warn)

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

    def _open_records(self, whole: bool, live: bool) -> None:
        records = map(self._unless_turned_down, self._file.judged(as_table=True))
        keyed = Keyed(self.name, records if whole else first_records(records, live), self._known)
        self.header, self.unit, self._rare_keys = keyed.header, keyed.unit, keyed.rare_keys
        self._ahead = keyed.first
        self._rows: Iterator[Row] = map(keyed.row, records)

    def _open_cells(self, whole: bool, live: bool, to_predict: bool, named: bool) -> None:
        flags, known = self.flags, self._known.keys()
        if self._file.format is EXCEL:
            self._rows, self.unit = self._file.sheet_rows(self._sheets), "row"
        else:
            may_be_lines = to_predict and not (flags.texts or flags.header == "yes")
            self._text = Separated(self._file, flags, known if may_be_lines else None, live)
            self._rows = iter(self._text)
        if not live:
            self._ahead = list(self._rows) if whole else _first_rows(self._rows)
            return
        self._ahead = until(self._rows, Row.filled, _SAMPLE)
        names = [name for row in self._ahead for name in headers.names_of(row)]
        if self._text and (named or flags.header == "yes" or known & set(names)):
            self._ahead += until(self._rows, Row.filled, _SAMPLE)

    def _decide_header(
        self, is_name: Callable[[str], bool], is_header: Callable[[list[str]], object], named: bool
    ) -> None:
        rows, stated = self.sample, self.flags.header == "yes"
        single = max(map(Row.filled, rows[: headers.HEADER_WITHIN])) == 1
        has_one, may_be_lines = (
            stated or named or is_header(rows[0].cells),
            single and self._is_plain,
        )
        at = headers.find_header(
            rows, self._known, is_name, has_one=bool(has_one), may_be_lines=may_be_lines
        )
        if at is None:
            return
        self._header_row = row = rows[at]
        if single and at and not stated:
            raise self.header_or_row(row, f"its only cell is {row.cells[0]!r}")
        above, below = [x for x in rows[:at] if x.filled() >= row.filled()], rows[at:]
        recurs = above and any(x and x in column(below, n) for n, x in enumerate(above[0].cells))
        if (len(above) > 1 or recurs) and not stated:
            raise UserError(
                f"{self.place(row.line)} seems to be a header, below rows of data. Move it to the "
                "top. If the rows above it are a title, give --header yes."
            )
        self.header = [cell.strip() for cell in row.cells]
        self._ahead = [other for other in self._ahead if other.line > row.line]
        self.sample = [other for other in rows[at + 1 :] if not self._is_header(other)]
        if not self._ahead or not self.sample and len(self.header) > 1:
            raise UserError(f"{self.name} has a header and no rows.")
        one_more = {len(other.cells) for other in self.sample} == {len(self.header) + 1}
        if one_more and any(self.column(len(self.header))) and are_ids(self.column(0)):
            self.header.insert(0, "")  # R's write.table has no name above its row names.

    def _unless_turned_down(self, record: Record) -> Record:
        if self._every or not record.turned_down:
            return record
        self.left_out.add(record.turned_down, f"{record.unit} {record.line}")
        return record._replace(fields={})

    def _accepted(self, rows: Iterator[Row], read: list[int]) -> Iterator[Row]:
        """Prodigy's verdicts count unless they are `read`, as the labels to learn."""
        at = self.header.index("answer") if "answer" in self.header else None
        if at is not None and (self._every or at in read or not are_verdicts(self.column(at))):
            at = None
        for row in rows:
            if reason := at is not None and VERDICTS.get(column([row], at)[0]):
                self.left_out.add(reason, f"{self.unit} {row.line}")
            yield Row(row.line, [""] * len(row.cells)) if reason else row
        if at is not None or self.is_keyed:
            self.left_out.report_left_out(self.name, self._warn)

    def _is_header(self, row: Row) -> bool:
        """Of a second file that `cat` has joined. In one column, it may as well be a text."""
        first = self._header_row or Row(0, [])
        if self.is_keyed or row.characters() > 2 * first.characters() + _LONGEST_NAMES:
            return False
        if self._is_plain and self.path == STANDARD_STREAM:  # A title would hide its separator.
            row = Row(row.line, re.split("[,;|\t](?! )", "\t".join(row.cells)))
        names = headers.names_of(row)
        if len(set(names)) < 2:
            return False
        if not self._header_row and not self.flags.header and {*names} <= {"id", *self._known}:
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
        text, guessed = self._text, not self.header and not self.flags.texts
        if guessed and width > 2 and text and text.cuts_prose():
            raise UserError(
                f"{self.place(self.sample[0].line)} has {width} columns, but a "
                f"{text.separator!r} before a space seems to be part of a text. Put such texts "
                "in quotes, or name the columns with --text_columns."
            )

    def _check_width(self, row: Row, needed: int, width: int, named: int) -> None:
        cells = row.cells
        cut_in_quotes = len(cells) < width and cells[-1][:1] == '"' != cells[-1][-1]
        if not cut_in_quotes and len(cells) >= needed and (last := row.used_width()) <= width:
            if last > named:
                raise UserError(
                    f"{self.place(row.line)} has {cells[last - 1][:40]!r} in a column with no "
                    "name. If it is part of a text, put that whole text in quotes. If it is not, "
                    "give the column a name."
                )
            return
        cure = "Does a text hold a separator or a line break? Put such a text in quotes."
        if self.header and {len(other.cells) for other in self.sample} == {width + 1}:
            cure += " If the first column holds R's row names, write with row.names = FALSE."
        if not self.header and row.line == self.sample[0].line and row.filled() == 1:
            cure += " A title needs a header under it."
        raise UserError(f"{self.place(row.line)} has {len(cells)} columns, not {width}. {cure}")


def read_records(
    file: File, flags: CellFlags, known: Iterable[str], every: bool
) -> Iterator[Record]:
    """Of any table with named columns. `every` record is wanted of a file to predict."""
    if file.format in RECORDS:
        return file.records(every=every)
    cells = TableFlags(flags.header or "yes", flags.separator, flags.quotes)
    return Table(file, cells, known=known, to_predict=every, every=every).records()


def _first_rows(rows: Iterator[Row]) -> list[Row]:
    """A sample. It goes on past blank rows, and past a very long one, to have rows to compare."""
    found: list[Row] = []
    filled = 0
    while filled < 2 and (more := look_ahead(rows, _SAMPLE, Row.characters)):
        found += more
        filled += sum(bool(row.filled()) for row in more)
    return found
