"""The native form of each operator. The plain one of the same name says what it does."""

import functools
from collections.abc import Sequence
from typing import Any

from gluon_mp.ops.arrays import Array, constant_for, namespace
from gluon_mp.ops.dropout import Mask
from gluon_mp.ops.kernels import PLAIN
from gluon_mp.ops.native.library import call
from gluon_mp.ops.plain.lstm import Cell, State
from gluon_mp.ops.plain.positions import sinusoids

_ACTIVATIONS = (None, "relu", "tanh", "gelu", "swish")  # In the order of dense.cc.
_LSTM_OUTPUTS = "outputs last_hidden last_cell"


def embed(ids: Array, table: Array, *, words: int, units: int) -> Array:
    return call("embed", {"ids": ids, "table": table}, words=words, units=units)[0]


def add_positions(tokens: Array, earlier: Array | None, *, units: int, paired: bool) -> Array:
    waves = constant_for(tokens, sinusoids, units, paired)
    return call("add_positions", {"values": tokens, "waves": waves, "ids": earlier}, units=units)[0]


def dense(
    inputs: Array,
    weight: Array,
    bias: Array | None,
    *,
    outputs: int,
    activation: str | None = None,
    **precision: Any,
) -> Array:
    arrays = {"inputs": inputs, "weight": weight, "bias": bias}
    return call(
        "dense", arrays, units=outputs, activation=_ACTIVATIONS.index(activation), **precision
    )[0]


def drop_and_add(values: Array, mask: Mask | None, residual: Array | None = None) -> Array:
    if mask is None and residual is None:
        return values
    return _masked("drop_and_add", {"values": values, "residual": residual}, mask)


def add_and_norm(
    values: Array,
    mask: Mask | None,
    residual: Array | None,
    weight: Array,
    bias: Array,
    *,
    epsilon: float,
) -> Array:
    arrays = {"values": values, "residual": residual, "weight": weight, "bias": bias}
    return _masked("add_and_norm", arrays, mask, epsilon=epsilon)


def attention(
    queries: Array,
    keys: Array,
    values: Array,
    lengths: Array | None,
    mask: Mask | None = None,
    *,
    heads: int,
    units: int,
    causal: bool = False,
    bias: Array | None = None,
) -> Array:
    arrays = {"queries": queries, "keys": keys, "values": values, "lengths": lengths, "bias": bias}
    return _masked("attention", arrays, mask, heads=heads, units=units, causal=causal)


def attention_at(
    queries: Array,
    keys: Array,
    values: Array,
    places: Array,
    lengths: Array | None = None,
    own: tuple[Array, Array] | None = None,
    *,
    heads: int,
    units: int,
) -> Array:
    arrays = {"queries": queries, "keys": keys, "values": values, "ids": places, "lengths": lengths}
    arrays |= zip(("own_key", "own_value"), own or ())
    return call("attention_at", arrays, heads=heads, units=units)[0]


def encoder_lstm(
    inputs: Array, lengths: Array, cells: Sequence[Cell], *, units: int, **precision: Any
) -> tuple[Array, State]:
    directions = []
    for reverse, cell in enumerate(cells):
        arrays = {"inputs": inputs, "lengths": lengths, **cell._asdict()}
        outputs, hidden, memory = call(
            "lstm", arrays, _LSTM_OUTPUTS, units=units, reverse=reverse, **precision
        )
        directions.append(outputs)
    if len(cells) > 1:
        outputs = namespace(inputs).concat(*directions, dim=2)
    return outputs, (hidden, memory)


def decoder_lstm(
    inputs: Array, state: State, cell: Cell, *, units: int, **precision: Any
) -> tuple[Array, State]:
    arrays = {"inputs": inputs, "hidden": state[0], "cell": state[1], **cell._asdict()}
    outputs, hidden, memory = call(
        "lstm", arrays, _LSTM_OUTPUTS, units=units, reverse=False, **precision
    )
    return outputs, (hidden, memory)


def attention_lstm(
    inputs: Array,
    state: State,
    attended: Array,
    cell: Cell,
    keys: Array,
    values: Array,
    lengths: Array,
    *,
    units: int,
    **precision: Any,
) -> tuple[Array, Array, State]:
    arrays = {"inputs": inputs, "hidden": state[0], "cell": state[1], **cell._asdict()}
    arrays |= {"attended": attended, "keys": keys, "values": values, "lengths": lengths}
    outputs, hidden, memory, read = call(
        "attention_lstm", arrays, f"{_LSTM_OUTPUTS} read", units=units, **precision
    )
    return outputs, read, (hidden, memory)


def output_loss(
    hidden: Array,
    weight: Array,
    bias: Array,
    labels: Array,
    *,
    words: int,
    smoothing: float = 0.0,
    **precision: Any,
) -> Array:
    arrays = {"hidden": hidden, "weight": weight, "bias": bias, "labels": labels}
    return call("output_loss", arrays, "losses", words=words, smoothing=smoothing, **precision)[0]


def best_words(
    hidden: Array, weight: Array, bias: Array, *, words: int, count: int, **precision: Any
) -> tuple[Array, Array]:
    arrays = {"hidden": hidden, "weight": weight, "bias": bias}
    log_p, ids = call("best_words", arrays, "log_p ids", words=words, count=count, **precision)
    return log_p, ids


def adam(tensors: Sequence[Sequence[Array]], **coefficients: float) -> None:
    """Updates each (weight, grad, mean, variance) in place. The gradient stays as it is."""
    names = "weight", "grad", "mean", "variance"
    call("adam", [pair for four in tensors for pair in zip(names, four)], "result", **coefficients)


def sum_of_squares(arrays: Sequence[Array]) -> float:
    (total,) = call("sum_of_squares", [("values", array) for array in arrays])
    return float(total.asnumpy().view(float)[0])


def _masked(operator: str, arrays: dict[str, Array], mask: Mask | None, **settings: float) -> Array:
    if mask is not None:
        arrays |= {"starts": mask.starts, "strides": mask.strides, "bank": mask.bank}
        settings["site"] = mask.site
    return call(operator, arrays, "result", **settings)[0]


NATIVE = PLAIN._replace(
    name="native",
    exact=True,
    embed=embed,
    add_positions=add_positions,
    dense=dense,
    drop_and_add=drop_and_add,
    add_and_norm=add_and_norm,
    attention=attention,
    attention_at=attention_at,
    encoder_lstm=encoder_lstm,
    decoder_lstm=decoder_lstm,
    attention_lstm=attention_lstm,
    output_loss=output_loss,
    best_words=best_words,
    self_attention=None,
    adam=adam,
)
# These round both factors of each product with a weight. Sums, and all else, stay in float32.
_ROUNDING: dict[str, Any] = {
    operator.__name__: functools.partial(operator, bfloat16=True)
    for operator in (dense, encoder_lstm, decoder_lstm, attention_lstm, output_loss, best_words)
}
BFLOAT16 = NATIVE._replace(name="native, in bfloat16", **_ROUNDING)
