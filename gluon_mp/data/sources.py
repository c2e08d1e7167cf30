"""Rows of cells from each kind of file. Every cell is the text that was written."""

import contextlib
import importlib
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from gluon_mp.base.errors import UserError
from gluon_mp.data.flags import TableFlags
from gluon_mp.data.records import is_json, parse_records
from gluon_mp.data.rows import Row, Warn
from gluon_mp.data.separated import Separated
from gluon_mp.data.text import ending, input_name, raw_lines

_Numbered = Iterable[tuple[int, dict[str, Any]]]


class Json(str):
    """A cell that was a number, a truth value or a list, and no string."""

    @property
    def is_list(self) -> bool:
        return self.startswith("[")


class Source(NamedTuple):
    rows: Iterator[Row]  # Blank ones too.
    unit: str = "line"  # What a row's number counts.
    keys: list[str] | None = None  # Of a file that names its columns. It grows with the rows.
    text: Separated | None = None


def open_source(path: Path, encoding: str, flags: TableFlags, warn: Warn) -> Source:
    kind, keys = ending(path), list[str]()
    if kind in (".xlsx", ".xlsm"):
        return Source(_sheet_rows(path, warn), "row")
    if kind == ".parquet":
        return Source(_keyed_rows(parquet_records(path), keys), "row", keys)
    if kind in (".xls", ".ods"):
        raise UserError(f"{path} cannot be read. Save it as CSV, TSV or .xlsx.")
    lines = raw_lines(path, encoding, "\n" if is_json(path) else "", in_pieces=is_json(path))
    first = next(lines, "")
    lines = itertools.chain([first] if first else [], lines)
    # A pipe has no ending to go by.
    if is_json(path) or not kind and re.match(r'\s*(\[\s*)?\{\s*("|$)|\[\s*$', first):
        decoder = json.JSONDecoder(parse_int=Json, parse_float=Json, parse_constant=Json)
        records, unit = _unwrapped(parse_records(lines, input_name(path), decoder), first, kind)
        return Source(_keyed_rows(records, keys), unit, keys)
    text = Separated(path, lines, flags, warn)
    return Source(iter(text), text=text)


def _unwrapped(records: _Numbered, first_line: str, kind: str) -> tuple[_Numbered, str]:
    """A .json file that is one object may hold a whole table, by columns or by rows."""
    records = iter(records)
    head = list(itertools.islice(records, 2))
    if len(head) == 2 and head[0][0] == head[1][0]:  # Their lines would not tell them apart.
        return enumerate((fields for _, fields in itertools.chain(head, records)), 1), "record"
    if len(head) == 1 and kind in (".json", "") and not first_line.lstrip().startswith("["):
        with contextlib.suppress(ValueError, KeyError, TypeError):
            if rows := _held_rows(head[0][1]):
                return enumerate(rows, 1), "record"
    return itertools.chain(head, records), "line"


def _held_rows(whole: dict[str, Any]) -> list[dict[str, Any]]:
    values = list(whole.values())
    held = [v for v in values if v and isinstance(v, list) and all(type(x) is dict for x in v)]
    if len(held) == 1 and sum(isinstance(value, list) for value in values) == 1:
        return held[0]
    if {"columns", "data"} <= set(whole):  # This, and columns by row number, are pandas' forms.
        return [dict(zip(map(str, whole["columns"]), row, strict=True)) for row in whole["data"]]
    if values and all(isinstance(v, dict) and all(map(str.isdigit, v)) for v in values):
        return [{key: whole[key][number] for key in whole} for number in values[0]]
    if all(isinstance(value, list) for value in values):
        return [dict(zip(whole, row)) for row in zip(*values, strict=True)]
    return []


def _keyed_rows(records: _Numbered, keys: list[str]) -> Iterator[Row]:
    for number, record in records:
        cells: dict[str, str] = {}
        for key, value in record.items():
            if isinstance(value, dict):  # As in {"translation": {"de": ..., "en": ...}}.
                cells |= {f"{key}.{inner}": _as_text(part) for inner, part in value.items()}
            else:
                cells[key] = _as_text(value)
        if new := cells.keys() - keys:
            keys += [key for key in cells if key in new]
        yield Row(number, [cells.get(key, "") for key in keys])


def _as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list):  # Its numbers stay as written.
        items = (x if isinstance(x, Json) else _dumped(x) for x in value)
        return Json(f"[{', '.join(items)}]")
    return Json(_dumped(value)) if isinstance(value, int | float | dict) else str(value)


def _dumped(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _sheet_rows(path: Path, warn: Warn) -> Iterator[Row]:
    def read(openpyxl: ModuleType) -> Iterator[Row]:
        with contextlib.closing(openpyxl.load_workbook(path, True, data_only=True)) as book:
            sheet, *others = (one for one in book.worksheets if one.sheet_state == "visible")
            if others:
                warn(f"{path}: only the first sheet, {sheet.title}, is read. Put the rows first.")
            sheet.reset_dimensions()  # Some programs state too few, and rows would be lost.
            for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
                yield Row(number, list(map(_as_text, values)))

    return _by_library("openpyxl", path, read)


def parquet_records(path: Path) -> _Numbered:
    def read(parquet: ModuleType) -> Iterator[dict[str, Any]]:
        for batch in parquet.ParquetFile(path).iter_batches(1024):
            yield from batch.to_pylist()

    return enumerate(_by_library("pyarrow.parquet", path, read), 1)


def _by_library(name: str, path: Path, read: Callable[[ModuleType], Iterator]) -> Iterator:
    path.stat()
    try:
        library = importlib.import_module(name)
    except ImportError as error:
        raise UserError(
            f"{path} needs {name} ({error}). Run `pip install '.[tables]'` in gluon_mp's folder, "
            "or save the file as CSV."
        ) from error
    try:
        yield from read(library)
    except Exception as error:  # A damaged file raises anything from KeyError to BadZipFile.
        raise UserError(f"{path} cannot be read ({error}). Save it as CSV.") from error
