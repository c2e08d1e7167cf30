"""The encoder of BERT (Devlin et al. 2019), and of RoBERTa, XLM-R, DistilBERT and MPNet."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from mxnet import gluon

from gluon_mp.models.layers import Attention, Embedding, FeedForward, LayerNorm
from gluon_mp.ops.arrays import Array, arranged, first_step, namespace, steps_of
from gluon_mp.ops.dropout import NO_NOISE, Noise
from gluon_mp.ops.kernels import Kernels

# The distances at which MPNet's buckets start, after that of 0. Later keys have as many buckets.
BUCKET_STARTS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91)


@dataclass(frozen=True)
class Architecture:
    family: str  # "bert", "roberta" (XLM-R too), "distilbert" or "mpnet"
    words: int
    positions: int
    token_types: int  # DistilBERT and MPNet have none.
    units: int
    hidden_units: int
    layers: int
    heads: int
    epsilon: float
    pad_id: int

    @property
    def first_position(self) -> int:
        """RoBERTa and MPNet number positions from after their padding id."""
        return self.pad_id + 1 if self.family in ("roberta", "mpnet") else 0

    @property
    def buckets(self) -> int:
        """Of the relative position bias, which only MPNet has."""
        return 2 * (len(BUCKET_STARTS) + 1) if self.family == "mpnet" else 0

    @property
    def room(self) -> int:
        """The most tokens in a row."""
        return self.positions - self.first_position


class Dropout(NamedTuple):
    hidden: float = 0.0
    attention: float = 0.0
    head: float = 0.0


class Layer(gluon.HybridBlock):
    def __init__(self, ops: Kernels, shape: Architecture, dropout: Dropout) -> None:
        super().__init__()
        self._shape, self._dropout = shape, dropout
        self._longest = shape.positions + ops.multiple - 1
        self.attention = Attention(ops, shape.units, shape.heads)
        self.attention_norm = LayerNorm(ops, shape.units, shape.epsilon)
        self.feed_forward = FeedForward(ops, shape.units, shape.hidden_units, "gelu")
        self.feed_forward_norm = LayerNorm(ops, shape.units, shape.epsilon)

    def hybrid_forward(
        self,
        F: Any,
        wanted: Array,
        tokens: Array,
        ids: Array,
        lengths: Array,
        noise: Noise,
        bias: Array | None,
    ) -> Array:
        """The outputs for `wanted`, which are all the tokens or each row's first."""
        shape, rate = self._shape, self._dropout.hidden
        on_weights = noise.mask(self._dropout.attention, self._longest, shape.heads)
        attended = self.attention.among(wanted, tokens, ids, lengths, on_weights, bias)
        on_attended = noise.mask(0.0 if shape.family == "distilbert" else rate, shape.units)
        wanted = self.attention_norm(attended, on_attended, wanted)
        changed = self.feed_forward(wanted)
        return self.feed_forward_norm(changed, noise.mask(rate, shape.units), wanted)


class Encoder(gluon.HybridBlock):
    def __init__(self, ops: Kernels, shape: Architecture, dropout: Dropout) -> None:
        super().__init__()
        self._ops, self._shape, self._rate = ops, shape, dropout.hidden
        self.words = Embedding(ops, shape.words, shape.units)
        self.positions = Embedding(ops, shape.positions, shape.units)
        if shape.token_types:
            self.token_types = Embedding(ops, shape.token_types, shape.units)
        if shape.buckets:
            self.relative_bias = Embedding(ops, shape.buckets, shape.heads)
        self.norm = LayerNorm(ops, shape.units, shape.epsilon)
        self.layers = gluon.nn.HybridSequential()
        self.layers.add(*(Layer(ops, shape, dropout) for _ in range(shape.layers)))

    def hybrid_forward(
        self,
        F: Any,
        ids: Array,
        types: Array,
        lengths: Array,
        noise: Noise = NO_NOISE,
        first_only: bool = False,
    ) -> Array:
        """A vector for each of the (rows, time) int32 ids, or only for each row's first."""
        shape = self._shape
        places = self.positions(_positions(ids, shape))
        if shape.token_types:
            places = F.elemwise_add(places, self.token_types(types))
        tokens = self.norm(self.words(ids), None, places)
        axis = self._ops.time_axis
        noise, on_first = noise.over(ids, axis), noise.over(first_step(ids), axis)
        tokens = self._ops.drop_and_add(arranged(tokens, axis), noise.mask(self._rate, shape.units))
        bias = F.transpose(self.relative_bias(_buckets(ids))) if shape.buckets else None
        *lower, last = self.layers
        for layer in lower:
            tokens = layer(tokens, tokens, ids, lengths, noise, bias)
        wanted, noise = (first_step(tokens, axis), on_first) if first_only else (tokens, noise)
        return arranged(last(wanted, tokens, ids, lengths, noise, bias), axis)


def _positions(ids: Array, shape: Architecture) -> Array:
    F = namespace(ids)
    if shape.first_position:  # RoBERTa and MPNet count no <pad>, even one that the text spells out.
        counts = F.cast(ids != shape.pad_id, "float32")
        steps = F.cumsum(counts, axis=1) * counts + shape.pad_id
    else:
        steps = F.broadcast_like(F.reshape(steps_of(ids), shape=(1, -1)), ids)
    # Padding may pass the last position.
    return F.stop_gradient(F.cast(F.minimum(steps, shape.positions - 1), "int32"))


def _buckets(ids: Array) -> Array:
    """For each place of a key minus that of a query, from minus the time on."""
    F, steps = namespace(ids), steps_of(ids)
    offsets = F.concat(-1 - F.reverse(steps, axis=0), steps, dim=0)
    distances = F.abs(offsets)
    buckets = F.add_n(*(distances >= start for start in BUCKET_STARTS))
    return F.stop_gradient(F.cast(buckets + (offsets > 0) * (len(BUCKET_STARTS) + 1), "int32"))
