"""Vectors as a file, written as they are made: NumPy's .npy, or JSON lines."""

import io
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.data.output import as_json, open_output


def write_npy(path: Path, chunks: Iterable[np.ndarray], dimensions: int) -> None:
    """The header has room for any number of rows, and is written again at the end."""

    def header(rows: int) -> bytes:
        fields = {"descr": "<f4", "fortran_order": False, "shape": (rows, dimensions)}
        np.lib.format.write_array_header_1_0(written := io.BytesIO(), fields)
        return written.getvalue()

    with open_output(path) as file:
        if not file.seekable():
            raise UserError(f"{path} is a stream, and .npy needs a file. For JSONL, leave it out.")
        file.write(header(0))
        rows = 0
        for vectors in chunks:
            file.write(vectors.tobytes())
            rows += len(vectors)
        file.seek(0)
        file.write(header(rows))


def json_lines(records: Iterable[dict[str, Any]], vectors: np.ndarray) -> Iterator[bytes]:
    """Nine digits give a float32 back exactly."""
    numbers = ", ".join(["%.9g"] * vectors.shape[1])
    for record, vector in zip(records, vectors.tolist()):
        fields = json.dumps(
            {name: as_json(cell) for name, cell in record.items()}, ensure_ascii=False
        )
        yield f'{fields[:-1]}, "embedding": [{numbers % tuple(vector)}]}}\n'.encode()
