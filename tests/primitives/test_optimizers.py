"""Our optimizers against NumPy, a tensor at a time as on CPUs, and many at once as on GPUs."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon, nd

from gluon_mp.optimizers.choice import create_optimizer
from gluon_mp.optimizers.grouped import group_updates

from support.models import cpus

RATE, DECAY, EPSILON, BATCH = 0.05, 0.1, 1e-3, 4


def numpy_update(name, weight, grad, moments, count, decay):
    if name == "adam":
        grad = grad + decay * weight
    moments[:] = 0.9 * moments[0] + 0.1 * grad, 0.999 * moments[1] + 0.001 * grad**2
    mean, variance = moments[0] / (1 - 0.9**count), moments[1] / (1 - 0.999**count)
    if name == "adam":  # MXNet adds epsilon before it corrects the bias.
        return weight - RATE * mean / (variance**0.5 + EPSILON / (1 - 0.999**count) ** 0.5)
    if name == "bertadam":
        mean, variance = moments
    step = mean / (variance**0.5 + EPSILON) + decay * weight
    if name == "lamb" and weight.ndim > 1 and weight.any():
        step *= np.linalg.norm(weight) / np.linalg.norm(step)
    return weight - RATE * step


def parameters(values, contexts):
    params = [gluon.Parameter(f"p{at}", shape=array.shape) for at, array in enumerate(values)]
    for param, array in zip(params, values):
        param.initialize(mx.init.Constant(nd.array(array)), contexts)
    return params


def update(trainer, params, grads):
    for param, grad in zip(params, grads):
        for weight, replica in zip(param.list_data(), param.list_grad()):
            replica[:], weight._fresh_grad = grad * BATCH, True
    trainer.update(BATCH)


@pytest.mark.parametrize("name", ["adam", "adamw", "bertadam", "lamb"])
@pytest.mark.parametrize("together", [False, True])
def test_the_update_is_numpys(name, together):
    random = np.random.default_rng(0)
    shapes = [(3, 2), (5,)] * (55 if together else 3)  # More of each than one call takes.
    expected = [random.normal(size=shape) * (at > 1) for at, shape in enumerate(shapes)]
    moments = [np.zeros((2, *shape)) for shape in shapes]
    params, optimizer = (
        parameters(expected, cpus(2)),
        create_optimizer(name, wd=DECAY, epsilon=EPSILON),
    )
    for param in params[::3]:
        param.wd_mult = 0
    trainer = gluon.Trainer(params, optimizer, update_on_kvstore=False)
    if together:
        group_updates(trainer)
    trainer.set_learning_rate(RATE)
    for count in (1, 2, 3):
        grads = [random.normal(size=shape) for shape in shapes]
        update(trainer, params, grads)
        expected = [
            numpy_update(name, *tensor, count, DECAY * param.wd_mult)
            for param, *tensor in zip(params, expected, grads, moments)
        ]
    for param, values in zip(params, expected):
        for replica in param.list_data():
            np.testing.assert_allclose(replica.asnumpy(), values, rtol=1e-4, atol=1e-5)


def test_lambs_step_has_the_right_length_for_berts_embeddings():
    weight = np.random.default_rng(0).standard_normal((30522, 256), "float32")
    (param,) = parameters([weight], cpus(1))
    trainer = gluon.Trainer([param], create_optimizer("lamb", learning_rate=RATE))
    update(trainer, [param], [0.3])
    moved, size = (
        np.square(a, dtype=float).sum() for a in (param.data().asnumpy() - weight, weight)
    )
    assert (moved / size) ** 0.5 == pytest.approx(RATE, rel=1e-4)


@pytest.mark.parametrize("name", ["adam", "sgd", "bertadam"])
def test_a_users_stock_optimizer_gives_the_same_when_aggregated(name):
    import gluonnlp  # noqa: F401  It registers BERTAdam.

    def train(together):
        values = np.random.default_rng(0).normal(size=(3, 55, 4)).astype("float32")
        params = parameters(values[0], cpus(1))
        optimizer = mx.optimizer.create(name, learning_rate=RATE, wd=DECAY, clip_gradient=1.0)
        trainer, kind = gluon.Trainer(params, optimizer), type(optimizer)
        if together:
            group_updates(trainer)
        assert trainer.optimizer is optimizer and type(optimizer) is kind
        for grads in values[1:]:
            update(trainer, params, grads)
        return [param.data().asnumpy() for param in params]

    np.testing.assert_allclose(train(True), train(False), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["nadam", "sgld", "lbsgd", "adamm"])
def test_an_unusable_name_lists_the_others(name):
    with pytest.raises(ValueError, match=f"--optimizer {name} is not one of .*adamw"):
        create_optimizer(name)
