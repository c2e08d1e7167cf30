"""Multi-head attention. It stays in float32, as MXNet's float16 `batch_dot` adds in float16."""

import math

from gluon_mp.ops.arrays import Array, namespace, steps_of, tokens_at
from gluon_mp.ops.dropout import Mask


def attention(
    queries: Array,
    keys: Array,
    values: Array,
    lengths: Array | None,
    mask: Mask | None = None,
    *,
    heads: int,
    units: int,
    causal: bool = False,
) -> Array:
    """softmax(Q K' / sqrt(d)) V for each head, on (rows, time, units).

    A query sees its row's first `lengths` keys (int32), or with None all. If `causal`, it sees
    those up to its own place instead. The mask's positions are the queries, and its channels the
    keys.
    """
    F = namespace(queries)

    def by_head(tokens: Array) -> Array:
        split = F.reshape(tokens, shape=(0, 0, heads, -1))
        return F.reshape(F.transpose(split, axes=(0, 2, 1, 3)), shape=(-3, 0, 0))

    scaled = by_head(queries) / math.sqrt(units // heads)
    scores = F.batch_dot(scaled, by_head(keys), transpose_b=True)
    if causal:
        weights = softmax_within(scores, F.reshape(steps_of(queries) + 1, shape=(1, -1)))
    elif lengths is not None:
        weights = softmax_within(scores, F.reshape(F.repeat(lengths, heads), shape=(-1, 1)))
    else:
        weights = F.softmax(scores)
    if mask is not None:
        weights = F.elemwise_mul(weights, _factors(mask, queries, keys, heads))
    attended = F.reshape(F.batch_dot(weights, by_head(values)), shape=(-4, -1, heads, 0, 0))
    return F.reshape(F.transpose(attended, axes=(0, 2, 1, 3)), shape=(0, 0, -1))


def attention_at(
    queries: Array,
    keys: Array,
    values: Array,
    places: Array,
    lengths: Array | None = None,
    own: tuple[Array, Array] | None = None,
    *,
    heads: int,
    units: int,
) -> Array:
    """`attention` of one query in each row, for a search. It has no gradient.

    All rows share the keys and values, and each sees those at its `places`, which count along
    both first axes: its first `lengths` places, or else all of them and its `own` key and value.
    """
    F = namespace(queries)
    keys, values = tokens_at(keys, places), tokens_at(values, places)
    if own:
        keys, values = F.concat(keys, own[0], dim=1), F.concat(values, own[1], dim=1)
    return attention(queries, keys, values, lengths, heads=heads, units=units)


def softmax_within(scores: Array, lengths: Array) -> Array:
    """Over each query's first keys. `lengths` broadcasts to the scores' (rows, queries)."""
    F = namespace(scores)
    queries = F.reshape(
        F.slice_axis(F.stop_gradient(scores), axis=2, begin=0, end=1), shape=(0, -1)
    )
    each = F.broadcast_like(F.cast(lengths, "float32"), queries)
    return F.softmax(scores, F.stop_gradient(F.cast(each, "int32")), use_length=True)


def _factors(mask: Mask, queries: Array, keys: Array, heads: int) -> Array:
    F = namespace(queries)
    starts, strides = (
        F.repeat(F.expand_dims(F.slice_like(part, queries, axes=(1,)), 1), heads, axis=1)
        for part in (mask.starts, mask.strides)
    )
    sites = F.reshape(steps_of(starts) + mask.site, shape=(1, -1, 1))
    rows = F.reshape(starts + F.broadcast_mul(strides, sites), shape=(-3, 0))
    return F.stop_gradient(F.take(F.slice_like(mask.bank, keys, axes=(1,)), rows, mode="wrap"))
