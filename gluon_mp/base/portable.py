"""Arithmetic on the host whose bits do not depend on the CPU. Results are float64.

NumPy's `exp`, `log`, `power` and `@` choose their code by the CPU, and the C library's functions
change with its version. IEEE 754 fixes +, -, x, / and the square root, and NumPy's `sum` and `mean`
add in an order that the array's layout decides. So those may be used freely, and these are made of
them.
"""

import decimal
import functools
import math

import numpy as np
from numpy.typing import ArrayLike

# The first part has few digits, so that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_EXP_SERIES = [1 / math.factorial(order) for order in range(13, -1, -1)]
_ATANH_SERIES = [2 / order for order in range(21, 0, -2)]


def exp(values: ArrayLike) -> np.ndarray:
    within = np.clip(np.asarray(values, float), -750, 750)
    twos = np.rint(np.where(np.isnan(within), 0, within) / _LN2_HIGH)
    rest = within - twos * _LN2_HIGH - twos * _LN2_LOW
    return np.ldexp(_polynomial(_EXP_SERIES, rest), twos.astype(np.int32))


def log(values: ArrayLike) -> np.ndarray:
    values = np.asarray(values, float)
    usual = (values > 0) & (values < np.inf)
    digits, twos = np.frexp(np.where(usual, values, 1))
    small = digits < math.sqrt(0.5)
    digits, twos = digits * (1 + small), twos - small
    ratio = (digits - 1) / (digits + 1)
    rest = ratio * _polynomial(_ATANH_SERIES, ratio * ratio) + twos * _LN2_LOW
    return np.where(usual, twos * _LN2_HIGH + rest, np.log(values))


def sigmoid(logits: ArrayLike) -> np.ndarray:
    logits = np.asarray(logits, float)
    odds = exp(-abs(logits))
    return np.where(logits < 0, odds, 1) / (1 + odds)


def softmax(logits: ArrayLike, axis: int) -> np.ndarray:
    odds = exp(_from_largest(logits, axis))
    return odds / odds.sum(axis, keepdims=True)


def log_softmax(logits: ArrayLike, axis: int) -> np.ndarray:
    shifted = _from_largest(logits, axis)
    return shifted - log(exp(shifted).sum(axis, keepdims=True))


def matmul(left: ArrayLike, right: ArrayLike) -> np.ndarray:
    """Of two matrices. `einsum` has one code for all x86-64 CPUs, and makes a few GFLOP/s."""
    return np.einsum("ij,jk->ik", *(np.ascontiguousarray(part, float) for part in (left, right)))


@functools.lru_cache(maxsize=4096)
def power(base: float, exponent: float) -> float:
    """Of two numbers. The base is not negative."""
    numbers = decimal.Decimal(float(base)), decimal.Decimal(float(exponent))
    context = decimal.Context(prec=25, traps=[])
    return float(context.power(*map(context.plus, numbers))) if exponent else 1.0


def _from_largest(logits: ArrayLike, axis: int) -> np.ndarray:
    logits = np.asarray(logits, float)
    return logits - logits.max(axis, keepdims=True)


def _polynomial(coefficients: list[float], values: np.ndarray) -> np.ndarray:
    """The highest order comes first."""
    total = values * coefficients[0]
    for coefficient in coefficients[1:-1]:
        total += coefficient
        total *= values
    return total + coefficients[-1]
