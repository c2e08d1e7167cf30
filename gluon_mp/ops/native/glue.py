"""MXNet's own operators in a `HostGraph`. NumPy does the plainest sooner, with the same bits."""

import ast
from collections.abc import Callable
from typing import Any

import mxnet as mx
import numpy as np

from gluon_mp.base.mxnet_private import invoke
from gluon_mp.ops.arrays import Array, on_host, to_context


def glue(operator: str, attributes: dict[str, str]) -> Callable[..., list[Array]]:
    """It takes NumPy arrays or NDArrays, and may give either."""
    if move := _in_numpy(operator, attributes):
        return lambda *arrays: [move(*map(on_host, arrays))]
    return lambda *arrays: invoke(operator, [to_context(a, mx.cpu()) for a in arrays], attributes)


def _in_numpy(operator: str, attributes: dict[str, str]) -> Callable[..., np.ndarray] | None:
    def setting(name: str, default: Any = None) -> Any:
        return ast.literal_eval(attributes[name]) if name in attributes else default

    match operator, sorted(attributes):
        case "take", []:
            return lambda values, rows: values.take(rows.astype(int), 0, mode="clip")
        case "stack", ["num_args"]:
            return lambda *arrays: np.array(arrays)
        case "stack", _:
            axis = setting("axis", 0)
            return lambda *arrays: np.stack(arrays, axis)
        case "slice_axis", _ if setting("axis") >= 0:
            part = (*[slice(None)] * setting("axis"), slice(setting("begin"), setting("end")))
            return lambda values: values[part]
        case "Reshape", ["shape"] if min(sizes := setting("shape")) >= -1:  # 0 keeps a size.
            return lambda array: array.reshape([n or array.shape[i] for i, n in enumerate(sizes)])
        case "elemwise_add", []:
            return np.add
        # These count a row's positions.
        case "_contrib_arange_like", []:
            return lambda array: np.arange(array.size, dtype=array.dtype).reshape(array.shape)
        case "_contrib_arange_like", ["axis"]:
            axis = setting("axis")
            return lambda array: np.arange(array.shape[axis], dtype=array.dtype)
        case "broadcast_like", []:
            return lambda array, like: np.broadcast_to(array, like.shape)
        case "_minimum_scalar", _:
            most = setting("scalar")
            return lambda array: np.minimum(array, array.dtype.type(most))
        case "Cast", _:
            return lambda array: array.astype(attributes["dtype"])
        case "BlockGrad", _:
            return np.asarray
    return None
