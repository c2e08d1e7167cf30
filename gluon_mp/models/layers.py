"""The layers that the models share. Tokens are (rows, time, units)."""

from typing import Any

from mxnet import gluon

from gluon_mp.ops.arrays import Array, weight_for
from gluon_mp.ops.dropout import Mask
from gluon_mp.ops.kernels import Kernels


class Embedding(gluon.HybridBlock):
    def __init__(self, ops: Kernels, words: int, units: int) -> None:
        super().__init__()
        self._ops, self._words, self._units = ops, words, units
        self.weight = self.params.get("weight", shape=(words, units))

    def hybrid_forward(self, F: Any, ids: Array, weight: Array) -> Array:
        return self._ops.embed(ids, weight, words=self._words, units=self._units)


class Dense(gluon.HybridBlock):
    def __init__(
        self, ops: Kernels, inputs: int, outputs: int, activation: str | None = None
    ) -> None:
        super().__init__()
        self._ops, self._outputs, self._activation = ops, outputs, activation
        self.weight = self.params.get("weight", shape=(outputs, inputs))
        self.bias = self.params.get("bias", shape=(outputs,), wd_mult=0.0)

    def hybrid_forward(self, F: Any, inputs: Array, weight: Array, bias: Array) -> Array:
        return self._ops.dense(
            inputs, weight, bias, outputs=self._outputs, activation=self._activation
        )


class LayerNorm(gluon.HybridBlock):
    """Of `dropout(values) + residual`."""

    def __init__(self, ops: Kernels, units: int, epsilon: float) -> None:
        super().__init__()
        self._ops, self._epsilon = ops, epsilon
        self.weight = self.params.get("weight", shape=(units,), wd_mult=0.0)
        self.bias = self.params.get("bias", shape=(units,), wd_mult=0.0)

    def hybrid_forward(
        self, F: Any, values: Array, mask: Mask | None = None, residual: Array = None, **own: Array
    ) -> Array:
        return self._ops.add_and_norm(values, mask, residual, **own, epsilon=self._epsilon)


class Attention(gluon.HybridBlock):
    """Multi-head attention to what `memory` made of some tokens."""

    def __init__(self, ops: Kernels, units: int, heads: int) -> None:
        super().__init__()
        self._ops, self._units, self._heads = ops, units, heads
        self.query, self.key, self.value, self.mix = (Dense(ops, units, units) for _ in range(4))

    def memory(self, tokens: Array) -> tuple[Array, Array]:
        return self.key(tokens), self.value(tokens)

    def among(
        self,
        wanted: Array,
        tokens: Array,
        ids: Array,
        lengths: Array,
        mask: Mask | None,
        bias: Array | None = None,
    ) -> Array:
        """Of the ids' tokens, or of each row's first, to them all. They have the kernels' axes."""
        if not self._ops.self_attention:
            return self(wanted, self.memory(tokens), lengths, mask, False, bias)
        maps = [
            (weight_for(tokens, layer.weight), weight_for(tokens, layer.bias))
            for layer in (self.query, self.key, self.value)
        ]
        sizes = {"heads": self._heads, "units": self._units, "bias": bias}
        return self.mix(self._ops.self_attention(wanted, tokens, maps, ids, lengths, mask, **sizes))

    def hybrid_forward(
        self,
        F: Any,
        tokens: Array,
        memory: tuple[Array, Array],
        lengths: Array | None,
        mask: Mask | None = None,
        causal: bool = False,
        bias: Array | None = None,
    ) -> Array:
        sizes = {"heads": self._heads, "units": self._units, "causal": causal, "bias": bias}
        return self.mix(self._ops.attention(self.query(tokens), *memory, lengths, mask, **sizes))

    def at(self, tokens: Array, memory: tuple[Array, Array], places: Array, **seen: Any) -> Array:
        """In a search: of one token in each row, to some places of a memory that all rows share."""
        sizes = {"heads": self._heads, "units": self._units}
        return self.mix(
            self._ops.attention_at(self.query(tokens), *memory, places, **seen, **sizes)
        )


class FeedForward(gluon.HybridBlock):
    def __init__(self, ops: Kernels, units: int, hidden_units: int, activation: str) -> None:
        super().__init__()
        self.expand = Dense(ops, units, hidden_units, activation)
        self.contract = Dense(ops, hidden_units, units)

    def hybrid_forward(self, F: Any, tokens: Array) -> Array:
        return self.contract(self.expand(tokens))


class WordOutput(gluon.HybridBlock):
    """The layer from (tokens, units) onto the vocabulary. Its weight may be an embedding's."""

    def __init__(self, ops: Kernels, units: int, words: int, tied: Embedding | None = None) -> None:
        super().__init__()
        self._ops, self._words = ops, words
        self.weight = tied.weight if tied else self.params.get("weight", shape=(words, units))
        self.bias = self.params.get("bias", shape=(words,), wd_mult=0.0)

    def hybrid_forward(self, F: Any, hidden: Array, weight: Array, bias: Array) -> Array:
        """The logits."""
        return self._ops.precision.widen(self._ops.dense(hidden, weight, bias, outputs=self._words))

    def losses(self, hidden: Array, labels: Array, smoothing: float = 0.0) -> Array:
        return self._ops.output_loss(
            hidden, *self._own(hidden), labels, words=self._words, smoothing=smoothing
        )

    def best(self, hidden: Array, count: int) -> tuple[Array, Array]:
        """The log-probabilities and ids of each token's likeliest words."""
        count = min(count, self._words)
        return self._ops.best_words(hidden, *self._own(hidden), words=self._words, count=count)

    def _own(self, like: Array) -> tuple[Array, Array]:
        return weight_for(like, self.weight), weight_for(like, self.bias)
