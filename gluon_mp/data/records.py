"""Records with named fields, and those of JSON: on lines, in an array, or held by one object."""

import ast
import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.data.text import excerpt, look_ahead

MAX_STRING = 20_000_000  # Characters.
MAX_VALUE = 250_000_000  # Of one object. SQuAD's training set is one, of 42 million.
MAX_LINES = 10_000_000  # Of one object.
_LARGE = 2**20  # Characters, above which a value is measured before it is parsed.
_NESTING = np.array([(c in b"[{") - (c in b"]}") for c in range(256)], np.int8)
_ITEM = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|-?\d+""")
_NUMPY_ARRAY = re.compile(r"(?<=': )array\((\[.{0,9999}?\])(,\s+dtype=\w+)?\)", re.DOTALL)
_SPACE = re.compile(r"\s*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_LONGEST_WORD = len(r"\ud83d\ude00")  # A value that is cut fails at most this far from the cut.


class Json(str):
    """A number, a truth value or a list, as it was written."""

    @property
    def is_list(self) -> bool:
        return self.startswith("[")


class Chosen(str):
    """The labels that a file gives a text one by one, so that no mark in them joins others.

    It reads as the only one, since one on every row is a class, or else as a JSON list.
    """

    labels: list[str]

    def __new__(cls, labels: Sequence[Any]) -> "Chosen":
        names = [as_text(label).strip() for label in labels]
        chosen = super().__new__(cls, as_text(labels) if len(names) > 1 else "".join(names))
        chosen.labels = names
        return chosen

    @classmethod
    def exported(cls, value: Any) -> "Chosen | None":
        """From {"choices": [...]}, which Label Studio's flat exports have for more than one."""
        is_choices = isinstance(value, dict) and list(value) == ["choices"]
        return cls(value["choices"]) if is_choices and isinstance(value["choices"], list) else None


_DECODER = json.JSONDecoder(parse_int=Json, parse_float=Json, parse_constant=Json)
_encoded = json.JSONEncoder(ensure_ascii=False, default=str).encode


class Record(NamedTuple):
    within: str  # A file's name, or the place of an outer record.
    unit: str  # What `line` counts.
    line: int
    fields: dict[str, Any]
    turned_down: str | None = None  # Why, if its tool says that it is no example.

    @property
    def place(self) -> str:
        return f"{self.within}, {self.unit} {self.line}"

    def characters(self) -> int:
        return sum(len(value) for value in self.fields.values() if isinstance(value, str | list))

    def key(self, name: str) -> str | None:
        """As this record spells it."""
        if name in self.fields:
            return name
        return next((key for key in self.fields if key.strip().lower() == name.lower()), None)

    def get(self, *names: str) -> Any:
        """The value under the first of these names that the record has."""
        return next((self.fields[key] for key in map(self.key, names) if key is not None), None)

    def require(self, name: str, kind: Any, cure: str) -> Any:
        if self.key(name) is None:
            keys = excerpt(", ".join(self.fields)) or "none"
            raise UserError(f"{self.place} has no key {name}, but {keys}. {cure}")
        if not isinstance(value := self.get(name), kind):
            raise self.wrong(name, value, cure)
        return value

    def wrong(self, name: str, value: Any, cure: str) -> UserError:
        return UserError(f"{self.place}: {name} is {excerpt(_dumped(value), 60)}. {cure}")


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return Json(_dumped(value)) if isinstance(value, int | float | list | dict) else str(value)


def whole_number(value: Any) -> int | None:
    """A place in a text. pandas writes 8 as 8.0."""
    found = re.fullmatch(r"(-?[0-9]{1,18})(\.0)?", as_text(value))
    return int(found[1]) if found else None


def written_list(cell: str) -> list[Any] | None:
    """The items between a cell's brackets, as JSON, Python or NumPy writes them.

    >>> written_list("['Ada' \\"n't\\"]"), written_list("[1, -100]"), written_list("[sic]")
    (['Ada', "n't"], ['1', '-100'], None)
    """
    with contextlib.suppress(ValueError, RecursionError):
        return found if isinstance(found := _DECODER.decode(cell), list) else None
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if cell.startswith(("[[", "[(", "[{")) and len(cell) < _LARGE:
            literal = _NUMPY_ARRAY.sub(r"\1", cell)
            return list(_DECODER.decode(json.dumps(ast.literal_eval(literal))))
        if not _ITEM.sub("", cell[1:-1]).strip(", \r\n"):
            return [str(ast.literal_eval(item)) for item in _ITEM.findall(cell[1:-1])]
    return None


