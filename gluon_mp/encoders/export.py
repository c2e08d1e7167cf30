"""Folders from which a model runs without gluon_mp."""

import json
import tempfile
from pathlib import Path
from typing import Literal

import mxnet as mx
import tokenizers

from gluon_mp.base import mxnet_private
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors, write_bytes, write_safetensors
from gluon_mp.encoders.export_readme import readme
from gluon_mp.encoders.gluonnlp_readme import gluonnlp_readme
from gluon_mp.encoders.model_config import ModelConfig
from gluon_mp.encoders.source import OWN_KEY, RANDOM_HEAD, Stored, head_checksum
from gluon_mp.encoders.tokenizer import Tokenizer
from gluon_mp.interop.bert_config import with_head
from gluon_mp.interop.bert_names import to_transformers, transformers_names
from gluon_mp.interop.bert_params import GLUONNLP_FILE, export_params
from gluon_mp.interop.gluonnlp_vocabulary import VOCABULARY_FILE, tokens_by_id, vocabulary_json
from gluon_mp.interop.hub import PARAMS_FILE, WEIGHTS_FILE
from gluon_mp.interop.tokenizer_files import SETTINGS_FILE, TOKENIZER_FILE, has_token_types
from gluon_mp.models.weights import write_params
from gluon_mp.ops.kernels import PLAIN

Form = Literal["transformers", "gluonnlp", "onnx", "mxnet"]
SYMBOL_FILE, ONNX_FILE = "model-symbol.json", "model.onnx"
INPUTS = ("data0", "data1", "data2")  # Ids, token types and lengths, as in GluonNLP's exports.


def export(stored: Stored, form: Form, folder: Path, in_int8: bool = False) -> None:
    stored = stored.reading_first_token()
    model_config, weights = stored.headed(), stored.weights
    if form == "gluonnlp" and model_config.shape.buckets:
        raise UserError(
            "GluonNLP has no MPNet. For a program on MXNet, export with --format mxnet."
        )
    tokenizer = Tokenizer(stored.definition.tokenizer, model_config.max_len).whole
    if form != "transformers":  # Which truncates and pads as it is asked to.
        pad_id = model_config.shape.pad_id
        tokenizer.enable_truncation(model_config.max_len)
        tokenizer.enable_padding(pad_id=pad_id, pad_token=tokenizer.id_to_token(pad_id))
    if form == "transformers":
        theirs = to_transformers(weights, model_config.shape, model_config.head)
        write_safetensors(folder / WEIGHTS_FILE, theirs, {"format": "pt"})
    elif form == "gluonnlp":
        _for_gluonnlp(model_config, weights, tokenizer, folder)
    elif form == "onnx":
        _for_onnx(model_config, weights, folder, in_int8)
    else:
        _for_mxnet(model_config, weights, folder)
    for name, data in model_config.head.files(
        weights, model_config.shape, model_config.own, model_config.max_len
    ).items():
        (folder / name).parent.mkdir(exist_ok=True)
        write_bytes(folder / name, data)
    text = (
        gluonnlp_readme(model_config, tokenizer)
        if form == "gluonnlp"
        else readme(model_config, form)
    )
    write_bytes(folder / "README.md", text.encode())
    write_bytes(folder / TOKENIZER_FILE, tokenizer.to_str().encode())
    random = {RANDOM_HEAD: head_checksum(weights)} if model_config.new_head else {}
    config = with_head(
        model_config.config, model_config.head, model_config.classes, model_config.own
    )
    config[OWN_KEY] = {model_config.head.name: model_config.own, **random}
    types = (
        ["token_type_ids"] if model_config.shape.token_types and has_token_types(tokenizer) else []
    )
    settings = model_config.tokenizer_config | {
        "model_max_length": model_config.max_len,
        "model_input_names": ["input_ids", *types, "attention_mask"],
    }
    for name, content in ((SETTINGS_FILE, settings), ("config.json", config)):
        write_bytes(folder / name, json.dumps(content, indent=1).encode())


def _for_gluonnlp(
    model_config: ModelConfig, ours: Tensors, tokenizer: tokenizers.Tokenizer, folder: Path
) -> None:
    shape, ids = model_config.shape, tokenizer.get_vocab()
    tokens = tokens_by_id(ids, shape.words)
    write_params(folder / GLUONNLP_FILE, export_params(ours, shape, tokens, ids, model_config.head))
    vocabulary = vocabulary_json(tokens, shape.family, model_config.tokenizer_config)
    write_bytes(folder / VOCABULARY_FILE, vocabulary)


def _for_onnx(model_config: ModelConfig, ours: Tensors, folder: Path, in_int8: bool) -> None:
    try:
        from gluon_mp.interop.bert_onnx import write_onnx

        if in_int8:
            from gluon_mp.interop.onnx_runtime import quantize
    except ImportError as error:  # Installed alone, it may bring a NumPy that MXNet cannot use.
        raise UserError("ONNX needs `pip install '.[onnx]'` in gluon_mp's folder.") from error
    if not in_int8:
        return write_onnx(
            folder / ONNX_FILE, ours, model_config.shape, model_config.head, model_config.own
        )
    with tempfile.TemporaryDirectory(dir=folder) as aside:
        write_onnx(
            Path(aside, ONNX_FILE), ours, model_config.shape, model_config.head, model_config.own
        )
        return quantize(Path(aside, ONNX_FILE), folder / ONNX_FILE)


def _for_mxnet(model_config: ModelConfig, ours: Tensors, folder: Path) -> None:
    """The weights have Transformers' names here too, so that both folders open in one way."""
    symbol, theirs = (
        _trace(model_config),
        ours | to_transformers(ours, model_config.shape, model_config.head),
    )
    used = [name for name in symbol.list_arguments() if name not in INPUTS]
    write_params(folder / PARAMS_FILE, {f"arg:{name}": theirs[name] for name in used})
    write_bytes(folder / SYMBOL_FILE, symbol.tojson().encode())


def _trace(model_config: ModelConfig) -> mx.sym.Symbol:
    """The logits, in MXNet's own operators."""
    net, names = (
        model_config.network(PLAIN),
        transformers_names(model_config.shape, model_config.head),
    )
    for ours, param in mxnet_private.named_parameters(net).items():
        param.name = names.get(ours, ours)
    ids, types, lengths = (mx.sym.cast(mx.sym.var(name), "int32") for name in INPUTS)
    if not model_config.shape.token_types:
        ids = ids + mx.sym.zeros_like(types)  # SymbolBlock refuses an input that is not used.
    return net.outputs(ids, types, lengths)
