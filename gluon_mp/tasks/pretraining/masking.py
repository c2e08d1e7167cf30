"""What each token is, which of a row's the model has to guess, and what it sees in their place."""

from dataclasses import dataclass

import numpy as np
import tokenizers

from gluon_mp.encoders.tokenizer import Tokenizer

_SPACE_MARKS = ("Ġ", "▁")  # Of byte-level BPE, and of SentencePiece.


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, ids = tokenizer, tokenizer.vocabulary()
        self.mask, self.unknown = tokenizer.special("mask"), tokenizer.special("unk")
        self.separator = tokenizer.wrap([])[0][-1]
        special = {*tokenizer.special_ids(), *tokenizer.wrap([])[0], self.mask, self.unknown}
        self.ordinary = np.array(sorted(set(ids.values()) - special), np.int32)

        self.is_ordinary = np.zeros(max(ids.values()) + 1, bool)
        self.is_ordinary[self.ordinary] = True
        self.continues_word = self.is_ordinary.copy()
        self.continues_word[list(ids.values())] &= _continue_words(list(ids), tokenizer.whole)

    def __len__(self) -> int:
        return len(self.is_ordinary)

    def spell(self, token: int) -> str:
        """As WordPiece writes it, whatever the tokenizer."""
        if token >= len(self):  # A model may have more outputs than its tokenizer has tokens.
            return f"<{token}>"
        text = self.tokenizer.whole.decode([token], skip_special_tokens=False).strip()
        return f"##{text.removeprefix('##')}" if self.continues_word[token] else text


def _continue_words(tokens: list[str], tokenizer: tokenizers.Tokenizer) -> list[bool]:
    if isinstance(tokenizer.model, tokenizers.models.WordPiece):
        prefix = tokenizer.model.continuing_subword_prefix
        return [token.startswith(prefix) for token in tokens]
    # As for WordPiece, punctuation is a word of its own.
    return [not token.startswith(_SPACE_MARKS) and any(map(str.isalnum, token)) for token in tokens]


@dataclass(frozen=True)
class Masking:
    share: float = 0.15
    most: int | None = None  # In a row.
    whole_words: bool = False

    def apply(
        self, ids: np.ndarray, vocabulary: Vocabulary, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ids as the model sees them, and the chosen steps, which hold no special token.

        Of those, 80% show the mask token, 10% a random token and 10% their own.
        """
        steps = np.flatnonzero(vocabulary.is_ordinary[ids])
        # Rounded at random, or short rows would have another share.
        wanted = min(max(1, int(self.share * len(steps) + random.random())), self.most or len(ids))
        if self.whole_words and len(steps):
            begins = ~vocabulary.continues_word[ids[steps]] | (np.diff(steps, prepend=-2) > 1)
            chosen = steps[_whole_words(begins, wanted, random)][: self.most]
        else:
            chosen = np.sort(random.permutation(steps)[:wanted])
        fate = random.random(len(chosen))
        strangers = vocabulary.ordinary[random.integers(len(vocabulary.ordinary), size=len(chosen))]
        shown = ids.copy()
        shown[chosen] = np.where(
            fate < 0.8, vocabulary.mask, np.where(fate < 0.9, strangers, ids[chosen])
        )
        return shown, chosen


def _whole_words(begins: np.ndarray, wanted: int, random: np.random.Generator) -> np.ndarray:
    """For each token: is its word taken? Words that would pass `wanted` tokens are passed over."""
    word_of = begins.cumsum() - 1
    sizes = np.bincount(word_of)
    order, taken = random.permutation(len(sizes)), np.zeros(len(sizes), bool)
    for word in order:
        if sizes[word] <= wanted:
            taken[word] = True
            wanted -= sizes[word]
        if not wanted:
            break
    if not taken.any():
        taken[order[0]] = True
    return taken[word_of]
