"""Mixed precision: the large matrix products run in float16, and all else in float32."""

from collections.abc import Callable

from gluon_mp.ops.arrays import Array, namespace

HALF_MULTIPLE = 8  # Tensor cores need sizes that this divides.


def in_precision(half: bool, operator: Callable[..., Array], *inputs: Array) -> list[Array]:
    """The operator's outputs, in float32."""
    outputs = operator(*(map(to_half, inputs) if half else inputs))
    outputs = outputs if isinstance(outputs, list) else [outputs]
    return list(map(from_half, outputs)) if half else outputs


def to_half(values: Array) -> Array:
    return namespace(values).cast(values, "float16")


def from_half(values: Array) -> Array:
    return namespace(values).cast(values, "float32")
