"""The Transformer (Vaswani et al. 2017), with LayerNorm after each sublayer or before it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from mxnet import gluon

from gluon_mp.base.storage import Tensors
from gluon_mp.models.layers import Attention, Embedding, FeedForward, LayerNorm, WordOutput
from gluon_mp.models.seq2seq import Arrays, Decoding, Seq2Seq
from gluon_mp.models.weights import weight_shapes
from gluon_mp.ops.arrays import Array, namespace
from gluon_mp.ops.dropout import Noise
from gluon_mp.ops.kernels import Kernels

EPSILON = 1e-5
Memory = tuple[Array, Array]  # Keys and values.


@dataclass(frozen=True)
class Architecture:
    source_words: int
    target_words: int
    units: int
    hidden_units: int
    layers: int
    heads: int
    pre_norm: bool
    # One embedding for both languages. The output layer is the target's embedding in any case.
    shared: bool
    # Other toolkits' models differ from the paper's in these.
    activation: str = "relu"
    decoder_layers: int | None = None  # If they are not as many as the encoder's.
    embedding_norm: bool = False
    paired_positions: bool = True  # Whether a sine and the next cosine have one rate.

    @property
    def depths(self) -> tuple[int, int]:
        return self.layers, self.decoder_layers or self.layers


class Seen(NamedTuple):
    """Where a search keeps the keys and values that each of its rows sees."""

    past: Memory
    places: Array  # Of the row's earlier words, in the past.
    source_places: Array  # Of its sentence's words, in the source's memory.


class Residual(LayerNorm):
    """x + dropout(f(norm(x))), or as in the paper, norm(x + dropout(f(x)))."""

    def __init__(self, ops: Kernels, shape: Architecture, dropout: float) -> None:
        super().__init__(ops, shape.units, EPSILON)
        self._shape, self._dropout = shape, dropout

    def around(self, sublayer: Callable[[Array], Array], tokens: Array, noise: Noise) -> Array:
        mask = noise.mask(self._dropout, self._shape.units)
        if self._shape.pre_norm:
            return self._ops.drop_and_add(sublayer(self(tokens)), mask, tokens)
        return self(sublayer(tokens), mask, tokens)


class EncoderLayer(gluon.HybridBlock):
    def __init__(self, ops: Kernels, shape: Architecture, dropout: float) -> None:
        super().__init__()
        self.attention = Attention(ops, shape.units, shape.heads)
        self.feed_forward = FeedForward(ops, shape.units, shape.hidden_units, shape.activation)
        self.attention_norm = Residual(ops, shape, dropout)
        self.feed_forward_norm = Residual(ops, shape, dropout)

    def hybrid_forward(self, F: Any, tokens: Array, lengths: Array, noise: Noise) -> Array:
        def attend(inputs: Array) -> Array:
            return self.attention(inputs, self.attention.memory(inputs), lengths)

        tokens = self.attention_norm.around(attend, tokens, noise)
        return self.feed_forward_norm.around(self.feed_forward, tokens, noise)


class DecoderLayer(gluon.HybridBlock):
    def __init__(self, ops: Kernels, shape: Architecture, dropout: float) -> None:
        super().__init__()
        self.attention = Attention(ops, shape.units, shape.heads)
        self.source_attention = Attention(ops, shape.units, shape.heads)
        self.feed_forward = FeedForward(ops, shape.units, shape.hidden_units, shape.activation)
        self.attention_norm = Residual(ops, shape, dropout)
        self.source_attention_norm = Residual(ops, shape, dropout)
        self.feed_forward_norm = Residual(ops, shape, dropout)

    def hybrid_forward(
        self, F: Any, tokens: Array, source: Memory, lengths: Array, seen: Seen | None, noise: Noise
    ) -> tuple[Array, Memory]:
        """Also returns the tokens' keys and values. With `seen`, each row has one new token."""
        own: Any = None

        def attend(inputs: Array) -> Array:
            nonlocal own
            own = self.attention.memory(inputs)
            if seen:
                return self.attention.at(inputs, seen.past, seen.places, own=own)
            return self.attention(inputs, own, None, None, True)

        def attend_to_source(inputs: Array) -> Array:
            if seen:
                return self.source_attention.at(inputs, source, seen.source_places, lengths=lengths)
            return self.source_attention(inputs, source, lengths)

        tokens = self.attention_norm.around(attend, tokens, noise)
        tokens = self.source_attention_norm.around(attend_to_source, tokens, noise)
        return self.feed_forward_norm.around(self.feed_forward, tokens, noise), own


