"""Texts to ids, as Transformers does it."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import tokenizers

from gluon_mp.base.errors import UserError
from gluon_mp.interop.tokenizer_files import FIRST_KEEPS_MORE, token_text

_MOST_CHARACTERS = 2**18  # Of one text. Only a huge word or gap has a row's tokens beyond them.


class Encoded(NamedTuple):
    ids: list[list[int]]
    types: list[list[int]]
    truncated: int


class Tokenizer:
    def __init__(self, definition: str, max_len: int, settings: dict[str, Any] | None = None):
        """`definition` is the text of a tokenizer.json, and `settings` its tokenizer_config."""
        self.whole = tokenizers.Tokenizer.from_str(definition)
        if isinstance(self.whole.model, tokenizers.models.BPE):
            self.whole.model.dropout = None  # It would give a text other ids each time.
        self._max_len, self._settings = max_len, settings or {}
        self.whole.encode_special_tokens = bool(self._settings.get("split_special_tokens"))
        self._enough = max_len + 100  # Tokens. The word that a cut splits is then not in the row.
        self._frames = {pair: self._find_frame(pair) for pair in (False, True)}

    def vocabulary(self) -> dict[str, int]:
        return self.whole.get_vocab()

    def special(self, role: str) -> int:
        """The id of the mask, unk or pad token."""
        names = (self._settings.get(f"{role}_token"), f"[{role.upper()}]", f"<{role}>")
        for name in filter(None, names):
            if (found := self.whole.token_to_id(token_text(name))) is not None:
                return found
        raise UserError(f"The model's tokenizer has no {role} token.")

    def special_ids(self) -> set[int]:
        return {at for at, token in self.whole.get_added_tokens_decoder().items() if token.special}

    def encode(self, rows: Sequence[Sequence[str]]) -> Encoded:
        """Each row is one text or a pair. It is cut to `max_len`, the longer text first."""
        ids, types, truncated = [], [], 0
        found = self._first_ids(text for row in rows for text in row)
        for row in rows:
            parts = [next(found) for _ in row]
            room = self._max_len - sum(self.frame(len(row) == 2))
            if sum(map(len, parts)) > room or max(map(len, row)) > _MOST_CHARACTERS:
                parts, truncated = self._cut(row, parts, room), truncated + 1
            own_ids, own_types = self.wrap(*parts)
            ids.append(own_ids)
            types.append(own_types)
        return Encoded(ids, types, truncated)

    def pieces(self, sentences: Sequence[Sequence[str]]) -> list[list[list[int]]]:
        """The ids of each word of each sentence. A word of control characters has none."""
        # RoBERTa marks the start of a word by the space before it.
        space = " " * isinstance(self.whole.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel)
        words = list({word for sentence in sentences for word in sentence})
        texts = (space * (not word.startswith(" ")) + word for word in words)
        ids = dict(zip(words, self._first_ids(texts)))
        return [[ids[word] for word in sentence] for sentence in sentences]

    def spans(self, texts: Sequence[str]) -> list[tuple[list[int], list[tuple[int, int]]]]:
        """Each whole text's ids, with the characters from which each token came."""
        found = self.whole.encode_batch(list(texts), add_special_tokens=False)
        return [(encoding.ids, encoding.offsets) for encoding in found]

    def frame(self, pair: bool) -> tuple[int, int, int]:
        """How many special tokens `wrap` puts before, between and after the texts."""
        before, *between, after = (len(ids) for ids, _ in self._frames[pair][::2])
        return before, sum(between), after

    def wrap(
        self, first: Sequence[int], second: Sequence[int] | None = None
    ) -> tuple[list[int], list[int]]:
        """The ids and token types of a row of one or two texts."""
        row: tuple[list[int], list[int]] = [], []
        for place, (ids, types) in enumerate(self._frames[second is not None]):
            if place % 2:
                ids = list(first if place == 1 else second or ())
                types = types[:1] * len(ids)
            row[0].extend(ids)
            row[1].extend(types)
        return row

    def _find_frame(self, pair: bool) -> list[tuple[list[int], list[int]]]:
        """The ids and types of a sample row, in parts: special tokens and texts in turn."""
        sample = self.whole.encode("a", "a" if pair else None)
        parts: list[tuple[list[int], list[int]]] = [([], []) for _ in range(5 if pair else 3)]
        place = 0
        for token, kind, text in zip(sample.ids, sample.type_ids, sample.sequence_ids):
            place = place + place % 2 if text is None else 2 * text + 1
            parts[place][0].append(token)
            parts[place][1].append(kind)
        return parts

    def _first_ids(self, texts: Iterable[str]) -> Iterator[list[int]]:
        """Of each text, all ids or well over a row's worth."""
        shortened = map(self._shorten, texts)
        while batch := list(itertools.islice(shortened, 256)):
            for encoding in self.whole.encode_batch_fast(batch, add_special_tokens=False):
                yield encoding.ids

    def _shorten(self, text: str) -> str:
        """The library takes some 250 bytes per character, also for what a row has no room for."""
        size = 20 * self._enough
        while size < min(len(text), _MOST_CHARACTERS):
            if self._count(text[:size]) > self._enough:
                return text[:size]
            size *= 2
        return text[:_MOST_CHARACTERS]

    def _cut(self, texts: Sequence[str], parts: list[list[int]], room: int) -> list[list[int]]:
        if len(parts) == 1:
            return [parts[0][:room]]
        sizes = list(map(len, parts))
        if self._settings.get(FIRST_KEEPS_MORE) and min(sizes) > room // 2:
            return [parts[0][: room - room // 2], parts[1][: room // 2]]
        if room % 2 and min(sizes) > self._enough:  # Which is longer decides on the odd token.
            sizes = list(map(self._count, texts))
        shorter = int(sizes[0] > sizes[1])
        kept = min(sizes[shorter], room // 2)
        return [part[: kept if at == shorter else room - kept] for at, part in enumerate(parts)]

    def _count(self, text: str) -> int:
        """Its tokens, from some thousand characters at a time that end with a word."""
        stretches = re.finditer(r"(?s).{1,16384}\S{0,1024}", text)
        return sum(len(self.whole.encode(part[0], add_special_tokens=False)) for part in stretches)
