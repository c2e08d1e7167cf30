"""Multi-head attention, of MXNet's interleaved products.

They read each head where it lies, with time first, and add in float32. `batch_dot` needs heads
transposed, and in float16 it adds in float16.
"""

from collections.abc import Sequence

from gluon_mp.ops.arrays import Array, first_step, namespace, steps_of
from gluon_mp.ops.dropout import Mask
from gluon_mp.ops.plain.precision import Precision
from gluon_mp.ops.plain.residual import bank_rows


def attention(
    precision: Precision,
    queries: Array,
    keys: Array,
    values: Array,
    lengths: Array | None,
    mask: Mask | None = None,
    *,
    heads: int,
    units: int,
    causal: bool = False,
    bias: Array | None = None,
) -> Array:
    """softmax(Q K' / sqrt(d)) V for each head, on (rows, time, units).

    A query sees its row's first `lengths` keys (int32), or with None all. If `causal`, it sees
    those up to its own place instead. The mask's positions are the queries, and its channels the
    keys. `bias` is (heads, 2 x keys): what is added to a score for each place of the key minus that
    of the query, from minus the number of keys on.
    """
    F, memory = namespace(queries), interleaved(keys, values, heads)
    scores = F.contrib.interleaved_matmul_encdec_qk(F.swapaxes(queries, 0, 1), memory, heads=heads)
    if causal:
        limits = F.reshape(steps_of(queries) + 1, shape=(1, -1, 1))
        scores = F.broadcast_add(scores, _beyond(precision, limits, keys))
    elif lengths is not None:
        scores = F.broadcast_add(scores, padding_scores(precision, lengths, keys, heads))
    if bias is not None:
        scores = _with_bias(scores, bias, queries, keys, heads)
    weights = _weights(precision, scores, mask and mask._replace(like=queries), keys, heads)
    return F.swapaxes(
        F.contrib.interleaved_matmul_encdec_valatt(memory, weights, heads=heads), 0, 1
    )


def self_attention(
    precision: Precision,
    wanted: Array,
    tokens: Array,
    maps: Sequence[tuple[Array, Array]],
    ids: Array,
    lengths: Array,
    mask: Mask | None = None,
    *,
    heads: int,
    units: int,
    bias: Array | None = None,
) -> Array:
    """`attention` with its three dense layers, whose weights and biases are `maps`.

    The tokens are (time, rows, units), and `wanted` are they or each row's first. Of the (rows,
    time) `ids` only the shape is read, so what depends on that is worked out once for all layers.
    """
    F = namespace(tokens)

    def project(inputs: Array, some: Sequence[tuple[Array, Array]]) -> Array:
        weights = (precision.weight(*parts, groups=heads) for parts in zip(*some))
        return F.FullyConnected(inputs, *weights, num_hidden=len(some) * units, flatten=False)

    hidden = padding_scores(precision, lengths, ids, heads)
    if wanted is tokens:
        memory, mix = project(tokens, maps), F.contrib.interleaved_matmul_selfatt_valatt
        scores = F.contrib.interleaved_matmul_selfatt_qk(memory, heads=heads)
        # At full size, because only then does the sum's gradient need no kernel.
        hidden = F.stop_gradient(F.broadcast_like(hidden, ids, lhs_axes=(1,), rhs_axes=(1,)))
    else:
        memory, mix = project(tokens, maps[1:]), F.contrib.interleaved_matmul_encdec_valatt
        queries = project(wanted, maps[:1])
        scores = F.contrib.interleaved_matmul_encdec_qk(queries, memory, heads=heads)
    if bias is not None:
        scores = _with_bias(scores, bias, ids if wanted is tokens else first_step(ids), ids, heads)
    weights = _weights(precision, F.elemwise_add(scores, hidden), mask, ids, heads)
    return mix(memory, weights, heads=heads)


def attention_at(
    precision: Precision,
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
    keys, values = (F.take(F.reshape(part, shape=(-3, 0)), places) for part in (keys, values))
    if own:
        keys, values = F.concat(keys, own[0], dim=1), F.concat(values, own[1], dim=1)
    return attention(precision, queries, keys, values, lengths, heads=heads, units=units)


def interleaved(keys: Array, values: Array, heads: int) -> Array:
    """(time, rows, 2 x units), with each head's values after its keys."""
    F = namespace(keys)
    both = F.concat(*(F.reshape(part, shape=(0, 0, heads, -1)) for part in (keys, values)), dim=3)
    return F.swapaxes(F.reshape(both, shape=(0, 0, -1)), 0, 1)


def padding_scores(precision: Precision, lengths: Array, keys: Array, heads: int) -> Array:
    """(rows x heads, 1, keys), to add to scores. A softmax with lengths would keep its input."""
    F = namespace(keys)
    limits = F.repeat(F.cast(lengths, "float32"), heads)
    return _beyond(precision, F.reshape(limits, shape=(-1, 1, 1)), keys)


def _with_bias(scores: Array, bias: Array, queries: Array, keys: Array, heads: int) -> Array:
    """Of `queries` and `keys` only the lengths of axis 1 are read."""
    F, steps = namespace(scores), steps_of(keys)
    firsts = F.slice_like(F.reshape(F.reverse(steps, axis=0) + 1, (1, -1)), queries, axes=(1,))
    places = F.broadcast_add(F.transpose(firsts), F.reshape(steps, shape=(1, -1)))
    added = F.transpose(F.take(F.transpose(bias), F.stop_gradient(places)), axes=(2, 0, 1))
    by_head = F.reshape(scores, shape=(-4, -1, heads, 0, 0))
    return F.reshape(F.broadcast_add(by_head, F.expand_dims(added, 0)), shape=(-3, 0, 0))


def _beyond(precision: Precision, limits: Array, keys: Array) -> Array:
    F = namespace(keys)
    unseen = F.broadcast_greater_equal(F.reshape(steps_of(keys), shape=(1, 1, -1)), limits)
    return F.stop_gradient(precision.lower(unseen * precision.lowest))


def _weights(
    precision: Precision, scores: Array, mask: Mask | None, keys: Array, heads: int
) -> Array:
    """The softmax after dropout.

    A product's gradient needs its factors, and a sum's needs nothing. So the mask is added to the
    logarithms, and is not kept for the backward pass.
    """
    F = namespace(scores)
    if mask is None:
        return F.softmax(scores)
    starts, strides = (
        F.reshape(F.repeat(F.slice_like(part, mask.like, axes=(1,)), heads, 0), (-4, -1, heads, 0))
        for part in (mask.starts, mask.strides)
    )
    starts = starts + F.broadcast_mul(strides, F.reshape(steps_of(starts), shape=(1, -1, 1)))
    rows = F.reshape(bank_rows(starts, strides, mask.site), shape=(-3, 0))
    bank = precision.lower(F.log(F.slice_like(mask.bank, keys, axes=(1,))))
    factors = F.stop_gradient(F.take(bank, rows, mode="wrap"))
    return F.exp(F.elemwise_add(F.log_softmax(scores), factors))
