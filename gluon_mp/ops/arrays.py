"""Code that runs at once on NDArrays, and builds a graph from Symbols."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.gluon import Parameter
from mxnet.ndarray import NDArray

from gluon_mp.base.mxnet_private import on_cpu

# An NDArray or a Symbol, or outside a graph NumPy's. Only weights have known sizes.
Array = Any
_constants: dict[str, Callable[[mx.Context], NDArray]] = {}


def namespace(array: Array) -> Any:
    """The `F` of a hybrid_forward."""
    return mx.sym if isinstance(array, mx.sym.Symbol) else mx.nd


def to_context(array: Any, context: mx.Context) -> NDArray:
    """`nd.array` alone would turn integers into float32."""
    if isinstance(array, NDArray):
        return array.as_in_context(context)
    array = np.asarray(array)
    # By its kind and size, because NumPy has two classes of int64 and MXNet knows one.
    dtype = np.dtype(f"{array.dtype.kind}{array.itemsize}")
    if context.device_type == "cpu" and array.ndim and array.size:
        return on_cpu(array, dtype, context)
    return mx.nd.array(array, ctx=context, dtype=dtype)


def on_host(array: NDArray | np.ndarray) -> np.ndarray:
    """It waits for an NDArray."""
    return array if isinstance(array, np.ndarray) else array.asnumpy()


def weight_for(like: Array, param: Parameter) -> Array:
    return param.var() if namespace(like) is mx.sym else param.data(like.context)


def constant_for(like: Array, make: Callable[..., np.ndarray], *arguments: Hashable) -> Array:
    """`make(*arguments)`, which goes to each device once. Unlike a parameter, it is not stored."""
    if namespace(like) is mx.nd:
        return _placed(make, arguments, like.context)
    name = f"{make.__name__}{arguments}"
    _constants[name] = functools.partial(_placed, make, arguments)
    return variable(name)


@functools.cache
def variable(name: str) -> Array:
    """A graph's input. With one node for it, MXNet works out only once what is made of it."""
    return mx.sym.var(name)


def constant_named(name: str, context: mx.Context) -> NDArray:
    """The value of a graph's input that `constant_for` made."""
    return _constants[name](context)


@functools.lru_cache(maxsize=64)
def _placed(make: Callable[..., np.ndarray], arguments: tuple, context: mx.Context) -> Array:
    return mx.nd.array(make(*arguments), context)


def steps_of(rows: Array) -> Array:
    """0, 1, 2 and so on in float32, for each place of axis 1."""
    F = namespace(rows)
    return F.cast(F.contrib.arange_like(rows, axis=1), "float32")


def first_step(tokens: Array, time_axis: int = 1) -> Array:
    return namespace(tokens).slice_axis(tokens, axis=time_axis, begin=0, end=1)


def arranged(tokens: Array, time_axis: int) -> Array:
    """From (rows, time, units) to time on that axis, or back."""
    return tokens if time_axis else namespace(tokens).transpose(tokens, axes=(1, 0, 2))


def tokens_at(tokens: Array, places: Array) -> Array:
    """From (rows, time, units), the tokens whose `row x time + step` is in the vector `places`."""
    F = namespace(tokens)
    # On GPUs, the gradient of `take` walks its indices one after another.
    return F.gather_nd(F.reshape(tokens, shape=(-3, 0)), F.reshape(places, shape=(1, -1)))
