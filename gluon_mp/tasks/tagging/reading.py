"""Sentences from a user's file of any form, one at a time."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.flags import CellFlags, TableFlags, listed
from gluon_mp.data.formats import CONLL, JSON, RECORDS, TABLES, TEXT, TSV, WEBANNO, File, open_file
from gluon_mp.data.formulas import unguarded
from gluon_mp.data.keyed import Keyed, first_records, with_columns
from gluon_mp.data.records import Record
from gluon_mp.data.sample import Row, Sample, is_position
from gluon_mp.data.streaming import is_stream
from gluon_mp.data.table import Table
from gluon_mp.data.text import ending
from gluon_mp.tasks.tagging.columns import Columns
from gluon_mp.tasks.tagging.conll import Conll
from gluon_mp.tasks.tagging.entities import OUTSIDE, is_prefixed
from gluon_mp.tasks.tagging.lines import first_lines, format_of_lines
from gluon_mp.tasks.tagging.records import Keys
from gluon_mp.tasks.tagging.sentences import (
    COLUMN_NAMES,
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
)
from gluon_mp.tasks.tagging.spans import with_tags
from gluon_mp.tasks.tagging.webanno import read_webanno

InputFormat = Literal["conll", "jsonl", "text"]
NO_CHOICE, _NO_FLAGS = Choice(), CellFlags()
READABLE = (CONLL, WEBANNO, *TABLES)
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
        keep: Sequence[str] = (),
    ) -> None:
        """Unless `tagged`, no tags are read, plain text is possible, and columns to `keep` are."""
        file = open_file(path, encoding, READABLE, _STATED[form])
        self.name, self.layout, self.width = file.name, "no sentences", 0
        self.left_out, self._wanted, self._keep = file.left_out, (asked, trained, tagged), keep
        self._known = [*COLUMN_NAMES, *filter(None, asked[:2]), *keep]
        self._tag_names = listed(asked.tag_names or trained.tag_names)
        self._is_io = (asked.scheme or trained.scheme) == "io"
        self._live = not tagged and is_stream(path)  # Its writer may be waiting for an answer.
        sample: list[str] = []
        if file.format in (TEXT, TSV, CONLL) and form != "text":
            lines = file.lines()
            sample = first_lines(lines, self._live, form == "conll", known_tags)
            file = file._replace(fragments=itertools.chain(sample, lines))
            if not form:
                found = format_of_lines(file, sample, flags, asked, keep, tagged, known_tags)
                file = file._replace(format=found)
        self._sentences = self._read(file, sample, flags)

    def __iter__(self) -> Iterator[Sentence]:
        for sentence in self._sentences:
            if self._tag_names or IGNORED in sentence.tags:
                sentence = sentence._replace(tags=[self._named(t, sentence) for t in sentence.tags])
            if self._is_io:
                sentence = sentence._replace(tags=list(map(_inside, sentence.tags)))
            yield sentence

    def _read(self, file: File, sample: list[str], flags: CellFlags) -> Iterator[Sentence]:
        asked, trained, tagged = self._wanted
        if file.format in RECORDS:
            return self._from_records(file.records(every=not tagged))
        if self._keep and file.format in (TEXT, WEBANNO):
            raise UserError(f"{self.name} is {file.format.name}, with no --keep_columns to copy.")
        lines = (line.rstrip("\r\n") for line in file.lines())
        if file.format is TEXT:
            self.layout = "plain text, a sentence on each line"
            return (
                Sentence.of_text(checked(line, f"{self.name}, line {at}"), at)
                for at, line in enumerate(lines, 1)
            )
        if file.format is WEBANNO:
            feature, marked = read_webanno(lines, self.name, asked.tag)
            self.layout = f"WebAnno TSV, spans in column {feature}"
            return iter(with_tags(marked, self.name) if tagged else [x.sentence for x in marked])
        if file.format is CONLL:
            first = [line.rstrip("\r\n") for line in sample]
            conll = Conll(self.name, first, 3 if tagged and trained.width != 3 else 2, flags.header)
            kind = "CoNLL-U" if conll.is_conllu else "CoNLL"
            rows, is_tsv = conll.rows(lines), ending(file.path) == ".tsv"
            return self._from_rows(kind, conll, unguarded(rows, conll.sample) if is_tsv else rows)
        cells = TableFlags(flags.header, flags.separator, flags.quotes)
        table = Table(file, cells, known=self._known, every=not tagged)
        if table.header and not _has_single_words(table, asked.word):
            return self._from_records(table.records())
        return self._from_rows("a table", table, table.rows([0]))

    def _from_records(self, records: Iterator[Record]) -> Iterator[Sentence]:
        if not (first := first_records(records, self._live)):
            return iter(())
        records = itertools.chain(first, records)
        if has_name(first[0].fields, SENTENCE_NAMES):
            table = Keyed(self.name, first, self._known)
            if _has_single_words(table):
                return self._from_rows("a table", table, map(table.row, records))
        keys = Keys(first, *self._wanted)
        self.layout = f"records, {keys.describe()}"
        return keys.sentences(with_columns(records, self.name, self._keep, self._live), self.name)

    def _from_rows(self, kind: str, table: Sample, rows: Iterable[Row]) -> Iterator[Sentence]:
        columns = Columns(table, *self._wanted, conllu=kind == "CoNLL-U")
        self.layout, self.width = f"{kind}, {columns.describe()}", table.width
        return columns.sentences(rows, [table.require(x, "--keep_columns") for x in self._keep])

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


def _inside(tag: str) -> str:
    """In IOB1, where an I that continues nothing starts an entity."""
    is_type = any(map(str.isalpha, tag)) and tag.upper() != OUTSIDE and not is_prefixed(tag)
    return f"I-{tag}" if is_type else tag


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
