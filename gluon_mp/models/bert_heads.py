"""BERT's encoder under each kind of head.

Ids and token types are (rows, time), in int32. Logits are float32.
"""

from typing import Any

from mxnet import gluon

from gluon_mp.models.bert import Architecture, Dropout, Encoder
from gluon_mp.models.layers import Dense, LayerNorm, WordOutput
from gluon_mp.ops.arrays import Array, first_step, namespace, tokens_at
from gluon_mp.ops.dropout import NO_NOISE, Noise
from gluon_mp.ops.kernels import Kernels

NO_DROPOUT = Dropout()


class Headed(gluon.HybridBlock):
    def __init__(self, ops: Kernels, shape: Architecture, dropout: Dropout) -> None:
        super().__init__()
        self.shape, self.ops, self._rate = shape, ops, dropout.head
        self.encoder = Encoder(ops, shape, dropout)

    def outputs(self, ids: Array, types: Array, lengths: Array) -> Array:
        """What an export gives."""
        return self(ids, types, lengths)

    def _drop(self, tokens: Array, noise: Noise) -> Array:
        return self.ops.drop_and_add(tokens, noise.mask(self._rate, self.shape.units))


class Classifier(Headed):
    """(rows, outputs) logits or scores, from each row's first token."""

    def __init__(
        self, ops: Kernels, shape: Architecture, outputs: int, dropout: Dropout = NO_DROPOUT
    ) -> None:
        super().__init__(ops, shape, dropout)
        self._add_pooling()
        self.head = Dense(ops, shape.units, outputs)

    def _add_pooling(self) -> None:
        activation = "relu" if self.shape.family == "distilbert" else "tanh"
        self.pooler = Dense(self.ops, self.shape.units, self.shape.units, activation)

    def hybrid_forward(
        self, F: Any, ids: Array, types: Array, lengths: Array, noise: Noise = NO_NOISE
    ) -> Array:
        logits = self.head(self._drop(self.features(ids, types, lengths, noise), noise))
        return F.reshape(self.ops.precision.widen(logits), shape=(0, -1))

    def features(self, ids: Array, types: Array, lengths: Array, noise: Noise = NO_NOISE) -> Array:
        """What the head reads: (rows, 1, units)."""
        first = self.encoder(ids, types, lengths, noise, True)
        if self.shape.family in ("roberta", "mpnet"):
            first = self._drop(first, noise)
        return self.pooler(first)


class MeanClassifier(Classifier):
    """The same, from the normalised mean of each row's tokens. A frozen encoder says more there."""

    def _add_pooling(self) -> None:
        self.mean_norm = LayerNorm(self.ops, self.shape.units, 1e-12)

    def features(self, ids: Array, types: Array, lengths: Array, noise: Noise = NO_NOISE) -> Array:
        precision = self.ops.precision
        mean = mean_of_tokens(precision.widen(self.encoder(ids, types, lengths, noise)), lengths)
        return self.mean_norm(precision.lower(namespace(mean).expand_dims(mean, 1)))


class TokenClassifier(Headed):
    """(rows, time, outputs) logits: of tags, or of an answer's start and end."""

    def __init__(
        self, ops: Kernels, shape: Architecture, outputs: int, dropout: Dropout = NO_DROPOUT
    ) -> None:
        super().__init__(ops, shape, dropout)
        self.head = Dense(ops, shape.units, outputs)

    def hybrid_forward(
        self, F: Any, ids: Array, types: Array, lengths: Array, noise: Noise = NO_NOISE
    ) -> Array:
        tokens = self._drop(self.features(ids, types, lengths, noise), noise)
        return self.ops.precision.widen(self.head(tokens))

    def features(self, ids: Array, types: Array, lengths: Array, noise: Noise = NO_NOISE) -> Array:
        """What the head reads: (rows, time, units)."""
        return self.encoder(ids, types, lengths, noise)


class Pretrainer(Headed):
    """The masked language model, and with `pairs` the next-sentence head too."""

    def __init__(
        self, ops: Kernels, shape: Architecture, pairs: bool, dropout: Dropout = NO_DROPOUT
    ) -> None:
        super().__init__(ops, shape, dropout)
        self.transform = Dense(ops, shape.units, shape.units, "gelu")
        self.transform_norm = LayerNorm(ops, shape.units, shape.epsilon)
        self.output = WordOutput(ops, shape.units, shape.words, tied=self.encoder.words)
        if pairs:
            self.pooler = Dense(ops, shape.units, shape.units, "tanh")
            self.next_sentence = Dense(ops, shape.units, 2)

    def hybrid_forward(
        self, F: Any, ids: Array, types: Array, lengths: Array, noise: Noise = NO_NOISE
    ) -> Array:
        """The encoder's tokens, for the two methods below."""
        return self.encoder(ids, types, lengths, noise)

    def outputs(self, ids: Array, types: Array, lengths: Array) -> Array:
        return self.output(self.transform_norm(self.transform(self(ids, types, lengths))))

    def masked(self, tokens: Array, places: Array) -> Array:
        """What `output` reads, for the tokens at `row x time + step`."""
        return self.transform_norm(self.transform(tokens_at(tokens, places)))

    def next_sentence_logits(self, tokens: Array) -> Array:
        logits = self.next_sentence(self.pooler(first_step(tokens)))
        return namespace(tokens).reshape(self.ops.precision.widen(logits), shape=(0, -1))


def mean_of_tokens(tokens: Array, lengths: Array) -> Array:
    """From float32 (rows, time, units) to (rows, units), without the padding."""
    F = namespace(tokens)
    counts = F.stop_gradient(F.cast(lengths, "float32"))
    # The padding goes first. MXNet's sum is compensated, so zeros at its end could change it.
    total = F.sum(F.reverse(F.SequenceMask(tokens, counts, True, axis=1), axis=1), axis=1)
    return F.broadcast_div(total, F.expand_dims(counts, 1))


def unit_length(vectors: Array) -> Array:
    """Along the last axis. A vector of zeros stays as it is."""
    F = namespace(vectors)
    squares = F.sum(F.square(vectors), axis=-1, keepdims=True)
    return F.broadcast_div(vectors, F.sqrt(F.maximum(squares, 1e-24)))


def cross_entropy(ops: Kernels, logits: Array, labels: Array) -> Array:
    """For a head with few outputs, on the last axis."""
    F = namespace(logits)
    if not ops.exact:
        return -F.pick(F.log_softmax(logits), labels)
    # In float32 it is oneDNN's, which rounds by the CPU.
    return -F.cast(F.pick(F.log_softmax(F.cast(logits, "float64")), labels), "float32")


def span_loss(ops: Kernels, logits: Array, lengths: Array, targets: Array) -> Array:
    """Each row's mean cross-entropy of its (start, end) among its real tokens."""
    F = namespace(logits)
    real = F.SequenceMask(logits, F.cast(lengths, "float32"), True, value=-1e9, axis=1)
    return F.mean(cross_entropy(ops, F.swapaxes(real, 1, 2), targets), axis=1)
