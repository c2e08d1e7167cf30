"""A model's tokenizer, put together from its files as Transformers does it.

Its classes take only the vocabulary from a tokenizer.json, and the rest from the settings.
"""

import json
import re
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.interop.bert_config import Config, architecture
from gluon_mp.interop.hub import Pretrained

Settings = dict[str, Any]
TOKENIZER_FILE, SETTINGS_FILE = "tokenizer.json", "tokenizer_config.json"
AS_IT_IS = "PreTrainedTokenizerFast"
FIRST_KEEPS_MORE = "odd_token_to_first_text"  # A setting: how GluonNLP cuts a pair of long texts.
_MPNET = "MPNetTokenizer"  # BERT's vocabulary, in RoBERTa's frame.
_OF_MODEL_TYPE = {
    "bert": "BertTokenizer",
    "distilbert": "DistilBertTokenizer",
    "roberta": "RobertaTokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
    "mpnet": _MPNET,
}
# The kind of vocabulary of each class. With None, the tokenizer.json says all.
_KINDS = {
    "BertTokenizer": "WordPiece",
    "DistilBertTokenizer": "WordPiece",
    "ElectraTokenizer": "WordPiece",
    _MPNET: "WordPiece",
    "RobertaTokenizer": "BPE",
    "XLMRobertaTokenizer": "Unigram",
    "PreTrainedTokenizer": None,
    "TokenizersBackend": None,
}
BERT_ROLES = {f"{role}_token": f"[{role.upper()}]" for role in "unk sep pad cls mask".split()}  # noqa: SIM905
ROBERTA_ROLES = {
    "bos_token": "<s>",
    "eos_token": "</s>",
    "unk_token": "<unk>",
    "sep_token": "</s>",
    "pad_token": "<pad>",
    "cls_token": "<s>",
    "mask_token": "<mask>",
}
_ROLES = {"WordPiece": BERT_ROLES, "BPE": ROBERTA_ROLES, "Unigram": ROBERTA_ROLES, None: {}}
_MOST_UNUSED = 256  # Rows that round an embedding's size up.
_OPTIONS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def read_tokenizer(model: Pretrained, config: Config) -> tuple[str, Settings]:
    """A tokenizer.json that is complete in itself, and the settings that go with it."""
    settings = model.json(SETTINGS_FILE)
    if "added_tokens_decoder" not in settings:  # Which has taken the older files' place.
        settings |= model.json("special_tokens_map.json")
    if "max_len" in settings:  # An older name, which Transformers still reads.
        settings.setdefault("model_max_length", settings["max_len"])
    named = _class_name(model.name, settings, config)
    try:
        tokenizer = _assemble(model, named, settings)
        tokenizer.encode("\N{SNOWMAN}" * 200)  # Fails if the vocabulary has no unknown token.
        if _withholds_types(named, settings, config) and has_token_types(tokenizer):
            tokenizer = _with_one_type(tokenizer)
    except UserError:
        raise
    except Exception as error:  # The library raises nothing more specific.
        raise UserError(f"The tokenizer of {model.name} cannot be read: {error}") from error
    _check_size(model, tokenizer, architecture(config).words)
    if SETTINGS_FILE in model.unreached:
        log.warning(f"{SETTINGS_FILE} of {model.name} is not cached, and is taken to be absent.")
    return tokenizer.to_str(), settings


def open_tokenizer(path: Path) -> Tokenizer:
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing more specific.
        raise UserError(f"{path} is damaged: {error}. Restore it from a copy.") from error


def has_token_types(tokenizer: Tokenizer) -> bool:
    return any(tokenizer.encode("a", "a").type_ids)


def token_text(token: str | dict[str, Any]) -> str:
    return token["content"] if isinstance(token, dict) else token


def _check_size(model: Pretrained, tokenizer: Tokenizer, words: int) -> None:
    tokens = max(tokenizer.get_vocab().values()) + 1
    sizes = f"The tokenizer of {model.name} has {tokens:,} tokens, and its model {words:,}."
    if tokens > words:
        raise UserError(f"{sizes} Are they of one model?")
    if tokens < words and "added_tokens.json" in model.unreached:
        log.warning(f"{sizes} If it has an added_tokens.json, that is not cached.")
    elif tokens < min(words / 2, words - _MOST_UNUSED):
        raise UserError(
            f"{sizes} Its vocabulary file is cut short. Restore it, or "
            "choose another model with --bert_model or --model."
        )
    elif tokens < words - _MOST_UNUSED:
        log.warning(f"{sizes} Is its vocabulary file cut short?")


def _class_name(name: str, settings: Settings, config: Config) -> str:
    named = settings.get("tokenizer_class") or config.get("tokenizer_class")
    named = str(settings.get("auto_map") or named or _OF_MODEL_TYPE[config["model_type"]])
    if named.removesuffix("Fast") not in _KINDS:
        raise UserError(
            f"{name} has the tokenizer {named}, whose ids gluon_mp cannot give. Choose a model "
            f"with a {', '.join(_OF_MODEL_TYPE.values())} or {AS_IT_IS}."
        )
    if settings.get("truncation_side", "right") != "right":
        raise UserError(
            f"{SETTINGS_FILE} of {name} has the truncation_side {settings['truncation_side']}, and "
            "gluon_mp keeps the start of a long text. Remove that setting in a copy of the model."
        )
    return named.removesuffix("Fast")


def _withholds_types(named: str, settings: Settings, config: Config) -> bool:
    """Whether Transformers gives the model no token types, or the model has only the first."""
    if (count := architecture(config).token_types) < 2:
        return count == 1
    if "model_input_names" in settings:
        return "token_type_ids" not in settings["model_input_names"]
    if _KINDS[named] is None:  # The plain class gave them until version 5.
        return bool(re.match(r"[5-9]\.", str(config.get("transformers_version"))))
    return named not in ("BertTokenizer", "ElectraTokenizer")


