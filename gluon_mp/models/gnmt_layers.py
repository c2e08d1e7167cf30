"""GNMT's layers, arranged so that MXNet runs them in few, large operators. Time is axis 0.

On CPUs, joining or splitting the last axis copies one value at a time, so we add an axis for it.
"""

from typing import Any

import numpy as np
from mxnet import autograd, gluon, nd
from mxnet.ndarray import NDArray

State = tuple[NDArray, NDArray]  # An LSTM's output and cell, each (rows, units).
Cell = dict[str, np.ndarray]  # One direction's weights, under the names of Gluon's LSTMCell.
CELL_PARTS = ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")
# Enough to saturate a gate, and within float16.
_GATE_SHUT = 1e4


class FusedLSTM(gluon.Block):
    """One LSTM layer, with its weights in the flat order that the RNN operator reads.

    On CPUs that operator ignores sequence lengths. So a `padded` layer has one more input, which
    is large on padding, where it shuts the input gate and opens the forget gate. The cell then
    passes over padding unchanged in both directions. That input's weights get no gradient.
    """

    def __init__(self, inputs: int, units: int, *, directions: int = 1, padded: bool = False):
        super().__init__()
        self.inputs, self.units, self.directions, self.padded = inputs, units, directions, padded
        size = directions * 4 * units * (inputs + padded + units + 2)
        self.weight = self.params.get("weight", shape=(size,))

    def encode(self, inputs: NDArray, padding: NDArray, lengths: NDArray) -> tuple[NDArray, State]:
        """The outputs, and the state where the last direction ends. `padding` is 1 or 0."""
        zeros = nd.zeros((self.directions, inputs.shape[1], self.units), inputs.context)
        flags = (padding.reshape(-1, 1) * _GATE_SHUT).astype(inputs.dtype)
        # MKL-DNN joins these, if they are matrices and not views.
        flagged = nd.concat(nd.reshape(inputs, shape=(-3, 0)), flags, dim=1)
        flagged = flagged.reshape(*inputs.shape[:2], -1)
        outputs, hidden, cell = self._run(flagged, zeros, zeros, state_outputs=True)
        if self.directions == 2:
            return outputs, (hidden[1], cell[1])
        last = nd.SequenceLast(outputs, lengths.astype(outputs.dtype), use_sequence_length=True)
        return outputs, (last, cell[0])

    def decode(self, inputs: NDArray, state: State) -> NDArray:
        hidden, cell = (part.expand_dims(0) for part in state)
        return self._run(inputs, hidden, cell, state_outputs=False)

    def advance(self, inputs: NDArray, state: State) -> State:
        """One step of `decode`. The operator would rearrange its weights for each."""
        flat, gates = self.weight.data(inputs.context), 4 * self.units
        bounds = np.cumsum([0, self.inputs, self.units, 1, 1]) * gates
        i2h, h2h, *biases = (flat[start:stop] for start, stop in zip(bounds, bounds[1:]))
        total = nd.FullyConnected(inputs, i2h.reshape(gates, -1), biases[0], num_hidden=gates)
        total = total + nd.FullyConnected(
            state[0], h2h.reshape(gates, -1), biases[1], num_hidden=gates
        )
        return _lstm_state(nd, total, state[1])

    def _run(self, inputs: NDArray, hidden: NDArray, cell: NDArray, state_outputs: bool) -> Any:
        return nd.RNN(
            inputs,
            self.weight.data(inputs.context),
            hidden,
            cell,
            state_size=self.units,
            num_layers=1,
            bidirectional=self.directions == 2,
            mode="lstm",
            state_outputs=state_outputs,
        )

    def pack(self, cells: list[Cell]) -> np.ndarray:
        flag = np.repeat(np.array([-1, 1, 0, 0], np.float32), self.units)[:, None]
        weights, biases = [], []
        for cell in cells:
            i2h = np.hstack([cell["i2h_weight"], flag]) if self.padded else cell["i2h_weight"]
            weights += [i2h.ravel(), cell["h2h_weight"].ravel()]
            biases += [cell["i2h_bias"], cell["h2h_bias"]]
        return np.concatenate(weights + biases)

    def unpack(self, flat: np.ndarray) -> list[Cell]:
        gates, count = 4 * self.units, self.directions
        widths = [self.inputs + self.padded, self.units] * count + [1, 1] * count
        parts = np.split(flat, np.cumsum(widths[:-1]) * gates)
        return [
            {
                "i2h_weight": parts[2 * at].reshape(gates, -1)[:, : self.inputs],
                "h2h_weight": parts[2 * at + 1].reshape(gates, -1),
                "i2h_bias": parts[2 * (count + at)],
                "h2h_bias": parts[2 * (count + at) + 1],
            }
            for at in range(count)
        ]


