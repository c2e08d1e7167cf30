"""The native matrix product against NumPy, in float32 and in bfloat16."""

import mxnet as mx
import numpy as np
import pytest

from gluon_mp.ops.choice import choose_kernels
from gluon_mp.ops.native.operators import BFLOAT16, NATIVE

from support.operators import CASES, Draw, evaluate

# Rows, depth and columns: each size of a tile, and more than one block on each side.
SHAPES = [(rows, 7, 13 * rows + 3) for rows in range(1, 8)]
SHAPES += [(1, 1, 1), (1031, 33, 70), (13, 1031, 70), (9, 35, 3100), (11, 3100, 5)]
BOTH = pytest.mark.parametrize("ops", [NATIVE, BFLOAT16], ids=["float32", "bfloat16"])


@pytest.fixture(autouse=True)
def _loaded():
    choose_kernels("native", mx.cpu())


def in_bfloat16(values):
    """Eight binary digits. NumPy rounds a tie to the even number."""
    digits, exponent = np.frexp(values.astype(float))
    return np.ldexp(np.round(digits * 256) / 256, exponent)


def product(ops, inputs, weight):
    def function(ops, inputs, weight):
        return [ops.dense(inputs, weight, None, outputs=len(weight))]

    return evaluate(ops, function, {"inputs": inputs, "weight": weight})


@BOTH
@pytest.mark.parametrize(("rows", "depth", "columns"), SHAPES)
def test_all_three_products_of_a_layer_are_those_of_the_rounded_factors(ops, rows, depth, columns):
    factors = Draw(1).floats(rows, depth), Draw(2).floats(columns, depth)
    found = product(ops, *factors)
    rounded = in_bfloat16 if ops is BFLOAT16 else lambda values: values.astype(float)
    inputs, weight, given = map(rounded, [*factors, Draw(0).floats(rows, columns)])
    expected = [inputs @ weight.T, given @ weight, given.T @ inputs]
    for name, values in zip(["output 0", "d inputs", "d weight"], expected):
        np.testing.assert_allclose(
            found[name], values, 0, 3e-6 * np.abs(values).max(), err_msg=name
        )


@BOTH
def test_a_sum_over_a_vocabulary_keeps_the_small_terms_after_a_large_one(ops):
    slopes = np.full((1, 2**15), 2.0**-25, np.float32)  # Each is lost if it is added to 1.
    slopes[0, 0] = 1
    found = product(ops, slopes, np.ones_like(slopes))["output 0"]
    np.testing.assert_allclose(found, slopes.sum(dtype=float), rtol=4e-5)


def test_bfloat16_rounds_ties_to_even_and_keeps_what_is_not_finite():
    full_nan = np.uint32(0x7FFFFFFF).view(np.float32)  # Rounding it up would make a zero.
    values = np.array([[1 + 2**-8], [1 + 3 * 2**-8], [-np.inf], [full_nan]], np.float32)
    found = product(BFLOAT16, values, np.ones((1, 1), np.float32))["output 0"]
    np.testing.assert_array_equal(found.ravel(), [1, 1 + 2**-6, -np.inf, np.nan])


@BOTH
def test_a_value_does_not_depend_on_the_other_rows_and_columns_or_the_threads(ops, threads):
    inputs, weight = Draw(1).floats(200, 1100), Draw(2).floats(150, 1100)
    whole = product(ops, inputs, weight)
    part = product(ops, inputs[5:8], weight[17:40])
    np.testing.assert_array_equal(part["output 0"], whole["output 0"][5:8, 17:40])
    threads(6)
    np.testing.assert_equal(product(ops, inputs, weight), whole)


@pytest.mark.parametrize("name", ["encoder_lstm", "decoder_lstm", "attention_lstm", "output_loss"])
def test_the_other_operators_round_in_bfloat16_alike_on_any_threads(threads, name):
    case = CASES[name](Draw("long"))
    full, found = evaluate(NATIVE, *case), evaluate(BFLOAT16, *case)
    for key, values in full.items():
        assert 1e-4 < np.linalg.norm(found[key] - values) / np.linalg.norm(values) < 2e-2, key
    threads(3)
    np.testing.assert_equal(evaluate(BFLOAT16, *case), found)
