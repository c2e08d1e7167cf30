"""Runs in PyTorch's own environment: the loss and gradients of its own Transformer layers.

Standard input is a JSON list of cases. The output has each one's loss, and gradients by our names.
"""

import json
import sys

import torch
from torch import nn


def their_names(ours, stack, layer):
    """The weights of an nn.TransformerEncoderLayer or DecoderLayer, made of ours."""
    attentions = {"self_attn": "attention"}
    if stack == "decoder":
        attentions["multihead_attn"] = "source_attention"
    names = {"linear1": "feed_forward.expand", "linear2": "feed_forward.contract"}
    names |= {f"{theirs}.out_proj": f"{name}.mix" for theirs, name in attentions.items()}
    for number, name in enumerate([*attentions.values(), "feed_forward"], 1):
        names[f"norm{number}"] = f"{name}_norm"
    found, at = {}, f"{stack}.{layer}"
    for kind in ("weight", "bias"):
        found |= {f"{theirs}.{kind}": ours[f"{at}.{name}.{kind}"] for theirs, name in names.items()}
        for theirs, name in attentions.items():
            parts = [ours[f"{at}.{name}.{part}.{kind}"] for part in ("query", "key", "value")]
            found[f"{theirs}.in_proj_{kind}"] = torch.cat(parts)
    return found


def loss_and_gradients(shape, weights, pairs, smoothing):
    ours = {name: torch.tensor(values, requires_grad=True) for name, values in weights.items()}
    units, words = shape["units"], ours["target_embedding.weight"]

    def stack(name, kind, table, ids, *more):
        angles = torch.arange(len(ids))[:, None] / 10000 ** (torch.arange(0, units, 2) / units)
        x = table[ids] * units**0.5 + torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
        layer = kind(
            units, shape["heads"], shape["hidden_units"], 0.0, norm_first=shape["pre_norm"]
        )
        for number in range(shape["layers"]):
            named = their_names(ours, name, number)
            x = torch.func.functional_call(layer, named, (x, *more), strict=True)
        if not shape["pre_norm"]:
            return x
        return nn.functional.layer_norm(
            x, [units], ours[f"{name}_norm.weight"], ours[f"{name}_norm.bias"]
        )

    loss = 0
    for source, target in pairs:
        table = ours.get("source_embedding.weight", words)
        memory = stack("encoder", nn.TransformerEncoderLayer, table, source)
        causal = nn.Transformer.generate_square_subsequent_mask(len(target) - 1)
        top = stack("decoder", nn.TransformerDecoderLayer, words, target[:-1], memory, causal)
        logits, labels = top @ words.T + ours["output.bias"], torch.tensor(target[1:])
        loss += nn.functional.cross_entropy(
            logits, labels, reduction="sum", label_smoothing=smoothing
        )
    loss.backward()
    return loss.item(), {name: array.grad.tolist() for name, array in ours.items()}


json.dump([loss_and_gradients(**case) for case in json.load(sys.stdin)], sys.stdout)
