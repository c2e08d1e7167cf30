"""Weights as products read them: joined, or in another type than their stored masters.

Within a graph that costs a launch for each weight, and another for its gradient. So a graph that
trains may take them as inputs, which replicas/working_weights.py makes for many weights at a time.
"""

import contextlib
import threading
from collections.abc import Collection, Iterator
from typing import NamedTuple

import mxnet as mx

from gluon_mp.ops.arrays import Array, namespace, variable

_tracing = threading.local()


class WeightLayout(NamedTuple):
    """Masters of one shape. Each is cut into `groups` runs of rows, and their runs take turns."""

    masters: tuple[str, ...]
    groups: int
    dtype: str


def working_weight(*masters: Array, groups: int = 1, dtype: str = "float32") -> Array:
    """What that layout makes of these float32 weights."""
    F = namespace(masters[0])
    if len(masters) == 1 and dtype == "float32":
        return masters[0]
    if F is mx.sym and getattr(_tracing, "masters", None):
        layout = WeightLayout(tuple(master.name for master in masters), groups, dtype)
        if all(name in _tracing.masters for name in layout.masters):
            _tracing.layouts[str(layout)] = layout
            return variable(str(layout))
    joined = masters[0]
    if len(masters) > 1:
        runs = [F.reshape(master, shape=(-4, groups, -1, -2)) for master in masters]
        joined = F.reshape(F.concat(*runs, dim=1), shape=(-3, -2))
    return joined if dtype == "float32" else F.cast(joined, dtype)


@contextlib.contextmanager
def as_inputs(masters: Collection[str]) -> Iterator[dict[str, WeightLayout]]:
    """While a graph is traced, what is made of only these masters is an input. Collects those."""
    _tracing.masters, _tracing.layouts = masters, {}
    try:
        yield _tracing.layouts
    finally:
        _tracing.masters = None
