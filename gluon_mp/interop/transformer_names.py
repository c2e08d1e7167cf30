"""The Transformer's weights under the names of Marian in Transformers, and of GluonNLP."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors
from gluon_mp.models.transformer import Architecture, Transformer
from gluon_mp.models.weights import check_shapes, weight_shapes
from gluon_mp.ops.kernels import PLAIN

_GLUONNLP_SOURCE, _GLUONNLP_TARGET = "src_embed.0.weight", "tgt_embed.0.weight"
_GLUONNLP_EXPAND = "transformer_cells.{}.ffn.ffn_1.weight"


class _Layer(NamedTuple):
    ours: str
    marian: str
    gluonnlp: str


def _attention(ours: str, marian: str, ending: str) -> Iterator[_Layer]:
    for part in ("query", "key", "value"):
        theirs = f"attention_cell{ending}.proj_{part}"
        yield _Layer(f"{ours}.{part}", f"{marian}.{part[0]}_proj", theirs)
    yield _Layer(f"{ours}.mix", f"{marian}.out_proj", f"proj{ending}")
    yield _Layer(f"{ours}_norm", f"{marian}_layer_norm", f"layer_norm{ending}")


def _layers(shape: Architecture) -> Iterator[_Layer]:
    feed_forward = [
        _Layer("feed_forward.expand", "fc1", "ffn.ffn_1"),
        _Layer("feed_forward.contract", "fc2", "ffn.ffn_2"),
        _Layer("feed_forward_norm", "final_layer_norm", "ffn.layer_norm"),
    ]
    stacks = {
        "encoder": [*_attention("attention", "self_attn", ""), *feed_forward],
        "decoder": [
            *_attention("attention", "self_attn", "_in"),
            *_attention("source_attention", "encoder_attn", "_inter"),
            *feed_forward,
        ],
    }
    for (stack, parts), depth in zip(stacks.items(), shape.depths):
        for n in range(depth):
            starts = f"{stack}.{n}", f"model.{stack}.layers.{n}", f"{stack}.transformer_cells.{n}"
            yield from (_Layer(*map("{}.{}".format, starts, part)) for part in parts)


def _marian_names(shape: Architecture) -> dict[str, str]:
    names = {
        f"{layer.ours}.{part}": f"{layer.marian}.{part}"
        for layer in _layers(shape)
        for part in ("weight", "bias")
    }
    if shape.shared:
        return names | {"target_embedding.weight": "model.shared.weight"}
    return names | {
        "source_embedding.weight": "model.encoder.embed_tokens.weight",
        "target_embedding.weight": "model.decoder.embed_tokens.weight",
    }


def _marian_order(units: int) -> np.ndarray:
    """Marian's positions are the paper's, with all sines before all cosines.

    So its model is ours with the residual stream's channels in this order.
    """
    return np.r_[0:units:2, 1:units:2]


def _reordered(name: str, values: np.ndarray, order: np.ndarray) -> np.ndarray:
    layer, part = name.split(".")[-2:]
    if layer in ("mix", "contract") or layer.endswith("_norm"):
        return values[order]
    return values[:, order] if part == "weight" else values


def from_marian(theirs: Tensors, shape: Architecture, source: object, tied: bool) -> Tensors:
    """`tied` is false if the file may have an output layer of its own."""
    names, shapes = _marian_names(shape), weight_shapes(Transformer(PLAIN, shape))
    table = names["target_embedding.weight"]
    # A file keeps any of the tied names. Some have a stale lm_head, which tying would replace.
    for name in ("model.decoder.embed_tokens.weight", "lm_head.weight"):
        if name in theirs:
            theirs = {table: theirs[name]} | theirs
    bias = theirs.get("final_logits_bias", np.zeros((1, shape.target_words), np.float32))
    needed = {names[name]: shapes[name] for name in names}
    needed["final_logits_bias"] = (1, shape.target_words)
    check_shapes(theirs | {"final_logits_bias": bias}, needed, source)
    if not tied and not np.array_equal(theirs.get("lm_head.weight", []), theirs[table]):
        raise UserError(f"{source}: the output layer must be the target's embedding.")
    back = np.argsort(_marian_order(shape.units))
    ours = {name: _reordered(name, theirs[other], back) for name, other in names.items()}
    return ours | {"output.bias": bias[0]}


def to_marian(ours: Tensors, shape: Architecture) -> Tensors:
    order, names = _marian_order(shape.units), _marian_names(shape)
    theirs = {other: _reordered(name, ours[name], order) for name, other in names.items()}
    return theirs | {"final_logits_bias": ours["output.bias"][None]}


def is_gluonnlps(theirs: Tensors) -> bool:
    return f"encoder.{_GLUONNLP_EXPAND.format(0)}" in theirs


def gluonnlp_architecture(theirs: Tensors, heads: int, path: Path) -> Architecture:
    """Of a `.params` file, which does not say how many heads there are."""
    if not is_gluonnlps(theirs) or not {_GLUONNLP_SOURCE, _GLUONNLP_TARGET} <= theirs.keys():
        raise UserError(f"{path} is not a Transformer that GluonNLP saved with save_parameters.")
    source, target = theirs[_GLUONNLP_SOURCE], theirs[_GLUONNLP_TARGET]
    if not np.array_equal(theirs.get("tgt_proj.weight", target), target):
        raise UserError(f"{path}: the output layer must be the target's embedding (tie_weights).")
    encoder, decoder = (
        sum(f"{stack}.{_GLUONNLP_EXPAND.format(n)}" in theirs for n in range(len(theirs)))
        for stack in ("encoder", "decoder")
    )
    hidden_units, units = theirs[f"encoder.{_GLUONNLP_EXPAND.format(0)}"].shape
    return Architecture(
        *(len(source), len(target), units, hidden_units, encoder, heads),
        pre_norm=False,
        shared=np.array_equal(source, target),
        decoder_layers=decoder,
        embedding_norm="encoder.layer_norm.gamma" in theirs,
        paired_positions=False,
    )


def imported(theirs: Tensors, net: Transformer, path: Path) -> Tensors:
    """From GluonNLP's. Its attention has no biases, so ours start at zero."""
    layers = {layer.ours: layer.gluonnlp for layer in _layers(net.shape)} | {
        "source_embedding": "src_embed.0",
        "target_embedding": "tgt_embed.0",
        "source_norm": "encoder.layer_norm",
        "target_norm": "decoder.layer_norm",
        "output": "tgt_proj",
    }
    ours = {}
    for name, size in weight_shapes(net).items():
        layer, _, part = name.rpartition(".")
        if layer.endswith("_norm"):
            part = {"weight": "gamma", "bias": "beta"}[part]
        other = f"{layers[layer]}.{part}"
        if "attention." in name and part == "bias" and other not in theirs:
            theirs = theirs | {other: np.zeros(size, np.float32)}
        check_shapes(theirs, {other: size}, path)
        ours[name] = theirs[other]
    return ours
