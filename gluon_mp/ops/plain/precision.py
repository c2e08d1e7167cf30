"""The type in which operators pass activations to each other. Stored weights are float32."""

from typing import NamedTuple

from gluon_mp.ops.arrays import Array, namespace
from gluon_mp.ops.working import working_weight

_HEADROOM = 1024


class Precision(NamedTuple):
    """Sums are in float32 in any precision: those of products, LayerNorm and softmax."""

    dtype: str
    multiple: int  # Of the sizes at which its products are fastest.
    lowest: float  # A score that softmax gives no weight.

    def lower(self, values: Array) -> Array:
        """Activations from float32."""
        return values if self.dtype == "float32" else namespace(values).cast(values, self.dtype)

    def widen(self, values: Array) -> Array:
        """Activations in float32."""
        return values if self.dtype == "float32" else namespace(values).cast(values, "float32")

    def row_sums(self, matrix: Array) -> Array:
        """In float32, as they may be too large for float16."""
        F = namespace(matrix)
        if self.dtype == "float32":
            return F.sum(matrix, axis=1)
        return self.widen(F.sum(matrix / _HEADROOM, axis=1)) * _HEADROOM

    def weight(self, *masters: Array, groups: int = 1) -> Array:
        return working_weight(*masters, groups=groups, dtype=self.dtype)


FLOAT32 = Precision("float32", multiple=1, lowest=-1e30)
FLOAT16 = Precision("float16", multiple=8, lowest=-3e4)
