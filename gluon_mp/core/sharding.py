"""Cutting one update's rows into shards, and placing them on contexts."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from gluon_mp.base.slices import branches, even_slices
from gluon_mp.comm.workers import Workers
from gluon_mp.core.refusals import check_array_mode
from gluon_mp.ops.arrays import to_context


def split_batch(
    batch: Any,
    contexts: mx.Context | Sequence[mx.Context],
    *,
    accumulate: int = 1,
    batch_axis: Any = 0,
) -> list[Any]:
    """Cut a batch into at most `len(contexts) * accumulate` non-empty shards, keeping dtypes.

    `batch` is a NumPy array or an NDArray, or tuples, lists and dicts of them. Each shard has the
    same structure, with NDArrays on one context; `None` and scalars go to every shard. The rows
    stay in order, and the shards visit the contexts in turn.

    Arrays are cut along `batch_axis`, and vectors along their only axis. It may also be a tuple
    or dict like the batch, with an axis for each part, or `None` for one that is not cut.

    >>> shards = split_batch((np.arange(3, dtype="int32"),), [mx.cpu(i) for i in range(4)])
    >>> [(ids.context, ids.asnumpy().tolist()) for (ids,) in shards]
    [(cpu(0), [0]), (cpu(1), [1]), (cpu(2), [2])]
    """
    check_array_mode()
    check_counts(accumulate=accumulate)
    contexts, whole = as_contexts(contexts), Batch(batch, batch_axis)
    parts = cut(slice(0, whole.count_rows()), len(contexts) * accumulate)
    return [whole.on(contexts[at % len(contexts)], rows) for at, rows in enumerate(parts)]


def cut_update(
    rows: int, workers: Workers, count: int, shards: int | None, in_order: bool
) -> dict[int, slice]:
    """This worker's micro-batches by number: up to `count`, or its share of all the `shards`."""
    if shards is None:
        return dict(enumerate(cut(workers.share(rows), count)))
    numbered = list(enumerate(cut(slice(0, rows), shards)))
    deal = branches if in_order else even_slices
    return dict(numbered[deal(len(numbered), workers.size)[workers.rank]])


def cut(rows: slice, count: int) -> list[slice]:
    """Without the empty ones."""
    parts = even_slices(rows.stop - rows.start, count)
    return [slice(rows.start + p.start, rows.start + p.stop) for p in parts if p.stop > p.start]


def check_counts(**numbers: int | None) -> None:
    for name, number in numbers.items():
        if number is not None and number < 1:
            raise ValueError(f"{name} must be at least 1, not {number}.")


