"""The GNMT model (Wu et al. 2016), as GluonNLP's script builds it, with optional residuals."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from mxnet import gluon, nd
from mxnet.ndarray import NDArray

from gluon_mp.core.sharding import to_context
from gluon_mp.models.gnmt_layers import AttentionCell, FusedLSTM, OutputLayer, State

_BLOCKED = -1e4  # Added to the attention scores of padding. Its exponential is exactly 0.


@dataclass(frozen=True)
class Architecture:
    source_words: int
    target_words: int
    units: int
    layers: int
    bidirectional_layers: int
    # Residual connections, attention added to the output, and dropout on the embeddings.
    residual: bool


class Memory(NamedTuple):
    """What attention reads: (sentences, source length, units), and a score for each padding."""

    keys: NDArray
    values: NDArray
    blocked: NDArray


class GNMT(gluon.Block):
    def __init__(self, shape: Architecture, dropout: float = 0.0) -> None:
        super().__init__()
        self.shape, self._dropout = shape, dropout
        units = shape.units
        with self.name_scope():
            self.source_embedding = gluon.nn.Embedding(shape.source_words, units)
            self.target_embedding = gluon.nn.Embedding(shape.target_words, units)
            self.encoder, self.decoder = gluon.nn.Sequential(), gluon.nn.Sequential()
            inputs = units
            for layer in range(shape.layers):
                directions = 2 if layer < shape.bidirectional_layers else 1
                self.encoder.add(FusedLSTM(inputs, units, directions=directions, padded=True))
                inputs = directions * units
            # The first decoder layer is in two parts: what the word adds to its gates is known
            # for all steps at once. It has two biases, as Gluon's cells have.
            self.word_weight = self.params.get("word_weight", shape=(4 * units, units))
            self.word_biases = self.params.get("word_biases", shape=(2, 4 * units))
            self.attention = AttentionCell(units)
            self.query_weight = self.params.get("query_weight", shape=(units, units))
            self.decoder.add(*(FusedLSTM(2 * units, units) for _ in range(1, shape.layers)))
            self.output = OutputLayer(units, shape.target_words)

    def losses(
        self,
        source: NDArray,
        source_lengths: NDArray,
        target: NDArray,
        target_lengths: NDArray,
        smoothing: float = 0.0,
    ) -> NDArray:
        """The loss of each real target token after the first, row by row. Ids are (rows, time)."""
        context = source.context
        lengths = target_lengths.asnumpy() - 1
        steps, rows = int(lengths.max()), len(lengths)
        memory, states = self.encode(source, source_lengths)
        word_gates = self._word_gates(target.T[:steps]).reshape(-1, 4 * self.shape.units)

        (hidden, cell), attention = states[0], nd.zeros_like(states[0][0].detach())
        hiddens, attentions = [], []
        for gates in nd.split(word_gates, steps, axis=0) if steps > 1 else [word_gates]:
            attention, hidden, cell = self.attention(gates, attention, hidden, cell, *memory)
            hiddens.append(hidden)
            attentions.append(attention)
        top, attention = (
            nd.concat(*parts, dim=0).reshape(steps, rows, -1) for parts in (hiddens, attentions)
        )
        for layer, state in zip(self.decoder, states[1:]):
            joined = nd.stack(top, attention, axis=2).reshape(steps, rows, -1)
            output = self._drop(layer.decode(joined, state))
            top = self._skip(output, top)

        row, step = np.nonzero(np.arange(steps) < lengths[:, None])
        real = to_context((step * rows + row).astype(np.int32), context)
        labels = to_context(target.asnumpy()[row, step + 1], context)
        top = self._skip(top, attention).reshape(steps * rows, -1)
        return self.output.losses(nd.take(top, real), labels, smoothing)

    def masked_losses(self, *shard: NDArray, smoothing: float = 0.0) -> tuple[NDArray, np.ndarray]:
        """As TrainStep takes them. The mask is all ones, since padding has no losses at all."""
        source, source_lengths, target, target_lengths = shard
        losses = self.losses(source, source_lengths, target, target_lengths, smoothing)
        return losses, np.ones(losses.shape, np.float32)

    def encode(self, source: NDArray, lengths: NDArray) -> tuple[Memory, list[State]]:
        """The attention's memory, and each decoder layer's first state."""
        host_lengths = lengths.asnumpy()
        steps = int(host_lengths.max())
        padding = (np.arange(steps)[:, None] >= host_lengths).astype(np.float32)
        flags = to_context(padding[:, :, None], source.context)
        below, states = self._embed(self.source_embedding, source.T[:steps]), []
        for index, layer in enumerate(self.encoder):
            output, state = layer.encode(below, flags, lengths)
            output = self._drop(output)
            below = self._skip(output, below) if index > self.shape.bidirectional_layers else output
            states.append(state)
        if self.shape.bidirectional_layers == self.shape.layers:
            below = nd.add_n(*nd.split(below, 2, axis=2))
        values = below.transpose((1, 0, 2))
        # Mapping the keys back once equals mapping the query at every step.
        scaled = self.query_weight.data(source.context).T / math.sqrt(self.shape.units)
        keys = _dense(values, scaled)
        blocked = to_context(padding.T[:, None, :] * np.float32(_BLOCKED), source.context)
        return Memory(keys, values, blocked), states

    def advance(
        self, words: NDArray, attention: NDArray, states: list[State], memory: Memory
    ) -> tuple[NDArray, NDArray, list[State]]:
        """One decoding step: the next word's log-probabilities, the attention and the states."""
        attention, top, cell = self.attention(
            self._word_gates(words), attention, *states[0], *memory
        )
        advanced = [(top, cell)]
        for layer, state in zip(self.decoder, states[1:]):
            advanced.append(layer.advance(nd.stack(top, attention, axis=1), state))
            top = self._skip(advanced[-1][0], top)
        return self.output.log_probabilities(self._skip(top, attention)), attention, advanced

    def _word_gates(self, words: NDArray) -> NDArray:
        bias = self.word_biases.data(words.context).sum(axis=0)
        embedded = self._embed(self.target_embedding, words)
        return _dense(embedded, self.word_weight.data(words.context), bias)

    def _embed(self, table: gluon.Block, words: NDArray) -> NDArray:
        return self._drop(table(words)) if self.shape.residual else table(words)

    def _skip(self, output: NDArray, below: NDArray) -> NDArray:
        return nd.elemwise_add(output, below) if self.shape.residual else output

    def _drop(self, values: NDArray) -> NDArray:
        # cuDNN's dropout keeps a state of its own, which a resume could not restore.
        return nd.Dropout(values, self._dropout, cudnn_off=True) if self._dropout else values


def _dense(inputs: NDArray, weight: NDArray, bias: NDArray | None = None) -> NDArray:
    flat = inputs.reshape(-1, weight.shape[1])
    outputs = nd.FullyConnected(flat, weight, bias, no_bias=bias is None, num_hidden=len(weight))
    return outputs.reshape(*inputs.shape[:-1], -1)
