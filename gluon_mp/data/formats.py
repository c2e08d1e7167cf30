"""What a file is, by one closed table of formats, and its records."""

import contextlib
import importlib
import itertools
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.annotations import (
    VERDICTS,
    Faults,
    Plain,
    Warn,
    are_verdicts,
    from_label_studio,
    from_prodigy,
)
from gluon_mp.data.globs import is_glob
from gluon_mp.data.keyed import first_records
from gluon_mp.data.labelled_text import class_files, loose_files, read_class_files, read_fasttext
from gluon_mp.data.records import Record, as_text, held_rows, parse_records
from gluon_mp.data.sample import Row
from gluon_mp.data.text import STANDARD_STREAM, ending, input_name, read_fragments, whole_lines
from gluon_mp.data.tmx_xliff import read_units


class Format(NamedTuple):
    name: str
    endings: str = ""
    start: str = ""  # A pattern, by which it is known under an ending that says little.
    keys: str = ""  # By which a tool's records are known among those of JSON.
    plain: Callable[[Record], Plain] | None = None


FORMATS = (
    JSON := Format("JSON", ".jsonl .ndjson .json", r'[\[\s]*\{\s*"[^"]*"\s*:|[\[\s]+".*", ?\{"'),
    Format("Prodigy", keys="answer", plain=from_prodigy),
    Format("Label Studio", keys="data annotations", plain=from_label_studio),
    CSV := Format("CSV", ".csv"),
    TSV := Format("TSV", ".tsv"),
    EXCEL := Format("Excel", ".xlsx .xlsm"),
    PARQUET := Format("Parquet", ".parquet"),
    CONLL := Format("CoNLL", ".conll .conllu .conllup"),
    WEBANNO := Format("WebAnno TSV", start=r"\s*(#FORMAT=WebAnno|1-1\t\d+-\d+\t)"),
    XML := Format(
        "TMX or XLIFF", ".tmx .xlf .xliff .sdlxliff .mqxliff .mxliff .xml", r"<(\?xml|tmx|xliff) "
    ),
    WIKI := Format("WikiExtractor", start=r'\s*<doc id="'),
    # With a tab, its labels are a table's column.
    FASTTEXT := Format("fastText", start=r"[\r\n]*(?!.*\t)(.* )?__label__\S"),
    FOLDER := Format("a folder of classes"),
    TEXT := Format("text", ".txt"),  # And any other ending.
)
RECORDS = (JSON, PARQUET, FASTTEXT)
TABLES = (CSV, TSV, EXCEL, *RECORDS, TEXT)
_TOOLS = [(set(one.keys.split()), one.plain) for one in FORMATS if one.plain]
_REFUSED = {
    ".xls .ods": "is a spreadsheet of another kind than .xlsx",
    ".doc .docx .odt .pdf .rtf": "is a formatted document. Save its text",
    ".npz .pkl .pickle": "holds pickled objects, which could run code",
    ".spacy": "is spaCy's binary form. Write each Doc's to_json() on a line",
    ".xmi .ann": "is UIMA's or brat's form. Export WebAnno TSV 3 or CoNLL",
    ".bz2 .xz .zst .zip .tar .tgz": "is packed in another way than by gzip alone. Unpack it",
}
_MOST_CELL_BYTES = 2**22
_UNDECIDED = re.compile(r"[\[\s]*(\{\s*)?")


class File(NamedTuple):
    """It is read once, since it may be a pipe: as fragments, as lines or as records."""

    path: Path
    format: Format
    fragments: Iterator[str]
    encoding: str
    left_out: Faults  # The rows that were turned down, of those read so far.

    @property
    def name(self) -> str:
        return input_name(self.path)

    def lines(self) -> Iterator[str]:
        return whole_lines(self.fragments, self.name)

    def records(self, *, every: bool = False, warn: Warn | None = None) -> Iterator[Record]:
        """Without those that an annotator has turned down, unless `every` one is wanted."""
        return self.accepted(self.judged(), every, warn)

    def accepted(
        self, judged: Iterator[Record], every: bool, warn: Warn | None = None
    ) -> Iterator[Record]:
        first = [] if every else first_records(judged, live=False)
        keys = {key.strip().lower() for record in first for key in record.fields}
        is_answer = "question" in keys and keys.isdisjoint(["answers", "_task_hash"])
        has_verdicts = not is_answer and are_verdicts(x.fields.get("answer") for x in first)
        for record in itertools.chain(first, judged):
            verdict = as_text(record.fields.get("answer")) if has_verdicts else ""
            if (reason := record.turned_down or VERDICTS.get(verdict)) and not every:
                self.left_out.add(reason, f"{record.unit} {record.line}")
            else:
                yield record
        self.left_out.report_left_out(self.name, warn)

    def sheet_rows(self, sheets: list[str]) -> Iterator[Row]:
        """Of the first visible sheet. `sheets` gets the names of all."""

        def read(openpyxl: Any, path: Path) -> Iterator[Row]:
            _refuse_huge_cells(path)
            with contextlib.closing(openpyxl.load_workbook(path, True, data_only=True)) as book:
                visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
                sheets.extend(sheet.title for sheet in visible)
                visible[0].reset_dimensions()  # Some programs state too few rows.
                for number, values in enumerate(visible[0].iter_rows(values_only=True), 1):
                    yield Row(number, list(map(as_text, values)))

        return _by_library("openpyxl", self.path, read)

    def judged(self, as_table: bool = False) -> Iterator[Record]:
        """All records, as plain fields. `as_table`, one JSON object may also hold columns."""
        if self.format is XML:
            for line, (fields, reason) in read_units(self.path):
                yield Record(self.name, "line", line, fields, reason)
            return
        for record in self._as_written(as_table):
            plain = next((plain for keys, plain in _TOOLS if keys <= record.fields.keys()), None)
            fields, reason = plain(record) if plain else (record.fields, None)
            yield record._replace(fields=fields, turned_down=reason)

    def _as_written(self, as_table: bool) -> Iterator[Record]:
        if self.format is PARQUET:
            return self._numbered(_by_library("pyarrow.parquet", self.path, _parquet_rows), "row")
        if self.format is FASTTEXT:
            return read_fasttext(self.lines(), self.name)
        if self.format is FOLDER:
            return read_class_files(self.path, self.encoding)
        first = next(self.fragments, "")
        records = parse_records(itertools.chain([first], self.fragments), self.name)
        head, is_array = list(itertools.islice(records, 1)), first.lstrip().startswith("[{")
        may_hold = head and ending(self.path) not in (".jsonl", ".ndjson")
        rows = held_rows(head[0].fields, as_table) if may_hold and first.strip()[:1] != "[" else []
        # Only then, since the writer of a pipe may be waiting for the first answer.
        head += itertools.islice(records, int(bool(rows) or is_array))
        records = itertools.chain(head, records)
        if len(head) == 2 and head[0].line == head[1].line:  # Lines would not tell them apart.
            return self._numbered((record.fields for record in records), "record")
        return self._numbered(iter(rows), "record") if rows and len(head) == 1 else records

    def _numbered(self, rows: Iterator[dict[str, Any]], unit: str) -> Iterator[Record]:
        return (Record(self.name, unit, at, fields) for at, fields in enumerate(rows, 1))


