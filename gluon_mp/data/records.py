"""JSON objects from a file, one at a time: JSONL, an array, or one object on many lines."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gluon_mp.base.errors import UserError
from gluon_mp.data.text import ending, input_name, raw_lines

_SPACE = re.compile(r"\s*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_LONGEST_WORD = len(r"\ud83d\ude00")  # A value that is cut fails at most this far from the cut.


class Record(NamedTuple):
    line: int  # Where it starts.
    fields: dict[str, Any]


def is_json(path: Path) -> bool:
    return ending(path) in (".jsonl", ".json", ".ndjson")


def read_records(path: Path, encoding: str = "utf-8") -> Iterator[Record]:
    """Memory grows with the largest object, and not with the file. `-` is standard input."""
    pieces = raw_lines(path, encoding, newline="\n", in_pieces=True)
    return parse_records(pieces, input_name(path), json.JSONDecoder())


def parse_records(pieces: Iterable[str], name: str, decoder: json.JSONDecoder) -> Iterator[Record]:
    text = _Text(iter(pieces), name, decoder)
    while text.peek():
        if not text.skip("["):
            yield text.record()
            continue
        while not text.skip("]"):
            yield text.record()
            if not text.skip(",") and text.peek() != "]":
                raise UserError(
                    f"{name}, line {text.line}: the JSON array needs a comma or its closing "
                    "bracket here. Is the file whole?"
                )


class _Text:
    """A place in a text, which is read only as far as the next value needs."""

    def __init__(self, pieces: Iterator[str], name: str, decoder: json.JSONDecoder) -> None:
        self._pieces, self._name, self._decoder = pieces, name, decoder
        self._text, self._at, self.line = "", 0, 1

    def peek(self) -> str:
        """The next character that is no space, or none at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._move(space.end() if space else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def skip(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def record(self) -> Record:
        if self.peek() != "{":
            raise self._no_object("")
        while True:
            try:
                fields, end = self._decoder.raw_decode(self._text, self._at)
                if _SURROGATE.search(self._text, self._at, end):  # Half of a pair is no text.
                    json.dumps(fields, ensure_ascii=False).encode()
                break
            except json.JSONDecodeError as error:
                near_end = len(self._text) - error.pos <= _LONGEST_WORD
                line = self.line + self._text.count("\n", self._at, error.pos)
                if not ((near_end or "Unterminated" in error.msg) and self._read_more()):
                    cause = error.msg.removesuffix(" at").removesuffix(" starting")
                    raise self._no_object(f" ({cause} on line {line})") from error
            except (ValueError, RecursionError) as error:
                raise self._no_object(f" ({error})") from error
        record = Record(self.line, fields)
        self._move(end)
        return record

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        """As much again as is left, so that a large value is parsed only a few times."""
        parts, added = [self._text[self._at :]], 0
        for piece in self._pieces:
            parts.append(piece)
            added += len(piece)
            if added > len(parts[0]):
                break
        self._text, self._at = "".join(parts), 0
        return len(parts) > 1

    def _no_object(self, cause: str) -> UserError:
        return UserError(
            f"{self._name}, line {self.line} is not a JSON object{cause}. Give one object on each "
            "line, or an array of objects."
        )
