"""Dropout, residual connections and LayerNorm. With a mask, values have three axes."""

from gluon_mp.base import mxnet_private
from gluon_mp.ops.arrays import Array, namespace
from gluon_mp.ops.dropout import Mask
from gluon_mp.ops.plain.precision import Precision


def drop_and_add(
    precision: Precision, values: Array, mask: Mask | None, residual: Array | None = None
) -> Array:
    """dropout(values) + residual."""
    F = namespace(values)
    if mask is not None:
        if mask.like is None:
            rows = F.slice_like(bank_rows(*mask[:3]), values, axes=(1,))
        else:
            keys = (F.slice_like(part, mask.like, axes=(1,)) for part in mask[:2])
            starts, strides = keys if mask.time_axis else map(F.transpose, keys)
            rows = bank_rows(starts, strides, mask.site)
        factors = F.take(precision.lower(mask.bank), rows, mode="wrap")
        values = F.elemwise_mul(values, F.stop_gradient(factors))
    return values if residual is None else F.elemwise_add(values, residual)


def add_and_norm(
    precision: Precision,
    values: Array,
    mask: Mask | None,
    residual: Array | None,
    weight: Array,
    bias: Array,
    *,
    epsilon: float,
) -> Array:
    """LayerNorm(dropout(values) + residual)."""
    summed = drop_and_add(precision, values, mask, residual)
    return namespace(values).LayerNorm(summed, *map(precision.weight, (weight, bias)), eps=epsilon)


def bank_rows(starts: Array, strides: Array, site: int) -> Array:
    """starts + site x strides, which a step of SGD works out in one launch."""
    return mxnet_private.invoke("sgd_update", [starts, strides], {"lr": -site})[0]
