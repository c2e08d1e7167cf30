"""BERT and RoBERTa with a classification or regression head. Inside, rows are (time, batch)."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from mxnet import Context, autograd, gluon, nd
from mxnet.ndarray import NDArray

from gluon_mp.core.sharding import to_context

_BLOCKED = -1e4  # Added to the attention scores of padding. Its exponential is exactly 0.


@dataclass(frozen=True)
class Architecture:
    family: str  # "bert" or "roberta"
    words: int
    positions: int
    token_types: int
    units: int
    hidden_units: int
    layers: int
    heads: int
    epsilon: float
    pad_id: int
    outputs: int

    @property
    def first_position(self) -> int:
        """RoBERTa numbers positions from after its padding id."""
        return self.pad_id + 1 if self.family == "roberta" else 0


class Dropout(NamedTuple):
    hidden: float = 0.0
    attention: float = 0.0


def _drop(values: NDArray, rate: float) -> NDArray:
    # cuDNN's dropout keeps a state of its own, which a resume could not restore.
    return nd.Dropout(values, rate, cudnn_off=True) if rate and autograd.is_training() else values


def _is_gpu(context: Context) -> bool:
    return context.device_type == "gpu"


class Dense(gluon.Block):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self._outputs = outputs
        self.weight = self.params.get("weight", shape=(outputs, inputs))
        self.bias = self.params.get("bias", shape=(outputs,), wd_mult=0.0)

    def forward(self, rows: NDArray) -> NDArray:
        weight, bias = self.weight.data(rows.context), self.bias.data(rows.context)
        return nd.FullyConnected(rows, weight, bias, num_hidden=self._outputs)


class LayerNorm(gluon.Block):
    def __init__(self, units: int, epsilon: float) -> None:
        super().__init__()
        self._epsilon = epsilon
        self.weight = self.params.get("weight", shape=(units,), wd_mult=0.0)
        self.bias = self.params.get("bias", shape=(units,), wd_mult=0.0)

    def forward(self, rows: NDArray) -> NDArray:
        context, (count, units) = rows.context, rows.shape
        weight, bias = self.weight.data(context), self.bias.data(context)
        if _is_gpu(context) or not autograd.is_recording():
            return nd.LayerNorm(rows, weight, bias, eps=self._epsilon)
        # On CPUs LayerNorm's backward pass is slow, as are all that sum over a broadcast.
        # BatchNorm with each row as a channel, and products with a column of ones, are not.
        ones, zeros = nd.ones(count, context), nd.zeros(count, context)
        normal = nd.BatchNorm(
            rows.reshape(1, count, units, 1),
            *(ones, zeros, zeros.copy(), ones.copy()),
            eps=self._epsilon,
            fix_gamma=False,
        )
        scale, shift = (
            nd.FullyConnected(
                ones.reshape(count, 1), vector.reshape(units, 1), no_bias=True, num_hidden=units
            )
            for vector in (weight, bias)
        )
        return nd.elemwise_add(nd.elemwise_mul(normal.reshape(count, units), scale), shift)


class Layer(gluon.Block):
    def __init__(self, shape: Architecture, dropout: Dropout) -> None:
        super().__init__()
        self._heads, self._dropout = shape.heads, dropout
        with self.name_scope():
            # Head by head: query, key, value. MXNet's attention operators read that order.
            self.qkv = Dense(shape.units, 3 * shape.units)
            self.mix = Dense(shape.units, shape.units)
            self.mix_norm = LayerNorm(shape.units, shape.epsilon)
            self.expand = Dense(shape.units, shape.hidden_units)
            self.contract = Dense(shape.hidden_units, shape.units)
            self.contract_norm = LayerNorm(shape.units, shape.epsilon)

    def forward(self, tokens: NDArray, blocked: NDArray) -> NDArray:
        """`blocked` is (batch x heads, time, time)."""
        qkv = self.qkv(tokens).reshape(blocked.shape[1], -1, 3 * tokens.shape[1])
        scores = nd.contrib.interleaved_matmul_selfatt_qk(qkv, heads=self._heads)
        weights = _drop(nd.softmax(nd.elemwise_add(scores, blocked)), self._dropout.attention)
        attended = nd.contrib.interleaved_matmul_selfatt_valatt(qkv, weights, heads=self._heads)
        return self._feed_forward(tokens, attended.reshape(tokens.shape))

    def first_token(self, tokens: NDArray, blocked: NDArray) -> NDArray:
        """`forward` for the one token that the head reads. `blocked` is (batch, 1, time).

        With one query, it is cheaper to map the query back through the key weights, and to map
        the attended tokens through the value weights, than to compute every key and value.
        """
        (batch, _, time), units, heads = blocked.shape, tokens.shape[1], self._heads
        weight = self.qkv.weight.data(tokens.context).reshape(heads, 3, -1, units)
        bias = self.qkv.bias.data(tokens.context).reshape(heads, 3, -1)
        to_query, to_key, to_value = nd.split(weight, 3, axis=1, squeeze_axis=True)
        # The key's bias adds the same to all scores, which the softmax ignores.
        query_bias, _, value_bias = nd.split(bias, 3, axis=1)

        first = nd.slice_axis(tokens, axis=0, begin=0, end=batch)
        query = nd.FullyConnected(
            first, to_query.reshape(units, units), query_bias.reshape(units), num_hidden=units
        )
        query = _swap(query.reshape(batch, heads, -1)) / math.sqrt(units // heads)
        by_row = _swap(tokens.reshape(time, batch, units))
        scores = nd.batch_dot(_swap(nd.batch_dot(query, to_key)), by_row, transpose_b=True)
        weights = _drop(nd.softmax(nd.broadcast_add(scores, blocked)), self._dropout.attention)
        values = nd.batch_dot(_swap(nd.batch_dot(weights, by_row)), to_value, transpose_b=True)
        # After dropout the weights no longer add up to 1.
        values = values + nd.batch_dot(_swap(weights.sum(axis=2, keepdims=True)), value_bias)
        return self._feed_forward(first, _swap(values).reshape(batch, units))

    def _feed_forward(self, tokens: NDArray, attended: NDArray) -> NDArray:
        rate = self._dropout.hidden
        tokens = self.mix_norm(nd.elemwise_add(tokens, _drop(self.mix(attended), rate)))
        expanded = nd.LeakyReLU(self.expand(tokens), act_type="gelu")
        return self.contract_norm(nd.elemwise_add(tokens, _drop(self.contract(expanded), rate)))


def _swap(values: NDArray) -> NDArray:
    return values.transpose((1, 0, 2))


class Classifier(gluon.Block):
    def __init__(self, shape: Architecture, dropout: Dropout = Dropout()) -> None:  # noqa: B008
        super().__init__()
        self.shape, self._dropout = shape, dropout
        with self.name_scope():
            self.words = gluon.nn.Embedding(shape.words, shape.units)
            self.positions = gluon.nn.Embedding(shape.positions, shape.units)
            self.token_types = gluon.nn.Embedding(shape.token_types, shape.units)
            self.embedding_norm = LayerNorm(shape.units, shape.epsilon)
            self.layers = gluon.nn.Sequential()
            self.layers.add(*(Layer(shape, dropout) for _ in range(shape.layers)))
            self.pooler = Dense(shape.units, shape.units)
            self.head = Dense(shape.units, shape.outputs)

    def forward(self, ids: NDArray, types: NDArray, lengths: NDArray) -> NDArray:
        """Logits, or the score, for padded (batch, time) ids."""
        context, host_lengths = ids.context, lengths.asnumpy()
        batch, time = len(host_lengths), int(host_lengths.max())
        positions = np.arange(time, dtype=np.int32).repeat(batch) + self.shape.first_position
        tokens = nd.add_n(
            self.words(ids.T[:time].reshape(-1)),
            self.token_types(types.T[:time].reshape(-1)),
            self.positions(to_context(positions, context)),
        )
        tokens = _drop(self.embedding_norm(tokens), self._dropout.hidden)

        padding = np.arange(time) >= host_lengths[:, None, None]
        blocked = to_context(padding * np.float32(_BLOCKED), context)
        # Spread once for all layers, since a broadcast's backward pass is slow.
        spread = blocked.broadcast_to((batch, self.shape.heads * time, time))
        *lower, last = self.layers
        for layer in lower:
            tokens = layer(tokens, spread.reshape(-1, time, time))
        first = last.first_token(tokens, blocked)

        if self.shape.family == "roberta":
            first = _drop(first, self._dropout.hidden)
        return self.head(_drop(nd.Activation(self.pooler(first), "tanh"), self._dropout.hidden))
