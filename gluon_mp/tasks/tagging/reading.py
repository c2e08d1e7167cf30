"""Sentences from a user's file, one at a time: CoNLL, CoNLL-U, JSON records or plain text."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Literal

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.flags import listed
from gluon_mp.data.formats import CONLL, JSON, RECORDS, TEXT, TSV, File, open_file
from gluon_mp.data.records import Record
from gluon_mp.data.sample import is_position
from gluon_mp.data.text import look_ahead
from gluon_mp.tasks.tagging.columns import DOCUMENT_MARK, Columns, is_comment
from gluon_mp.tasks.tagging.entities import OUTSIDE, is_prefixed
from gluon_mp.tasks.tagging.sentences import (
    TAG_NAMES,
    WORD_NAMES,
    Choice,
    Sentence,
    Sentences,
    split_words,
)

InputFormat = Literal["conll", "jsonl", "text"]
NO_CHOICE = Choice()
_SAMPLE = 2000  # Lines, from which a file's layout is found.
_LONGEST_SENTENCE = 300  # Words, that anyone would write.
_STATED = {"conll": CONLL, "jsonl": JSON, "text": TEXT, None: None}
_WHOLE_TEXT = "For a label of the whole text, use finetune_bert."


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
        file = open_file(path, encoding, (CONLL, TSV, *RECORDS, TEXT), _STATED[form])
        self.name, self.layout, self.width = file.name, "no sentences", 0
        self._wanted = asked, trained, tagged
        self._tag_names = listed(asked.tag_names or trained.tag_names)
        if file.format in RECORDS:
            self._sentences = self._from_records(file.records())
        else:
            self._sentences = self._from_lines(file, form, known_tags)

    def __iter__(self) -> Iterator[Sentence]:
        for sentence in self._sentences:
            if self._tag_names:
                sentence = sentence._replace(tags=[self._named(t, sentence) for t in sentence.tags])
            yield sentence

    def _from_records(self, records: Iterator[Record]) -> Iterator[Sentence]:
        """The first one says which keys are the words and the tags."""
        (asked, trained, tagged), first = self._wanted, next(records, None)
        if first is None:
            return iter(())
        word = asked.word or _usual_key(first, trained.word, WORD_NAMES) or WORD_NAMES[0]
        tag = (asked.tag or _usual_key(first, trained.tag, TAG_NAMES)) if tagged else None
        count = len(_items(first, word, "--word_column"))
        lists = [k for k, v in first.fields.items() if isinstance(v, list) and len(v) == count]
        if tag and not (asked.tag or trained.tag) and (others := sorted({*lists} - {word, tag})):
            log.warning(
                f"{self.name}: {tag} is taken as the tags, and not {' or '.join(others)}. To "
                "choose, give --tag_column."
            )
        self.layout = f"records, words in {word}, {f'tags in {tag}' if tag else 'no tags'}"
        return (_sentence(record, word, tag) for record in itertools.chain([first], records))

    def _from_lines(
        self, file: File, form: InputFormat | None, known_tags: Collection[str]
    ) -> Iterator[Sentence]:
        lines: Iterator[str] = (line.rstrip("\r\n") for line in file.lines())
        sample = look_ahead(lines, _SAMPLE, len)
        lines, (asked, _, tagged) = itertools.chain(sample, lines), self._wanted
        if form is None and not (tagged or asked.word or file.format is CONLL):
            form = _columns_or_text(self.name, sample, known_tags)
        if form == "text":
            self.layout = "plain text, a sentence on each line"
            return (Sentence(split_words(line), [], at) for at, line in enumerate(lines, 1))
        columns = Columns(self.name, sample, *self._wanted)
        self.layout, self.width = columns.describe(), columns.width
        return columns.sentences(lines)

    def _named(self, tag: str, sentence: Sentence) -> str:
        if not is_position(tag):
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


def _usual_key(first: Record, trained: str | None, usual: tuple[str, ...]) -> str | None:
    present = list(filter(None, map(first.key, (trained or "", *usual))))
    return next((key for key in present if isinstance(first.get(key), list)), [*present, None][0])


def _sentence(record: Record, word: str, tag: str | None) -> Sentence:
    words = _items(record, word, "--word_column")
    tags = [one.strip() for one in _items(record, tag, "--tag_column")] if tag else []
    if tag and (len(tags) != len(words) or "" in tags):
        raise UserError(
            f"{record.place} has {len(words)} words in {word} and {sum(map(bool, tags))} tags in "
            f"{tag}. Give each word one tag. {_WHOLE_TEXT}"
        )
    return Sentence(words, tags, record.line)


def _items(record: Record, key: str, flag: str) -> list[str]:
    cure = f"It must be a list with a string for each word; see {flag}. {_WHOLE_TEXT}"
    value = record.require(key, str | list | None, cure) or []
    if isinstance(value, str):
        return split_words(value) if flag == "--word_column" else value.split()
    if not all(isinstance(item, str | int) for item in value):
        raise record.wrong(key, value, cure)
    return list(map(str, value))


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
