"""From the user's files to the lines of their documents."""

import enum
import io
import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import unescape

from gluon_mp.base.errors import UserError
from gluon_mp.data.formats import RECORDS, TEXT, WIKI, File, open_file
from gluon_mp.data.globs import files_of, is_glob
from gluon_mp.data.text import FRAGMENT, excerpt

HELD_SHARE, _LAST_LINES = 0.05, 10_000


class Begins(enum.IntEnum):
    """The largest unit that a fragment of text begins."""

    NOTHING = 0
    LINE = 1
    DOCUMENT = 2


class Fragment(NamedTuple):
    """A line, or a part of a very long one."""

    begins: Begins
    text: str


@dataclass(frozen=True)
class Documents:
    flag: str  # That named the files.
    files: list[Path]
    encoding: str
    text_field: str | None
    held: tuple[str, ...] = ()  # Lines that are left out, wherever they stand.
    is_held: bool = False  # Then they alone are kept.

    def split(self) -> tuple["Documents", "Documents"]:
        """For a text whose end only repeats: its last few distinct lines are held out."""
        last = deque((_spelling(fragment.text) for fragment in self.fragments()), _LAST_LINES)
        lines = list(dict.fromkeys(last))
        if len(lines) < 2:
            raise UserError("--train only repeats one line, so none can be held out. Give --valid.")
        rest = replace(self, held=tuple(lines[-math.ceil(HELD_SHARE * len(lines)) :]))
        return rest, replace(rest, flag="The held-out part of --train", is_held=True)

    def fragments(self) -> Iterator[Fragment]:
        held = set(self.held)
        for path in self.files:
            fragments = self._read(self._open(path))
            if (first := next(fragments, None)) is None:
                raise UserError(f"{path} is empty: it has no text. Leave it out of {self.flag}.")
            for fragment in itertools.chain(
                [first], fragments
            ):  # A blank one still ends a document.
                is_left_out = held and (_spelling(fragment.text) in held) != self.is_held
                yield fragment._replace(text="") if is_left_out else fragment

    def first_example(self) -> str:
        file = self._open(self.files[0])
        field = f"the field {self.text_field or 'text'}"
        kind = field if file.format in RECORDS else file.format.name
        return f"First line of {file.name} ({kind}): {excerpt(next(self.fragments()).text.strip())}"

    def formats(self) -> list[str]:
        return [self._open(path).format.name for path in self.files]

    def _open(self, path: Path) -> File:
        return open_file(path, self.encoding, (TEXT, WIKI, *RECORDS))

    def _read(self, file: File) -> Iterator[Fragment]:
        if file.format is WIKI:
            for is_markup, lines in itertools.groupby(file.lines(), _is_doc_tag):
                if not is_markup:
                    yield from _split(map(unescape, lines), after_blank=Begins.LINE)
            return
        if file.format is TEXT:
            yield from _split(file.fragments, after_blank=Begins.DOCUMENT)
            return
        for record in file.records():
            cure = "Name a key that holds a string with --text_field."
            text = io.StringIO(record.require(self.text_field or "text", str | None, cure), None)
            lines = map(text.readline, itertools.repeat(FRAGMENT))
            yield from _split(itertools.takewhile(bool, lines), after_blank=Begins.LINE)


def find_files(flag: str, patterns: Sequence[str]) -> list[Path]:
    """Sorted, so that it makes no difference whether the shell expands a glob."""
    found: dict[Path, Path] = {}
    for pattern in patterns:
        for part in [pattern] if Path(pattern).exists() else pattern.split(","):
            found |= {path.resolve(): path for path in _matches(flag, part)}
    return sorted(found.values(), key=Path.absolute)


def _matches(flag: str, pattern: str) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.is_file():
        return [path]
    if pattern and path.is_dir():
        raise UserError(f"{flag} {path} is a folder. Name its files, as in '{path}/*.txt'.")
    if pattern == "-" or pattern and path.exists():
        raise UserError(f"{flag} {path} can be read only once. Save the text to a file.")
    if is_glob(path):
        return files_of(path, flag)
    raise UserError(f"{flag} {pattern} matches no file. Check the path, or the glob.")


def _spelling(line: str) -> str:
    return " ".join(line.casefold().split())


def _is_doc_tag(line: str) -> bool:
    return line.startswith(("<doc id=", "</doc>"))


def _split(lines: Iterable[str], after_blank: Begins) -> Iterator[Fragment]:
    """`lines` have their endings, and a long one comes in parts. Fragments end between words."""
    begins, rest, is_blank = Begins.DOCUMENT, "", True
    for part in itertools.chain(lines, ["\n"]):
        text, rest, ends_line = rest + part, "", part.endswith(("\n", "\r"))
        if not ends_line and (space := text.rfind(" ")) > 0:
            text, rest = text[:space], text[space:]
        if text.strip():
            if begins:  # RoBERTa marks the start of a word by the space before it.
                text = " " * (begins == Begins.LINE) + text.lstrip()
            yield Fragment(begins, text.rstrip() if ends_line else text)
            begins, is_blank = Begins.NOTHING, False
        if ends_line:
            begins, is_blank = max(begins, after_blank if is_blank else Begins.LINE), True
