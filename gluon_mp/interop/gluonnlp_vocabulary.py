"""GluonNLP's vocabularies, and tokenizers that give the ids of its own."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import gluonnlp
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from gluon_mp.base import mxnet_private
from gluon_mp.base.errors import UserError
from gluon_mp.data.cache import downloading, mxnet_home
from gluon_mp.interop import tokenizer_files
from gluon_mp.interop.tokenizer_files import AS_IT_IS, FIRST_KEEPS_MORE, Settings, token_text

VOCABULARY_FILE = "gluonnlp.vocab"
_CHINESE = "[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f]"  # noqa: E501
_FINAL_SIGMA = r"\p{Cased}\p{Case_Ignorable}*\KΣ(?!\p{Case_Ignorable}*\p{Cased})"


class Vocabulary(NamedTuple):
    source: str
    tokens: list[str]  # Of the embedding's rows.
    ids: dict[str, int]
    special: dict[str, str]  # By Transformers' names of the roles.
    is_bpe: bool

    def is_cased(self) -> bool | None:
        """None if it has only a few words with capitals, as when someone added them."""
        special = self.special.values()
        words = [t for t in self.tokens if t not in special and re.fullmatch("(##)?[A-Za-z]+", t)]
        capitals = sum(not word.islower() for word in words)
        return None if 0 < capitals < len(words) / 50 else capitals > 0


def find_vocabulary(params: Path, given: Path | None, dataset: str | None) -> Vocabulary:
    """That of a .params file: the given one, the one beside it, or GluonNLP's download."""
    path = given or params.with_name(VOCABULARY_FILE)
    if given or path.exists():
        return read_vocabulary(path)
    cure = f"Give the vocabulary of {params} with --bert_vocab, as vocab.to_json() writes it."
    if dataset is None:
        raise UserError(cure)
    folder, source = mxnet_home() / "models", f"GluonNLP's vocabulary {dataset}"
    with downloading(source, folder, cure):
        text = mxnet_private.download_vocabulary(dataset, folder).to_json()
    return _parse(text, source)


def read_vocabulary(path: Path) -> Vocabulary:
    return _parse(path.read_bytes(), str(path))


def _parse(text: str | bytes, source: str) -> Vocabulary:
    try:
        saved = json.loads(text)
        tokens, ids = list(map(str, saved["idx_to_token"])), saved.get("token_to_idx") or {}
        ids = {token: ids.get(token, at) for at, token in enumerate(tokens)}
        named = saved | (saved.get("identifiers_to_tokens") or {})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{source} is not the JSON of a GluonNLP vocabulary, which vocab.to_json() writes."
        ) from error
    is_bpe = (named.get("cls_token") or "[CLS]") not in ids and "<s>" in ids
    roles = _roles(is_bpe)
    special = {role: named.get(name) or usual for role, (name, usual) in roles.items()}
    for role, token in list(special.items()):
        if token not in ids and role == "mask_token":
            del special[role]
        elif token not in ids:
            raise UserError(f"{source} has no {roles[role][0]} {token}, so it is not BERT's.")
    return Vocabulary(source, tokens, ids, special, is_bpe)


def _roles(is_bpe: bool) -> dict[str, tuple[str, str]]:
    """By Transformers' name of each role, GluonNLP's name and the usual token."""
    names = {"unk_token": "unknown_token", "pad_token": "padding_token"}
    names |= {"cls_token": "bos_token", "sep_token": "eos_token"} if is_bpe else {}
    usual = tokenizer_files.ROBERTA_ROLES if is_bpe else tokenizer_files.BERT_ROLES
    return {role: (names.get(role, role), usual[role]) for role in tokenizer_files.BERT_ROLES}


def tokens_by_id(ids: dict[str, int], rows: int) -> list[str]:
    """A model may have rows that no token stands for."""
    tokens = {at: token for token, at in ids.items()}
    return [tokens.get(at, f"[no token {at}]") for at in range(rows)]


