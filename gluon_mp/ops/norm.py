"""The norm of many arrays together."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from mxnet import autograd, nd
from mxnet.ndarray import NDArray

from gluon_mp.ops.native import library, operators

_CHUNK = 2**16  # Values that are in float64 at a time.


def global_norm(arrays: Iterable[NDArray]) -> float:
    """On CPUs it has the same bits anywhere. It waits for the arrays, so their errors surface."""
    with autograd.pause():
        alike: dict[object, list[NDArray]] = {}
        for values in (array if array.stype == "default" else array.data for array in arrays):
            if values.size:
                alike.setdefault((values.context, values.dtype), []).append(values)
        return math.sqrt(math.fsum(map(_sum_of_squares, alike.values())))


def _sum_of_squares(arrays: Sequence[NDArray]) -> float:
    """Of dense arrays of one type on one context. MXNet's own sums on CPUs are up to 2.7% low."""
    if arrays[0].context.device_type == "gpu":
        total = nd.multi_sum_sq(*arrays, num_arrays=len(arrays)).asnumpy().sum(dtype=float)
        if total == math.inf:  # Finite values may have squares outside float32.
            wide = (array.reshape(-1).astype(np.float64) for array in arrays)
            total = nd.concat(*(nd.dot(values, values) for values in wide), dim=0).asnumpy().sum()
        return float(total)
    if arrays[0].dtype == np.float32 and library.load() is None:
        return operators.sum_of_squares(arrays)
    total = 0.0
    for values in (array.asnumpy().ravel() for array in arrays):
        for start in range(0, values.size, _CHUNK):
            total += np.square(values[start : start + _CHUNK], dtype=float).sum()
    return float(total)
