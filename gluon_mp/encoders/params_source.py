"""Opening a `.params` file of GluonNLP. What it does not say is asked for, and never guessed."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.encoders.model_config import ModelConfig
from gluon_mp.encoders.source import (
    Definition,
    Stored,
    definition_of_run,
    is_gluonnlp_export,
    is_run,
    open_stored,
    read_definition,
)
from gluon_mp.interop import gluonnlp_vocabulary
from gluon_mp.interop.bert_config import architecture
from gluon_mp.interop.bert_params import GLUONNLP_FILE, Saved, read_saved
from gluon_mp.interop.gluonnlp_vocabulary import VOCABULARY_FILE, Vocabulary, find_vocabulary
from gluon_mp.interop.heads import MULTI_LABEL, TAGS, Head, RowHead
from gluon_mp.interop.hub import gluonnlp_dataset, hub_name
from gluon_mp.training.saved_model import read_run

_ROBERTA = "roberta_12_768_12"
_AS_ENCODER = "To train a new head on its encoder, give it as --pretrained_bert_parameters."


class Told(NamedTuple):
    """The flags that say what a file does not."""

    labels: Sequence[str] = ()
    num_heads: int | None = None
    bert_vocab: Path | None = None
    bert_model: str = "bert_12_768_12"
    bert_dataset: str | None = None

    @classmethod
    def of(cls, flags: dict[str, Any]) -> "Told":
        """A label that has a comma stands in double quotes."""
        told = cls(**{name: flags[name] for name in cls._fields if name in flags})
        (row,) = csv.reader([flags.get("labels") or ""], skipinitialspace=True)
        labels = [label.strip() for label in row]
        if len(set(labels) - {""}) < len(labels):
            raise UserError("--labels must name each label once, as in --labels A,B,C.")
        return told._replace(labels=labels)


def open_params(
    path: Path, told: Told, wanted: Head | None = None, evident: Sequence[str] = ()
) -> Stored:
    """With the file's head, if that is the `wanted` one or none is named.

    `evident` are labels whose order needs no telling: numbers, or those of a GLUE task.
    """
    saved = read_saved(path)
    if saved.strangers:
        raise UserError(
            f"{path} has a head that is not of GluonNLP's scripts, with {saved.strangers[0]}. "
            + _AS_ENCODER
        )
    stored = _open(saved, told)
    head = wanted if wanted is MULTI_LABEL and isinstance(saved.head, RowHead) else saved.head
    if head is None or stored.config and not told.labels:
        return stored
    classes = None
    if head.has_labels:
        classes = _labels(saved, told, evident) if wanted in (None, head) else None
    elif told.labels and wanted in (None, head):
        raise UserError(f"{path} has no classes or tags, so drop --labels.")
    config, _, settings = stored.definition
    own = head.own_of(stored.weights)
    model_config = stored.config or ModelConfig(
        config, settings, head, None, architecture(config).room, own
    )
    return stored._replace(config=replace(model_config, classes=classes))


def open_encoder(path: Path, told: Told) -> Stored:
    """Without its head, whatever that is."""
    stored = _open(read_saved(path)._replace(head=None), told)
    kept = {k: v for k, v in stored.weights.items() if k.startswith(("encoder.", "pooler."))}
    return stored._replace(config=None, weights=kept)


def _open(saved: Saved, told: Told) -> Stored:
    """A file that gluon_mp wrote has its definition and model config beside it."""
    path, folder = saved.path, saved.path.parent
    is_ours = told.bert_vocab is None or (
        (folder / VOCABULARY_FILE).is_file() and told.bert_vocab.samefile(folder / VOCABULARY_FILE)
    )
    if is_ours and path.name == GLUONNLP_FILE and is_gluonnlp_export(folder):
        return open_stored(str(folder))._replace(name=str(path))
    is_named = gluonnlp_dataset(told.bert_model, None) is not None
    dataset = told.bert_dataset or gluonnlp_dataset(
        _ROBERTA if is_named and not saved.has_types else told.bert_model, None
    )
    vocabulary, model_config = find_vocabulary(path, told.bert_vocab, dataset), None
    if is_ours and path.name.startswith("model_bert_") and is_run(folder):
        run = read_run(folder)
        definition = definition_of_run(folder, run)
        model_config = replace(ModelConfig.read(run["model"]), new_head=False)
    elif is_named:
        like = read_definition(hub_name(_ROBERTA, None)) if vocabulary.is_bpe else None
        definition = _define(saved, vocabulary, told, like, tells_size=False)
    else:
        like = read_definition(told.bert_model)
        definition = _define(saved, vocabulary, told, like, tells_size=True)
    return Stored(
        str(path), definition, model_config, definition.weights_of(saved, vocabulary.tokens)
    )


def _define(
    saved: Saved, vocabulary: Vocabulary, told: Told, like: Definition | None, tells_size: bool
) -> Definition:
    """`like` is --bert_model, or for RoBERTa's merges the hub's."""
    if isinstance(saved.head, RowHead) and not saved.has_types and saved.prefix != "roberta.":
        raise UserError(f"{saved.path} does not say what its classifier computes. {_AS_ENCODER}")
    config = saved.sizes()
    config["model_type"] = "roberta" if vocabulary.is_bpe else "bert"
    config["pad_token_id"] = vocabulary.ids[vocabulary.special["pad_token"]]
    config["layer_norm_eps"] = 1e-5 if vocabulary.is_bpe else 1e-12  # GluonNLP's defaults.
    layers, units = config["num_hidden_layers"], config["hidden_size"]
    shape = architecture(like.config) if like and tells_size else None
    if shape and (shape.layers, shape.units) == (layers, units):
        config |= {"num_attention_heads": shape.heads, "layer_norm_eps": shape.epsilon}
    heads = config["num_attention_heads"] = told.num_heads or config["num_attention_heads"]
    if not heads or units % heads:
        raise UserError(
            f"{saved.path} has {layers} layers of {units} units, and does not say how many "
            "attention heads share them. Give --num_heads, the num_heads of its BERTEncoder"
            + f", which {heads} cannot be" * bool(heads)
            + "."
        )
    if like and vocabulary.is_bpe:
        config["max_position_embeddings"] += config["pad_token_id"] + 1
        config["type_vocab_size"], case = 1, "cased"
        tokenizer = gluonnlp_vocabulary.bpe_tokenizer(vocabulary, like.tokenizer)
    else:
        cased = _is_cased(vocabulary, told, like)
        case = "cased" if cased else "lower-cased"
        tokenizer = gluonnlp_vocabulary.word_piece_tokenizer(vocabulary, cased)
    log.info(
        f"{saved.path}: {layers} layers of {units} units in {heads} heads. Texts are {case}, and "
        f"cut into the {len(vocabulary.tokens):,} tokens of {vocabulary.source}."
    )
    return Definition(config, *tokenizer)


def _is_cased(vocabulary: Vocabulary, told: Told, like: Definition | None) -> bool:
    if told.bert_dataset:
        return "uncased" not in told.bert_dataset  # As GluonNLP's scripts decide it.
    cased = vocabulary.is_cased()
    if not cased and like and "do_lower_case" in like.tokenizer_config:
        return not like.tokenizer_config["do_lower_case"]
    if cased is None:
        raise UserError(
            f"{vocabulary.source} has only a few words with capitals, so it does not say whether "
            "texts were lower-cased. Say it as to GluonNLP's scripts, with --bert_dataset "
            "book_corpus_wiki_en_cased or book_corpus_wiki_en_uncased."
        )
    return cased


def _labels(saved: Saved, told: Told, evident: Sequence[str]) -> list[str]:
    labels, kind = list(told.labels), "tags" if saved.head is TAGS else "classes"
    if not labels and len(evident) == saved.outputs:
        return list(evident)
    if len(labels) != saved.outputs:
        source = "tag_vocab.idx_to_token, with its X" if kind == "tags" else "its training script"
        count = f" --labels has {len(labels):,}." if labels else ""
        raise UserError(
            f"{saved.path} has {saved.outputs:,} {kind}, and does not say which is which. Name "
            f"them in --labels A,B,C, in the order of {source}.{count}"
        )
    return labels
