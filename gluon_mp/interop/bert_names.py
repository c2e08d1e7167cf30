"""Our weights under the names of Transformers and of GluonNLP."""

import re
from typing import NamedTuple

from gluon_mp.base.storage import Tensors
from gluon_mp.models.bert import Architecture
from gluon_mp.models.bert_heads import Head
from gluon_mp.models.weights import check_shapes

_ATTENTION = ("query", "key", "value")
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
    names = [
        Names(
            "words.weight",
            "embeddings.word_embeddings.weight",
            "word_embed.0.weight",
            (shape.words, units),
        ),
        Names(
            "positions.weight",
            "embeddings.position_embeddings.weight",
            "encoder.position_weight",
            (shape.positions, units),
        ),
        Names(
            "token_types.weight",
            "embeddings.token_type_embeddings.weight",
            "token_type_embed.0.weight",
            (shape.token_types, units),
        ),
        *_norm("norm", "embeddings.LayerNorm", "encoder.layer_norm", units),
    ]
    for index in range(shape.layers):
        layer = [
            *(
                name
                for part in _ATTENTION
                for name in dense(
                    f"attention.{part}",
                    f"attention.self.{part}",
                    f"attention_cell.proj_{part}",
                    units,
                    units,
                )
            ),
            *dense("attention.mix", "attention.output.dense", "proj", units, units),
            *_norm("attention_norm", "attention.output.LayerNorm", "layer_norm", units),
            *dense("feed_forward.expand", "intermediate.dense", "ffn.ffn_1", units, hidden),
            *dense("feed_forward.contract", "output.dense", "ffn.ffn_2", hidden, units),
            *_norm("feed_forward_norm", "output.LayerNorm", "ffn.layer_norm", units),
        ]
        prefixes = (
            f"layers.{index}.",
            f"encoder.layer.{index}.",
            f"encoder.transformer_cells.{index}.",
        )
        names += [
            Names(prefixes[0] + a, prefixes[1] + b, prefixes[2] + c, size)
            for a, b, c, size in layer
        ]
    if shape.family == "distilbert":
        pattern = re.compile("|".join(map(re.escape, _DISTILBERT)))
        names = [
            name._replace(transformers=pattern.sub(lambda m: _DISTILBERT[m[0]], name.transformers))
            for name in names
            if name.ours != "token_types.weight"
        ]
    return [name._replace(ours=f"encoder.{name.ours}") for name in names]


def classifier_names(shape: Architecture, outputs: int) -> tuple[list[Names], list[Names]]:
    """The pooler and the last layer, under their whole names."""
    (pooler, last), units = _CLASSIFIER[shape.family], shape.units
    return (
        dense("pooler", pooler, "pooler", units, units),
        dense("head", last, "classifier.1", units, outputs),
    )


def head_names(shape: Architecture, head: Head | None, outputs: int) -> list[Names]:
    """The weights that such a head must have."""
    units = shape.units
    if head is None:
        return []
    if head in ("tags", "answers"):
        return dense("head", *_OF_TOKENS[head], units, outputs)
    if head == "words":
        transform, norm, output = _MASKED[shape.family]
        return [
            *dense("transform", transform, "decoder.0", units, units),
            *_norm("transform_norm", norm, "decoder.2", units),
            Names("output.bias", f"{output}.bias", "decoder.3.bias", (shape.words,)),
        ]
    return [name for layer in classifier_names(shape, outputs) for name in layer]


def optional_names(shape: Architecture) -> list[Names]:
    """What BERT is pre-trained with besides, and not every file keeps."""
    next_sentence = dense("next_sentence", "cls.seq_relationship", "classifier", shape.units, 2)
    return classifier_names(shape, 0)[0] + next_sentence if shape.family == "bert" else []


def dense(ours: str, transformers: str, gluonnlp: str, inputs: int, outputs: int) -> list[Names]:
    return [
        Names(f"{ours}.{part}", f"{transformers}.{part}", f"{gluonnlp}.{part}", size)
        for part, size in (("weight", (outputs, inputs)), ("bias", (outputs,)))
    ]


def _norm(ours: str, transformers: str, gluonnlp: str, units: int) -> list[Names]:
    return [
        Names(f"{ours}.{part}", f"{transformers}.{part}", f"{gluonnlp}.{old}", (units,))
        for part, old in (("weight", "gamma"), ("bias", "beta"))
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
