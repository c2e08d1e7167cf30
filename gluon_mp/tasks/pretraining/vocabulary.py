"""What pre-training needs to know about each token."""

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
