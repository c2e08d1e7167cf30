"""GNMT's weights under GluonNLP's names, which is how they are drawn, imported and exported."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors
from gluon_mp.models.gnmt import GNMT
from gluon_mp.models.gnmt_layers import CELL_PARTS, FusedLSTM
from gluon_mp.models.weights import check_shapes, read_params

_QUERY = "decoder.attention_cell._proj_query.weight"
_FIRST = "decoder.rnn_cells.0."
# An extra array in a residual model's file. The shapes are those of GluonNLP's model, which
# would otherwise load the file and translate wrongly.
_RESIDUAL = "gluon_mp.residual"
_RENAMED = {
    "source_embedding.weight": "src_embed.0.weight",
    "target_embedding.weight": "tgt_embed.0.weight",
    "query_weight": _QUERY,
}


def gluonnlp_shapes(net: GNMT) -> dict[str, tuple[int, ...]]:
    units, words = net.shape.units, net.shape.target_words
    shapes: dict[str, tuple[int, ...]] = {
        "src_embed.0.weight": (net.shape.source_words, units),
        "tgt_embed.0.weight": (words, units),
        "tgt_proj.weight": (words, units),
        "tgt_proj.bias": (words,),
        _QUERY: (units, units),
    }
    cells = [(prefix, layer.inputs) for _, layer, prefixes in _fused(net) for prefix in prefixes]
    for prefix, inputs in [*cells, (_FIRST, 2 * units)]:
        for part, width in zip(CELL_PARTS, [(inputs,), (units,), (), ()]):
            shapes[prefix + part] = (4 * units, *width)
    return shapes


def draw(net: GNMT, seed: int) -> Tensors:
    """Initial weights. The residual recipe starts with larger embeddings and sharper attention."""
    random = np.random.default_rng(seed)
    deviations = {"src_embed.0.weight": 1.0, "tgt_embed.0.weight": 1.0, _QUERY: 0.3}
    weights = {}
    for name, shape in gluonnlp_shapes(net).items():
        if name.endswith("bias"):
            values = np.zeros(shape)
            if name.endswith("i2h_bias"):
                values[net.shape.units : 2 * net.shape.units] = 1  # The forget gate.
        elif net.shape.residual and name in deviations:
            values = random.normal(0, deviations[name], shape)
        else:
            values = random.uniform(-0.1, 0.1, shape)
        weights[name] = values.astype(np.float32)
    return from_gluonnlp(net, weights)


def shape_flags(theirs: Tensors, path: Path) -> dict[str, Any]:
    """The flags that describe the model in a .params file."""
    if _QUERY not in theirs:
        raise UserError(f"{path} is not a GNMT model: it lacks {_QUERY}.")
    encoder = [name for name in theirs if name.startswith("encoder.") and name.endswith("h2h_bias")]
    both_ways = sum("r_cell" in name for name in encoder)
    return {
        "recipe": "residual" if _RESIDUAL in theirs else "gluonnlp",
        "num_hidden": len(theirs[_QUERY]),
        "num_layers": len(encoder) - both_ways,
        "num_bi_layers": both_ways,
    }


def import_params(net: GNMT, path: Path) -> Tensors:
    theirs, shape = read_params(path), net.shape
    ours = ("residual" if shape.residual else "gluonnlp", shape.units, shape.layers)
    for (flag, saved), given in zip(
        shape_flags(theirs, path).items(), (*ours, shape.bidirectional_layers)
    ):
        if saved != given:
            raise UserError(f"{path} is a model of --{flag} {saved}, not {given}.")
    check_shapes(theirs, gluonnlp_shapes(net), path)
    return from_gluonnlp(net, theirs)


def from_gluonnlp(net: GNMT, theirs: Tensors) -> Tensors:
    ours = {name: theirs[their_name] for name, their_name in _RENAMED.items()}
    for name, layer, prefixes in _fused(net):
        cells = [{part: theirs[prefix + part] for part in CELL_PARTS} for prefix in prefixes]
        ours[name] = layer.pack(cells)
    ours["word_weight"], from_attention = np.hsplit(theirs[_FIRST + "i2h_weight"], 2)
    ours["attention.weight"] = np.hstack([from_attention, theirs[_FIRST + "h2h_weight"]])
    ours["word_biases"] = np.stack([theirs[_FIRST + "i2h_bias"], theirs[_FIRST + "h2h_bias"]])
    ours["output.weight"] = np.column_stack([theirs["tgt_proj.weight"], theirs["tgt_proj.bias"]])
    return ours


def to_gluonnlp(net: GNMT, ours: Tensors) -> Tensors:
    theirs = {their_name: ours[name] for name, their_name in _RENAMED.items()}
    for name, layer, prefixes in _fused(net):
        for prefix, cell in zip(prefixes, layer.unpack(ours[name])):
            theirs.update({prefix + part: values for part, values in cell.items()})
    from_attention, theirs[_FIRST + "h2h_weight"] = np.hsplit(ours["attention.weight"], 2)
    theirs[_FIRST + "i2h_weight"] = np.hstack([ours["word_weight"], from_attention])
    theirs[_FIRST + "i2h_bias"], theirs[_FIRST + "h2h_bias"] = ours["word_biases"]
    theirs["tgt_proj.weight"] = ours["output.weight"][:, :-1]
    theirs["tgt_proj.bias"] = ours["output.weight"][:, -1]
    if net.shape.residual:
        theirs[_RESIDUAL] = np.ones(1, np.float32)
    decoder = {name: values for name, values in theirs.items() if name.startswith("decoder.")}
    return theirs | {f"one_step_ahead_{name}": values for name, values in decoder.items()}


def _fused(net: GNMT) -> Iterator[tuple[str, FusedLSTM, list[str]]]:
    """Each fused layer, with our name for it and GluonNLP's for its cells."""
    for index, layer in enumerate(net.encoder):
        sides = ["l_cell.", "r_cell."] if layer.directions == 2 else [""]
        yield f"encoder.{index}.weight", layer, [f"encoder.rnn_cells.{index}.{s}" for s in sides]
    for index, layer in enumerate(net.decoder):
        yield f"decoder.{index}.weight", layer, [f"decoder.rnn_cells.{index + 1}."]
