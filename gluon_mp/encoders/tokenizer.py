"""Texts to ids, as Transformers does it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tokenizers

from gluon_mp.base.errors import UserError

TOKENIZER_FILE = "tokenizer.json"


class Encoded(NamedTuple):
    ids: list[list[int]]
    types: list[list[int]]
    truncated: int


class Tokenizer:
    def __init__(self, definition: str, max_len: int, settings: dict[str, Any] | None = None):
        """`definition` is the text of a tokenizer.json, and `settings` its tokenizer_config."""
        self.whole = tokenizers.Tokenizer.from_str(definition)
        self._max_len, self._settings = max_len, settings or {}
        self._cutting = tokenizers.Tokenizer(self.whole.model)  # Shares the vocabulary.
        self._cutting.post_processor = self.whole.post_processor
        self._cutting.enable_truncation(max_len)
        self._frames = {pair: self._find_frame(pair) for pair in (False, True)}

    def vocabulary(self) -> dict[str, int]:
        return self.whole.get_vocab()

    def special(self, role: str) -> int:
        """The id of the mask, unk or pad token."""
        names = (self._settings.get(f"{role}_token"), f"[{role.upper()}]", f"<{role}>")
        for name in filter(None, names):
            text = name["content"] if isinstance(name, dict) else name
            if (found := self.whole.token_to_id(text)) is not None:
                return found
        raise UserError(f"The model's tokenizer has no {role} token.")

    def special_ids(self) -> set[int]:
        return {at for at, token in self.whole.get_added_tokens_decoder().items() if token.special}

    def encode(self, rows: Sequence[Sequence[str]]) -> Encoded:
        """Each row is one text or a pair. It is cut to `max_len`, the longer text first."""
        texts = [self._shorten(text) for row in rows for text in row]
        parts = iter(self.whole.encode_batch(texts, add_special_tokens=False))
        encodings = [self._cutting.post_process(*(next(parts) for _ in row)) for row in rows]
        return Encoded(
            [encoding.ids for encoding in encodings],
            [encoding.type_ids for encoding in encodings],
            sum(bool(encoding.overflowing) for encoding in encodings),
        )

    def pieces(self, sentences: Sequence[Sequence[str]]) -> list[list[list[int]]]:
        """The ids of each word of each sentence. A word of control characters has none."""
        # RoBERTa marks the start of a word by the space before it.
        space = " " * isinstance(self.whole.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel)
        words = list({word for sentence in sentences for word in sentence})
        texts = [space * (not word.startswith(" ")) + self._shorten(word) for word in words]
        found = self.whole.encode_batch(texts, add_special_tokens=False)
        ids = {word: encoding.ids for word, encoding in zip(words, found)}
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

    def _shorten(self, text: str) -> str:
        """The start of a long text, which is all that a row has room for.

        The library takes some 250 bytes per character, and keeps every combination of what it
        cuts from a pair.
        """
        enough = 2 * self._max_len + 100  # So that no word that is kept is split another way.
        size = 10 * self._max_len
        while size < len(text):
            size *= 2
            offsets = self.whole.encode(text[:size], add_special_tokens=False).offsets
            if len(offsets) > enough:
                return text[: offsets[enough][1]]
        return text
