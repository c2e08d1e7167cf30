"""A seeded call of each operator: a function of the kernels and of arrays by name, and those."""

import mxnet as mx
import numpy as np
from mxnet import autograd, nd

from gluon_mp.ops.arrays import constant_named, namespace, steps_of
from gluon_mp.ops.dropout import Mask, mask_bank, noise_keys
from gluon_mp.ops.plain.lstm import Cell

FIXED = {"starts", "strides", "bank"}


class Draw:
    """Sizes are all "ones", "odd" (no vector width divides them), "long", or from a seed.

    With a seed, optional inputs are sometimes left out.
    """

    def __init__(self, kind):
        self.kind = kind
        self.random = np.random.default_rng(kind if isinstance(kind, int) else 99)

    def size(self, odd, long):
        named = {"ones": 1, "odd": odd, "long": long}
        return named.get(self.kind) or int(self.random.integers(1, 2 * odd))

    def pick(self, *options):
        return options[self.kind % len(options) if isinstance(self.kind, int) else 0]

    def floats(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def weight(self, rows, columns):
        return self.floats(rows, columns) / columns**0.5

    def ids(self, count, *shape):
        ids = self.random.integers(count, size=shape, dtype=np.int32)
        ids.flat[0], ids.flat[-1] = 0, count - 1
        return ids

    def lengths(self, rows, time):
        return self.ids(time, rows)[::-1] + 1

    def mask(self, rows, time, channels):
        keys = noise_keys(0, 0, np.arange(rows), time + 2)
        arrays = dict(zip(("starts", "strides"), keys), bank=mask_bank(0.3, channels))
        return self.pick(arrays, {}, arrays)

    def cell(self, inputs, units):
        matrices = [self.weight(4 * units, columns) for columns in (inputs, units)]
        return dict(zip(Cell._fields, [*matrices, *self.floats(2, 4 * units)]))


def masked(starts=None, strides=None, bank=None):
    return None if bank is None else Mask(starts, strides, 5, bank)


def embed(draw):
    words, units = draw.size(7, 3001), draw.size(19, 70)
    ids = draw.ids(words, draw.size(3, 7), draw.size(5, 512))

    def function(ops, ids, table):
        return [ops.embed(ids, table, words=words, units=units)]

    return function, {"ids": ids, "table": draw.floats(words, units)}


def add_positions(draw):
    earlier, units, paired = draw.pick(0, 1, 300), draw.size(19, 70), draw.pick(True, False)
    tokens = draw.floats(draw.size(3, 2), 1 if earlier else draw.size(5, 1000), units)

    def function(ops, tokens, earlier=None):
        return [ops.add_positions(tokens, earlier, units=units, paired=paired)]

    places = {"earlier": draw.ids(9, len(tokens), earlier)} if earlier else {}
    return function, {"tokens": tokens} | places


def dense(draw):
    width, outputs = draw.size(19, 70), draw.size(21, 131)
    activation = draw.pick("gelu", "relu", "swish", "tanh", None)
    rows = draw.pick((draw.size(3, 3), draw.size(5, 512)), (draw.size(9, 1),))
    arrays = {"inputs": 2 * draw.floats(*rows, width), "weight": draw.weight(outputs, width)}

    def function(ops, inputs, weight, bias=None):
        return [ops.dense(inputs, weight, bias, outputs=outputs, activation=activation)]

    return function, arrays | draw.pick(*[{"bias": draw.floats(outputs)}] * 2, {})


def residual_arrays(draw):
    shape = draw.size(3, 5), draw.size(5, 512), draw.size(19, 45)
    residual = {"residual": draw.floats(*shape)}
    return {"values": draw.floats(*shape)} | draw.mask(*shape) | draw.pick(residual, residual, {})


def drop_and_add(draw):
    def function(ops, values, residual=None, **mask):
        return [ops.drop_and_add(values, masked(**mask), residual)]

    return function, residual_arrays(draw)


def add_and_norm(draw):
    arrays = residual_arrays(draw)
    arrays["values"] += 3
    arrays["weight"], arrays["bias"] = draw.floats(2, arrays["values"].shape[-1])

    def function(ops, values, weight, bias, residual=None, **mask):
        return [ops.add_and_norm(values, masked(**mask), residual, weight, bias, epsilon=1e-3)]

    return function, arrays


def attention(draw, causal=False):
    rows, heads, time = draw.size(3, 2), draw.size(3, 2), draw.size(11, 512)
    units, memory = heads * draw.size(7, 8), time if causal else draw.size(19, 512)
    arrays = {"queries": 2 * draw.floats(rows, time, units)} | draw.mask(rows, time, memory + 3)
    arrays["keys"], arrays["values"] = draw.floats(2, rows, memory, units)
    if not causal and draw.pick(True, True, True, False):
        arrays["lengths"] = draw.lengths(rows, memory)
    if time <= memory and draw.pick(True, False):
        arrays["bias"] = draw.floats(heads, 2 * memory)

    def function(ops, queries, keys, values, lengths=None, bias=None, **mask):
        sizes = {"heads": heads, "units": units, "causal": causal, "bias": bias}
        return [ops.attention(queries, keys, values, lengths, masked(**mask), **sizes)]

    return function, arrays


def attention_at(draw):
    rows, heads, seen = draw.size(5, 61), draw.size(3, 2), draw.size(19, 128)
    units, stored = heads * draw.size(7, 32), (draw.size(3, 5), draw.size(11, 40))
    arrays = {"queries": 2 * draw.floats(rows, 1, units)}
    arrays["ids"] = draw.ids(stored[0] * stored[1], rows, seen)
    arrays["keys"], arrays["values"] = draw.floats(2, *stored, units)
    own = dict(zip(("own_key", "own_value"), draw.floats(2, rows, 1, units)))
    arrays |= draw.pick(own, {"lengths": draw.lengths(rows, seen)})

    def function(ops, queries, keys, values, ids, lengths=None, **own):
        given = queries, keys, values, ids, lengths, tuple(own.values())
        return [ops.attention_at(*given, heads=heads, units=units)]

    function.has_gradient = False
    return function, arrays


def encoder_lstm(draw):
    rows, time, width, units = (
        draw.size(3, 7),
        draw.size(5, 100),
        draw.size(9, 9),
        draw.size(19, 37),
    )
    arrays = {"inputs": draw.floats(rows, time, width), "lengths": draw.lengths(rows, time)}
    sides = draw.pick("ab", "a")
    for side in sides:
        arrays |= {side + name: values for name, values in draw.cell(width, units).items()}

    def function(ops, inputs, lengths, **weights):
        F = namespace(inputs)
        cells = [Cell(*(weights[side + name] for name in Cell._fields)) for side in sides]
        outputs, state = ops.encoder_lstm(inputs, lengths, cells, units=units)
        ends = F.reshape(F.cast(F.stop_gradient(lengths), "float32"), shape=(-1, 1, 1))
        real = F.broadcast_lesser(F.reshape(steps_of(inputs), shape=(1, -1, 1)), ends)
        return [F.broadcast_mul(outputs, F.stop_gradient(ops.precision.lower(real))), *state]

    return function, arrays


def decoder_lstm(draw):
    rows, time, width, units = (
        draw.size(3, 7),
        draw.size(5, 100),
        draw.size(9, 9),
        draw.size(19, 37),
    )
    arrays = {"inputs": draw.floats(rows, time, width)} | draw.cell(width, units)
    arrays["hidden"], arrays["cell"] = draw.floats(2, rows, units)

    def function(ops, inputs, hidden, cell, **weights):
        outputs, state = ops.decoder_lstm(inputs, (hidden, cell), Cell(**weights), units=units)
        return [outputs, *state]

    return function, arrays


def attention_lstm(draw):
    rows, units = draw.size(5, 8), draw.size(19, 37)
    time, memory = draw.size(5, 40), draw.size(17, 100)
    arrays = {"inputs": draw.floats(rows, time, units)} | draw.cell(2 * units, units)
    arrays["hidden"], arrays["cell"], arrays["attended"] = draw.floats(3, rows, units)
    arrays["keys"], arrays["values"] = draw.floats(2, rows, memory, units) / 2
    arrays["lengths"] = draw.lengths(rows, memory)

    def function(ops, inputs, hidden, cell, attended, keys, values, lengths, **weights):
        given = inputs, (hidden, cell), attended, Cell(**weights), keys, values, lengths
        outputs, read, state = ops.attention_lstm(*given, units=units)
        return [outputs, read, *state]

    return function, arrays


def output_arrays(draw):
    tokens, units, words = draw.size(5, 601), draw.size(19, 9), draw.size(133, 1001)
    arrays = {"hidden": 3 * draw.floats(tokens, units), "weight": draw.weight(words, units)}
    return arrays | {"bias": draw.floats(words)}, tokens, words


def output_loss(draw):
    (arrays, tokens, words), smoothing = output_arrays(draw), draw.pick(0.1, 0.0)

    def function(ops, hidden, weight, bias, labels):
        return [ops.output_loss(hidden, weight, bias, labels, words=words, smoothing=smoothing)]

    return function, arrays | {"labels": draw.ids(words, tokens)}


def best_words(draw):
    arrays, _, words = output_arrays(draw)
    count = min(words, draw.pick(8, 1, words))

    def function(ops, hidden, weight, bias):
        return list(ops.best_words(hidden, weight, bias, words=words, count=count))

    function.has_gradient = False
    return function, arrays


CASES = {
    case.__name__: case
    for case in (embed, dense, drop_and_add, add_and_norm, attention, encoder_lstm, decoder_lstm)
    + (add_positions, attention_at, attention_lstm, output_loss, best_words)
} | {"causal_attention": lambda draw: attention(draw, causal=True)}


def evaluate(ops, function, arrays, *, graph=False, passes=1, only=None):
    """The outputs, and as "d NAME" the inputs' gradients, which add up over the passes."""
    given = {key: nd.array(values, dtype=values.dtype) for key, values in arrays.items()}
    learned = [key for key in given if given[key].dtype == np.float32 and key not in FIXED]
    learned = [key for key in learned if only in (None, key)]
    learned *= getattr(function, "has_gradient", True)
    for key in learned:
        given[key].attach_grad("add" if passes > 1 else "write")
    if graph:
        symbol = mx.sym.Group(function(ops, **{key: mx.sym.var(key) for key in given}))
        compiled = nd.CachedOp(symbol, [("inline_limit", 0)])

    def bound(name):
        return given[name] if name in given else constant_named(name, mx.cpu())

    for _ in range(passes):
        with autograd.record() if learned else autograd.pause():
            if graph:
                outputs = compiled(*map(bound, symbol.list_inputs()))
                outputs = outputs if isinstance(outputs, list) else [outputs]
            else:
                outputs = [output * 1 for output in function(ops, **given)]
        if learned:
            autograd.backward(outputs, [nd.array(Draw(0).floats(*y.shape)) for y in outputs])
    results = {f"output {place}": output.asnumpy() for place, output in enumerate(outputs)}
    return results | {f"d {key}": given[key].grad.asnumpy() for key in learned}
