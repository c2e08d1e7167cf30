"""Dropout, residual connections and LayerNorm. With a mask, values are (rows, time, units)."""

from gluon_mp.ops.arrays import Array, namespace
from gluon_mp.ops.dropout import Mask


def drop_and_add(values: Array, mask: Mask | None, residual: Array | None = None) -> Array:
    """dropout(values) + residual."""
    F = namespace(values)
    if mask is not None:
        rows = F.slice_like(mask.starts + mask.strides * mask.site, values, axes=(1,))
        values = F.elemwise_mul(values, F.stop_gradient(F.take(mask.bank, rows, mode="wrap")))
    return values if residual is None else F.elemwise_add(values, residual)


def add_and_norm(
    values: Array,
    mask: Mask | None,
    residual: Array | None,
    weight: Array,
    bias: Array,
    *,
    epsilon: float,
) -> Array:
    """LayerNorm(dropout(values) + residual)."""
    summed = drop_and_add(values, mask, residual)
    return namespace(values).LayerNorm(summed, weight, bias, eps=epsilon)
