"""A command's result, in a file that appears whole or on a stream: TSV, CSV, JSONL or bytes."""

import contextlib
import csv
import gzip
import io
import itertools
import json
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from gluon_mp.base.console import as_shown, log
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import replacing
from gluon_mp.data.flags import OutputFormat
from gluon_mp.data.formulas import guarded
from gluon_mp.data.labelled_text import class_files
from gluon_mp.data.records import Json
from gluon_mp.data.text import STANDARD_STREAM, ending

Rows = Iterable[Sequence[Any]]  # A cell is a text, a number, a list, or None for an empty one.

_ENDINGS: dict[str, OutputFormat]
_ENDINGS = {".tsv": "tsv", ".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_NOT_WRITTEN = (".xlsx", ".xlsm", ".xls", ".ods", ".parquet")
# The files by which a model opens or a run resumes, in our layout or in Transformers'.
_OF_A_MODEL = re.compile(
    r"(run|\w*config\w*|tokenizer|special_tokens_map|added_tokens|modules)\.json|metrics\.jsonl|"
    r"(config|resolved)\.toml|merges\.txt|(target_)?vocab\..*|model-symbol\.json|"
    r".*\.(safetensors|bin|params|onnx|spm|model|vocab|index\.json)"
)


def as_file(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


@contextlib.contextmanager
def open_output(path: Path | None) -> Iterator[Any]:
    """For a command's result. A file appears only when it is whole. No path is standard output."""
    if path is None or path == STANDARD_STREAM:
        yield _escaping(sys.stdout.buffer)
        sys.stdout.flush()
        return
    with contextlib.ExitStack() as stack:
        # /dev/stdout may lead to a file that the shell holds open, and may be appending to.
        is_stream = path.is_symlink() and path.parent.match("/dev") or path.parent.name == "fd"
        is_packed = path.suffix.lower() == ".gz"
        if not is_stream and (path.is_file() or not path.exists()):
            path = stack.enter_context(replacing(path.resolve()))
        file = _escaping(stack.enter_context(path.open("ab" if is_stream else "wb")))
        yield stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0)) if is_packed else file


class _Terminal(io.RawIOBase):
    """It takes whole lines of UTF-8."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, data: Any) -> int:
        self._file.write(as_shown(bytes(data).decode(errors="replace"), self._file).encode())
        self._file.flush()
        return len(data)


def _escaping(file: BinaryIO) -> Any:
    return _Terminal(file) if file.isatty() else file


def write_output(path: Path | None, parts: Iterable[bytes]) -> None:
    """A pipe gets each part at once, since its reader may be waiting for it."""
    with open_output(path) as file:
        is_read_meanwhile = path in (None, STANDARD_STREAM) or not file.seekable()
        for part in parts:
            file.write(part)
            if is_read_meanwhile:
                file.flush()


def check_output(output: Path | None, source: Path | None, model: Path | None = None) -> None:
    """Before the work, so that none is lost. No `source` is standard input."""
    if output is None or output == STANDARD_STREAM:
        return
    if output.is_dir() or not output.parent.is_dir():
        raise UserError(f"--output {output} must be a file in a folder that exists.")
    if (said := ending(output)) in _NOT_WRITTEN:
        raise UserError(
            f"--output {output} would be text, and no {said} file. Give a name that ends in .csv, "
            ".tsv or .jsonl."
        )
    if not output.is_file():
        return
    with contextlib.suppress(OSError):  # A missing input gets its own message.
        if any(os.path.samestat(os.stat(file), output.stat()) for file in _files_read(source)):
            raise UserError(f"--output {output} is the input. Choose another file.")
    if model and model.exists() and _OF_A_MODEL.fullmatch(output.name):
        folder = model if model.is_dir() else model.parent
        if output.parent.resolve().is_relative_to(folder.resolve()):
            raise UserError(f"--output {output} is a file of the model. Choose another file.")


def _files_read(source: Path | None) -> Iterable[Path | int]:
    if source is None or source == STANDARD_STREAM:
        return [0]
    return class_files(source) if source.is_dir() else [source]


def chosen_format(path: Path | None, stated: OutputFormat | None) -> OutputFormat | None:
    """The one that is stated, or else that of the output's ending, if it names one."""
    said = ending(path) if path else ""
    if stated and _ENDINGS.get(said, stated) != stated:
        log.warning(f"{path} ends in {said}, and is written as {stated}. Rename it.")
    return stated or _ENDINGS.get(said)


def write_table(
    path: Path | None, header: Sequence[str], rows: Rows, output_format: OutputFormat = "tsv"
) -> None:
    """To a file, which appears only if `rows` ends without an error, or to standard output."""
    write_output(path, (line.encode() for line in _lines(header, rows, output_format)))


def as_lines(rows: Iterable[Sequence[str]], path: Path | None) -> bytes:
    """Texts as they are, with tabs between them. A file that is named as a table gets cells."""
    form = _ENDINGS.get(ending(path)) if path else None
    if form in ("tsv", "csv"):
        return "".join(as_line(row, form) for row in rows).encode()
    return as_file(map("\t".join, rows))


def as_tsv(header: Sequence[str], rows: Rows) -> bytes:
    return "".join(_lines(header, rows, "tsv")).encode()


def _lines(header: Sequence[str], rows: Rows, output_format: OutputFormat) -> Iterator[str]:
    if output_format == "jsonl":
        for row in rows:
            fields = dict(zip(header, map(as_json, row), strict=True))
            yield json.dumps(fields, ensure_ascii=False) + "\n"
        return
    for row in itertools.chain([header], rows):
        yield as_line(row, output_format)


def as_line(row: Sequence[Any], output_format: OutputFormat) -> str:
    """Of TSV or CSV."""
    cells, line = list(map(_as_cell, row)), io.StringIO()
    if output_format == "tsv":  # A row is a line, for `cut` and `paste`.
        cells = [re.sub(r"[\t\r\n]", " ", cell) for cell in cells]
    # The writer's own CRLF makes it quote a cell that holds either character.
    csv.writer(line, delimiter="\t" if output_format == "tsv" else ",").writerow(cells)
    return line.getvalue().removesuffix("\r\n") + "\n"


def as_json(value: Any) -> Any:
    if isinstance(value, Json):
        return json.loads(value, parse_constant=lambda _: None)
    if isinstance(value, list):
        return list(map(as_json, value))
    if isinstance(value, float):
        return float(_as_text(value)) if math.isfinite(value) else None
    return value


def _as_cell(value: Any) -> str:
    """A spreadsheet takes no text for a formula."""
    text = _as_text(value)
    return text if isinstance(value, float) else guarded(text)


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        items = list(map(_as_text, value))
        is_unclear = any("," in item for item in items)
        return json.dumps(items, ensure_ascii=False) if is_unclear else ",".join(items)
    if isinstance(value, float):
        return f"{value:.3e}" if 0 < abs(value) < 1e-4 else f"{value:.6f}"
    return "" if value is None else str(value)
