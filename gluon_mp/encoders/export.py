"""Folders from which a model runs without gluon_mp."""

import json
from pathlib import Path

import mxnet as mx

from gluon_mp.base import mxnet_private
from gluon_mp.base.storage import write_bytes, write_safetensors
from gluon_mp.encoders.card import Card
from gluon_mp.encoders.source import OWN_KEY, Stored
from gluon_mp.encoders.tokenizer import Tokenizer
from gluon_mp.interop.bert_config import with_head
from gluon_mp.interop.bert_names import to_transformers, transformers_names
from gluon_mp.interop.hub import PARAMS_FILE, WEIGHTS_FILE
from gluon_mp.interop.tokenizer_files import SETTINGS_FILE, TOKENIZER_FILE
from gluon_mp.models.bert_heads import Pretrainer
from gluon_mp.models.weights import write_params
from gluon_mp.ops.kernels import PLAIN

SYMBOL_FILE = "model-symbol.json"
INPUTS = ("data0", "data1", "data2")  # Ids, token types and lengths, as in GluonNLP's exports.


def for_transformers(stored: Stored, folder: Path) -> None:
    card = stored.headed()
    theirs = to_transformers(stored.weights, card.shape, card.head)
    write_safetensors(folder / WEIGHTS_FILE, theirs, {"format": "pt"})
    _describe(card, stored.definition.tokenizer, folder)


def for_mxnet(stored: Stored, folder: Path) -> None:
    """The weights have Transformers' names here too, so that both folders open in one way."""
    card = stored.headed()
    symbol, theirs = _trace(card), to_transformers(stored.weights, card.shape, card.head)
    used = [name for name in symbol.list_arguments() if name not in INPUTS]
    write_params(folder / PARAMS_FILE, {f"arg:{name}": theirs[name] for name in used})
    write_bytes(folder / SYMBOL_FILE, symbol.tojson().encode())
    tokenizer = Tokenizer(stored.definition.tokenizer, card.max_len, card.tokenizer_config)
    tokenizer.whole.enable_truncation(card.max_len)
    tokenizer.whole.enable_padding(
        pad_id=card.shape.pad_id, pad_token=tokenizer.whole.id_to_token(card.shape.pad_id)
    )
    _describe(card, tokenizer.whole.to_str(), folder)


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


def _describe(card: Card, tokenizer: str, folder: Path) -> None:
    """config.json comes last, so that a folder that was cut short is not taken for a model."""
    write_bytes(folder / TOKENIZER_FILE, tokenizer.encode())
    config = with_head(card.config, card.head, card.classes) | {OWN_KEY: {card.head: card.own}}
    settings = card.tokenizer_config | {"model_max_length": card.max_len}
    for name, content in ((SETTINGS_FILE, settings), ("config.json", config)):
        write_bytes(folder / name, json.dumps(content, indent=1).encode())
