"""Texts to ids, as Transformers does it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tokenizers
from tokenizers.implementations import BertWordPieceTokenizer, ByteLevelBPETokenizer

from gluon_mp.base.errors import UserError
from gluon_mp.interop.hub import Pretrained

TOKENIZER_FILE = "tokenizer.json"


class Encoded(NamedTuple):
    ids: list[list[int]]
    types: list[list[int]]
    truncated: int


class Tokenizer:
    def __init__(self, definition: str, max_len: int) -> None:
        """`definition` is the text of a tokenizer.json."""
        self._whole, self._cutting = (tokenizers.Tokenizer.from_str(definition) for _ in range(2))
        self._cutting.enable_truncation(max_len)
        self._max_len = max_len

    def vocabulary(self) -> dict[str, int]:
        return self._whole.get_vocab()

    def encode(self, rows: Sequence[Sequence[str]]) -> Encoded:
        """Each row is one text or a pair."""
        short = [tuple(map(self._shorten, texts)) for texts in rows]
        encodings = self._cutting.encode_batch([t if len(t) == 2 else t[0] for t in short])
        return Encoded(
            [encoding.ids for encoding in encodings],
            [encoding.type_ids for encoding in encodings],
            sum(bool(encoding.overflowing) for encoding in encodings),
        )

    def _shorten(self, text: str) -> str:
        """The library keeps every combination of what it cuts from a pair, which is quadratic."""
        if len(text) < 20 * self._max_len:
            return text
        offsets = self._whole.encode(text, add_special_tokens=False).offsets
        enough = 2 * self._max_len + 100  # So that no word that is kept is split another way.
        return text[: offsets[enough][1]] if len(offsets) > enough else text


def read_tokenizer(model: Pretrained, family: str) -> tuple[str, dict[str, Any]]:
    """A tokenizer.json, and the tokenizer_config.json that goes with it."""
    settings = model.json("tokenizer_config.json")
    try:
        tokenizer = _build(model, family, settings)
    except UserError:
        raise
    except Exception as error:  # The library raises nothing more specific.
        raise UserError(f"The tokenizer of {model.name} cannot be read: {error}") from error
    if isinstance(tokenizer.normalizer, tokenizers.normalizers.BertNormalizer):
        lower = settings.setdefault("do_lower_case", tokenizer.normalizer.lowercase)
        tokenizer.normalizer.lowercase = lower
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer.to_str(), settings


def _build(model: Pretrained, family: str, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    built: Any
    if path := model.find("tokenizer.json"):
        return tokenizers.Tokenizer.from_file(str(path))
    if family == "bert" and (path := model.find("vocab.txt")):
        words = tokenizers.models.WordPiece.read_file(str(path))
        built = BertWordPieceTokenizer(
            words,
            lowercase=not any(
                word.isascii() and word.isalpha() and not word.islower() for word in words
            ),
            strip_accents=settings.get("strip_accents"),
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        )
    elif (path := model.find("vocab.json")) and (merges := model.find("merges.txt")):
        built = ByteLevelBPETokenizer(str(path), str(merges))
        built.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>"])
        built.add_special_tokens([tokenizers.AddedToken("<mask>", lstrip=True)])
        end, start = ((token, built.token_to_id(token)) for token in ("</s>", "<s>"))
        built.post_processor = tokenizers.processors.RobertaProcessing(
            end, start, add_prefix_space=False
        )
    else:
        raise UserError(
            f"{model.name} has no tokenizer.json, vocab.txt, or vocab.json and merges.txt."
        )
    return tokenizers.Tokenizer.from_str(built.to_str())