def _with_one_type(tokenizer: Tokenizer) -> Tokenizer:
    """In the tokenizer.json itself, so that every export of it does the same."""
    if isinstance(tokenizer.post_processor, processors.BertProcessing):
        ends = json.loads(tokenizer.to_str())["post_processor"]
        (first, _), (last, _) = tokens = tuple(ends["cls"]), tuple(ends["sep"])
        single = [first, "$A", last]
        tokenizer.post_processor = processors.TemplateProcessing(
            single, [*single, "$B", last], list(tokens)
        )
    return Tokenizer.from_str(re.sub(r'"type_id":\d+', '"type_id":0', tokenizer.to_str()))


def _assemble(model: Pretrained, named: str, settings: Settings) -> Tokenizer:
    kind = _KINDS[named]
    usual = ROBERTA_ROLES | {"unk_token": "[UNK]"} if named == _MPNET else _ROLES[kind]
    saved = _read_saved(model, kind)
    roles = usual | {role: settings[role] for role in ROBERTA_ROLES if settings.get(role)}
    texts = {role: token_text(token) for role, token in roles.items()}
    tokenizer = Tokenizer(saved.model) if kind else saved
    if kind == "WordPiece":
        tokenizer.model.unk_token = texts["unk_token"]
        tokenizer.normalizer = normalizers.BertNormalizer(
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
            strip_accents=settings.get("strip_accents"),
            lowercase=_lowers_case(model, saved, settings),
        )
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = decoders.WordPiece()
    elif kind == "BPE":
        space = bool(settings.get("add_prefix_space"))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=space)
        tokenizer.decoder = decoders.ByteLevel()
    elif kind == "Unigram":
        scheme = "always" if settings.get("add_prefix_space", True) else "never"
        tokenizer.normalizer, tokenizer.decoder = saved.normalizer, saved.decoder
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(prepend_scheme=scheme)]
        )
    tokenizer.add_tokens(_added_tokens(model, saved, settings, list(roles.values())))
    if kind:
        ends = ("eos_token", "bos_token") if kind == "Unigram" else ("sep_token", "cls_token")
        ids = {token.content: at for at, token in tokenizer.get_added_tokens_decoder().items()}
        last, first = ((texts[role], ids[texts[role]]) for role in ends)
        tokenizer.post_processor = (
            processors.BertProcessing(last, first)
            if kind == "WordPiece" and named != _MPNET
            else processors.RobertaProcessing(
                last, first, kind == "BPE", bool(settings.get("add_prefix_space"))
            )
        )
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if not tokenizer.encode("").ids:
        raise UserError(
            f"The {TOKENIZER_FILE} of {model.name} puts no token such as [CLS] before a text. It "
            "needs a post_processor."
        )
    return tokenizer


def _read_saved(model: Pretrained, kind: str | None) -> Tokenizer:
    if path := model.find(TOKENIZER_FILE):
        saved = open_tokenizer(path)
        if kind and (found := type(saved.model).__name__) != kind:
            raise UserError(
                f"{path} is of the kind {found}, and the model's tokenizer class needs {kind}. To "
                f'use the file as it is, put "tokenizer_class": "{AS_IT_IS}" in {SETTINGS_FILE}.'
            )
        return saved
    if kind == "WordPiece" and (path := model.find("vocab.txt")):
        return Tokenizer(models.WordPiece.from_file(str(path)))
    if kind == "BPE" and (path := model.find("vocab.json")):
        return Tokenizer(models.BPE.from_file(str(path), str(model.need("merges.txt"))))
    model.refuse_unreached(TOKENIZER_FILE, "vocab.txt", "vocab.json")
    other = {"WordPiece": " or vocab.txt", "BPE": " or vocab.json"}.get(kind or "", "")
    raise UserError(
        f"{model.name} has no {TOKENIZER_FILE}{other}. Transformers writes one with the "
        "tokenizer's save_pretrained."
    )


def _lowers_case(model: Pretrained, saved: Tokenizer, settings: Settings) -> bool:
    if "do_lower_case" not in settings and any(
        word.isascii() and word.isalpha() and not word.islower() for word in saved.get_vocab(False)
    ):
        model.refuse_unreached(SETTINGS_FILE)
        log.warning(
            f"{model.name} has capitals in its vocabulary, yet texts are lower-cased, as "
            f'Transformers does it. To keep their case, put "do_lower_case": false in '
            f"{SETTINGS_FILE}."
        )
    return bool(settings.setdefault("do_lower_case", True))


def _added_tokens(
    model: Pretrained, saved: Tokenizer, settings: Settings, named: list[Any]
) -> list[tokenizers.AddedToken]:
    """The tokens that are never split, in the order that gives the new ones their ids."""

    def added(token: str | dict[str, Any], special: bool) -> tokenizers.AddedToken:
        given = token if isinstance(token, dict) else {}
        options = {"special": special} | {key: given[key] for key in _OPTIONS if key in given}
        return tokenizers.AddedToken(token_text(token), **options)

    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    specials = [*named, *(extra.values() if isinstance(extra, dict) else extra)]
    if "added_tokens_decoder" in settings:
        by_id = {int(at): added(t, False) for at, t in settings["added_tokens_decoder"].items()}
    else:
        texts, older = set(map(token_text, specials)), model.json("added_tokens.json")
        by_id = {at: added(text, text in texts) for text, at in older.items()}
        by_id |= saved.get_added_tokens_decoder()
    tokens = {token.content: token for _, token in sorted(by_id.items())}
    for token in specials:
        tokens.setdefault(token_text(token), added(token, True))
    return list(tokens.values())
