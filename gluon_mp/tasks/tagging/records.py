"""Files with a record for each sentence, which has a list of words and a list of tags."""

import json
from typing import Any

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.tagging.sentences import TAG_NAMES, WORD_NAMES, Choice, Sentence, split_words


class Keys:
    """Which keys are the words and the tags, from a file's first record."""

    def __init__(
        self, name: str, first: dict[str, Any], asked: Choice, trained: Choice, tagged: bool
    ) -> None:
        """Unless `tagged`, only words are read."""
        self._name, self._first, self._tag = name, first, None
        word = self._find("word_column", asked.word, trained.word, WORD_NAMES)
        if word is None:
            raise UserError(
                f"{name} has no key tokens or words, but {excerpt(', '.join(first))}. Name the "
                "one that holds the words with --word_column."
            )
        self._word = word
        if tagged:
            self._tag = self._find("tag_column", asked.tag, trained.tag, TAG_NAMES)
        if self._tag and not (asked.tag or trained.tag):
            self._warn_of_other_tags(self._tag)

    def describe(self) -> str:
        tags = f"tags in {self._tag}" if self._tag else "no tags"
        return f"records, words in {self._word}, {tags}"

    def sentence(self, line: int, fields: dict[str, Any]) -> Sentence:
        words = self._items(line, fields, self._word)
        if not self._tag:
            return Sentence(words, [], line)
        tags = [tag.strip() for tag in self._items(line, fields, self._tag)]
        if len(tags) != len(words) or "" in tags:
            raise UserError(
                f"{self._name}, line {line} has {len(words)} words in {self._word} and "
                f"{sum(map(bool, tags))} tags in {self._tag}. Give each word one tag. For a label "
                "of the whole text, use finetune_bert."
            )
        return Sentence(words, tags, line)

    def _warn_of_other_tags(self, chosen: str) -> None:
        count = len(self._items(1, self._first, self._word))
        unread = {k: v for k, v in self._first.items() if k not in (self._word, chosen)}
        others = [k for k, v in unread.items() if isinstance(v, list) and len(v) == count]
        if others:
            log.warning(
                f"{self._name}: {chosen} is taken as the tags, and not {' or '.join(others)}. To "
                "choose, give --tag_column."
            )

    def _find(
        self, flag: str, asked: str | None, trained: str | None, usual: tuple[str, ...]
    ) -> str | None:
        keys = {key.strip().lower(): key for key in self._first}
        if asked is None:
            present = [keys[name] for name in ((trained or "").lower(), *usual) if name in keys]
            lists = [key for key in present if isinstance(self._first[key], list)]
            return next(iter(lists or present), None)
        if asked.lower() not in keys:
            raise UserError(
                f"--{flag} {asked} is not a key of {self._name}, which has "
                f"{excerpt(', '.join(self._first))}."
            )
        return asked if asked in self._first else keys[asked.lower()]

    def _items(self, line: int, fields: dict[str, Any], key: str) -> list[str]:
        value = fields.get(key)
        if isinstance(value, str):
            return split_words(value) if key == self._word else value.split()
        if isinstance(value, list) and all(type(item) in (str, int) for item in value):
            return list(map(str, value))
        if value is None and key in fields:
            return []
        found = excerpt(json.dumps(value, default=str), 60) if key in fields else "missing"
        raise UserError(
            f"{self._name}, line {line}: {key} is {found}. It must be a list with a string for "
            "each word. For a label of the whole text, use finetune_bert."
        )
