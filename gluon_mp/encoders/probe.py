"""A linear probe: a head fitted to a frozen encoder's features, with a cross-validated L2 penalty.

Fine-tuning that starts from it does not distort the features to suit a random head (Kumar et al.
2022). SciPy's and scikit-learn's solvers round as the CPU's BLAS does, so this has its own.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import mxnet as mx
import numpy as np

from gluon_mp.base import portable
from gluon_mp.ops.kernels import Kernels

FOLDS = 5
_ENOUGH_HELD_OUT = 1000  # Rows. Further folds would cost time, and change nothing.
_PENALTIES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003)  # For features of length 1.
_CLEARLY_WORSE = 1.05  # The loss may rise a little, and fall again where the signal is faint.
_BIAS_FEATURE = 4.0  # So the bias is all but free, and yet finite for a class that a fold lacks.
_MOST_STEPS, _MEMORY, _TOLERANCE = 100, 10, 1e-4  # Of L-BFGS.


class Targets(NamedTuple):
    """For each vector of features. A row has one vector, or one for each of some tokens."""

    values: np.ndarray  # (vectors, outputs): scores, or 1 for a right output and 0 for the others.
    weights: np.ndarray  # (vectors, outputs), in the loss.
    rows: np.ndarray  # A row's vectors are neighbours.

    @property
    def firsts(self) -> np.ndarray:
        """Each row's first vector."""
        return np.flatnonzero(np.diff(self.rows, prepend=-1))

    def only(self, chosen: np.ndarray) -> "Targets":
        return Targets(*(part[chosen] for part in self))


# From the logits, each one's term of the loss, and the derivative of the whole by it.
Loss = Callable[[np.ndarray, Targets], tuple[np.ndarray, np.ndarray]]


def softmax_loss(logits: np.ndarray, targets: Targets) -> tuple[np.ndarray, np.ndarray]:
    shifted = logits - logits.max(1, keepdims=True)
    odds = portable.exp(shifted)
    totals = odds.sum(1, keepdims=True)
    return targets.values * (portable.log(totals) - shifted), odds / totals - targets.values


def sigmoid_loss(logits: np.ndarray, targets: Targets) -> tuple[np.ndarray, np.ndarray]:
    wrongness = np.where(targets.values, -logits, logits)
    losses = np.maximum(wrongness, 0) - portable.log(portable.sigmoid(abs(logits)))
    return losses, portable.sigmoid(logits) - targets.values


def squared_loss(logits: np.ndarray, targets: Targets) -> tuple[np.ndarray, np.ndarray]:
    errors = logits - targets.values
    return errors * errors / 2, errors


def place_loss(logits: np.ndarray, targets: Targets) -> tuple[np.ndarray, np.ndarray]:
    """Each output is a softmax over a row's tokens."""
    firsts = targets.firsts
    rows = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(logits)))
    shifted = logits - np.maximum.reduceat(logits, firsts)[rows]
    odds = portable.exp(shifted)
    totals = np.add.reduceat(odds, firsts)
    losses = targets.values * (portable.log(totals)[rows] - shifted)
    return losses, odds / totals[rows] - targets.values


class Probe(NamedTuple):
    weight: np.ndarray  # (outputs, units)
    bias: np.ndarray
    penalty: float
    held_out: np.ndarray  # The numbers of some vectors, or of all.
    logits: np.ndarray  # Theirs, each from a fit that did not see its row.
    unexplained: float  # Their loss, as a share of that of a head with only a bias.
    gain: float  # The difference of those two losses, each summed over the rows.


