"""INCEpTION's and WebAnno's TSV 3: a word on each line, with the spans that cover it."""

import itertools
import re
from collections.abc import Iterable, Iterator

from gluon_mp.base.errors import UserError
from gluon_mp.data.sample import Row, Sample
from gluon_mp.tasks.tagging.sentences import Sentence, checked
from gluon_mp.tasks.tagging.spans import Marked, Span

_WORD = re.compile(r"\d+-\d+(\.\d+)?\t\d{1,9}-\d{1,9}\t")  # With a point, it is part of a word.
_VALUE = re.compile(r"((?:\\.|[^\\|\[])+)(?:\[(\d+)\])?")  # Its number joins a span's words.
_NO_VALUE = ("_", "*")


def read_webanno(lines: Iterable[str], name: str, asked: str | None) -> tuple[str, list[Marked]]:
    """The name of the feature that is read, and the sentences."""
    names, rows = ["id", "offsets", "word"], []
    for number, line in enumerate(lines, 1):
        if line.startswith("#T_SP="):
            layer, *features = line.strip().split("|")
            names += [f"{layer.split('.')[-1]}.{feature}" for feature in features]
        elif _WORD.match(line):
            rows.append(Row(number, line.rstrip().split("\t")))
        elif line.strip() and not line.startswith("#"):
            raise UserError(f"{name}, line {number} is no line of WebAnno TSV 3. Export it again.")
    if not rows:
        return "nothing", []
    table = Sample(name, names if len(names) > 3 else [], rows)
    filled = [at for at in range(3, table.width) if any(_values(c) for c in table.column(at))]
    found = [table.require(asked, "--tag_column")] if asked else []
    found = found or [at for at in table.find_all(["NamedEntity.value"]) if at in filled] or filled
    if len(found) > 1:
        raise table.choice("tags", found, "--tag_column")
    at = found[0] if found else table.width
    groups = itertools.groupby(rows, lambda row: row.cells[0].split("-")[0])
    return table.name_of(at), [_marked(list(group), at, name) for _, group in groups]


def _marked(rows: list[Row], column: int, name: str) -> Marked:
    words = [_unescaped(row.cells[2]) for row in rows if "." not in row.cells[0]]
    sentence, spans = Sentence(words, [], rows[0].line), dict[str, Span]()
    for row, (start, end) in zip(rows, _characters(rows, sentence)):
        for label, number in _values("".join(row.cells[column : column + 1])):
            key = number or f"{row.cells[0]} {label}"
            earlier = spans.get(key, Span(start, end, label))
            spans[key] = Span(earlier.start, max(end, earlier.end), label)
    checked(sentence.text, place := f"{name}, line {rows[0].line}")
    return Marked(sentence, list(spans.values()), place)


def _characters(rows: list[Row], sentence: Sentence) -> Iterator[tuple[int, int]]:
    """Of each row's word, or part of a word, in the sentence's text."""
    words, shift = zip(sentence.starts, sentence.words), 0
    for row in rows:
        start, end = map(int, row.cells[1].split("-"))
        if "." not in row.cells[0]:
            own, word = next(words)
            shift, end = own - start, start + len(word)
        yield start + shift, end + shift


def _values(cell: str) -> list[tuple[str, str]]:
    return [(_unescaped(x), number) for x, number in _VALUE.findall(cell) if x not in _NO_VALUE]


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text)
