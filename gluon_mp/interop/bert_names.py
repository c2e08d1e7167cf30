"""Our weights under the names of Transformers and of GluonNLP."""

import re

from gluon_mp.base.storage import Tensors
from gluon_mp.interop.heads import Head, next_sentence_names
from gluon_mp.interop.layer_names import Names, layer_names
from gluon_mp.models.bert import Architecture
from gluon_mp.models.weights import check_shapes

# Each layer's name here, in Transformers and in GluonNLP.
_CELL = [
    ("attention.query", "attention.self.query", "attention_cell.proj_query"),
    ("attention.key", "attention.self.key", "attention_cell.proj_key"),
    ("attention.value", "attention.self.value", "attention_cell.proj_value"),
    ("attention.mix", "attention.output.dense", "proj"),
    ("attention_norm", "attention.output.LayerNorm", "layer_norm"),
    ("feed_forward.expand", "intermediate.dense", "ffn.ffn_1"),
    ("feed_forward.contract", "output.dense", "ffn.ffn_2"),
    ("feed_forward_norm", "output.LayerNorm", "ffn.layer_norm"),
]
_CELLS = ("encoder.layers", "encoder.layer", "encoder.transformer_cells")
_DISTILBERT = {
    "encoder.layer": "transformer.layer",
    "self.query": "q_lin",
    "self.key": "k_lin",
    "self.value": "v_lin",
    "attention.output.dense": "attention.out_lin",
    "attention.output.LayerNorm": "sa_layer_norm",
    "intermediate.dense": "ffn.lin1",
    "output.dense": "ffn.lin2",
    "output.LayerNorm": "output_layer_norm",
}
_MPNET = {
    "self.query": "attn.q",
    "self.key": "attn.k",
    "self.value": "attn.v",
    "attention.output.dense": "attention.attn.o",
    "attention.output.LayerNorm": "attention.LayerNorm",
}
_RENAMED = {"distilbert": _DISTILBERT, "mpnet": _MPNET}  # The parts that are not as BERT's.


def encoder_names(shape: Architecture) -> list[Names]:
    units, hidden = shape.units, shape.hidden_units
    tables = [
        ("words", "word", "word_embed.0.weight", shape.words),
        ("positions", "position", "encoder.position_weight", shape.positions),
        ("token_types", "token_type", "token_type_embed.0.weight", shape.token_types),
    ]
    names = [
        Names(f"encoder.{ours}.weight", f"embeddings.{kind}_embeddings.weight", old, (rows, units))
        for ours, kind, old, rows in tables
        if rows
    ]
    names += layer_names("encoder.norm", "embeddings.LayerNorm", "encoder.layer_norm", (units,))
    if shape.buckets:
        theirs, table = "encoder.relative_attention_bias.weight", (shape.buckets, shape.heads)
        names.append(Names("encoder.relative_bias.weight", theirs, "", table))
    sizes = [*[(units, units)] * 4, (units,), (hidden, units), (units, hidden), (units,)]
    for index in range(shape.layers):
        for parts, size in zip(_CELL, sizes):
            ours, theirs, old = (f"{cells}.{index}.{part}" for cells, part in zip(_CELLS, parts))
            if renamed := _RENAMED.get(shape.family):
                theirs = _replaced(theirs, renamed)
            names += layer_names(ours, theirs, old, size)
    return names


def _replaced(name: str, parts: dict[str, str]) -> str:
    return re.sub("|".join(parts), lambda part: parts[part[0]], name)


def from_transformers(
    theirs: Tensors, shape: Architecture, source: object, head: Head | None = None, outputs: int = 0
) -> Tensors:
    """The encoder and that head, with BERT's pooler and next-sentence layer if they are there."""

    def plain(name: str) -> str:
        name = re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))
        return name.removeprefix(f"{shape.family}.").replace(".decoder.bias", ".bias")

    found = {plain(name): values for name, values in theirs.items()}
    names = encoder_names(shape) + (head.names(shape, outputs) if head else [])
    names += [name for name in next_sentence_names(shape) if plain(name.transformers) in found]
    check_shapes(found, {plain(name.transformers): name.shape for name in names}, source)
    return {name.ours: found[plain(name.transformers)] for name in names}


def transformers_names(shape: Architecture, head: Head) -> dict[str, str]:
    """By our names, of all that such a model may have."""
    names = {n.ours: f"{shape.family}.{n.transformers}" for n in encoder_names(shape)}
    return names | {
        n.ours: n.transformers for n in head.names(shape, 0) + head.optional_names(shape)
    }


def to_transformers(ours: Tensors, shape: Architecture, head: Head) -> Tensors:
    names = transformers_names(shape, head)
    return {theirs: ours[name] for name, theirs in names.items() if name in ours}
