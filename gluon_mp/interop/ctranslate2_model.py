"""A Transformer as CTranslate2 stores one, written by that library's own specs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors
from gluon_mp.interop.marian import POSITIONS
from gluon_mp.models.transformer import EPSILON, Architecture
from gluon_mp.ops.plain.positions import sinusoids

_NEVER = -1e9


def write_ctranslate2(
    folder: Path,
    shape: Architecture,
    weights: Tensors,
    tokens: Sequence[list[str]],
    special: dict[str, int],  # The target's ids of bos, eos and unk, and of pad if it has one.
    never: Sequence[int],  # Ids that no translation may have.
) -> None:
    try:
        from ctranslate2 import specs
    except ImportError as error:
        raise UserError(
            "This format needs `pip install '.[ctranslate2]'` in gluon_mp's folder."
        ) from error

    def dense(spec: Any, *names: str) -> None:
        spec.weight, spec.bias = (
            np.concatenate([weights[f"{name}.{part}"] for name in names])
            for part in ("weight", "bias")
        )

    def norm(spec: Any, name: str) -> None:
        spec.gamma, spec.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]

    def attention(spec: Any, name: str, *joined: str) -> None:
        for linear, parts in zip(spec.linear, (*joined, "mix"), strict=True):
            dense(linear, *(f"{name}.{part}" for part in parts.split()))
        norm(spec.layer_norm, f"{name}_norm")

    model = specs.TransformerSpec.from_config(
        shape.depths,
        shape.heads,
        pre_norm=shape.pre_norm,
        activation=specs.Activation[shape.activation.upper()],
        layernorm_embedding=shape.embedding_norm,
    )
    rates, phases = sinusoids(shape.units, shape.paired_positions)
    positions = np.sin(np.arange(POSITIONS)[:, None] * rates + phases).astype(np.float32)
    for name, side in (("encoder", "source"), ("decoder", "target")):
        stack = getattr(model, name)
        stack.position_encodings.encodings = positions
        if shape.embedding_norm:
            norm(stack.layernorm_embedding, f"{side}_norm")
        if shape.pre_norm:
            norm(stack.layer_norm, f"{name}_norm")
        for number, layer in enumerate(stack.layer):
            at = f"{name}.{number}"
            attention(layer.self_attention, f"{at}.attention", "query key value")
            if name == "decoder":
                attention(layer.attention, f"{at}.source_attention", "query", "key value")
            dense(layer.ffn.linear_0, f"{at}.feed_forward.expand")
            dense(layer.ffn.linear_1, f"{at}.feed_forward.contract")
            norm(layer.ffn.layer_norm, f"{at}.feed_forward_norm")
    table, output = weights["target_embedding.weight"], model.decoder.projection
    model.encoder.embeddings[0].weight = weights.get("source_embedding.weight", table)
    model.decoder.embeddings.weight = output.weight = table
    output.bias = weights["output.bias"].copy()
    output.bias[list(never)] = _NEVER

    config = model.config
    config.bos_token, config.eos_token, config.unk_token = (
        tokens[1][special[role]] for role in ("bos", "eos", "unk")
    )
    config.decoder_start_token, config.add_source_eos = config.bos_token, True
    config.layer_norm_epsilon = EPSILON
    model.register_source_vocabulary(tokens[0])
    model.register_target_vocabulary(tokens[1])
    model.validate()
    model.optimize()
    model.save(str(folder))
