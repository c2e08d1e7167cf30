"""Lines of text from users' files, and how messages name and quote them."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gluon_mp.base.errors import UserError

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
