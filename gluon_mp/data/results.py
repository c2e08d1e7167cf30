"""Tables that we write: TSV, CSV or JSONL, a row at a time."""

import csv
import io
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from gluon_mp.base.console import log
from gluon_mp.data.output import open_output
from gluon_mp.data.records import Json
from gluon_mp.data.text import ending

OutputFormat = Literal["tsv", "csv", "jsonl"]
Rows = Iterable[Sequence[Any]]  # A cell is a text, a number, a list, or None for an empty one.

_ENDINGS = {".tsv": "tsv", ".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def write_table(
    path: Path | None, header: Sequence[str], rows: Rows, output_format: OutputFormat = "tsv"
) -> None:
    """To a file, which appears only if `rows` ends without an error, or to standard output."""
    said = ending(path) if path else ""
    if said in (*_ENDINGS, ".xlsx", ".parquet") and _ENDINGS.get(said) != output_format:
        cure = f"give --output_format {_ENDINGS[said]}" if said in _ENDINGS else "rename it"
        log.warning(f"{path} ends in {said}, and is written as {output_format}. To match, {cure}.")
    with open_output(path) as file:
        file.writelines(line.encode() for line in _lines(header, rows, output_format))


def as_tsv(header: Sequence[str], rows: Rows) -> bytes:
    return "".join(_lines(header, rows, "tsv")).encode()


def _lines(header: Sequence[str], rows: Rows, output_format: OutputFormat) -> Iterator[str]:
    if output_format == "jsonl":
        for row in rows:
            fields = dict(zip(header, map(_as_json, row), strict=True))
            yield json.dumps(fields, ensure_ascii=False) + "\n"
        return
    for row in itertools.chain([header], rows):
        cells, line = list(map(_as_cell, row)), io.StringIO()
        if output_format == "tsv":  # A row is a line, for `cut` and `paste`.
            cells = [re.sub(r"[\t\r\n]", " ", cell) for cell in cells]
        # The writer's own CRLF makes it quote a cell that holds either character.
        csv.writer(line, delimiter="\t" if output_format == "tsv" else ",").writerow(cells)
        yield line.getvalue().removesuffix("\r\n") + "\n"


def _as_json(value: Any) -> Any:
    if isinstance(value, Json):
        return json.loads(value, parse_constant=lambda _: None)
    if isinstance(value, list):
        return list(map(_as_json, value))
    if isinstance(value, float):
        return float(_as_text(value)) if math.isfinite(value) else None
    return value


def _as_cell(value: Any) -> str:
    """A spreadsheet takes no text for a formula."""
    text = _as_text(value)
    is_formula = not isinstance(value, float) and _FORMULA.match(text)
    return f"'{text}" if is_formula and not _NUMBER.fullmatch(text) else text


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        items = list(map(_as_text, value))
        is_unclear = any("," in item for item in items)
        return json.dumps(items, ensure_ascii=False) if is_unclear else ",".join(items)
    if isinstance(value, float):
        return f"{value:.3e}" if 0 < abs(value) < 1e-4 else f"{value:.6f}"
    return "" if value is None else str(value)
