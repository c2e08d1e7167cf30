"""Lines of text from users' files, and back."""

import codecs
import gzip
import hashlib
import io
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import write_bytes

MAX_CHARACTERS = 5_000_000
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # NUL, or a byte that did not decode.


def read_lines(path: Path | None, encoding: str = "utf-8") -> Iterator[str]:
    """Lines without their endings. Only a newline ends one. No path means standard input."""
    for number, line in enumerate(raw_lines(path, encoding, newline="\n")):
        if number == 0 and not line.endswith("\n") and "\r" in line.rstrip("\r"):
            raise UserError(
                f"{path or 'The input'} has carriage returns and no newline. Save it with Unix "
                "or Windows line endings."
            )
        yield line.rstrip("\r\n")


def raw_lines(path: Path | None, encoding: str, newline: str) -> Iterator[str]:
    name, number = path or "Standard input", 0
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise UserError(f"--encoding {encoding} is not known. Try cp1252 or utf-16.") from None
    advice = f"is not {encoding} text. Name its encoding, as in --encoding cp1252 or utf-16."
    binary: Any
    if path is None:
        binary = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
    else:
        binary = (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb")
    try:
        with io.TextIOWrapper(binary, encoding, "surrogateescape", newline) as file:
            while line := file.readline(MAX_CHARACTERS + 1):
                number += 1
                if len(line) > MAX_CHARACTERS:
                    raise UserError(
                        f"{name}, line {number} is longer than {MAX_CHARACTERS:,} characters, "
                        "which is the limit. Is this the right file?"
                    )
                if ("\0" in line or not line.isascii()) and _NOT_TEXT.search(line):
                    raise UserError(f"{name}, line {number} {advice}")
                yield line.removeprefix("\ufeff")  # Files joined by `cat` have several marks.
    except UnicodeError:
        raise UserError(f"{name}, from line {number + 1}, {advice}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{name} is not a whole gzip file: {error}.") from error


def as_file(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def write_output(path: Path | None, data: bytes) -> None:
    """A command's result, to a file or to standard output."""
    if path is None:
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
    elif path.is_symlink() or path.exists() and not path.is_file():  # Such as /dev/stdout.
        path.write_bytes(data)
    else:
        write_bytes(path, data)


def check_output(output: Path | None, source: Path | None) -> None:
    """Before the work, so that none is lost."""
    if output is None:
        return
    if output.is_dir() or not output.parent.is_dir():
        raise UserError(f"--output {output} must be a file in a folder that exists.")
    if source is not None and output.is_file() and output.samefile(source):
        raise UserError(f"--output {output} is the input. Choose another file.")


def file_digest(*paths: Path) -> str:
    digest = hashlib.sha256()
    for path in paths:
        digest.update(path.stat().st_size.to_bytes(8, "big"))
        with path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    return digest.hexdigest()
