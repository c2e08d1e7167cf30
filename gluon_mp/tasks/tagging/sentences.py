"""Words with their tags, and the names under which files keep them."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from gluon_mp.data.cache import digest

WORD_NAMES = ("tokens", "words", "token", "word", "form", "text", "sentence")
TAG_NAMES = ("tags", "ner_tags", "labels", "tag", "label", "ner", "upos", "pos_tags", "pos")
_UNSPACED = "\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff65\U00020000-\U0003ffff"
_PLACEHOLDERS = {"_", "-", "?", "-1", "-100"}  # What test sets have where the tags would be.


class Sentence(NamedTuple):
    words: list[str]
    tags: list[str]  # Empty if the file has none.
    line: int  # Where it starts.


class Choice(NamedTuple):
    """What the flags say about a file. A model keeps that of its training file."""

    word: str | None = None
    tag: str | None = None
    tag_names: str | None = None
    width: int = 0  # The training file's columns, without which a position means nothing.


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
        return Counter(tag for row in self.rows for tag in row.tags)

    def digest(self) -> str:
        """Of the rows, so that a file saved in another way is still the same data."""
        return digest([(row.words, row.tags) for row in self.rows])

    def summary(self) -> str:
        words = sum(len(row.words) for row in self.rows)
        return f"{self.name}: {len(self.rows):,} sentences, {words:,} words ({self.layout})."


def split_words(text: str) -> list[str]:
    """At white space. Chinese or Japanese that has none is split into characters.

    >>> split_words("Ada lives here."), split_words("我在IBM工作")
    (['Ada', 'lives', 'here.'], ['我', '在', 'IBM', '工', '作'])
    """
    words = text.split()
    return re.findall(f"[{_UNSPACED}]|[^{_UNSPACED}]+", words[0]) if len(words) == 1 else words
