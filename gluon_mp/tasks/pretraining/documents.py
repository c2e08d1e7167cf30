"""From the user's files to the lines of their documents."""

import enum
import glob
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gluon_mp.base.errors import UserError
from gluon_mp.data.records import is_json, read_records
from gluon_mp.data.text import PIECE, ending, excerpt, raw_lines

_STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:')
_REFUSED = {
    ".npz": "is GluonNLP's prepared input, which holds pickled objects. Give the text itself.",
    ".csv .tsv .xlsx .parquet": "is a table, and a masked language model reads running text. Save "
    "the column of texts as a .txt file, or as JSONL.",
    ".bz2 .xz .zst .zip .tar .tgz": "is packed in another way than by gzip alone. Unpack it.",
}


class Begins(enum.IntEnum):
    """The largest unit that a piece of text begins."""

    NOTHING = 0
    LINE = 1
    DOCUMENT = 2


class Piece(NamedTuple):
    """A line, or a part of a very long one."""

    begins: Begins
    text: str


@dataclass(frozen=True)
class Documents:
    flag: str  # That named the files.
    files: list[Path]
    encoding: str
    text_field: str | None

    def pieces(self) -> Iterator[Piece]:
        for path in self.files:
            pieces = self._read(path)
            if (first := next(pieces, None)) is None:
                raise UserError(f"{path} is empty: it has no text. Leave it out of {self.flag}.")
            yield from itertools.chain([first], pieces)

    def first_example(self) -> str:
        path = self.files[0]
        kind = "plain text"
        if self._holds_json(path):
            kind = f"the field {excerpt(next(self._fields(path))[0])}"
        return f"First line of {path} ({kind}): {excerpt(next(self.pieces()).text.strip())}"

    def _read(self, path: Path) -> Iterator[Piece]:
        if not self._holds_json(path):
            yield from _split(self._lines(path), after_blank=Begins.DOCUMENT)
            return
        for _, text in self._fields(path):
            file = io.StringIO(text, newline=None)
            lines = map(file.readline, itertools.repeat(PIECE))
            yield from _split(itertools.takewhile(bool, lines), after_blank=Begins.LINE)

    def _lines(self, path: Path) -> Iterator[str]:
        return raw_lines(path, self.encoding, newline=None, in_pieces=True)

    def _holds_json(self, path: Path) -> bool:
        """Whatever its name: WikiExtractor's files, for one, have no ending."""
        first = next(filter(str.strip, self._lines(path)), "")
        return is_json(path) or bool(_STARTS_AS_JSON.match(first))

    def _fields(self, path: Path) -> Iterator[tuple[str, str]]:
        """The name and text of each record's field."""
        for line, fields in read_records(path, self.encoding):
            name = _find_field(fields, self.text_field)
            if name is None or not isinstance(fields[name], str | None):
                raise UserError(
                    f"{path}, line {line} has no string in a field {self.text_field or 'text'}. "
                    f"Its fields are: {excerpt(', '.join(fields))}. Name one with --text_field."
                )
            yield name, fields[name] or ""


def find_files(flag: str, patterns: Sequence[str]) -> list[Path]:
    """Sorted, so that it makes no difference whether the shell expands a glob."""
    found: dict[Path, Path] = {}
    for pattern in patterns:
        for part in [pattern] if Path(pattern).exists() else pattern.split(","):
            found |= {path.resolve(): path for path in _matches(flag, part)}
    for path, (endings, reason) in itertools.product(found.values(), _REFUSED.items()):
        if ending(path) in endings.split():
            raise UserError(f"{path} {reason}")
    return sorted(found.values(), key=Path.absolute)


def _matches(flag: str, pattern: str) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.is_file():
        return [path]
    if pattern and path.is_dir():
        raise UserError(f"{flag} {path} is a folder. Name its files, as in '{path}/*.txt'.")
    if pattern == "-" or pattern and path.exists():
        raise UserError(f"{flag} {path} can be read only once. Save the text to a file.")
    if files := list(filter(Path.is_file, map(Path, glob.glob(str(path), recursive=True)))):
        return files
    raise UserError(f"{flag} {pattern} matches no file. Check the path, or the glob.")


def _find_field(fields: dict[str, Any], given: str | None) -> str | None:
    wanted = given or "text"
    if wanted in fields:
        return wanted
    alike = [name for name in fields if name.strip().casefold() == wanted.casefold()]
    return alike[0] if len(alike) == 1 else None


def _split(lines: Iterable[str], after_blank: Begins) -> Iterator[Piece]:
    """`lines` have their endings, and a long one comes in parts. Pieces end between words."""
    begins, rest, is_blank = Begins.DOCUMENT, "", True
    for part in itertools.chain(lines, ["\n"]):
        text, rest, ends_line = rest + part, "", part.endswith("\n")
        if not ends_line and (space := text.rfind(" ")) > 0:
            text, rest = text[:space], text[space:]
        if text.strip():
            if begins:  # RoBERTa marks the start of a word by the space before it.
                text = " " * (begins == Begins.LINE) + text.lstrip()
            yield Piece(begins, text.rstrip() if ends_line else text)
            begins, is_blank = Begins.NOTHING, False
        if ends_line:
            begins, is_blank = max(begins, after_blank if is_blank else Begins.LINE), True
