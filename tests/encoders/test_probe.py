"""The linear probe, against scikit-learn and SciPy."""

import mxnet as mx
import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression, Ridge

from gluon_mp.encoders import probe
from gluon_mp.encoders.probe import Targets, fit_probe
from gluon_mp.ops.choice import choose_kernels

ROWS, UNITS, OUTPUTS = 90, 12, 3


def problem(noise=1.0):
    """Features that are far from centred, and noisy linear functions of them."""
    random = np.random.default_rng(0)
    features = random.normal(size=(ROWS, UNITS))
    scores = features @ random.normal(0, 0.4, (UNITS, OUTPUTS))
    return (3 * features + 5).astype("float32"), scores + random.normal(0, noise, scores.shape)


def fit(features, values, loss, weights=1.0):
    rows = np.arange(len(values))
    targets = Targets(values.astype(float), np.broadcast_to(weights, values.shape), rows)
    return fit_probe(choose_kernels("auto", mx.cpu()), features, targets, rows % 5, loss)


def as_it_reads(features):
    centred = features - features.mean(0)
    return np.c_[centred / np.sqrt((centred**2).sum(1).mean()), np.full(len(features), 4)]


def logistic(penalty):
    return LogisticRegression(C=1 / penalty, fit_intercept=False, tol=1e-8, max_iter=1000)


@pytest.fixture
def to_the_end(monkeypatch):
    """The solver usually stops once the loss falls by under a ten-thousandth in a step."""
    monkeypatch.setattr(probe, "_TOLERANCE", 1e-7)


def test_weighted_classes_and_their_held_out_logits(to_the_end):
    features, scores = problem()
    labels, inputs = scores.argmax(1), as_it_reads(features)
    weights = np.array([1.0, 3.0, 0.5])[labels]
    found = fit(features, np.eye(OUTPUTS)[labels], probe.softmax_loss, weights[:, None])
    expected = logistic(found.penalty).fit(inputs, labels, weights).decision_function(inputs)
    np.testing.assert_allclose(features @ found.weight.T + found.bias, expected, atol=0.03)

    seen = np.arange(ROWS) % 5 != 2
    without = logistic(found.penalty).fit(inputs[seen], labels[seen], weights[seen])
    held_out = found.logits[np.argsort(found.held_out)][~seen]
    np.testing.assert_allclose(held_out, without.decision_function(inputs[~seen]), atol=0.03)


def test_several_labels_and_scores(to_the_end):
    features, scores = problem()
    inputs, found = as_it_reads(features), fit(features, scores > 1, probe.sigmoid_loss)
    for logits, labels in zip((features @ found.weight.T + found.bias).T, scores.T > 1):
        expected = logistic(found.penalty).fit(inputs, labels).decision_function(inputs)
        np.testing.assert_allclose(logits, expected, atol=0.03)
    found = fit(features, scores[:, :1], probe.squared_loss)
    expected = Ridge(found.penalty, fit_intercept=False).fit(inputs, scores[:, 0]).predict(inputs)
    np.testing.assert_allclose(features @ found.weight[0] + found.bias, expected, atol=0.01)


def test_the_loss_of_places_is_a_softmax_in_each_row():
    rows, logits = np.array([7, 7, 7, 2, 2]), np.random.default_rng(0).normal(size=(5, 2))
    values = np.array([[0, 0], [1, 0], [0, 1], [1, 1], [0, 0]], float)
    losses, slopes = probe.place_loss(logits, Targets(values, np.ones((5, 2)), rows))
    log_p = np.concatenate([log_softmax(part, axis=0) for part in (logits[:3], logits[3:])])
    np.testing.assert_allclose(losses, -values * log_p)
    np.testing.assert_allclose(slopes, np.exp(log_p) - values)


def test_noise_raises_the_penalty_and_the_unexplained_share():
    clean, noisy = (
        fit(features, np.eye(OUTPUTS)[scores.argmax(1)], probe.softmax_loss)
        for features, scores in (problem(0.01), problem(100))
    )
    assert clean.penalty < 0.1 and noisy.penalty >= 1
    assert clean.unexplained < 0.5 and noisy.unexplained == pytest.approx(1, abs=0.05)


def test_equal_features_give_the_labels_shares():
    labels = np.arange(ROWS) % 3 == 0
    found = fit(np.ones((ROWS, UNITS), "float32"), np.eye(2)[labels * 1], probe.softmax_loss)
    assert np.exp(log_softmax(found.bias)) == pytest.approx([2 / 3, 1 / 3], abs=0.01)
