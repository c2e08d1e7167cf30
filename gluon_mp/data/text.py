"""Lines of text from users' files, and how messages name and quote them."""

import gzip
import io
import itertools
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from gluon_mp.base.errors import UserError

T = TypeVar("T")
MAX_CHARACTERS = 5_000_000
FRAGMENT = 2**16  # Characters.
STANDARD_STREAM = Path("-")
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # NUL, or a byte that did not decode.


def read_lines(path: Path | None, encoding: str = "utf-8", checked: bool = True) -> Iterator[str]:
    """Lines without their endings. Only a newline ends one. No path means standard input.

    If they are not `checked`, the caller must ask `is_text` of each.
    """
    name, fragments = input_name(path), read_fragments(path, encoding, "\n", checked)
    for number, line in enumerate(whole_lines(fragments, name, "\n")):
        if number == 0 and not line.endswith("\n") and "\r" in line.rstrip("\r"):
            raise UserError(
                f"{name} has carriage returns and no newline. Save it with Unix or Windows line "
                "endings."
            )
        yield line.rstrip("\r\n")


def is_text(line: str) -> bool:
    return "\0" not in line and line.isascii() or not _NOT_TEXT.search(line)


def input_name(path: Path | None) -> str:
    return "Standard input" if path in (None, STANDARD_STREAM) else str(path)


def ending(path: Path) -> str:
    """In lower case, and without .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_fragments(
    path: Path | None, encoding: str, newline: str = "", checked: bool = True
) -> Iterator[str]:
    """Lines with their endings. One may have any length, and a long one comes in fragments."""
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
            while line := file.readline(FRAGMENT):
                if len(line) == FRAGMENT and line[-1] == "\r":  # Its newline belongs with it.
                    line += file.readline(1)
                if checked and not is_text(line):
                    raise UserError(f"{name}, line {number} {advice}")
                yield line.removeprefix("\ufeff")  # Files joined by `cat` have several marks.
                number += line[-1] in (newline or "\r\n")
    except UnicodeError:
        raise UserError(f"{name}, from line {number}, {advice}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{name} is not a whole gzip file: {error}.") from error


def whole_lines(fragments: Iterator[str], name: str, ends: str = "\r\n") -> Iterator[str]:
    for number, line in enumerate(fragments, 1):
        while line[-1:] not in ends and (more := next(fragments, "")):
            if len(line := line + more) > MAX_CHARACTERS:
                raise UserError(
                    f"{name}, line {number} is longer than {MAX_CHARACTERS:,} characters, which is "
                    "the limit. Is this the right file?"
                )
        yield line


def look_ahead(
    items: Iterator[T], count: int, size: Callable[[T], int], most: int = MAX_CHARACTERS
) -> list[T]:
    """The next `count` items, or fewer if their characters would take much memory."""
    taken, total = [], 0
    for item in itertools.islice(items, count):
        taken.append(item)
        total += size(item)
        if total > most:
            break
    return taken


def excerpt(text: str, length: int = 100) -> str:
    """For the console: on one line, and with no character that a terminal would act on."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:length])
    return shown + "..." * (len(text) > length)
