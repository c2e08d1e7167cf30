"""Cutting one update's rows into shards, and placing them on contexts."""

from collections.abc import Iterator, Sequence
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from gluon_mp.base.slices import even_slices


def split_batch(
    batch: Any, contexts: mx.Context | Sequence[mx.Context], *, accumulate: int = 1
) -> list[Any]:
    """Cut a batch into at most `len(contexts) * accumulate` non-empty shards, keeping dtypes.

    `batch` is a tuple of NumPy arrays or NDArrays that share axis 0, and each shard is a tuple of
    NDArrays on one context. One array gives one NDArray per shard. The rows stay in order, and
    the shards visit the contexts in turn.

    >>> shards = split_batch((np.arange(3, dtype="int32"),), [mx.cpu(i) for i in range(4)])
    >>> [(ids.context, ids.asnumpy().tolist()) for (ids,) in shards]
    [(cpu(0), [0]), (cpu(1), [1]), (cpu(2), [2])]
    """
    if isinstance(batch, tuple | list):
        return list(shards_of(batch, as_contexts(contexts), accumulate))
    return [array for (array,) in shards_of([batch], as_contexts(contexts), accumulate)]


def shards_of(
    arrays: Sequence[Any], contexts: Sequence[mx.Context], accumulate: int
) -> Iterator[tuple[NDArray, ...]]:
    """`split_batch`, copying each shard only when it is asked for."""
    if accumulate < 1:
        raise ValueError(f"accumulate must be at least 1, not {accumulate}.")
    for index, rows in enumerate(even_slices(count_rows(arrays), len(contexts) * accumulate)):
        if rows.stop > rows.start:
            context = contexts[index % len(contexts)]
            yield tuple(to_context(array[rows], context) for array in arrays)


def count_rows(arrays: Sequence[Any]) -> int:
    sizes = [len(array) for array in arrays]
    if len(set(sizes)) != 1:
        raise ValueError(f"A batch is one or more arrays that share axis 0; these have {sizes}.")
    return sizes[0]


def to_context(array: Any, context: mx.Context) -> NDArray:
    """`nd.array` alone would turn integers into float32."""
    if isinstance(array, NDArray):
        return array.as_in_context(context)
    array = np.asarray(array)
    # By name, because NumPy has two classes of int64 and MXNet knows one.
    return mx.nd.array(array, ctx=context, dtype=np.dtype(array.dtype.name))


def as_contexts(contexts: mx.Context | Sequence[mx.Context]) -> list[mx.Context]:
    contexts = [contexts] if isinstance(contexts, mx.Context) else list(contexts)
    # Optimizers count updates per device id, so cpu(0) beside gpu(0) would count twice.
    if not contexts or len({context.device_id for context in contexts}) < len(contexts):
        raise ValueError(f"Give one or more contexts with different device ids, not {contexts}.")
    return contexts