def open_file(
    path: Path, encoding: str, readable: Sequence[Format], stated: Format | None = None
) -> File:
    """By its ending. Where that says little, by how it starts. `-` is standard input."""
    fragments = read_fragments(path, encoding)
    if is_glob(path):
        raise UserError(f"{path} is no file. Only --train, --valid and --test take a glob.")
    if path != STANDARD_STREAM and path.is_dir():
        _check_folder(path, readable)
        return File(path, FOLDER, fragments, encoding, Faults())
    found, cause = stated or by_ending(path), _refusal(path)
    if found in (TEXT, CONLL, TSV) and not (stated or cause):
        head: list[str] = []
        for fragment in itertools.islice(fragments, 100):
            head.append(fragment)
            if not _UNDECIDED.fullmatch("".join(head)):
                break
        # A cell of a TSV may be JSON.
        possible, start = [WEBANNO] if found is TSV else FORMATS, "".join(head)
        found = next((one for one in possible if one.start and re.match(one.start, start)), found)
        fragments = itertools.chain(head, fragments)
    if cause or found not in readable:
        forms = ", ".join(one.name for one in readable)
        raise UserError(
            f"{input_name(path)} {cause or f'is {found.name}'}. This command reads {forms}."
        )
    return File(path, found, fragments, encoding, Faults())


def by_ending(path: Path) -> Format:
    end = ending(path)
    return next((one for one in FORMATS if end in one.endings.split()), TEXT)


def _refusal(path: Path) -> str | None:
    end = ending(path)
    return next((cause for ends, cause in _REFUSED.items() if end in ends.split()), None)


def _check_folder(folder: Path, readable: Sequence[Format]) -> None:
    """It must hold nothing but texts. Tables are named by a glob, which says what is meant."""
    if FOLDER in readable and (folder / "train").is_dir() and (folder / "test").is_dir():
        raise UserError(f"{folder} holds splits, and no classes. Name one, as in {folder}/train.")
    files = class_files(folder)
    others = (x for x in files if FOLDER not in readable or by_ending(x) is not TEXT or _refusal(x))
    if other := next(others, None):
        pattern = other.with_name(f"*{other.suffix}")
        raise UserError(f"{folder} is a folder. Name its files, as in '{pattern}'.")
    if not files:
        raise UserError(f"{folder} is a folder with no files.")
    if beside := [path for path in loose_files(folder) if path not in files]:
        said = f"{folder} has subfolders, so the files beside them are not read: {len(beside):,}"
        if len(beside) > len(files):
            raise UserError(f"{said}. Move those files, or the subfolders, to another folder.")
        log.warning(f"{said}, such as {beside[0].name}.")


def _parquet_rows(parquet: Any, path: Path) -> Iterator[dict[str, Any]]:
    for batch in parquet.ParquetFile(path).iter_batches(1024):
        yield from batch.to_pylist()


def _refuse_huge_cells(workbook: Path) -> None:
    """A small file can unpack to gigabytes, and openpyxl holds a cell whole before it gives it."""
    with zipfile.ZipFile(workbook) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".xml") and member.file_size > _MOST_CELL_BYTES:
                with archive.open(member) as file:
                    while block := file.read(_MOST_CELL_BYTES):
                        if len(block) == _MOST_CELL_BYTES and b"<" not in block:
                            raise ValueError("a cell has far more than Excel's 32,767 characters")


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
