"""LSTM layers over whole sequences of (rows, time, units)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.ops.arrays import Array, constant_for, namespace, steps_of
from gluon_mp.ops.plain.attention import interleaved, padding_scores
from gluon_mp.ops.plain.precision import Precision

State = tuple[Array, Array]  # The output and the cell, each (rows, units).
_GATE_SHUT = 1e4  # Enough to saturate a gate, and within float16.


class Cell(NamedTuple):
    """One direction's weights, as Gluon's LSTMCell has them: input, forget, update, output."""

    i2h_weight: Array
    h2h_weight: Array
    i2h_bias: Array
    h2h_bias: Array


def encoder_lstm(
    precision: Precision, inputs: Array, lengths: Array, cells: Sequence[Cell], *, units: int
) -> tuple[Array, State]:
    """From zeros over each row's real tokens: forward, and with a second cell also backward.

    Returns the directions' outputs side by side, and the state in which the last direction ends.
    Outputs on padding are finite and mean nothing.

    On CPUs the RNN operator ignores lengths. So it gets one more input, which on padding shuts the
    input gate and opens the forget gate. The cell then passes over padding unchanged.
    """
    F, width = namespace(inputs), precision.multiple
    real = F.cast(lengths, "float32")
    cells = [_working(precision, cell) for cell in cells]
    padding = F.broadcast_greater_equal(
        F.reshape(steps_of(inputs), shape=(1, -1, 1)), F.reshape(real, shape=(-1, 1, 1))
    )
    flags = F.stop_gradient(precision.lower(F.repeat(padding * _GATE_SHUT, width, axis=2)))
    gates = F.stop_gradient(precision.lower(constant_for(inputs, _shutters, units, width)))
    flagged = [cell._replace(i2h_weight=F.concat(cell.i2h_weight, gates, dim=1)) for cell in cells]
    zeros = F.tile(F.reshape(F.zeros_like(real), shape=(1, -1, 1)), reps=(len(cells), 1, units))
    zeros = F.stop_gradient(precision.lower(zeros))
    outputs, hidden, cell = _fused(F.concat(inputs, flags, dim=2), flagged, zeros, zeros, units)
    if len(cells) == 1:
        hidden = F.SequenceLast(outputs, real, use_sequence_length=True)
    else:
        hidden = _last_direction(hidden)
    return F.swapaxes(outputs, 0, 1), (hidden, _last_direction(cell))


def decoder_lstm(
    precision: Precision, inputs: Array, state: State, cell: Cell, *, units: int
) -> tuple[Array, State]:
    """Forward from a state over every step. Returns the outputs and the last state."""
    F = namespace(inputs)
    first_hidden, first_cell = (F.expand_dims(part, 0) for part in state)
    cells = [_working(precision, cell)]
    outputs, hidden, last = _fused(inputs, cells, first_hidden, first_cell, units)
    return F.swapaxes(outputs, 0, 1), (_last_direction(hidden), _last_direction(last))


def attention_lstm(
    precision: Precision,
    inputs: Array,
    state: State,
    attended: Array,
    cell: Cell,
    keys: Array,
    values: Array,
    lengths: Array,
    *,
    units: int,
) -> tuple[Array, Array, State]:
    """An LSTM that reads each input joined with what its last output attended to.

    `attended` is the first step's. An output attends to its sentence's first `lengths` values, by
    the softmax of its products with the keys. Returns every step's output and what it attended to,
    and the last state.
    """
    if units % 2 and precision.dtype == "float16":  # GPUs read each step's values in pairs.
        raise UserError(f"--dtype float16 needs an even number of units, not {units}.")
    F, cell = namespace(inputs), _working(precision, cell)
    from_input, from_attended = F.split(cell.i2h_weight, num_outputs=2, axis=1)
    bias, recurrent = cell.i2h_bias + cell.h2h_bias, F.concat(from_attended, cell.h2h_weight, dim=1)
    sizes = {"num_hidden": 4 * units, "flatten": False}
    known = F.FullyConnected(F.swapaxes(inputs, 0, 1), from_input, bias, **sizes)
    source = interleaved(keys * math.sqrt(units), values, heads=1)  # Their product divides by that.
    padding = padding_scores(precision, lengths, keys, heads=1)

    def step(gates: Array, carried: list[Array]) -> tuple[list[Array], list[Array]]:
        hidden, memory, read = carried
        joined = F.reshape(F.stack(read, hidden, axis=1), shape=(0, -1))
        gates = gates + F.FullyConnected(joined, recurrent, no_bias=True, **sizes)
        enter, keep, update, show = F.split(
            F.reshape(gates, shape=(0, 4, -1)), num_outputs=4, axis=1, squeeze_axis=True
        )
        memory = F.sigmoid(keep) * memory + F.sigmoid(enter) * F.Activation(update, "tanh")
        hidden = F.sigmoid(show) * F.Activation(memory, "tanh")
        scores = F.contrib.interleaved_matmul_encdec_qk(F.expand_dims(hidden, 0), source, heads=1)
        # Or the loop would add up the scores' gradients, as it takes them for the padding's.
        weights = F.softmax(F.elemwise_add(scores, F.stop_gradient(padding)))
        read = F.contrib.interleaved_matmul_encdec_valatt(source, weights, heads=1)
        read = F.reshape(read, shape=(-3, 0))
        return [hidden, read], [hidden, memory, read]

    outputs, (hidden, memory, _) = F.contrib.foreach(step, known, [*state, attended])
    return F.swapaxes(outputs[0], 0, 1), F.swapaxes(outputs[1], 0, 1), (hidden, memory)


def _working(precision: Precision, cell: Cell) -> Cell:
    return Cell(*map(precision.weight, cell))


def _shutters(units: int, width: int) -> np.ndarray:
    """The weights of `width` inputs that shut the input gate and open the forget gate."""
    return np.repeat([-1, 1, 0, 0], units)[:, None] * np.full(width, 1 / width)


def _fused(
    inputs: Array, cells: Sequence[Cell], hidden: Array, cell: Array, units: int
) -> list[Array]:
    """MXNet's RNN operator. Its outputs have time first."""
    F = namespace(inputs)
    matrices = [F.reshape(matrix, shape=(-1,)) for weights in cells for matrix in weights[:2]]
    flat = F.concat(*matrices, *(bias for weights in cells for bias in weights[2:]), dim=0)
    settings = {"state_size": units, "num_layers": 1, "bidirectional": len(cells) == 2}
    arrays = F.swapaxes(inputs, 0, 1), flat, hidden, cell
    return list(F.RNN(*arrays, mode="lstm", state_outputs=True, **settings))


def _last_direction(states: Array) -> Array:
    F = namespace(states)
    return F.reshape(F.slice_axis(states, axis=0, begin=-1, end=None), shape=(-3, 0))
