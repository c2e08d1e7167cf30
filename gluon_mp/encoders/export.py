"""Folders from which a model runs without gluon_mp."""

import json
from pathlib import Path

import mxnet as mx
import tokenizers

from gluon_mp.base import mxnet_private
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import write_bytes, write_safetensors
from gluon_mp.encoders.card import Card
from gluon_mp.encoders.gluonnlp_card import gluonnlp_card
from gluon_mp.encoders.source import OWN_KEY, RANDOM_HEAD, Stored, head_checksum
from gluon_mp.interop.bert_config import with_head
from gluon_mp.interop.bert_names import to_transformers, transformers_names
from gluon_mp.interop.bert_params import GLUONNLP_FILE, export_params
from gluon_mp.interop.gluonnlp_vocabulary import VOCABULARY_FILE, tokens_by_id, vocabulary_json
from gluon_mp.interop.hub import PARAMS_FILE, WEIGHTS_FILE
from gluon_mp.interop.tokenizer_files import SETTINGS_FILE, TOKENIZER_FILE
from gluon_mp.models.bert_heads import Pretrainer
from gluon_mp.models.weights import write_params
from gluon_mp.ops.kernels import PLAIN

SYMBOL_FILE, ONNX_FILE = "model-symbol.json", "model.onnx"
INPUTS = ("data0", "data1", "data2")  # Ids, token types and lengths, as in GluonNLP's exports.


def for_transformers(stored: Stored, folder: Path) -> None:
    card = stored.headed()
    theirs = to_transformers(stored.weights, card.shape, card.head)
    write_safetensors(folder / WEIGHTS_FILE, theirs, {"format": "pt"})
    _describe(stored, stored.definition.tokenizer, folder)


def for_mxnet(stored: Stored, folder: Path) -> None:
    """The weights have Transformers' names here too, so that both folders open in one way."""
    card = stored.headed()
    symbol, theirs = _trace(card), to_transformers(stored.weights, card.shape, card.head)
    used = [name for name in symbol.list_arguments() if name not in INPUTS]
    write_params(folder / PARAMS_FILE, {f"arg:{name}": theirs[name] for name in used})
    write_bytes(folder / SYMBOL_FILE, symbol.tojson().encode())
    _describe(stored, _for_serving(stored).to_str(), folder)


def for_gluonnlp(stored: Stored, folder: Path) -> None:
    card, tokenizer = stored.headed(), _for_serving(stored)
    shape, ids = card.shape, tokenizer.get_vocab()
    tokens = tokens_by_id(ids, shape.words)
    theirs = export_params(stored.weights, shape, tokens, ids, card.head)
    write_params(folder / GLUONNLP_FILE, theirs)
    vocabulary = vocabulary_json(tokens, shape.family, card.tokenizer_config)
    write_bytes(folder / VOCABULARY_FILE, vocabulary)
    write_bytes(folder / "README.md", gluonnlp_card(card, tokenizer, folder).encode())
    _describe(stored, tokenizer.to_str(), folder)


def for_onnx(stored: Stored, folder: Path) -> None:
    try:
        from gluon_mp.interop.bert_onnx import write_onnx
    except ImportError as error:
        # Installed alone, it may bring a NumPy with which MXNet does not start.
        raise UserError(
            "--format onnx needs pip install '.[onnx]' in gluon_mp's folder."
        ) from error
    card = stored.headed()
    write_onnx(folder / ONNX_FILE, stored.weights, card.shape, card.head)
    _describe(stored, _for_serving(stored).to_str(), folder)


def _for_serving(stored: Stored) -> tokenizers.Tokenizer:
    """It truncates and pads by itself."""
    card, tokenizer = stored.headed(), tokenizers.Tokenizer.from_str(stored.definition.tokenizer)
    tokenizer.enable_truncation(card.max_len)
    pad_id = card.shape.pad_id
    tokenizer.enable_padding(pad_id=pad_id, pad_token=tokenizer.id_to_token(pad_id))
    return tokenizer


def _trace(card: Card) -> mx.sym.Symbol:
    """The logits, in MXNet's own operators."""
    net, names = card.network(PLAIN), transformers_names(card.shape, card.head)
    for ours, param in mxnet_private.named_parameters(net).items():
        param.name = names[ours]
    ids, types, lengths = (mx.sym.cast(mx.sym.var(name), "int32") for name in INPUTS)
    if not card.shape.token_types:
        ids = ids + mx.sym.zeros_like(types)  # SymbolBlock refuses an input that is not used.
    found = net(ids, types, lengths)
    if isinstance(net, Pretrainer):
        return net.output(net.transform_norm(net.transform(found)))
    return found


def _describe(stored: Stored, tokenizer: str, folder: Path) -> None:
    """config.json comes last, so that a folder that was cut short is not taken for a model."""
    write_bytes(folder / TOKENIZER_FILE, tokenizer.encode())
    card = stored.headed()
    random = {RANDOM_HEAD: head_checksum(stored.weights)} if card.new_head else {}
    config = with_head(card.config, card.head, card.classes)
    config[OWN_KEY] = {card.head: card.own, **random}
    settings = card.tokenizer_config | {"model_max_length": card.max_len}
    for name, content in ((SETTINGS_FILE, settings), ("config.json", config)):
        write_bytes(folder / name, json.dumps(content, indent=1).encode())
