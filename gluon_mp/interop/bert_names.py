"""Our weights under the names of Transformers and of GluonNLP."""

import re
from typing import NamedTuple

from gluon_mp.base.storage import Tensors
from gluon_mp.models.bert import Architecture
from gluon_mp.models.bert_heads import Head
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
# By family: the pooler and last layer of a classifier, and the layers of a masked language model.
_CLASSIFIER = {
    "bert": ("bert.pooler.dense", "classifier"),
    "roberta": ("classifier.dense", "classifier.out_proj"),
    "distilbert": ("pre_classifier", "classifier"),
}
_OF_TOKENS = {
    "tags": ("classifier", "tag_classifier"),
    "answers": ("qa_outputs", "span_classifier"),
}
_MASKED = {
    "bert": (
        "cls.predictions.transform.dense",
        "cls.predictions.transform.LayerNorm",
        "cls.predictions",
    ),
    "roberta": ("lm_head.dense", "lm_head.layer_norm", "lm_head"),
    "distilbert": ("vocab_transform", "vocab_layer_norm", "vocab_projector"),
}


class Names(NamedTuple):
    """One weight's name here, and in the two libraries (without the encoder's prefix)."""

    ours: str
    transformers: str
    gluonnlp: str
    shape: tuple[int, ...]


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
    names += _layer("encoder.norm", "embeddings.LayerNorm", "encoder.layer_norm", (units,))
    sizes = [*[(units, units)] * 4, (units,), (hidden, units), (units, hidden), (units,)]
    for index in range(shape.layers):
        for parts, size in zip(_CELL, sizes):
            ours, theirs, old = (f"{cells}.{index}.{part}" for cells, part in zip(_CELLS, parts))
            if shape.family == "distilbert":
                theirs = re.sub("|".join(_DISTILBERT), lambda part: _DISTILBERT[part[0]], theirs)
            names += _layer(ours, theirs, old, size)
    return names


def head_names(shape: Architecture, head: Head | None, outputs: int) -> list[Names]:
    """The weights that such a head must have."""
    units = shape.units
    if head is None:
        return []
    if head in ("tags", "answers"):
        return _layer("head", *_OF_TOKENS[head], (outputs, units))
    if head == "words":
        transform, norm, output = _MASKED[shape.family]
        return [
            *_layer("transform", transform, "decoder.0", (units, units)),
            *_layer("transform_norm", norm, "decoder.2", (units,)),
            Names("output.bias", f"{output}.bias", "decoder.3.bias", (shape.words,)),
        ]
    last = _CLASSIFIER[shape.family][1]
    return _pooler(shape) + _layer("head", last, "classifier.1", (outputs, units))


def optional_names(shape: Architecture) -> list[Names]:
    """What BERT is pre-trained with besides, and not every file keeps."""
    next_sentence = _layer("next_sentence", "cls.seq_relationship", "classifier", (2, shape.units))
    return _pooler(shape) + next_sentence if shape.family == "bert" else []


def _pooler(shape: Architecture) -> list[Names]:
    return _layer("pooler", _CLASSIFIER[shape.family][0], "pooler", (shape.units, shape.units))


def _layer(ours: str, transformers: str, gluonnlp: str, size: tuple[int, ...]) -> list[Names]:
    """A dense one, or with one axis a LayerNorm."""
    weight, bias = ("gamma", "beta") if len(size) == 1 else ("weight", "bias")
    return [
        Names(f"{ours}.weight", f"{transformers}.weight", f"{gluonnlp}.{weight}", size),
        Names(f"{ours}.bias", f"{transformers}.bias", f"{gluonnlp}.{bias}", size[:1]),
    ]


def from_transformers(
    theirs: Tensors, shape: Architecture, source: object, head: Head | None = None, outputs: int = 0
) -> Tensors:
    """The encoder and that head, with BERT's pooler and next-sentence layer if they are there."""

    def plain(name: str) -> str:
        name = re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))
        return name.removeprefix(f"{shape.family}.").replace(".decoder.bias", ".bias")

    found = {plain(name): values for name, values in theirs.items()}
    names = encoder_names(shape) + head_names(shape, head, outputs)
    names += [name for name in optional_names(shape) if plain(name.transformers) in found]
    check_shapes(found, {plain(name.transformers): name.shape for name in names}, source)
    return {name.ours: found[plain(name.transformers)] for name in names}


def transformers_names(shape: Architecture, head: Head) -> dict[str, str]:
    """By our names, of all that such a model may have."""
    names = {n.ours: f"{shape.family}.{n.transformers}" for n in encoder_names(shape)}
    optional = optional_names(shape) if head == "words" else []
    return names | {n.ours: n.transformers for n in head_names(shape, head, 0) + optional}


def to_transformers(ours: Tensors, shape: Architecture, head: Head) -> Tensors:
    names = transformers_names(shape, head)
    return {theirs: ours[name] for name, theirs in names.items() if name in ours}
