"""GNMT's weights under GluonNLP's names, which is how they are drawn, imported and exported."""

from pathlib import Path
from typing import Any

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors
from gluon_mp.models.gnmt import GNMT, Architecture
from gluon_mp.models.weights import check_shapes, weight_shapes
from gluon_mp.ops.plain.lstm import Cell

_QUERY = "decoder.attention_cell._proj_query.weight"
# An extra array in a residual model's file. The shapes are those of GluonNLP's model, which
# would otherwise load the file and translate wrongly.
_RESIDUAL = "gluon_mp.residual"


def _names(shape: Architecture) -> dict[str, str]:
    """Our name for each of GluonNLP's."""
    names = {
        "src_embed.0.weight": "source_embedding.weight",
        "tgt_embed.0.weight": "target_embedding.weight",
        "tgt_proj.weight": "output.weight",
        "tgt_proj.bias": "output.bias",
        _QUERY: "query.weight",
    }
    cells = {}
    for layer in range(shape.layers):
        sides = {"l_cell.": "encoder", "r_cell.": "backward"}
        for side, stack in (
            sides.items() if layer < shape.bidirectional_layers else [("", "encoder")]
        ):
            cells[f"encoder.rnn_cells.{layer}.{side}"] = f"{stack}.{layer}."
    for layer in [*range(1, shape.layers), 0]:  # The order in which a seed's weights are drawn.
        cells[f"decoder.rnn_cells.{layer}."] = f"decoder.{layer}."
    return names | {a + part: b + part for a, b in cells.items() for part in Cell._fields}


def gluonnlp_shapes(net: GNMT) -> dict[str, tuple[int, ...]]:
    shapes = weight_shapes(net)
    return {theirs: shapes[ours] for theirs, ours in _names(net.shape).items()}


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


def imported(theirs: Tensors, net: GNMT, path: Path) -> Tensors:
    check_shapes(theirs, gluonnlp_shapes(net), path)
    return from_gluonnlp(net, theirs)


def from_gluonnlp(net: GNMT, theirs: Tensors) -> Tensors:
    return {name: theirs[their_name] for their_name, name in _names(net.shape).items()}


def to_gluonnlp(net: GNMT, ours: Tensors) -> Tensors:
    theirs = {their_name: ours[name] for their_name, name in _names(net.shape).items()}
    if net.shape.residual:
        theirs[_RESIDUAL] = np.ones(1, np.float32)
    decoder = {name: values for name, values in theirs.items() if name.startswith("decoder.")}
    return theirs | {f"one_step_ahead_{name}": values for name, values in decoder.items()}