class AttentionCell(gluon.HybridBlock):
    """One step of the first decoder layer and of attention: all that needs a loop over time."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self._units = units
        self.weight = self.params.get("weight", shape=(4 * units, 2 * units))
        self.hybridize()

    def hybrid_forward(
        self,
        F: Any,
        word_gates: Any,
        attention: Any,
        hidden: Any,
        cell: Any,
        keys: Any,
        values: Any,
        blocked: Any,
        weight: Any,
    ) -> tuple[Any, Any, Any]:
        """A sentence may have several rows, as in beam search; they share its keys and values."""
        joined = F.stack(attention, hidden, axis=1)
        gates = F.FullyConnected(joined, weight, no_bias=True, num_hidden=4 * self._units)
        hidden, cell = _lstm_state(F, gates + word_gates, cell)
        # `blocked` is (sentences, rows of each, source length), and lends its first two axes.
        queries = F.reshape_like(hidden, blocked, lhs_end=1, rhs_end=2)
        weights = F.softmax(F.batch_dot(queries, keys, transpose_b=True) + blocked)
        return F.batch_dot(weights, values).reshape((-3, 0)), hidden, cell


def _lstm_state(F: Any, gates: Any, cell: Any) -> tuple[Any, Any]:
    by_gate = gates.reshape((0, 4, -1))
    enter, keep, update, show = F.split(by_gate, num_outputs=4, axis=1, squeeze_axis=True)
    enter, keep, show = (F.Activation(gate, "sigmoid") for gate in (enter, keep, show))
    cell = F.elemwise_mul(keep, cell) + F.elemwise_mul(enter, F.Activation(update, "tanh"))
    return F.elemwise_mul(show, F.Activation(cell, "tanh")), cell


class OutputLayer(gluon.Block):
    """The dense layer onto the vocabulary. Its bias is the last column of its weight."""

    def __init__(self, units: int, words: int) -> None:
        super().__init__()
        self._words = words
        self.weight = self.params.get("weight", shape=(words, units + 1))

    def log_probabilities(self, hidden: NDArray) -> NDArray:
        return nd.log_softmax(self._logits(_with_ones(hidden)))

    def losses(self, hidden: NDArray, labels: NDArray, smoothing: float) -> NDArray:
        """Cross-entropy against smoothed labels, with one pass over the (tokens, words) matrix.

        With the probabilities p held constant, `hidden . (p W - target W)` has the gradient of
        the loss. Its forward and backward passes are the two matrix products that the loss's
        backward pass would need, and log_softmax's slow backward pass is avoided.
        """
        if not autograd.is_recording():
            log_p = self.log_probabilities(hidden)
            plain = -nd.pick(log_p, labels)
            return (1 - smoothing) * plain - smoothing * log_p.mean(axis=1) if smoothing else plain
        hidden, weight = _with_ones(hidden), self.weight.data(hidden.context)
        target = true_rows = nd.take(weight, labels)
        columns = weight.T
        if smoothing:
            uniform = nd.full((1, self._words), smoothing / self._words, hidden.context)
            # A product with ones, since a broadcast's backward pass is slow.
            spread = _product(nd.ones((len(hidden), 1), hidden.context), _product(columns, uniform))
            target = nd.elemwise_add((1 - smoothing) * true_rows, spread)
        with autograd.pause():
            p = self._logits(hidden)
            p = nd.softmax(p, out=p)  # Under AMP, `out` is cast to another array.
            # The floor caps a reported loss at 87, and leaves its gradient exact.
            value = -nd.log(nd.maximum(nd.pick(p, labels), np.finfo(np.float32).tiny.item()))
            if smoothing:
                value = value + (hidden * (true_rows - target)).sum(axis=1)
        surrogate = nd.elemwise_mul(hidden, _product(p, columns) - target).sum(axis=1)
        return value + (surrogate - surrogate.detach())

    def _logits(self, hidden: NDArray) -> NDArray:
        return _product(hidden, self.weight.data(hidden.context))


def _product(rows: NDArray, columns: NDArray) -> NDArray:
    """`dot` would use OpenBLAS, whose threads compete with those of the other operators."""
    return nd.FullyConnected(rows, columns, no_bias=True, num_hidden=len(columns))


def _with_ones(hidden: NDArray) -> NDArray:
    return nd.concat(hidden, nd.ones((len(hidden), 1), hidden.context, hidden.dtype), dim=1)