class Transformer(Seq2Seq):
    reads_past = True

    def __init__(self, ops: Kernels, shape: Architecture, dropout: float = 0.0) -> None:
        super().__init__()
        self.shape, self._ops, self._dropout = shape, ops, dropout
        self.target_embedding = Embedding(ops, shape.target_words, shape.units)
        if not shape.shared:
            self.source_embedding = Embedding(ops, shape.source_words, shape.units)
        self.encoder, self.decoder = gluon.nn.HybridSequential(), gluon.nn.HybridSequential()
        self.encoder.add(*(EncoderLayer(ops, shape, dropout) for _ in range(shape.layers)))
        self.decoder.add(*(DecoderLayer(ops, shape, dropout) for _ in range(shape.depths[1])))
        if shape.embedding_norm:
            self.source_norm = LayerNorm(ops, shape.units, EPSILON)
            self.target_norm = LayerNorm(ops, shape.units, EPSILON)
        if shape.pre_norm:
            self.encoder_norm = LayerNorm(ops, shape.units, EPSILON)
            self.decoder_norm = LayerNorm(ops, shape.units, EPSILON)
        self.output = WordOutput(ops, shape.units, shape.target_words, self.target_embedding)

    def encode(self, source: Array, lengths: Array, noise: Noise) -> Decoding:
        table = self.target_embedding if self.shape.shared else self.source_embedding
        tokens = self._embed(table, source, None, noise)
        if self.shape.embedding_norm:
            tokens = self.source_norm(tokens)
        for layer in self.encoder:
            tokens = layer(tokens, lengths, noise)
        if self.shape.pre_norm:
            tokens = self.encoder_norm(tokens)
        memory = {"lengths": lengths, "places": namespace(source).contrib.arange_like(source)}
        for number, layer in enumerate(self.decoder):
            memory |= zip(_names(number), layer.source_attention.memory(tokens))
        return Decoding(memory, {})

    def decode(self, words: Array, decoding: Decoding, noise: Noise) -> tuple[Array, Arrays]:
        """The past is each layer's keys and values. With one, a row has one new word."""
        memory, _, past, where = decoding
        tokens = self._embed(self.target_embedding, words, where["places"] if past else None, noise)
        if self.shape.embedding_norm:
            tokens = self.target_norm(tokens)
        lengths, source_places = decoding.by_row("lengths", "places").values()
        added: Arrays = {}
        for number, layer in enumerate(self.decoder):
            keys, values = _names(number)
            seen = (
                Seen((past[keys], past[values]), where["places"], source_places) if past else None
            )
            source = memory[keys], memory[values]
            tokens, (added[keys], added[values]) = layer(tokens, source, lengths, seen, noise)
        return self.decoder_norm(tokens) if self.shape.pre_norm else tokens, added

    def _embed(self, table: Embedding, words: Array, earlier: Array | None, noise: Noise) -> Array:
        units, paired = self.shape.units, self.shape.paired_positions
        tokens = self._ops.add_positions(table(words), earlier, units=units, paired=paired)
        return self._ops.drop_and_add(tokens, noise.mask(self._dropout, units))


def draw(net: Transformer, seed: int) -> Tensors:
    """Initial weights. Matrices are as small as Nguyen and Salazar (2019) advise."""
    random, units, weights = np.random.default_rng(seed), net.shape.units, {}
    for name, shape in sorted(weight_shapes(net).items()):
        if len(shape) == 1:
            weights[name] = np.full(shape, name.endswith("weight"), np.float32)
        else:
            variance = 0.4 / units if name.startswith(("encoder.", "decoder.")) else 1 / units
            values = random.standard_normal(shape, np.float32)
            # The tail comes from the C library's logarithm, whose last bit depends on its version.
            values = np.where(np.abs(values) > 3.65, values.round(2), values)
            weights[name] = values * math.sqrt(variance)
    return weights


def _names(layer: int) -> tuple[str, str]:
    return f"keys{layer}", f"values{layer}"
