"""Tables with a word or a text in each row: which columns are the words, tags and sentences."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from gluon_mp.base.errors import UserError
from gluon_mp.data.sample import Row, Sample, are_ids, is_position
from gluon_mp.tasks.tagging.conll import Conll, counts_words
from gluon_mp.tasks.tagging.entities import OUTSIDE, is_entity_tag, marks_entities
from gluon_mp.tasks.tagging.sentences import (
    MAX_SENTENCE,
    SENTENCE_NAMES,
    TAG_NAMES,
    WORD_NAMES,
    Choice,
    Sentence,
    checked,
    split_at_spaces,
    too_long,
    with_a_tag_each,
)

_JOINED = re.compile(r"\S+[|/_](O|[BI]-\S+)|\S+[|/][A-Z$]{1,6}")  # A word with its tag.


class Columns:
    def __init__(
        self, table: Sample, asked: Choice, trained: Choice, tagged: bool, *, conllu: bool = False
    ) -> None:
        """Unless `tagged`, only words are read."""
        self._table, width = table, table.width
        # A file to predict may be the training file's layout without its tags.
        word = asked.word or self._if_here(trained.word, trained.width - width in (0, 1))
        tag = asked.tag or self._if_here(trained.tag, trained.width == width)
        self._tag = self._find("--tag_column", tag, TAG_NAMES) if tagged else None
        found = self._find("--word_column", word, WORD_NAMES)
        self._word = self._likely_words(tagged and trained.width != 3) if found is None else found
        least = 3 if isinstance(table, Conll) else 1.5  # A Vietnamese word may have spaces.
        prose = [at for at in range(width) if not tagged and table.mean_words(at) >= least]
        prose = [at for at in prose if not self._tags_each_word(at)]
        if found is None and prose and prose != [self._word]:
            raise table.choice("text", sorted({self._word, *prose}), "--word_column")
        rest = [at for at in range(width) if at not in (self._word, self._tag)]
        self._named = [at for at in table.find_all(SENTENCE_NAMES) if at in rest]
        # The last of two columns is the tags, and after numbered words come their heads' numbers.
        is_pair = self._tag is None and len(rest) < 2
        spare = rest[: self._word] if is_pair or counts_words(table.column(0)) else rest
        self._marks = self._named or [at for at in spare if _marks_sentences(table.column(at))]
        if self._named:  # Each document may number its sentences from 0.
            self._marks = self._named + table.find_all(("doc_id", "document_id", "doc"))
        if tagged and self._tag is None:
            tags = [at for at in rest if at > self._word or _holds_tags(table.column(at))]
            tags = list(filter(self._tags_each_word, rest)) or tags
            self._tag = next((at for at in tags[::-1] if at not in self._marks), None)
        if self._tag == self._word:
            raise UserError(f"--word_column and --tag_column are one column of {table.name}.")
        self._are_texts = self._word in prose
        self._are_lists = not self._are_texts and any(map(self._tags_each_word, range(width)))
        self._are_lists &= self._tag is None or self._tags_each_word(self._tag)
        if self._are_lists or self._are_texts:
            return
        if width > 1 and not any(
            row.cells[self._word] for row in table.sample if row.cells[self._word :]
        ):
            raise UserError(f"Column {self._word} of {table.name} has no words. See --word_column.")
        if word is None:
            self._doubt_words(self._word)
        if self._tag is not None and tag is None and not conllu:
            self._doubt_tags(self._tag)

    def describe(self) -> str:
        def column(at: int) -> str:
            return f"column {at}" + "".join(f" ({x})" for x in self._table.header[at : at + 1])

        if self._are_texts:
            return f"texts in {column(self._word)}"
        tags = "no tags" if self._tag is None else f"tags in {column(self._tag)}"
        if self._are_lists:
            return f"a sentence in each row, words in {column(self._word)}, {tags}"
        marks = "".join(f", sentences by {column(at)}" for at in self._marks)
        return f"words in {column(self._word)}, {tags}{marks}"

    def sentences(self, rows: Iterable[Row], kept: Sequence[int]) -> Iterator[Sentence]:
        if self._are_texts or self._are_lists:
            return (self._of_row(row, kept) for row in rows if row.cells or self._are_texts)
        return (self._of_words(own, kept) for own in self._grouped(rows))

    def _of_row(self, row: Row, kept: Sequence[int]) -> Sentence:
        cells, place = row.cells or [""] * self._table.width, f"{self._table.name}, line {row.line}"
        text, copies = checked(cells[self._word], place), [cells[at] for at in kept]
        if self._are_texts:
            return Sentence.of_text(text, row.line)._replace(kept=copies)
        sentence = Sentence(split_at_spaces(text), [], row.line, kept=copies)
        if self._tag is None:
            return sentence
        columns = f"column {self._word}", f"column {self._tag}"
        return with_a_tag_each(sentence._replace(tags=cells[self._tag].split()), place, columns)

    def _grouped(self, rows: Iterable[Row]) -> Iterator[list[Row]]:
        """A sentence ends where its number changes or, if no column is named for it, at a gap."""
        own: list[Row] = []
        marks, size = [""] * len(self._marks), 0
        for row in rows:
            if row.cells:  # The number may stand on a sentence's first row alone.
                now = [row.cells[at].strip() or mark for at, mark in zip(self._marks, marks)]
                ends, marks = now != marks, now
            if own and (ends if row.cells else not self._named):
                yield own
                own, size = [], 0
            if row.cells:
                own.append(row)
                if (size := size + len(row.cells[self._word]) + 1) > MAX_SENTENCE + 1:
                    raise too_long(f"{self._table.name}, line {own[0].line}")
        if own:
            yield own

    def _of_words(self, rows: list[Row], kept: Sequence[int]) -> Sentence:
        tags = [] if self._tag is None else [row.cells[self._tag].strip() for row in rows]
        if "" in tags and any(self._table.column(self._tag or 0)):
            raise UserError(f"{self._table.name}, line {rows[tags.index('')].line} has no tag.")
        words, first = [row.cells[self._word] for row in rows], rows[0]
        copies = [first.cells[n] if n in self._marks else [x.cells[n] for x in rows] for n in kept]
        return Sentence(words, tags, first.line, kept=copies)

    def _tags_each_word(self, at: int) -> bool:
        """Whether a column has as many tags in a cell as there are words in the words' cell."""
        if at == self._word or self._table.mean_words(at) <= 1:
            return False
        pairs = list(zip(*map(self._table.column, (self._word, at))))
        tags = " ".join(self._table.column(at)).split()
        fits = sum(len(split_at_spaces(words)) == len(own.split()) > 1 for words, own in pairs)
        return 2 * fits >= len(pairs) and (self._tag == at or _holds_tags(tags))

    def _if_here(self, column: str | None, is_alike: bool) -> str | None:
        """A name applies to any file that has it, and a position only to a file that is alike."""
        if column and is_position(column.removeprefix("-")):
            width = self._table.width
            return column if is_alike and -width <= int(column) < width else None
        return column if column and self._table.find(column) is not None else None

    def _find(self, flag: str, asked: str | None, usual: tuple[str, ...]) -> int | None:
        if asked is None:
            return next(iter(self._table.find_all(usual)), None)
        if asked.startswith("-") and is_position(asked[1:]):
            asked = str(self._table.width - int(asked[1:]))
        return self._table.require(asked, flag)

    def _likely_words(self, needs_tags: bool) -> int:
        """The first column that holds no numbers, names of sentences or documents, or tags."""

        def holds_words(at: int) -> bool:
            cells = self._table.column(at)
            if at == self._tag or _holds_tags(cells):
                return False
            if needs_tags and self._table.width == 2:
                return True
            keys = len(cells) > 3 and are_ids(cells) or all(x[-1:].isdigit() for x in cells)
            repeats = 2 * sum(a == b for a, b in itertools.pairwise(cells)) > len(cells)
            return not (keys or repeats or _marks_sentences(cells))

        return next(filter(holds_words, range(self._table.width)), 0)

    def _doubt_words(self, at: int) -> None:
        name, words = self._table.name, self._table.column(at)
        items = " ".join(words).split()
        if sum(bool(_JOINED.fullmatch(item)) for item in items) > 0.9 * len(items):
            raise UserError(
                f"{name} has each tag joined to its word, as in {items[0][:40]!r}. Give each word "
                "a line with a tab before its tag, and each sentence a blank line after it."
            )
        if self._table.mean_words(at) > 3:
            raise UserError(
                f"{name} has whole texts in column {at}, and a tagger needs a word on each line, "
                "or spans. For a label per text, use finetune_bert. If they are words, give "
                f"--word_column {at}."
            )
        numbers = sum(map(str.isdigit, words)) > 0.9 * len(words)
        if self._table.width > 1 and len(words) > 3 and numbers:
            raise UserError(
                f"{name} has only numbers in column {at}, as ids would be. Name the words' column "
                "with --word_column."
            )

    def _doubt_tags(self, at: int) -> None:
        table = self._table
        first, *rest = table.column(at)
        if (
            isinstance(table, Conll)
            and not (table.header or table.is_header_stated)
            and _is_name(first, rest)
        ):
            raise UserError(
                f"{table.name}, line {table.sample[0].line} may be a header, as {first[:40]!r} is "
                "not like the tags below it. Remove the line, or give --header yes or --header no."
            )
        others = [n for n in range(table.width) if n != self._word]
        entities = [n for n in others if _holds_tags(table.column(n)) or _has_entities(table, n)]
        # CoNLL-2003 has chunks before its entities, and numbered files add notes after them.
        is_doubtful = self._word and not table.header and len(entities) > 1
        if entities and (at not in entities or is_doubtful):
            raise table.choice("tags", sorted({at, *entities}), "--tag_column")


def _has_entities(table: Sample, at: int) -> bool:
    counts = Counter(table.column(at))
    return marks_entities(counts) or 2 * counts[OUTSIDE] >= counts.total() > 1


def _is_name(first: str, tags: list[str]) -> bool:
    return first.isalpha() and first not in tags and not _holds_tags([first]) and _holds_tags(tags)


def _holds_tags(cells: list[str]) -> bool:
    tags = sum(is_entity_tag(cell.partition(" ")[0]) for cell in cells)
    return tags > 0.9 * len(cells)


def _marks_sentences(cells: list[str]) -> bool:
    """Numbers or keys such as `s12`, each on rows that follow one another or on the first."""
    runs = [key for key, _ in itertools.groupby(filter(None, cells))]
    if not cells[0] or len(runs) == len(cells) or len(set(runs)) < len(runs):
        return False
    if all(map(is_position, runs)):
        return runs == sorted(runs, key=int)
    return all(re.search(r"\d", key) for key in runs)
