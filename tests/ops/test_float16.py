"""The plain operators in float16 against float32, with the arrays that a GPU would hold."""

import mxnet as mx
import numpy as np
import pytest
from programs.emulated_amp import emulate

from gluon_mp.ops.kernels import HALF, PLAIN

from support.operators import CASES, Draw, evaluate

ACTIVATIONS = {"inputs", "values", "residual", "queries", "keys", "hidden", "cell", "attended"}
ACTIVATIONS |= {"own_key", "own_value", "tokens"}


def in_half(function, arrays, monkeypatch):
    emulate(monkeypatch.setattr, monkeypatch.setenv)

    names = ACTIVATIONS | ({"bias"} if "queries" in arrays else set())  # That one is an embedding.

    def rounded(ops, **given):
        given |= {name: mx.sym.cast(given[name], "float16") for name in names & given.keys()}
        return [mx.sym.cast(output, "float32") for output in function(ops, **given)]

    rounded.has_gradient = getattr(function, "has_gradient", True)
    return evaluate(HALF, rounded, arrays, graph=True)


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_differ_by_a_few_roundings(name, monkeypatch):
    draw = Draw("odd")
    draw.size = lambda odd, _: odd + odd % 2 * (name == "attention_lstm")
    function, arrays = CASES[name](draw)
    expected, found = evaluate(PLAIN, function, arrays), in_half(function, arrays, monkeypatch)
    errors = [np.linalg.norm(found[k] - v) / np.linalg.norm(v) for k, v in expected.items()]
    assert 1e-5 < max(errors) < 4e-3


def test_a_large_vocabularys_smoothed_loss_does_not_overflow(monkeypatch):
    draw, words = Draw(0), 60_000
    arrays = {"hidden": draw.floats(2, 8), "weight": draw.weight(words, 8)}
    arrays |= {"bias": draw.floats(words), "labels": draw.ids(words, 2)}

    def function(ops, hidden, weight, bias, labels):
        return [ops.output_loss(hidden, weight, bias, labels, words=words, smoothing=0.1)]

    logits = arrays["hidden"] @ arrays["weight"].T + arrays["bias"]
    log_p = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    expected = -0.9 * log_p[[0, 1], arrays["labels"]] - 0.1 * log_p.mean(axis=1)
    found = in_half(function, arrays, monkeypatch)["output 0"]
    np.testing.assert_allclose(found, expected, rtol=1e-3)
