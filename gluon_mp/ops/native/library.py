"""Loads the compiled operators, and calls them."""

import ctypes
import functools
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np

from gluon_mp.base.mxnet_private import host_view, invoke, load_operators
from gluon_mp.ops.arrays import Array

LIBRARY = Path(__file__).with_name("_kernels.abi3.so")
PREFIX = "_gluon_mp_"  # Of the operators' names in MXNet.
_frozen: set[int] = set()  # The ids of the arrays that `freeze` holds.


@functools.cache
def load() -> str | None:
    """Adds the operators to MXNet. If that cannot be done, it returns the reason."""
    if not LIBRARY.exists():
        return "they were not compiled when gluon_mp was installed, which takes g++ on x86-64 Linux"
    try:
        connect = function("connect_operators")
        load_operators(LIBRARY)
    except (OSError, mx.MXNetError) as error:
        return f"they did not load ({error})"
    connect()
    return None


def function(name: str) -> Any:
    """One of the library's own, which it does not give to MXNet."""
    return ctypes.CDLL(str(LIBRARY))[name]


def has_bfloat16() -> bool:
    """Whether the CPU has instructions for it. Without, the operators imitate them, slowly."""
    return bool(function("has_bfloat16")())


def freeze(arrays: Iterable[mx.nd.NDArray], owner: object) -> None:
    """These CPU arrays will not change while `owner` lives, so products may keep them packed."""
    keep, release, arrays = function("freeze"), function("thaw"), list(arrays)
    spans = [list(map(ctypes.c_void_p, np.byte_bounds(host_view(array)))) for array in arrays]
    for first, end in spans:
        keep(first, end)
    _frozen.update(map(id, arrays))

    def thaw() -> None:
        for first, _ in spans:
            release(first)
        _frozen.difference_update(map(id, arrays))
        arrays.clear()  # Only now may another array get their memory.

    weakref.finalize(owner, thaw).atexit = False


def is_frozen(array: mx.nd.NDArray) -> bool:
    return id(array) in _frozen


def call(
    operator: str,
    inputs: Mapping[str, Array] | Iterable[tuple[str, Array]],
    outputs: str = "result",
    **settings: float,
) -> list[Array]:
    """Inputs that are None are left out. `outputs` holds names with spaces between."""
    pairs = inputs.items() if isinstance(inputs, Mapping) else inputs
    names, arrays = zip(*(pair for pair in pairs if pair[1] is not None))
    numbers = (f"{name} {float(value)!r}" for name, value in settings.items())
    # One attribute, because MXNet copies them all whenever it asks the library anything.
    lines = operator, " ".join(names), outputs, " ".join(numbers)
    return invoke(PREFIX + operator, arrays, {"call": "\n".join(lines)})
