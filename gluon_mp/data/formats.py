"""What a file is, by one closed table of formats, and its records."""

import contextlib
import importlib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gluon_mp.base.errors import UserError
from gluon_mp.data.records import Record, as_text, held_rows, parse_records
from gluon_mp.data.sample import Row
from gluon_mp.data.text import ending, input_name, read_pieces, whole_lines


class Format(NamedTuple):
    name: str
    endings: str


FORMATS = (
    JSON := Format("JSON", ".jsonl .ndjson .json"),
    CSV := Format("CSV", ".csv"),
    TSV := Format("TSV", ".tsv"),
    EXCEL := Format("Excel", ".xlsx .xlsm"),
    PARQUET := Format("Parquet", ".parquet"),
    CONLL := Format("CoNLL", ".conll .conllu .conllup"),
    TEXT := Format("text", ".txt"),  # And any other ending.
)
RECORDS = (JSON, PARQUET)
TABLES = (CSV, TSV, EXCEL, *RECORDS, TEXT)
_REFUSED = {
    ".xls .ods": "is a spreadsheet of another kind than .xlsx",
    ".npz .pkl .pickle": "holds pickled objects, which could run code",
    ".bz2 .xz .zst .zip .tar .tgz": "is packed in another way than by gzip alone. Unpack it",
}
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:')
_UNDECIDED = re.compile(r"\s*(\[\s*)?(\{\s*)?")


class File(NamedTuple):
    """It is read once, since it may be a pipe: as pieces, as lines or as records."""

    path: Path
    format: Format
    pieces: Iterator[str]

    @property
    def name(self) -> str:
        return input_name(self.path)

    def lines(self) -> Iterator[str]:
        return whole_lines(self.pieces, self.name)

    def records(self, *, may_hold_table: bool = False) -> Iterator[Record]:
        """A .json file that is one object may hold a whole table, by columns or by rows."""
        if self.format is PARQUET:
            return self._numbered(_by_library("pyarrow.parquet", self.path, _parquet_rows), "row")
        first = next(self.pieces, "")
        records = parse_records(itertools.chain([first], self.pieces), self.name)
        head = list(itertools.islice(records, 2))
        records = itertools.chain(head, records)
        if len(head) == 2 and head[0].line == head[1].line:  # Lines would not tell them apart.
            return self._numbered((record.fields for record in records), "record")
        is_alone = len(head) == 1 and not first.lstrip().startswith("[")
        may_hold_table &= is_alone and ending(self.path) not in (".jsonl", ".ndjson")
        if may_hold_table and (rows := held_rows(head[0].fields)):
            return self._numbered(iter(rows), "record")
        return records

    def sheet_rows(self, sheets: list[str]) -> Iterator[Row]:
        """Of the first visible sheet. `sheets` gets the names of all."""

        def read(openpyxl: Any, path: Path) -> Iterator[Row]:
            with contextlib.closing(openpyxl.load_workbook(path, True, data_only=True)) as book:
                visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
                sheets.extend(sheet.title for sheet in visible)
                visible[0].reset_dimensions()  # Some programs state too few rows.
                for number, values in enumerate(visible[0].iter_rows(values_only=True), 1):
                    yield Row(number, list(map(as_text, values)))

        return _by_library("openpyxl", self.path, read)

    def _numbered(self, rows: Iterator[dict[str, Any]], unit: str) -> Iterator[Record]:
        return (Record(self.name, unit, at, fields) for at, fields in enumerate(rows, 1))


def open_file(
    path: Path, encoding: str, readable: Sequence[Format], stated: Format | None = None
) -> File:
    """By its ending. Text is JSON if it starts as JSON does. `-` is standard input."""
    end, pieces = ending(path), read_pieces(path, encoding)
    found = stated or next((one for one in FORMATS if end in one.endings.split()), TEXT)
    cause = next((cause for ends, cause in _REFUSED.items() if end in ends.split()), None)
    if found in (TEXT, CONLL) and not (stated or cause):
        head: list[str] = []
        for piece in itertools.islice(pieces, 100):
            head.append(piece)
            if not _UNDECIDED.fullmatch("".join(head)):
                break
        found = JSON if _STARTS_AS_JSON.match("".join(head)) else found
        pieces = itertools.chain(head, pieces)
    if cause or found not in readable:
        forms = ", ".join(f"{one.name} ({one.endings.split()[0]})" for one in readable)
        raise UserError(
            f"{input_name(path)} {cause or f'is {found.name}'}. This command reads {forms}."
        )
    return File(path, found, pieces)


def _parquet_rows(parquet: Any, path: Path) -> Iterator[dict[str, Any]]:
    for batch in parquet.ParquetFile(path).iter_batches(1024):
        yield from batch.to_pylist()


def _by_library(name: str, path: Path, read: Callable[[Any, Path], Iterator]) -> Iterator:
    path.stat()
    try:
        library = importlib.import_module(name)
    except ImportError as error:
        raise UserError(
            f"{path} needs {name} ({error}). Run `pip install '.[tables]'` in gluon_mp's folder, "
            "or save the file as CSV."
        ) from error
    try:
        yield from read(library, path)
    except Exception as error:  # A damaged file raises anything from KeyError to BadZipFile.
        raise UserError(f"{path} cannot be read ({error}). Save it as CSV.") from error