def fit_probe(
    kernels: Kernels, features: np.ndarray, targets: Targets, folds: np.ndarray, loss: Loss
) -> Probe:
    """`folds` has each vector's. To choose a penalty, there must be two folds or more."""
    mean = features.mean(0, float)
    centred = features - mean.astype(np.float32)
    length = np.sqrt(np.square(centred).sum(1).mean(dtype=float)) or 1.0
    inputs = np.pad(centred / np.float32(length), ((0, 0), (0, 1)), constant_values=_BIAS_FEATURE)

    used = np.unique(folds)
    rows_so_far = np.cumsum([len(np.unique(targets.rows[folds == fold])) for fold in used])
    held = [folds == fold for fold in used[: np.searchsorted(rows_so_far, _ENOUGH_HELD_OUT) + 1]]
    held_out = np.concatenate([np.flatnonzero(part) for part in held])
    whole, unseen = _Regression(kernels, inputs, targets, loss), targets.only(held_out)

    weights = [np.zeros((targets.values.shape[1], inputs.shape[1]))] * len(held)
    trials: list[tuple[float, float, np.ndarray, np.ndarray]] = []
    for penalty in _PENALTIES:
        weights = [
            _Regression(kernels, inputs[~part], targets.only(~part), loss).fit(penalty, start)
            for part, start in zip(held, weights)
        ]
        logits = np.concatenate([whole.logits(own)[part] for part, own in zip(held, weights)])
        error = _dot(loss(logits, unseen)[0], unseen.weights)
        trials.append((error, penalty, logits, np.mean(weights, axis=0)))
        if error > _CLEARLY_WORSE * min(trial[0] for trial in trials):
            break
    error, penalty, logits, start = min(trials, key=lambda trial: trial[0])
    constant = _Regression(kernels, inputs[held_out, -1:], unseen, loss)
    base = constant.logits(constant.fit(_PENALTIES[-1], np.zeros((len(start), 1))))
    blind = max(_dot(loss(base, unseen)[0], unseen.weights), error, 1e-30)
    fitted = whole.fit(penalty, start)
    weight = fitted[:, :-1] / length
    bias = fitted[:, -1] * _BIAS_FEATURE - (weight * mean).sum(1)
    return Probe(weight, bias, penalty, held_out, logits, error / blind, blind - error)


class _Regression:
    def __init__(self, kernels: Kernels, inputs: np.ndarray, targets: Targets, loss: Loss) -> None:
        self._dense, self._targets, self._loss = kernels.dense, targets, loss
        self._by_vector, self._by_unit = mx.nd.array(inputs), mx.nd.array(inputs.T)

    def logits(self, weights: np.ndarray) -> np.ndarray:
        return self._product(self._by_vector, weights)

    def fit(self, penalty: float, start: np.ndarray) -> np.ndarray:
        def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
            losses, slopes = self._loss(self.logits(weights), self._targets)
            value = _dot(losses, self._targets.weights) + penalty / 2 * _dot(weights, weights)
            gradient = self._product(self._by_unit, (slopes * self._targets.weights).T).T
            return value, gradient + penalty * weights

        return _minimize(objective, start)

    def _product(self, left: mx.nd.NDArray, right: np.ndarray) -> np.ndarray:
        """With the transpose of `right`."""
        product = self._dense(left, mx.nd.array(right), None, outputs=len(right))
        return product.asnumpy().astype(float)


def _minimize(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]], point: np.ndarray
) -> np.ndarray:
    """L-BFGS with backtracking, for a strictly convex function that gives its gradient too."""
    value, gradient = objective(point)
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
    for _ in range(_MOST_STEPS):
        step, shares = -gradient, []
        for moved, turned, curvature in reversed(history):
            shares.append(_dot(moved, step) / curvature)
            step = step - shares[-1] * turned
        if history:
            _, turned, curvature = history[-1]
            step = step * (curvature / _dot(turned, turned))
        else:
            step = step / max(np.sqrt(_dot(step, step)), 1)
        for (moved, turned, curvature), share in zip(history, reversed(shares)):
            step = step + (share - _dot(turned, step) / curvature) * moved
        if len(history) == _MEMORY and -_dot(gradient, step) < _TOLERANCE * value:
            break
        for _ in range(20):
            new_value, new_gradient = objective(point + step)
            if new_value < value + 1e-4 * _dot(gradient, step):
                break
            step = step / 2
        else:  # What is left to gain is lost in float32's rounding.
            break
        if (curvature := _dot(step, new_gradient - gradient)) > 0:
            history.append((step, new_gradient - gradient, curvature))
        point, value, gradient = point + step, new_value, new_gradient
    return point


def _dot(left: np.ndarray, right: np.ndarray) -> float:
    return float((left * right).sum())
