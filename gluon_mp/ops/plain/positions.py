"""The Transformer's sinusoidal positions."""

import math

import numpy as np

from gluon_mp.base import portable
from gluon_mp.ops.arrays import Array, constant_for, namespace, steps_of
from gluon_mp.ops.plain.precision import Precision


def add_positions(
    precision: Precision, tokens: Array, earlier: Array | None, *, units: int, paired: bool
) -> Array:
    """sqrt(units) x tokens + the sines of their positions. No table limits their number.

    In a search, each row has one token, which follows those of the (rows, time) int32 `earlier`.
    """
    F = namespace(tokens)
    fixed = F.stop_gradient(tokens)
    steps = steps_of(precision.widen(fixed)) if earlier is None else F.max(steps_of(earlier)) + 1
    rates, phases = F.split(constant_for(tokens, sinusoids, units, paired), num_outputs=2, axis=0)
    angles = F.broadcast_add(F.broadcast_mul(F.reshape(steps, shape=(-1, 1)), rates), phases)
    waves = F.broadcast_like(F.expand_dims(precision.lower(F.sin(angles)), 0), fixed)
    return F.elemwise_add(tokens * math.sqrt(units), F.stop_gradient(waves))


def sinusoids(units: int, paired: bool) -> np.ndarray:
    """Each channel's angle per step, and its phase: sines and cosines take turns."""
    pair, is_cosine = np.divmod(channels := np.arange(units), 2)
    rates = portable.exp(-2 * (pair if paired else channels) / units * portable.log(10000))
    return np.stack([rates, is_cosine * np.pi / 2])
