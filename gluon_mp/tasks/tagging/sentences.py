"""Words with their tags, and the names under which files keep them."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import regex

from gluon_mp.base.errors import UserError
from gluon_mp.data.cache import digest
from gluon_mp.data.sample import column_name

WORD_NAMES = ("tokens", "words", "token", "word", "form", "text", "sentence")
TEXT_NAMES = ("text", "sentence", "data")  # The last is older doccano's.
TAG_NAMES = (
    *("tags", "ner_tags", "labels", "tag", "label", "ner", "ner_tag", "entity", "bio", "iob"),
    *("upos", "pos_tags", "pos"),
)
SENTENCE_NAMES = (
    *("sentence #", "sentence", "sentence_id", "sentence_idx", "sentence_no", "sentence_number"),
    *("sent", "sent_id", "sent_idx"),
)
COLUMN_NAMES = (*WORD_NAMES, *TAG_NAMES, *SENTENCE_NAMES)
MAX_SENTENCE = 1_000_000  # Characters.
NO_TAG = ""  # Of a word that is neither learnt nor scored.
WHOLE_TEXT = "For a label of the whole text, use finetune_bert."
_UNSPACED = "\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff65\U00020000-\U0003ffff"
_APART = rf"\p{{P}}\p{{S}}{_UNSPACED}"
_WORD = regex.compile(rf"(?=[{_APART}])\X|[^\s\x1c-\x1f\u200b{_APART}]+")
_PLACEHOLDERS = {NO_TAG, "_", "-", "?", "-1", "-100"}  # In a test set, where the tags would be.


class Sentence(NamedTuple):
    words: list[str]
    tags: list[str]  # Empty if the file has none.
    line: int  # Where it starts.
    raw: str | None = None  # The text, if the words were cut from one.
    kept: Sequence[str | list[str]] = ()  # Its cells of --keep_columns, or its words' cells.

    @classmethod
    def of_text(cls, text: str, line: int) -> "Sentence":
        """Cut as BERT's tokenizer cuts: at spaces, with punctuation apart, and CJK by character.

        >>> Sentence.of_text('"Tim Cook" didn\\'t 在IBM工作', 1).words
        ['"', 'Tim', 'Cook', '"', 'didn', "'", 't', '在', 'IBM', '工', '作']
        """
        return cls(_WORD.findall(text), [], line, text)

    @property
    def text(self) -> str:
        return " ".join(self.words) if self.raw is None else self.raw

    @property
    def starts(self) -> list[int]:
        """Of the words in the text."""
        if self.raw is None:
            return list(itertools.accumulate((len(x) + 1 for x in self.words), initial=0))[:-1]
        return [word.start() for word in _WORD.finditer(self.raw)]


class Choice(NamedTuple):
    """What the flags say about a file. A model keeps that of its training file."""

    word: str | None = None
    tag: str | None = None
    tag_names: str | None = None
    width: int = 0  # The training file's columns, without which a position means nothing.
    scheme: str | None = None


@dataclass(frozen=True)
class Sentences:
    name: str
    layout: str  # How the file was understood.
    rows: list[Sentence]
    width: int = 0

    @property
    def are_tagged(self) -> bool:
        return any(not set(row.tags) <= _PLACEHOLDERS for row in self.rows)

    def tag_counts(self) -> Counter[str]:
        return Counter(tag for row in self.rows for tag in row.tags if tag != NO_TAG)

    def digest(self) -> str:
        """Of the rows, so that a file saved in another way is still the same data."""
        return digest([(row.words, row.tags) for row in self.rows])

    def summary(self) -> str:
        words = sum(len(row.words) for row in self.rows)
        return f"{self.name}: {len(self.rows):,} sentences, {words:,} words ({self.layout})."


def checked(text: str, place: str) -> str:
    if len(text) > MAX_SENTENCE:
        raise too_long(place)
    return text


def too_long(place: str) -> UserError:
    return UserError(
        f"{place} starts a sentence of over {MAX_SENTENCE:,} characters, which is the limit. Split "
        "it. In a file with a word on each line, put a blank line after each sentence."
    )


def with_a_tag_each(sentence: Sentence, place: str, columns: tuple[str, str]) -> Sentence:
    words, tags = len(sentence.words), sum(map(bool, sentence.tags))
    if not words == tags == len(sentence.tags):
        raise UserError(
            f"{place} has {words} words in {columns[0]} and {tags} tags in {columns[1]}. Give each "
            f"word one tag. {WHOLE_TEXT}"
        )
    return sentence


def has_name(cells: Iterable[str], names: Sequence[str]) -> bool:
    return not set(map(column_name, names)).isdisjoint(map(column_name, cells))


def split_at_spaces(text: str) -> list[str]:
    """Of words that have a tag each. Chinese or Japanese with no space is split into characters.

    >>> split_at_spaces("Ada lives here."), split_at_spaces("我在IBM工作")
    (['Ada', 'lives', 'here.'], ['我', '在', 'IBM', '工', '作'])
    """
    words = text.split()
    return re.findall(f"[{_UNSPACED}]|[^{_UNSPACED}]+", words[0]) if len(words) == 1 else words
