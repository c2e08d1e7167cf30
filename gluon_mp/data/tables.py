"""Rows of TSV, CSV and JSONL files. Every cell is the text that was written."""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.results import as_tsv as as_tsv
from gluon_mp.data.text import MAX_CHARACTERS, raw_lines

HEADER_WITHIN = 12  # Rows. Those above a header are its title.
_SEPARATORS = "\t;|,"  # On a tie the comma is last, as texts and decimals have it too.
_QUOTED = re.compile(r'"[^"]*(""[^"]*)*"')
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_rows(path: Path, encoding: str = "utf-8", *, blank_records: bool = False) -> Iterator[Row]:
    """The rows that are not empty, one at a time. A JSONL file's first row is its keys.

    With `blank_records`, a JSON object counts even if its values are blank.
    """
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".xlsx", ".xls", ".ods", ".parquet"):
        raise UserError(f"{path} is not a text file. Save it as CSV, TSV or JSONL.")
    rows = _json_rows(path, encoding) if is_json(path) else _separated_rows(path, encoding, suffix)
    empty = True
    for row in rows:
        if any(map(str.strip, row.cells)) or blank_records and is_json(path) and row.cells:
            empty = False
            yield row
    if empty:
        raise UserError(f"{path} is empty.")


def is_json(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".jsonl", ".json", ".ndjson"))


def column_name(cell: str) -> str:
    """What is left to compare once letter case and spacing are ignored."""
    return re.sub(r"[\s_-]+", "", cell.casefold()).strip('"')


def _separated_rows(path: Path, encoding: str, suffix: str) -> Iterator[Row]:
    lines = raw_lines(path, encoding, newline="")
    head = list(itertools.islice(lines, 200))
    csv.field_size_limit(MAX_CHARACTERS)
    if head and (stated := re.fullmatch(r'"?sep=(.)"?', head[0].rstrip("\r\n"), re.IGNORECASE)):
        separator, head[0] = stated[1], "\n"  # Excel's way to name it.
    else:
        separator = _separator(head, suffix)
        if separator != "\t" and suffix != ".csv":
            log.warning(
                f"{path} has no tabs, so it is split at {separator!r}. If each line is one text, "
                "end the file's name in .txt."
            )
    lines = itertools.chain(head, lines)
    if separator == "\t" and suffix != ".csv" and not _quotes_every_text(head):
        # Quotes are text here. GLUE has bare ones, at which a CSV reader would merge rows.
        for number, line in enumerate(lines, 1):
            cells = line.rstrip("\r\n").split("\t")
            yield Row(number, list(map(_unescaped, cells)) if '""' in line else cells)
        return
    reader, number = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield Row(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number}: {error}. In a CSV file, a field that starts with a quote ends "
            "with one, and quotes inside it are doubled. In a .tsv file, quotes are plain text."
        ) from error


def _quotes_every_text(head: list[str]) -> bool:
    """As R and some databases write a TSV."""
    cells = [cell for line in head for cell in line.rstrip("\r\n").split("\t") if cell]
    texts = [cell for cell in cells if not _NUMBER.fullmatch(cell) and cell != "NA"]
    return len(head) > 1 and bool(texts) and all(map(_QUOTED.fullmatch, texts))


def _unescaped(cell: str) -> str:
    """Excel and pandas wrap a cell that holds a quote, and double that quote. Prose does not."""
    inner = cell[1:-1]
    return inner.replace('""', '"') if '"' in inner and _QUOTED.fullmatch(cell) else cell


def _separator(head: list[str], suffix: str) -> str:
    """The one that gives the most rows the same number of cells, and more than one."""
    usual = "," if suffix == ".csv" else "\t"
    if usual == "\t" and (suffix == ".txt" or any("\t" in line for line in head)):
        return usual

    def evenness(separator: str) -> float:
        try:
            widths = [len(cells) for cells in csv.reader(head, delimiter=separator) if any(cells)]
        except csv.Error:  # The reader will name the line.
            return 0
        width, rows = Counter(widths or [0]).most_common(1)[0]
        return rows / len(widths) if width > 1 else 0

    best = max(_SEPARATORS, key=evenness)
    return best if evenness(best) > 0.6 else usual


def _json_rows(path: Path, encoding: str) -> Iterator[Row]:
    records = []
    for number, line in enumerate(raw_lines(path, encoding, newline="\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, parse_int=str, parse_float=str, parse_constant=str)
            json.dumps(record, ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            record = error
        if not isinstance(record, dict):
            cause = f" ({record})" if isinstance(record, Exception) else ""
            raise UserError(
                f"{path}, line {number} is not a JSON object{cause}. JSONL has one on each line."
            )
        records.append((number, record))
    keys = list(dict.fromkeys(key for _, record in records for key in record))
    yield Row(0, keys)
    for number, record in records:
        yield Row(number, [_as_text(record.get(key)) for key in keys])


def _as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
