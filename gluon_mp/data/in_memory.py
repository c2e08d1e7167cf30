"""Rows that a program holds, as a file that any command and any process can read."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gluon_mp.base.errors import UserError
from gluon_mp.data.cache import cached_folder, digest


def as_files(name: str, value: Any) -> Any:
    """The value of `train`, `valid` or `test`, with a path in place of each table of rows."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        return value
    if isinstance(value, Mapping):
        raise UserError(f"{name} takes a list with a dict for each row, or a DataFrame.")
    if hasattr(value, "columns") and hasattr(value, "to_json"):  # pandas' gives null for NaN.
        exact = value.to_json(orient="records", double_precision=15, date_format="iso")
        return _as_file(name, json.loads(exact))
    items = list(value)
    if any(isinstance(item, Mapping) for item in items) or not items and name == "train":
        return _as_file(name, items)
    return [as_files(f"{name}-{number}", item) for number, item in enumerate(items, 1)]


def _as_file(name: str, rows: list[Any]) -> Path:
    """In the cache and under its content's key, so that the run's config.toml resumes it."""
    if not rows:
        raise UserError(f"{name} has no rows.")
    lines = []
    for number, row in enumerate(rows, 1):
        try:
            lines.append(json.dumps({**row}, default=_as_plain) + "\n")
        except (TypeError, ValueError) as error:
            raise UserError(
                f"{name}, row {number} is not a dict of plain values: {error}."
            ) from None
    text, file = "".join(lines), f"{name}.jsonl"

    def build(folder: Path) -> None:
        (folder / file).write_text(text)

    return cached_folder("rows", [file, digest(text)], build) / file


def _as_plain(value: Any) -> Any:
    """NumPy's numbers and arrays become Python's, and dates text."""
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"it has a {type(value).__name__}")