def _dumped(value: Any, depth: int = 20) -> str:
    """Its numbers stay as written, down to a depth that no data has."""
    if isinstance(value, list) and depth:
        return f"[{', '.join(_dumped(item, depth - 1) for item in value)}]"
    if isinstance(value, dict) and depth:
        pairs = (f"{_encoded(key)}: {_dumped(item, depth - 1)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    return value if isinstance(value, Json) else _encoded(value)


def held_rows(whole: dict[str, Any], as_table: bool) -> list[dict[str, Any]]:
    """Those of a file that is one object, and none if it is a record itself.

    Outside a table a record may have lists of its own, so only an array that stands alone counts,
    or one of spaCy's pairs.
    """
    if isinstance(whole.get("text"), str) or {"data", "annotations"} <= set(whole):
        return []
    values = list(whole.values())
    if pairs := next(filter(None, map(_pairs, values)), None):
        return pairs
    held = [v for v in values if v and isinstance(v, list) and all(type(x) is dict for x in v)]
    if not as_table:
        return held[0] if held and len(values) == 1 else []
    if len(held) == 1 and sum(isinstance(value, list) for value in values) == 1:
        return held[0]
    with contextlib.suppress(ValueError, KeyError, TypeError):
        if {"columns", "data"} <= set(whole):  # This, and columns by row number, are pandas' forms.
            names = list(map(str, whole["columns"]))
            return [dict(zip(names, row, strict=True)) for row in whole["data"]]
        if values and all(isinstance(v, dict) and all(map(str.isdigit, v)) for v in values):
            return [{key: whole[key][number] for key in whole} for number in values[0]]
        if all(isinstance(value, list) for value in values):
            return [dict(zip(whole, row)) for row in zip(*values, strict=True)]
    return []


def _pairs(value: Any) -> list[dict[str, Any]]:
    """Of an array of ["text", {"entities": ...}], with null for a text that was skipped."""
    pairs = list(filter(None, value)) if isinstance(value, list) else []
    if all(isinstance(pair, list) and list(map(type, pair)) == [str, dict] for pair in pairs):
        return [{"text": text} | fields for text, fields in pairs]
    return []


def parse_records(fragments: Iterable[str], name: str) -> Iterator[Record]:
    """Memory grows with the largest object, and not with the file."""
    text = _Text(iter(fragments), name)
    while text.peek():
        if not text.skip("["):
            yield text.record()
        elif text.peek() == '"':
            yield text.pair()
        else:
            while not text.skip("]"):
                yield text.pair() if text.skip("[") else text.record()
                if not text.skip(",") and text.peek() != "]":
                    raise UserError(
                        f"{name}, line {text.line}: the JSON array needs a comma or its closing "
                        "bracket here. Is the file whole?"
                    )


class _Text:
    """A place in a text, which is read only as far as the next value needs."""

    def __init__(self, fragments: Iterator[str], name: str) -> None:
        self._fragments, self._name = fragments, name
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
        return Record(self._name, "line", self.line, self._value())

    def pair(self) -> Record:
        """spaCy's ["text", {"entities": ...}], after its first bracket."""
        text = self._value() if self.peek() == '"' else None
        record = self.record() if text is not None and self.skip(",") else None
        if record is None or not self.skip("]"):
            raise self._no_object("")
        return record._replace(fields={"text": text} | record.fields)

    def _value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                if _SURROGATE.search(self._text, self._at, end):  # Half of a pair is no text.
                    json.dumps(value, ensure_ascii=False).encode()
                break
            except json.JSONDecodeError as error:
                near_end = len(self._text) - error.pos <= _LONGEST_WORD
                line = self.line + self._text.count("\n", self._at, error.pos)
                if not ((near_end or "Unterminated" in error.msg) and self._read_more()):
                    cause = error.msg.removesuffix(" at").removesuffix(" starting")
                    raise self._no_object(f" ({cause} on line {line})") from error
            except (ValueError, RecursionError) as error:
                raise self._no_object(f" ({error})") from error
        self._move(end)
        return value

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        """To the end of the line, or as much again as is left, so as to parse only a few times."""
        parts, added = [self._text[self._at :]], 0
        if len(parts[0]) > _LARGE:
            parts = list(self._through_the_value(parts[0]))
        else:
            is_first_line = "\n" not in parts[0]
            for fragment in self._fragments:
                parts.append(fragment)
                added += len(fragment)
                if added > len(parts[0]) or is_first_line and fragment.endswith("\n"):
                    break
        self._text, self._at = "".join(parts), 0
        return len(parts) > 1

    def _through_the_value(self, start: str) -> Iterator[str]:
        """Finds its end by brackets alone. Parsed, it would take many times its size."""
        more = iter(lambda: "".join(look_ahead(self._fragments, 1024, len)), "")
        depth = size = lines = string = quotes = 0
        escape = ""
        for block in itertools.chain([start], more):
            yield block
            bare = (escape + block).replace("\\\\", "__").replace('\\"', "__")
            parts, escape = bare.split('"'), "\\" * bare.endswith("\\")
            outside = np.frombuffer("".join(parts[quotes % 2 :: 2]).encode(), np.uint8)
            depths = depth + _NESTING[outside].cumsum(dtype=np.int32)
            string = string + len(parts[0]) if quotes % 2 else 0
            size, lines = size + len(block), lines + block.count("\n")
            quotes += len(parts) - 1
            self._within(string, MAX_STRING, "string", "characters")
            self._within(size, MAX_VALUE, "value", "characters")
            self._within(lines, MAX_LINES, "value", "lines")
            if (depths <= 0).any():
                return
            depth = int(depths[-1]) if len(depths) else depth
            string = string if len(parts) == 1 else len(parts[-1])

    def _within(self, count: int, limit: int, kind: str, unit: str) -> None:
        if count > limit:
            raise UserError(
                f"{self._name}, line {self.line} has a JSON {kind} of over {limit:,} {unit}, which "
                "is the limit. Split it into several records."
            )

    def _no_object(self, cause: str) -> UserError:
        return UserError(
            f"{self._name}, line {self.line} is not a JSON object{cause}. Give one object on each "
            "line, or an array of objects."
        )