class Batch:
    """Nested arrays, each with the axis along which it has its rows."""

    def __init__(self, nested: Any, axis: Any) -> None:
        self._arrays: list[tuple[Any, int | None]] = []
        self._rebuild = self._read(nested, axis, is_whole=True)

    def count_rows(self) -> int:
        sizes = [array.shape[axis] for array, axis in self._arrays if axis is not None]
        if len(set(sizes)) != 1:
            shapes = [array.shape for array, axis in self._arrays if axis is not None]
            axes = " or ".join(sorted({str(axis) for _, axis in self._arrays} - {"None"}) or "0")
            raise ValueError(
                f"A batch is one or more arrays that share axis {axes}; these have {sizes} there, "
                f"in the shapes {shapes}. batch_axis says where each has its rows."
            )
        return sizes[0]

    def on(self, context: mx.Context, rows: slice | list[int] = slice(None)) -> Any:
        """Some rows, in the batch's structure. Text stays on the host."""
        parts = []
        for array, axis in self._arrays:
            if axis is not None and isinstance(array, NDArray) and isinstance(rows, list):
                array = array.asnumpy().take(rows, axis)
            elif axis and isinstance(array, NDArray) and isinstance(rows, slice):
                array = array.slice_axis(axis, rows.start, rows.stop)
            elif axis is not None:
                array = array[(slice(None),) * axis + (rows,) if axis else rows]
            parts.append(array if _is_text(array) else to_context(array, context))
        return self._rebuild(parts)

    def fingerprint(self) -> int:
        found = 0
        for array in (array for array, axis in self._arrays if axis is not None):
            values = array.asnumpy() if isinstance(array, NDArray) else array
            if _is_text(values):
                values = np.array([item for item in values.flat if isinstance(item, str)], str)
            found = zlib.crc32(values.tobytes(), zlib.crc32(str(array.shape).encode(), found))
        return found

    def _read(self, part: Any, axis: Any, is_whole: bool = False) -> Callable[[list[Any]], Any]:
        """Collect a part's arrays. Returns what rebuilds it from a list of all arrays."""
        is_sequence = isinstance(part, tuple | list | range)
        # A list of numbers or texts has one for each row, unless it is the list of arguments.
        is_rows = is_sequence and not is_whole and not hasattr(part, "_fields") and _is_plain(part)
        if isinstance(part, Mapping):
            named = {key: self._read(part[key], _axis_of(axis, key, part)) for key in part}
            return lambda arrays: {key: rebuild(arrays) for key, rebuild in named.items()}
        if is_sequence and not is_rows:
            sizes = {len(item) for item in part if is_whole and len(getattr(item, "shape", ()))}
            own = [
                np.stack(item) if axis == 0 and _are_rows(item, sizes) else item for item in part
            ]
            items = [self._read(item, _axis_of(axis, at, part)) for at, item in enumerate(own)]
            make = getattr(type(part), "_make", type(part))
            return lambda arrays: make(rebuild(arrays) for rebuild in items)
        if not is_rows and not getattr(part, "shape", ()):
            return lambda _: part
        array, at = part if isinstance(part, NDArray) else np.asarray(part), len(self._arrays)
        self._arrays.append((array, _own_axis(axis, array.shape)))
        if is_rows and _is_text(array):
            return lambda arrays: arrays[at].tolist()
        return lambda arrays: arrays[at]


def _are_rows(part: Any, sizes: set[int]) -> bool:
    """Whether it is a list of NumPy arrays that fits arrays of these sizes only as their rows."""
    if not isinstance(part, list) or sizes != {len(part)}:
        return False
    shapes = {row.shape if isinstance(row, np.ndarray) else () for row in part}
    return len(shapes) == 1 and min(shapes)[:1] not in ((), (len(part),))


def _is_plain(part: Any) -> bool:
    if isinstance(part, tuple | list | range):
        return bool(part) and all(map(_is_plain, part))
    return isinstance(part, Number | np.bool_ | str)


def _is_text(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind in "OSU"


def _axis_of(axis: Any, key: Any, part: Any) -> Any:
    if not isinstance(axis, tuple | list | Mapping):
        return axis
    keys = [set(it) if isinstance(it, Mapping) else set(range(len(it))) for it in (axis, part)]
    if keys[0] != keys[1]:
        raise ValueError(
            f"batch_axis {axis} needs one entry for each of {sorted(keys[1], key=str)}."
        )
    return axis[key]


def _own_axis(axis: Any, shape: tuple[int, ...]) -> int | None:
    if axis is None:
        return None
    if (
        not isinstance(axis, int | np.integer)
        or len(shape) > 1
        and not -len(shape) <= axis < len(shape)
    ):
        raise ValueError(f"batch_axis {axis} is not an axis of an array of shape {shape}.")
    return int(axis) % len(shape)


def as_contexts(contexts: mx.Context | Sequence[mx.Context]) -> list[mx.Context]:
    contexts = [contexts] if isinstance(contexts, mx.Context) else list(contexts)
    # Optimizers count updates per device id, so cpu(0) beside gpu(0) would count twice.
    if not contexts or len({context.device_id for context in contexts}) < len(contexts):
        raise ValueError(f"Give one or more contexts with different device ids, not {contexts}.")
    return contexts
