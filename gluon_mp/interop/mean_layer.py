"""A classifier that reads the mean of its tokens, as one that reads its first token.

Other libraries' classifiers all read the first token, through a pooler. So an export gets one more
layer, whose attention is uniform and drowns the residual: each of its outputs is the normalised
mean. The pooler passes that on, in the range where its activation is linear.
"""

import math

import numpy as np

from gluon_mp.base.storage import Tensors
from gluon_mp.interop.bert_names import encoder_names
from gluon_mp.models.bert import Architecture

# Scaling by a power of two can be undone exactly. The layer's input is scaled down by this and its
# attention's output up, as their product in one place would overflow in float16.
_DROWNING = 2.0**10
_NEAR_ZERO = 2.0**-12  # Of tanh.
_POSITIVE = 64.0  # Of ReLU. No normalised vector of up to 4,096 units has a value below minus this.


def with_mean_layer(weights: Tensors, shape: Architecture) -> Tensors:
    """`shape` has the added layer."""
    added, below = _last_two(shape)
    own = _fixed_weights(shape)
    for part in ("weight", "bias"):
        own[f"{below}.feed_forward_norm.{part}"] = (
            weights[f"{below}.feed_forward_norm.{part}"] / _DROWNING
        )
    own[f"{added}.feed_forward_norm.weight"] = weights["mean_norm.weight"] * _again(shape)
    own[f"{added}.feed_forward_norm.bias"] = weights["mean_norm.bias"]
    scale, shift = _pooling(shape)
    own["head.weight"] = weights["head.weight"] / scale
    own["head.bias"] = weights["head.bias"] - shift * own["head.weight"].sum(1, float)
    kept = {name: values for name, values in weights.items() if not name.startswith("mean_norm.")}
    return kept | {name: values.astype(np.float32) for name, values in own.items()}


def without_mean_layer(weights: Tensors, shape: Architecture) -> Tensors | None:
    """The inverse, or None if the last layer is not that one, as after training elsewhere."""
    fixed, (added, below) = _fixed_weights(shape), _last_two(shape)
    if not all(np.array_equal(weights[name], values) for name, values in fixed.items()):
        return None
    own = {
        f"{below}.feed_forward_norm.{part}": weights[f"{below}.feed_forward_norm.{part}"]
        * _DROWNING
        for part in ("weight", "bias")
    }
    own["mean_norm.weight"] = weights[f"{added}.feed_forward_norm.weight"] / _again(shape)
    own["mean_norm.bias"] = weights[f"{added}.feed_forward_norm.bias"]
    scale, shift = _pooling(shape)
    own["head.weight"] = weights["head.weight"] * scale
    own["head.bias"] = weights["head.bias"] + shift * weights["head.weight"].sum(1, float)
    gone = (f"{added}.", "pooler.")
    kept = {name: values for name, values in weights.items() if not name.startswith(gone)}
    return kept | {name: values.astype(np.float32) for name, values in own.items()}


def _fixed_weights(shape: Architecture) -> Tensors:
    """Of the added layer and the pooler: those that are the same in all models of a shape."""
    (added, _), (scale, shift) = _last_two(shape), _pooling(shape)
    identity = np.eye(shape.units, dtype=np.float32)
    zeros = {
        names.ours: np.zeros(names.shape, np.float32)
        for names in encoder_names(shape)
        if names.ours.startswith(f"{added}.") and "feed_forward_norm" not in names.ours
    }
    return zeros | {
        f"{added}.attention.value.weight": identity * _DROWNING,
        f"{added}.attention.mix.weight": identity * _DROWNING,
        f"{added}.attention_norm.weight": np.ones(shape.units, np.float32),
        "pooler.weight": identity * scale,
        "pooler.bias": np.full(shape.units, shift, np.float32),
    }


def _last_two(shape: Architecture) -> tuple[str, str]:
    return f"encoder.layers.{shape.layers - 1}", f"encoder.layers.{shape.layers - 2}"


def _pooling(shape: Architecture) -> tuple[float, float]:
    """The pooler's scale and shift."""
    return (1.0, _POSITIVE) if shape.family == "distilbert" else (_NEAR_ZERO, 0.0)


def _again(shape: Architecture) -> float:
    """What a second LayerNorm divides by."""
    return math.sqrt(1 + shape.epsilon)
