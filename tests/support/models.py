"""Small models, and the plain one-context loop that every update is compared with."""

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd

from gluon_mp import TrainStep, initialize


def cpus(count, first=1):
    """By default without cpu(0), where an array that was given no context lands."""
    return [mx.cpu(first + index) for index in range(count)]


def scalar_net(contexts, size=1):
    """With the loss net(x), the gradient is x."""
    net = gluon.nn.Dense(1, in_units=size, use_bias=False, weight_initializer="zeros")
    initialize(net, contexts)
    return net


def every_row(net):
    return lambda x: (net(x), np.ones((len(x), 1), "float32"))


def column(*values):
    return np.array(values, "float32").reshape(len(values), -1)


def tagger(contexts, dropout=0.0, seed=0):
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Embedding(11, 6), gluon.nn.Dropout(dropout))
    net.add(gluon.nn.Dense(8, "tanh", flatten=False), gluon.nn.Dense(11, flatten=False))
    initialize(net, contexts, init=mx.init.Normal(0.5), seed=seed, sample=np.zeros((1, 2), "int32"))

    def loss_fn(words, tags, mask):
        return -nd.pick(nd.log_softmax(net(words)), tags), mask

    return net, loss_fn


def tagged(rows, seed=0):
    random = np.random.default_rng(seed)
    words, tags = random.integers(11, size=(2, rows, 7), dtype="int32")
    return words, tags, (np.arange(7) < random.integers(1, 8, (rows, 1))).astype("float32")


def weights(net, replica=0):
    params = net._collect_params_with_prefix()
    return {name: param.list_data()[replica].asnumpy() for name, param in params.items()}


def assert_close(found, expected, tolerance=1e-5):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], tolerance, tolerance, err_msg=name)


def assert_replicas_equal(net):
    for param in net.collect_params().values():
        first, *others = (replica.asnumpy() for replica in param.list_data())
        for other in others:
            np.testing.assert_array_equal(other, first)


def on_cpu_0(batch):
    if isinstance(batch, dict):
        return {name: on_cpu_0(part) for name, part in batch.items()}
    if isinstance(batch, tuple | list):
        return [on_cpu_0(part) for part in batch]
    return nd.array(batch, dtype=batch.dtype) if isinstance(batch, np.ndarray) else batch


def plain_loop(net, loss_fn, batches, optimizer, max_norm=None, ignore_stale_grad=False):
    """No part of gluon_mp: the sum of the means, a NumPy norm, and Trainer.step. On cpu(0)."""
    trainer, results = gluon.Trainer(net.collect_params(), optimizer), []
    for batch in batches:
        net.collect_params().zero_grad()
        with autograd.record():
            terms = loss_fn(*on_cpu_0(batch))
            loss = sum(
                (losses * nd.array(mask)).sum() / nd.array(mask).sum()
                for losses, mask in (terms.values() if isinstance(terms, dict) else [terms])
            )
        loss.backward()
        grads = [p.grad() for p in net.collect_params().values() if p.grad_req != "null"]
        norm = np.sqrt(sum((grad.asnumpy().astype(float) ** 2).sum() for grad in grads))
        for grad in grads:
            grad *= max_norm / norm if max_norm and norm > max_norm else 1
        trainer.step(1, ignore_stale_grad)
        results.append((loss.asscalar(), norm))
    return results


def assert_like_plain_loop(build, batches, contexts, optimizer=None, **settings):
    """`build(contexts)` gives a net and its loss function. Returns the TrainStep."""
    optimizer = optimizer or sgd
    (reference, reference_loss), (net, loss_fn) = build(mx.cpu()), build(contexts)
    stale = settings.get("allow_unused", False)
    expected = plain_loop(reference, reference_loss, batches, optimizer(), 0.5, stale)
    step = TrainStep(net, optimizer(), loss_fn, max_norm=0.5, **settings)
    found = [step(*batch) for batch in batches]
    np.testing.assert_allclose([(r.loss, r.grad_norm) for r in found], expected, rtol=1e-4)
    assert_close(weights(net), weights(reference))
    assert_replicas_equal(net)
    return step


def trainer_of(net, optimizer):
    return gluon.Trainer(net.collect_params(), optimizer, update_on_kvstore=False)


def sgd(rate=0.1, momentum=0.9):
    """Adam would hide a gradient of the wrong scale."""
    return mx.optimizer.SGD(learning_rate=rate, momentum=momentum)


def of_many_sizes(rows, columns):
    """Numbers whose float32 sum depends on its order."""
    return np.random.default_rng(rows).lognormal(0, 2, (rows, columns)).astype("float32")


def halved_sum(rows):
    return rows[0] if len(rows) == 1 else sum(map(halved_sum, np.array_split(rows, 2)))


def dual_encoder(contexts, dropout=0.0):
    """In-batch negatives with a learnt temperature, integer labels, and a second term."""
    net = gluon.nn.Sequential()
    net.add(gluon.nn.Dropout(dropout), gluon.nn.Dense(2, "tanh", in_units=3))
    net.temperature = net.params.get("temperature", shape=(1,), init="ones")
    initialize(net, contexts, init=mx.init.Normal(0.5), seed=0)

    def forward(queries, passages, labels):
        return net(queries), net(passages), labels

    def loss_fn(queries, passages, labels):
        assert labels.dtype == np.int32
        context = queries.context
        scores = nd.dot(queries, passages, transpose_b=True) * net.temperature.data(context)
        ranks = -nd.pick(scores.log_softmax(), nd.arange(len(scores), ctx=context))
        sizes = queries.square() * labels.astype("float32").reshape(-1, 1)
        return {"ranks": (ranks, np.ones(ranks.shape)), "sizes": (sizes, np.ones(sizes.shape))}

    return net, forward, loss_fn


def pairs(rows, seed=0):
    queries, passages = np.random.default_rng(seed).normal(size=(2, rows, 3)).astype("float32")
    return queries, passages, np.arange(rows, dtype="int32") % 2