def vocabulary_json(tokens: list[str], family: str, settings: Settings | None = None) -> bytes:
    """What `gluonnlp.vocab.BERTVocab.from_json` reads, or for RoBERTa `Vocab.from_json`."""
    order = {token: index for index, token in enumerate(tokens)}
    special = {}
    for role, (name, usual) in _roles(family == "roberta").items():
        token = token_text((settings or {}).get(role) or usual)
        special[name] = token if token in order else None
    kind = gluonnlp.Vocab if family == "roberta" else gluonnlp.vocab.BERTVocab
    return kind(dict.fromkeys(tokens, 1), token_to_idx=order, **special).to_json().encode()


def word_piece_tokenizer(vocabulary: Vocabulary, cased: bool) -> tuple[str, Settings]:
    """GluonNLP's BERTTokenizer. Unlike Google's, it strips accents from cased texts too."""
    if sum(token.startswith("▁") for token in vocabulary.tokens) > len(vocabulary.tokens) / 10:
        raise UserError(
            f"{vocabulary.source} is a SentencePiece vocabulary, and gluon_mp reads .params files "
            "only with those of BERTTokenizer and GPT2BPETokenizer."
        )
    unknown = vocabulary.special["unk_token"]
    tokenizer = Tokenizer(
        models.WordPiece(vocabulary.ids, unk_token=unknown, max_input_chars_per_word=200)
    )
    lower = [normalizers.Replace(Regex(_FINAL_SIGMA), "ς"), normalizers.Lowercase()]
    tokenizer.normalizer = normalizers.Sequence(
        [
            normalizers.Replace(Regex(r"(?![\t\n\r])[\p{Cc}\p{Cf}\x{fffd}]"), ""),
            *([] if cased else lower),
            normalizers.NFD(),
            normalizers.Replace(Regex(r"\p{Mn}"), ""),
        ]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.BertPreTokenizer(), pre_tokenizers.Split(Regex(_CHINESE), "isolated")]
    )
    tokenizer.decoder = decoders.WordPiece()
    return _framed(tokenizer, vocabulary, {"do_lower_case": not cased})


def bpe_tokenizer(vocabulary: Vocabulary, like: str) -> tuple[str, Settings]:
    """GluonNLP's GPT2BPETokenizer. `like` is a tokenizer.json with its merges."""
    model = json.loads(like)["model"]
    if "merges" not in model:
        raise UserError(f"{vocabulary.source} is RoBERTa's. Give a RoBERTa as --bert_model.")
    if missing := sorted(model["vocab"].keys() - vocabulary.ids.keys()):
        raise UserError(
            f"{vocabulary.source} lacks {len(missing):,} of --bert_model's tokens, such as "
            f"{missing[0]!r}. They are not of one model."
        )
    merges = [(first, second) for first, second in model["merges"]]
    tokenizer = Tokenizer(models.BPE(vocabulary.ids, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return _framed(tokenizer, vocabulary, {})


def _framed(tokenizer: Tokenizer, vocabulary: Vocabulary, own: Settings) -> tuple[str, Settings]:
    """GluonNLP's scripts put one separator between two texts, also for RoBERTa."""
    special, second = vocabulary.special, int(not vocabulary.is_bpe)
    tokenizer.add_special_tokens(list(special.values()))
    first, last = special["cls_token"], special["sep_token"]
    frame = processors.TemplateProcessing(
        single=[first, "$A", last],
        pair=[first, "$A", last, f"$B:{second}", f"{last}:{second}"],
        special_tokens=[(token, vocabulary.ids[token]) for token in (first, last)],
    )
    trim = [processors.ByteLevel(add_prefix_space=False)] if vocabulary.is_bpe else []
    tokenizer.post_processor = processors.Sequence([*trim, frame])
    inputs = ["input_ids", *["token_type_ids"] * second, "attention_mask"]
    settings = {"tokenizer_class": AS_IT_IS, "model_input_names": inputs, **special, **own}
    return tokenizer.to_str(), settings | {"split_special_tokens": True, FIRST_KEEPS_MORE: True}
