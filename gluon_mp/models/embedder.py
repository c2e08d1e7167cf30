"""An encoder that gives one vector for each text (Reimers and Gurevych 2019)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mxnet import gluon

from gluon_mp.models.bert import Architecture, Dropout
from gluon_mp.models.bert_heads import NO_DROPOUT, Headed, mean_of_tokens, unit_length
from gluon_mp.models.layers import Dense
from gluon_mp.ops.arrays import Array, first_step, namespace
from gluon_mp.ops.dropout import NO_NOISE, Noise
from gluon_mp.ops.kernels import Kernels

POOLING_MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens")


class Pooling(NamedTuple):
    """From tokens to a vector, in this order. The defaults are for an encoder that has none."""

    include_prompt: bool = True
    modes: Sequence[str] = ("mean",)  # Their results are concatenated.
    dense: Sequence[tuple[int, str | None]] = ()  # Each layer's outputs and activation.
    normalize: bool = True
    truncate_dim: int | None = None

    def sizes(self, units: int) -> list[int]:
        """Of the pooled vector, and after each dense layer."""
        return [units * len(self.modes), *(outputs for outputs, _ in self.dense)]

    def dimensions(self, units: int) -> int:
        whole = self.sizes(units)[-1]
        return min(whole, self.truncate_dim or whole)


class Embedder(Headed):
    """(rows, dimensions) in float32."""

    def __init__(
        self, ops: Kernels, shape: Architecture, pooling: Pooling, dropout: Dropout = NO_DROPOUT
    ) -> None:
        super().__init__(ops, shape, dropout)
        self.pooling, self.dimensions = pooling, pooling.dimensions(shape.units)
        self.dense = gluon.nn.HybridSequential()
        for inputs, (outputs, activation) in zip(pooling.sizes(shape.units), pooling.dense):
            self.dense.add(Dense(ops, inputs, outputs, activation))

    def hybrid_forward(
        self,
        F: Any,
        ids: Array,
        types: Array,
        lengths: Array,
        noise: Noise = NO_NOISE,
        prompt_lengths: Array | None = None,
    ) -> Array:
        pooling, precision = self.pooling, self.ops.precision
        skips_prompt = prompt_lengths is not None and not pooling.include_prompt
        first_only = list(pooling.modes) == ["cls"] and not skips_prompt
        tokens = precision.widen(self.encoder(ids, types, lengths, noise, first_only))
        counts = F.stop_gradient(F.cast(lengths, "float32"))
        if skips_prompt:  # In reverse, the prompt is left out as padding is.
            tokens = F.swapaxes(F.SequenceReverse(F.swapaxes(tokens, 0, 1), counts, True), 0, 1)
            counts = F.stop_gradient(F.maximum(counts - F.cast(prompt_lengths, "float32"), 1))
        pooled = [_pool(mode, tokens, counts, skips_prompt) for mode in pooling.modes]
        vectors = F.concat(*pooled, dim=1) if len(pooled) > 1 else pooled[0]
        if pooling.dense:
            vectors = precision.widen(self.dense(precision.lower(vectors)))
        if pooling.normalize:
            vectors = unit_length(vectors)
        if pooling.truncate_dim:
            vectors = F.slice_axis(vectors, axis=1, begin=0, end=self.dimensions)
        return vectors


def _pool(mode: str, tokens: Array, counts: Array, is_reversed: bool) -> Array:
    F = namespace(tokens)
    if mode == "cls" and is_reversed:
        return F.SequenceLast(tokens, counts, True, axis=1)
    if mode == "cls":
        return F.reshape(first_step(tokens), shape=(0, -1))
    if mode == "max":
        return F.max(F.SequenceMask(tokens, counts, True, value=-1e30, axis=1), axis=1)
    mean = mean_of_tokens(tokens, counts)
    return mean if mode == "mean" else F.broadcast_mul(mean, F.expand_dims(F.sqrt(counts), 1))
