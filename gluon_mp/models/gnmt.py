"""GNMT (Wu et al. 2016), as GluonNLP's script builds it, with optional residual connections."""

import math
from dataclasses import dataclass

from mxnet import gluon

from gluon_mp.models.layers import Embedding, WordOutput
from gluon_mp.models.seq2seq import Arrays, Decoding, Seq2Seq
from gluon_mp.ops.arrays import Array, namespace, weight_for
from gluon_mp.ops.dropout import Noise
from gluon_mp.ops.kernels import Kernels
from gluon_mp.ops.plain.lstm import Cell


@dataclass(frozen=True)
class Architecture:
    source_words: int
    target_words: int
    units: int
    layers: int
    bidirectional_layers: int
    # Residual connections, attention added to the output, and dropout on the embeddings.
    residual: bool


class Weights(gluon.HybridBlock):
    """Parameters that an operator takes whole."""

    def __init__(self, **shapes: tuple[int, ...]) -> None:
        super().__init__()
        self._names = list(shapes)
        for name, shape in shapes.items():
            setattr(self, name, self.params.get(name, shape=shape))

    def arrays(self, like: Array) -> list[Array]:
        return [weight_for(like, getattr(self, name)) for name in self._names]


def lstm_weights(inputs: int, units: int) -> Weights:
    shapes = [(4 * units, inputs), (4 * units, units), (4 * units,), (4 * units,)]
    return Weights(**dict(zip(Cell._fields, shapes)))


class GNMT(Seq2Seq):
    def __init__(self, ops: Kernels, shape: Architecture, dropout: float = 0.0) -> None:
        super().__init__()
        self.shape, self._ops, self._dropout = shape, ops, dropout
        units, both_ways = shape.units, shape.bidirectional_layers
        self.source_embedding = Embedding(ops, shape.source_words, units)
        self.target_embedding = Embedding(ops, shape.target_words, units)
        # `backward` is the second direction of the encoder's lowest layers.
        self.encoder, self.backward, self.decoder = (gluon.nn.HybridSequential() for _ in range(3))
        for layer in range(shape.layers):
            inputs = 2 * units if 0 < layer <= both_ways else units
            self.encoder.add(lstm_weights(inputs, units))
            if layer < both_ways:
                self.backward.add(lstm_weights(inputs, units))
            self.decoder.add(lstm_weights(2 * units, units))
        self.query = Weights(weight=(units, units))
        self.output = WordOutput(ops, units, shape.target_words)

    def encode(self, source: Array, lengths: Array, noise: Noise) -> Decoding:
        F, ops, shape, units = namespace(source), self._ops, self.shape, self.shape.units
        below, state = self._embed(self.source_embedding, source, noise), {}
        for layer, forward in enumerate(self.encoder):
            both_ways = layer < shape.bidirectional_layers
            directions = [forward, self.backward[layer]] if both_ways else [forward]
            cells = [Cell(*weights.arrays(below)) for weights in directions]
            outputs, last = ops.encoder_lstm(below, lengths, cells, units=units)
            state[f"hidden{layer}"], state[f"cell{layer}"] = last
            skipped = below if shape.residual and layer > shape.bidirectional_layers else None
            mask = noise.mask(self._dropout, len(cells) * units)
            below = ops.drop_and_add(outputs, mask, skipped)
        if shape.bidirectional_layers == shape.layers:
            below = F.add_n(*F.split(below, num_outputs=2, axis=2))
        # (W h) . m = h . (W' m), so the query's map is applied to the keys, once.
        (query,) = self.query.arrays(below)
        keys = ops.dense(below, F.transpose(query) / math.sqrt(units), None, outputs=units)
        state["attended"] = F.zeros_like(state["hidden0"])
        return Decoding({"keys": keys, "values": below, "lengths": lengths}, state)

    def decode(self, words: Array, decoding: Decoding, noise: Noise) -> tuple[Array, Arrays]:
        F, ops, units, before = namespace(words), self._ops, self.shape.units, decoding.state
        cells = [Cell(*weights.arrays(words)) for weights in self.decoder]
        states = [(before[f"hidden{layer}"], before[f"cell{layer}"]) for layer in range(len(cells))]
        top, attended, states[0] = ops.attention_lstm(
            self._embed(self.target_embedding, words, noise),
            states[0],
            before["attended"],
            cells[0],
            **decoding.by_row(*decoding.memory),
            units=units,
        )
        for layer in range(1, len(cells)):
            joined = F.reshape(F.stack(top, attended, axis=2), shape=(0, 0, -1))
            outputs, states[layer] = ops.decoder_lstm(
                joined, states[layer], cells[layer], units=units
            )
            mask = noise.mask(self._dropout, units)
            top = ops.drop_and_add(outputs, mask, top if self.shape.residual else None)
        last = F.slice_axis(attended, axis=1, begin=-1, end=None)
        after = {"attended": F.reshape(last, shape=(0, -1))}
        for layer, state in enumerate(states):
            after[f"hidden{layer}"], after[f"cell{layer}"] = state
        return F.elemwise_add(top, attended) if self.shape.residual else top, after

    def _embed(self, table: Embedding, words: Array, noise: Noise) -> Array:
        rate = self._dropout if self.shape.residual else 0.0
        return self._ops.drop_and_add(table(words), noise.mask(rate, self.shape.units))
