"""Lines of text from users' files, and back."""

import contextlib
import gzip
import hashlib
import io
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import replacing

MAX_CHARACTERS = 5_000_000
PIECE = 2**16  # Characters.
STANDARD_STREAM = Path("-")
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # NUL, or a byte that did not decode.


def read_lines(path: Path | None, encoding: str = "utf-8") -> Iterator[str]:
    """Lines without their endings. Only a newline ends one. No path means standard input."""
    for number, line in enumerate(raw_lines(path, encoding, newline="\n")):
        if number == 0 and not line.endswith("\n") and "\r" in line.rstrip("\r"):
            raise UserError(
                f"{input_name(path)} has carriage returns and no newline. Save it with Unix "
                "or Windows line endings."
            )
        yield line.rstrip("\r\n")


def input_name(path: Path | None) -> str:
    return "Standard input" if path in (None, STANDARD_STREAM) else str(path)


def ending(path: Path) -> str:
    """In lower case, and without .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def raw_lines(
    path: Path | None, encoding: str, newline: str | None, *, in_pieces: bool = False
) -> Iterator[str]:
    """With `in_pieces`, a line of any length is read, and a long one comes in several strings."""
    name, number = input_name(path), 1
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise UserError(
            f"--encoding {encoding} is not an encoding of text. Try cp1252 or utf-16."
        ) from None
    advice = f"is not {encoding} text. Name its encoding, as in --encoding cp1252 or utf-16."
    binary: Any
    if path is None or path == STANDARD_STREAM:
        binary = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
    else:
        binary = (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb")
    try:
        with io.TextIOWrapper(binary, encoding, "surrogateescape", newline) as file:
            while line := file.readline(PIECE if in_pieces else MAX_CHARACTERS + 1):
                if len(line) > MAX_CHARACTERS:
                    raise UserError(
                        f"{name}, line {number} is longer than {MAX_CHARACTERS:,} characters, "
                        "which is the limit. Is this the right file?"
                    )
                if ("\0" in line or not line.isascii()) and _NOT_TEXT.search(line):
                    raise UserError(f"{name}, line {number} {advice}")
                yield line.removeprefix("\ufeff")  # Files joined by `cat` have several marks.
                number += line[-1] in (newline or "\r\n")
    except UnicodeError:
        raise UserError(f"{name}, from line {number}, {advice}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{name} is not a whole gzip file: {error}.") from error


def excerpt(text: str, length: int = 100) -> str:
    """For the console: on one line, and with no character that a terminal would act on."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:length])
    return shown + "..." * (len(text) > length)


def as_file(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


@contextlib.contextmanager
def open_output(path: Path | None) -> Iterator[BinaryIO]:
    """For a command's result. A file appears only when it is whole. No path is standard output."""
    if path is None or path == STANDARD_STREAM:
        yield sys.stdout.buffer
        sys.stdout.flush()
        return
    with contextlib.ExitStack() as stack:
        # /dev/stdout may lead to a file that the shell holds open, which must not be replaced.
        is_stream = path.is_symlink() and path.parent.match("/dev") or path.parent.name == "fd"
        if not is_stream and (path.is_file() or not path.exists()):
            path = stack.enter_context(replacing(path.resolve()))
        yield stack.enter_context(path.open("wb"))


def check_output(output: Path | None, source: Path | None) -> None:
    """Before the work, so that none is lost."""
    if output is None:
        return
    if output.is_dir() or not output.parent.is_dir():
        raise UserError(f"--output {output} must be a file in a folder that exists.")
    if source is not None and source.exists() and output.is_file() and output.samefile(source):
        raise UserError(f"--output {output} is the input. Choose another file.")


def file_digest(*paths: Path) -> str:
    digest = hashlib.sha256()
    for path in paths:
        digest.update(path.stat().st_size.to_bytes(8, "big"))
        with path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    return digest.hexdigest()
