"""Where a command's result goes: a file that appears whole, or a stream."""

import contextlib
import gzip
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import replacing
from gluon_mp.data.text import STANDARD_STREAM


def as_file(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


@contextlib.contextmanager
def open_output(path: Path | None) -> Iterator[Any]:
    """For a command's result. A file appears only when it is whole. No path is standard output."""
    if path is None or path == STANDARD_STREAM:
        yield sys.stdout.buffer
        sys.stdout.flush()
        return
    with contextlib.ExitStack() as stack:
        # /dev/stdout may lead to a file that the shell holds open, which must not be replaced.
        is_stream = path.is_symlink() and path.parent.match("/dev") or path.parent.name == "fd"
        is_packed = path.suffix.lower() == ".gz"
        if not is_stream and (path.is_file() or not path.exists()):
            path = stack.enter_context(replacing(path.resolve()))
        file = stack.enter_context(path.open("wb"))
        yield stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0)) if is_packed else file


def write_output(path: Path | None, parts: Iterable[bytes]) -> None:
    """A pipe gets each part at once, since its reader may be waiting for it."""
    with open_output(path) as file:
        is_read_meanwhile = path in (None, STANDARD_STREAM) or not file.seekable()
        for part in parts:
            file.write(part)
            if is_read_meanwhile:
                file.flush()


def check_output(output: Path | None, source: Path | None) -> None:
    """Before the work, so that none is lost."""
    if output is None:
        return
    if output.is_dir() or not output.parent.is_dir():
        raise UserError(f"--output {output} must be a file in a folder that exists.")
    if source is not None and source.exists() and output.is_file() and output.samefile(source):
        raise UserError(f"--output {output} is the input. Choose another file.")
