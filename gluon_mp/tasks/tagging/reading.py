"""Sentences from a user's file of any form, one at a time."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Literal

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.flags import CellFlags, TableFlags, listed
from gluon_mp.data.formats import (
    CONLL,
    CSV,
    EXCEL,
    JSON,
    RECORDS,
    TABLES,
    TEXT,
    TSV,
    WEBANNO,
    File,
    Format,
    open_file,
)
from gluon_mp.data.headers import HEADER_WITHIN
from gluon_mp.data.records import Record, as_text
from gluon_mp.data.sample import Row, Sample, is_position
from gluon_mp.data.streaming import is_stream, until
from gluon_mp.data.table import Table
from gluon_mp.data.text import look_ahead
from gluon_mp.tasks.tagging.columns import Columns
from gluon_mp.tasks.tagging.conll import DOCUMENT_MARK, Conll, is_comment
from gluon_mp.tasks.tagging.entities import OUTSIDE, is_prefixed
from gluon_mp.tasks.tagging.records import Keys
from gluon_mp.tasks.tagging.sentences import (
    NO_TAG,
    SENTENCE_NAMES,
    TAG_NAMES,
    TEXT_NAMES,
    WORD_NAMES,
    Choice,
    Sentence,
    Sentences,
    checked,
    has_name,
    split_at_spaces,
)
from gluon_mp.tasks.tagging.spans import with_tags
from gluon_mp.tasks.tagging.webanno import read_webanno

InputFormat = Literal["conll", "jsonl", "text"]
NO_CHOICE, _NO_FLAGS = Choice(), CellFlags()
READABLE = (CONLL, WEBANNO, *TABLES)
_SAMPLE = 2000  # Lines or records, from which a file's layout is found.
_LONGEST_SENTENCE = 300  # Words, that anyone would write.
_STATED = {"conll": CONLL, "jsonl": JSON, "text": TEXT, None: None}
IGNORED = "-100"  # Transformers' tag for a word that is not in the loss.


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
        flags: CellFlags = _NO_FLAGS,
    ) -> None:
        """Unless `tagged`, no tags are read, and plain text is possible too."""
        file = open_file(path, encoding, READABLE, _STATED[form])
        self.name, self.layout, self.width = file.name, "no sentences", 0
        self._wanted = asked, trained, tagged
        self._flags = TableFlags(flags.header, flags.separator, flags.quotes)
        self._tag_names = listed(asked.tag_names or trained.tag_names)
        self._live = not tagged and is_stream(path)  # Its writer may be waiting for an answer.
        if file.format in RECORDS:
            self._sentences = self._from_records(file.records(every=not tagged))
        elif file.format in (CSV, EXCEL) or flags.separator or flags.quotes:
            self._sentences = self._from_table(file)
        elif file.format is WEBANNO:
            feature, marked = read_webanno(file.lines(), self.name, asked.tag)
            self.layout = f"WebAnno TSV, spans in column {feature}"
            plain = [one.sentence for one in marked]
            self._sentences = iter(with_tags(marked, self.name) if tagged else plain)
        else:
            self._sentences = self._from_lines(file, form, known_tags)

    def __iter__(self) -> Iterator[Sentence]:
        for sentence in self._sentences:
            if self._tag_names or IGNORED in sentence.tags:
                sentence = sentence._replace(tags=[self._named(t, sentence) for t in sentence.tags])
            yield sentence

    def _from_records(self, records: Iterator[Record]) -> Iterator[Sentence]:
        first = look_ahead(records, 1 if self._live else _SAMPLE, lambda one: len(str(one.fields)))
        if not first:
            return iter(())
        records, keys = itertools.chain(first, records), list(first[0].fields)

        def as_row(record: Record) -> Row:
            return Row(record.line, [as_text(record.fields.get(key)) for key in keys])

        sample = Sample(self.name, keys, list(map(as_row, first)))
        if has_name(keys, SENTENCE_NAMES) and _has_single_words(sample):
            return self._from_rows("a table", sample, map(as_row, records))
        found = Keys(first, *self._wanted)
        self.layout = f"records, {found.describe()}"
        return found.sentences(records, self.name)

    def _from_table(self, file: File) -> Iterator[Sentence]:
        asked = filter(None, self._wanted[0][:2])
        known = (*WORD_NAMES, *TAG_NAMES, *SENTENCE_NAMES, *asked)
        table = Table(file, self._flags, known=known, every=not self._wanted[2])
        rows = table.rows([0])
        if table.header and not _has_single_words(table, self._wanted[0].word):
            named = ((row.line, dict(zip(table.header, row.cells))) for row in rows if row.cells)
            return self._from_records(Record(self.name, table.unit, *one) for one in named)
        return self._from_rows("a table", table, rows)

    def _from_lines(
        self, file: File, form: InputFormat | None, known_tags: Collection[str]
    ) -> Iterator[Sentence]:
        lines: Iterator[str] = (line.rstrip("\r\n") for line in file.lines())
        sample = [] if form == "text" else self._first_lines(lines, form, known_tags)
        lines, (asked, trained, tagged) = itertools.chain(sample, lines), self._wanted
        header, found = self._flags.header, None if form else _table_format(sample, asked.word)
        if found or header and not (file.format is CONLL or tagged and _has_breaks(sample)):
            pieces = (f"{line}\n" for line in lines)
            return self._from_table(File(file.path, found or file.format, pieces))
        if form is None and not (tagged or asked.word or file.format is CONLL):
            form = _columns_or_text(self.name, sample, known_tags)
        if form == "text":
            self.layout = "plain text, a sentence on each line"
            return (
                Sentence.of_text(checked(line, f"{self.name}, line {at}"), at)
                for at, line in enumerate(lines, 1)
            )
        table = Conll(self.name, sample, 3 if tagged and trained.width != 3 else 2, header)
        kind = "CoNLL-U" if table.is_conllu else "CoNLL"
        return self._from_rows(kind, table, table.rows(lines))

    def _first_lines(
        self, lines: Iterator[str], form: InputFormat | None, known_tags: Collection[str]
    ) -> list[str]:
        """Of a pipe, one sentence: a line of several words, or lines up to a blank one."""
        if not self._live:
            return look_ahead(lines, _SAMPLE, len)

        def is_word(line: str) -> bool:
            cells = line.split()
            if form or "\t" in line or line.startswith(("# ", DOCUMENT_MARK)) or len(cells) < 2:
                return bool(cells)
            return _is_tag(cells[-1], known_tags) or has_name(cells[-1:], TAG_NAMES)

        first = until(lines, lambda x: x.strip() and not x.startswith(DOCUMENT_MARK), _SAMPLE)
        if first and is_word(first[-1]):
            first += until(lines, str.strip, _SAMPLE)  # One word alone may be a sentence.
        if first and is_word(first[-1]):
            first += until(lines, lambda line: not is_word(line), _SAMPLE)
        return first

    def _from_rows(self, kind: str, table: Sample, rows: Iterable[Row]) -> Iterator[Sentence]:
        columns = Columns(table, *self._wanted, conllu=kind == "CoNLL-U")
        self.layout, self.width = f"{kind}, {columns.describe()}", table.width
        return columns.sentences(rows)

    def _named(self, tag: str, sentence: Sentence) -> str:
        if not (self._tag_names and is_position(tag)):
            return NO_TAG if tag == IGNORED else tag
        if int(tag) >= len(self._tag_names):
            raise UserError(
                f"{self.name}, line {sentence.line} has the tag {tag}, and --tag_names names only "
                f"0 to {len(self._tag_names) - 1}."
            )
        return self._tag_names[int(tag)]


def read_sentences(
    path: Path,
    encoding: str,
    asked: Choice,
    trained: Choice = NO_CHOICE,
    *,
    need_tags: bool = True,
    flags: CellFlags = _NO_FLAGS,
) -> Sentences:
    """All that have words."""
    file = SentenceFile(path, encoding, asked, trained, tagged=True, flags=flags)
    found = Sentences(file.name, file.layout, [row for row in file if row.words], file.width)
    if not found.rows:
        raise UserError(f"{file.name} has no sentences.")
    if len(found.rows) == 1 and found.width and len(found.rows[0].words) > _LONGEST_SENTENCE:
        log.warning(f"{file.name} has no blank line between its words, so it is one sentence.")
    if need_tags and not found.are_tagged:
        raise UserError(
            f"{file.name} has no tags (it was read as {file.layout}). Put a tab and a tag after "
            "each word, or name the column or key of the tags or spans with --tag_column."
        )
    return found


def _table_format(first: list[str], asked: str | None) -> Format | None:
    """If the header is that of a CSV by another name, or stands above texts or lists."""
    head = [line for line in first[:HEADER_WITHIN] if line.strip()]
    named = [asked] if asked and not is_position(asked) else []
    for at, line in enumerate(head[:-1], 1):
        cells = re.split("[,;|\t]", line)
        if len(cells) > 1 and has_name(cells, (*WORD_NAMES, *named)):
            is_tagged = has_name(cells, TAG_NAMES)
            if "\t" not in line:
                return CSV if is_tagged else None
            has_spaces = any("\t" in x and x.count(" ") > 1 and x[0] != "#" for x in head[at:])
            has_texts = has_spaces and has_name(cells, (*TEXT_NAMES, *named))
            return TSV if has_texts or is_tagged and re.search(r'\t"?\[.*\]', head[at]) else None
    return None


def _has_single_words(table: Sample, asked: str | None = None) -> bool:
    """In each row, and not a sentence."""
    at = next(iter(table.find_all([asked] if asked else WORD_NAMES)), None)
    if at is None:
        return not any(map(table.holds_lists, range(table.width)))
    tags = table.find_all(TAG_NAMES)
    if any(map(table.holds_lists, [at, *tags])):
        return False
    if has_name(table.header[at : at + 1], TEXT_NAMES):
        return bool(tags) and table.mean_words(tags[0]) <= 1 and table.mean_words(at) < 1.5
    return table.mean_words(at) < 1.5


def _has_breaks(lines: list[str]) -> bool:
    return "" in map(str.strip, "\n".join(lines).strip().split("\n"))


def _is_tag(cell: str, known: Collection[str]) -> bool:
    """A full stop is a tag of some sets, and ends a sentence too."""
    is_known = cell in known and cell[0].isalpha()
    return is_known or cell == OUTSIDE or len(cell) > 1 and is_prefixed(cell)


def _columns_or_text(name: str, sample: list[str], known_tags: Collection[str]) -> InputFormat:
    """Whether a line is a word or a sentence."""
    lines = [line.strip() for line in sample if line.strip() and not is_comment(line)]
    rows = [line.split() for line in lines]
    widths = set(map(len, rows))
    has_breaks = _has_breaks(sample)

    def most(found: Iterable[bool]) -> bool:
        return 2 * sum(found) > len(lines)

    def ambiguous(cause: str) -> UserError:
        return UserError(
            f"{name} {cause}. Give --input_format conll if a line is a word, or --input_format "
            "text if it is a sentence. For a column of texts, give --word_column."
        )

    if any(line.startswith(DOCUMENT_MARK) for line in lines):
        return "conll"
    if most(len(row) > 1 and _is_tag(row[-1], known_tags) for row in rows):
        return "conll"
    if most("\t" in line for line in lines):
        if most(len(row) > 2 * line.count("\t") + 1 for row, line in zip(rows, lines)):
            raise ambiguous("has tabs, as columns do, and spaces, as sentences do")
        return "conll"
    if widths == {1} and len(rows) > 1 and not most(len(split_at_spaces(x)) > 3 for x in lines):
        if not has_breaks and sample[-1].strip():
            raise ambiguous("has one word on each line, and no blank line")
        return "conll"
    if len(widths) == 1 and widths != {1} and has_breaks and len(rows) > 5:
        raise ambiguous(f"has blank lines, and {max(widths)} words on every other line")
    return "text"
