"""A model's tokenizer, from the files in which Transformers keeps it."""

from typing import Any

import tokenizers
from tokenizers.implementations import BertWordPieceTokenizer, ByteLevelBPETokenizer

from gluon_mp.base.errors import UserError
from gluon_mp.interop.hub import Pretrained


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
    if family in ("bert", "distilbert") and (path := model.find("vocab.txt")):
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
