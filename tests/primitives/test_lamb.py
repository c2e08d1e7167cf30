"""LAMB against its paper, in NumPy."""

import mxnet as mx
import numpy as np
import pytest

from gluon_mp.core.optimizers import aggregate, create_optimizer

RATE, DECAY, EPSILON, ROWS = 0.1, 0.01, 1e-6, 4


def by_the_paper(weight, grads):
    weight, mean, variance = weight.astype(float), 0, 0
    for count, grad in enumerate(grads, 1):
        mean, variance = (
            0.9 * mean + 0.1 * grad / ROWS,
            0.999 * variance + 0.001 * (grad / ROWS) ** 2,
        )
        step = mean / (1 - 0.9**count) / (np.sqrt(variance / (1 - 0.999**count)) + EPSILON)
        step += DECAY * weight
        if weight.ndim > 1 and weight.any():
            step *= np.linalg.norm(weight) / np.linalg.norm(step)
        weight -= RATE * step
    return weight


@pytest.mark.parametrize(
    ("shapes", "together"),
    [([(3,), (2, 3), (8000, 128)], False), ([(3,), (2, 3)] * 50, True)],
    ids=["one at a time, with a matrix whose norm float32 misses", "many in a call, as on GPUs"],
)
def test_matrices_step_by_their_norm_and_vectors_as_in_adamw(shapes, together):
    random, optimizer = (
        np.random.default_rng(0),
        create_optimizer("lamb", wd=DECAY, epsilon=EPSILON),
    )
    first = [random.standard_normal(shape, np.float32) for shape in shapes]
    first[1][:] = 0
    grads = [random.standard_normal((3, *shape), np.float32) for shape in shapes]
    params = [mx.gluon.Parameter(f"p{at}", shape=shape) for at, shape in enumerate(shapes)]
    for param, values in zip(params, first):
        param.initialize(mx.init.Constant(mx.nd.array(values)))
    if together:
        aggregate(optimizer)
    trainer = mx.gluon.Trainer(params, optimizer)
    trainer.set_learning_rate(RATE)
    for update in range(3):
        with mx.autograd.record():
            terms = [(p.data() * mx.nd.array(g[update])).sum() for p, g in zip(params, grads)]
        mx.autograd.backward(terms)
        trainer.step(ROWS)
    for param, values, own in zip(params, first, grads):
        np.testing.assert_allclose(param.data().asnumpy(), by_the_paper(values, own), 0, 2e-5)
