"""Our weights under the names of Transformers and of GluonNLP."""

import re
from typing import NamedTuple

from gluon_mp.base.storage import Tensors
from gluon_mp.models.bert import Architecture
from gluon_mp.models.weights import check_shapes

_ATTENTION = ("query", "key", "value")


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
    return [name._replace(ours=f"encoder.{name.ours}") for name in names]


def head_names(shape: Architecture, outputs: int) -> tuple[list[Names], list[Names]]:
    """The pooler and the last layer, under their whole names."""
    bert, units = shape.family == "bert", shape.units
    pooler = ("bert.pooler.dense", "bert.pooler") if bert else ("classifier.dense", "classifier.0")
    last = "classifier" if bert else "classifier.out_proj"
    return dense("pooler", *pooler, units, units), dense(
        "head", last, "classifier.1", units, outputs
    )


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


def from_transformers(theirs: Tensors, shape: Architecture, source: object) -> Tensors:
    """The encoder, and the pooler if they have one. Their last layer is of another task."""
    plain = {}
    for name, values in theirs.items():
        name = re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))
        plain[name.removeprefix(f"{shape.family}.")] = values
    pooler = [
        n._replace(transformers=n.transformers.removeprefix("bert."))
        for n in head_names(shape, 1)[0]
    ]
    names = encoder_names(shape) + (pooler if any(n.transformers in plain for n in pooler) else [])
    check_shapes(plain, {name.transformers: name.shape for name in names}, source)
    return {name.ours: plain[name.transformers] for name in names}


def to_transformers(ours: Tensors, shape: Architecture) -> Tensors:
    pooler, last = head_names(shape, len(ours["head.bias"]))
    theirs = {f"{shape.family}.{n.transformers}": ours[n.ours] for n in encoder_names(shape)}
    return theirs | {name.transformers: ours[name.ours] for name in pooler + last}
