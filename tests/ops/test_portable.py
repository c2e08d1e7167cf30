"""The host's arithmetic against NumPy's. tests/training/test_any_cpu.py runs it on other CPUs."""

import numpy as np
import pytest

from gluon_mp.base import portable

RANDOM = np.random.default_rng(0)
EDGES = [0, 1, -1, 5e-324, 1 + 2**-52, 1 - 2**-53, 709.7, 710, -746, 1e308, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("name", ["exp", "log"])
def test_exp_and_log_are_within_the_last_digits(name):
    values = np.concatenate([EDGES, *(RANDOM.normal(0, scale, 9999) for scale in (1e-9, 1, 150))])
    with np.errstate(all="ignore"):
        found, expected = (getattr(module, name)(values) for module in (portable, np))
    np.testing.assert_allclose(found, expected, 7e-16)
    assert float(getattr(portable, name)(2)) == pytest.approx(getattr(np, name)(2), 1e-15)


@pytest.mark.parametrize("axis", [0, 1])
def test_probabilities_of_large_logits(axis):
    logits = RANDOM.normal(0, 400, (7, 30)).astype(np.float32)
    expected = logits - np.logaddexp.reduce(logits, axis, float, keepdims=True)
    np.testing.assert_allclose(portable.log_softmax(logits, axis), expected, 0, 1e-12)
    np.testing.assert_allclose(portable.softmax(logits, axis), np.exp(expected), 1e-12, 1e-300)
    expected = np.exp(-np.logaddexp(0, -logits.astype(float)))
    np.testing.assert_allclose(portable.sigmoid(logits), expected, 1e-12, 1e-300)


def test_a_row_of_a_product_does_not_depend_on_the_others():
    left, right = RANDOM.normal(size=(9, 70)), RANDOM.normal(size=(5, 70)).T
    np.testing.assert_allclose(portable.matmul(left, right), left @ right, 0, 1e-13)
    np.testing.assert_equal(portable.matmul(left[3:4], right), portable.matmul(left, right)[3:4])


@pytest.mark.parametrize(
    ("base", "exponent"), [(0.5, 3), (0.999, 10**7), (7, -0.6), (0, 0), (0, 2)]
)
def test_power(base, exponent):
    assert portable.power(base, exponent) == pytest.approx(base**exponent, 3e-16, 0)
