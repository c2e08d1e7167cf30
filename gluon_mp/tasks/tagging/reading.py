"""Sentences from a user's file, one at a time: CoNLL, CoNLL-U, JSON records or plain text."""

import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.flags import listed
from gluon_mp.data.records import is_json, parse_records, read_records
from gluon_mp.data.rows import look_ahead
from gluon_mp.data.sources import parquet_records
from gluon_mp.data.text import ending, input_name, read_lines
from gluon_mp.tasks.tagging.columns import DOCUMENT_MARK, Columns, is_comment
from gluon_mp.tasks.tagging.entities import OUTSIDE, is_prefixed
from gluon_mp.tasks.tagging.records import Keys
from gluon_mp.tasks.tagging.sentences import Choice, Sentence, Sentences, split_words

InputFormat = Literal["conll", "jsonl", "text"]
NO_CHOICE = Choice()
_SAMPLE = 2000  # Lines, from which a file's layout is found.
_LONGEST_SENTENCE = 300  # Words, that anyone would write.
_STARTS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"\w+"\s*:')


class SentenceFile:
    """Can be iterated once. `layout` says how the file was understood."""

    def __init__(
        self,
        path: Path,
        encoding: str,
        asked: Choice,
        trained: Choice,
        *,
        tagged: bool,
        form: InputFormat | None = None,
        known_tags: Collection[str] = (),
    ) -> None:
        """Unless `tagged`, no tags are read, and plain text is possible too."""
        self.name, self.layout, self.width = input_name(path), "no sentences", 0
        self._wanted = asked, trained, tagged
        self._tag_names = listed(asked.tag_names or trained.tag_names)
        if ending(path) == ".parquet":
            self._sentences = self._from_records(parquet_records(path))
        elif form == "jsonl" or form is None and is_json(path):
            self._sentences = self._from_records(read_records(path, encoding))
        elif ending(path) in (".csv", ".xlsx", ".xls") and form is None:
            raise UserError(
                f"{path} is a table. Give CoNLL (on each line a word, a tab and its tag, and a "
                "blank line after each sentence), CoNLL-U, or JSONL with lists of words and tags."
            )
        else:
            self._sentences = self._from_lines(path, encoding, form, known_tags)

    def __iter__(self) -> Iterator[Sentence]:
        for sentence in self._sentences:
            if self._tag_names:
                sentence = sentence._replace(tags=[self._named(t, sentence) for t in sentence.tags])
            yield sentence

    def _from_records(self, records: Iterable[tuple[int, dict[str, Any]]]) -> Iterator[Sentence]:
        records = iter(records)
        if (first := next(records, None)) is None:
            return iter(())
        keys = Keys(self.name, first[1], *self._wanted)
        self.layout = keys.describe()
        return itertools.starmap(keys.sentence, itertools.chain([first], records))

    def _from_lines(
        self, path: Path, encoding: str, form: InputFormat | None, known_tags: Collection[str]
    ) -> Iterator[Sentence]:
        lines: Iterator[str] = read_lines(path, encoding)
        sample = look_ahead(lines, _SAMPLE, len)
        lines, (asked, _, tagged) = itertools.chain(sample, lines), self._wanted
        if form is None and _STARTS_JSON.match("".join(sample[:5])):
            ended = (f"{line}\n" for line in lines)
            return self._from_records(parse_records(ended, self.name, json.JSONDecoder()))
        if form is None and not (tagged or asked.word or "conll" in ending(path)):
            form = _columns_or_text(self.name, sample, known_tags)
        if form == "text":
            self.layout = "plain text, a sentence on each line"
            return (Sentence(split_words(line), [], at) for at, line in enumerate(lines, 1))
        columns = Columns(self.name, sample, *self._wanted)
        self.layout, self.width = columns.describe(), columns.width
        return columns.sentences(lines)

    def _named(self, tag: str, sentence: Sentence) -> str:
        if not re.fullmatch("[0-9]{1,9}", tag):
            return tag
        if int(tag) >= len(self._tag_names):
            raise UserError(
                f"{self.name}, line {sentence.line} has the tag {tag}, and --tag_names names only "
                f"0 to {len(self._tag_names) - 1}."
            )
        return self._tag_names[int(tag)]


def read_sentences(
    path: Path, encoding: str, asked: Choice, trained: Choice = NO_CHOICE, *, need_tags: bool = True
) -> Sentences:
    """All that have words."""
    file = SentenceFile(path, encoding, asked, trained, tagged=True)
    found = Sentences(file.name, file.layout, [row for row in file if row.words], file.width)
    if not found.rows:
        raise UserError(f"{file.name} has no sentences.")
    if len(found.rows) == 1 and found.width and len(found.rows[0].words) > _LONGEST_SENTENCE:
        log.warning(f"{file.name} has no blank line between its words, so it is one sentence.")
    if need_tags and not found.are_tagged:
        raise UserError(
            f"{file.name} has no tags (it was read as {file.layout}). Put a tab and a tag after "
            "each word, or name the tags' column or key with --tag_column."
        )
    return found


def _columns_or_text(name: str, sample: list[str], known_tags: Collection[str]) -> InputFormat:
    """Whether a line is a word or a sentence."""
    lines = [line.strip() for line in sample if line.strip() and not is_comment(line)]
    rows = [line.split() for line in lines]
    widths = set(map(len, rows))
    has_breaks = "" in map(str.strip, "\n".join(sample).strip().split("\n"))

    def most(found: Iterable[bool]) -> bool:
        return 2 * sum(found) > len(lines)

    def is_tag(cell: str) -> bool:  # A full stop is a tag of some sets, and ends a sentence too.
        is_known = cell in known_tags and cell[0].isalpha()
        return is_known or cell == OUTSIDE or len(cell) > 1 and is_prefixed(cell)

    def ambiguous(cause: str) -> UserError:
        return UserError(
            f"{name} {cause}. Give --input_format conll if a line is a word, or --input_format "
            "text if it is a sentence."
        )

    if any(line.startswith(DOCUMENT_MARK) for line in lines):
        return "conll"
    if most(len(row) > 1 and is_tag(row[-1]) for row in rows):
        return "conll"
    if most("\t" in line for line in lines):
        if most(len(row) > 2 * line.count("\t") + 1 for row, line in zip(rows, lines)):
            raise ambiguous("has tabs, as columns do, and spaces, as sentences do")
        return "conll"
    if widths == {1} and len(rows) > 1 and not most(len(split_words(line)) > 3 for line in lines):
        if not has_breaks and sample[-1].strip():
            raise ambiguous("has one word on each line, and no blank line")
        return "conll"
    if len(widths) == 1 and widths != {1} and has_breaks and len(rows) > 5:
        raise ambiguous(f"has blank lines, and {max(widths)} words on every other line")
    return "text"
