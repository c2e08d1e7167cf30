"""`shards=N` keeps the promise for models that see the cut."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, nd

from gluon_mp import TrainStep, initialize

from support.gluonnlp_models import INIT, cross_entropy, sentence_pairs, transformer
from support.models import (
    assert_close,
    assert_replicas_equal,
    cpus,
    every_row,
    halved_sum,
    of_many_sizes,
    scalar_net,
    sgd,
    weights,
)

pytestmark = [
    pytest.mark.usefixtures("strict_contexts"),
    pytest.mark.filterwarnings("error:BatchNorm"),
]

PAIRS = [sentence_pairs(rows, rows) for rows in (9, 2, 7)]


def translate(contexts, thread_safe=False, shards=4, seed=1, dropout=0.3, **hybridize):
    net, loss_fn = transformer(contexts, dropout, **hybridize)
    loss_fn.thread_safe = thread_safe
    step = TrainStep(net, sgd(), loss_fn, max_norm=0.5, seed=seed, shards=shards)
    for batch in PAIRS:
        step(*batch)
    assert_replicas_equal(net)
    return weights(net)


@pytest.mark.parametrize(
    "hybridize", [pytest.param({"active": False}, marks=pytest.mark.slow), {"static_alloc": True}]
)
def test_gluonnlps_transformer_with_dropout(hybridize):
    expected = translate(cpus(1), **hybridize)
    np.testing.assert_equal(translate(cpus(3), **hybridize), expected)
    np.testing.assert_equal(translate(cpus(5, first=0), thread_safe=True, **hybridize), expected)


@pytest.mark.parametrize("request_", ["write", "add"])
@pytest.mark.parametrize("contexts", [1, 2, 3, 5, 8])
def test_gradients_are_added_in_one_tree_on_any_contexts(contexts, request_):
    net = scalar_net(cpus(contexts), size=200)
    net.weight.grad_req = request_
    step = TrainStep(net, sgd(), every_row(net), shards=11)
    for rows in range(1, 12):
        step(gradients := of_many_sizes(rows, 200))
        for found in net.weight.list_grad():
            np.testing.assert_array_equal(
                found.asnumpy()[0], halved_sum(gradients) * np.float32(1 / rows)
            )


def test_that_needs_the_shards():
    with pytest.raises(AssertionError):
        assert_close(translate(cpus(3), shards=None), translate(cpus(1), shards=None), 1e-3)


def test_each_shard_and_update_has_its_own_mask():
    net, masks = gluon.nn.Dense(1, in_units=200), []
    initialize(net, cpus(2))

    def loss_fn(x):
        masks.append(nd.Dropout(x, 0.5))
        return net(masks[-1]), np.ones((1, 1))

    for seed in (1, 2):
        step = TrainStep(net, sgd(), loss_fn, seed=seed, shards=3)
        for _ in range(2):
            step(np.ones((3, 200), "float32"))
    assert len({mask.asnumpy().tobytes() for mask in masks}) == 12


def contrastive(contexts):
    """BatchNorm, and the other rows as negatives."""
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(4, in_units=3), gluon.nn.BatchNorm(in_channels=4))
    initialize(net, contexts, **INIT)

    def loss_fn(x):
        vectors, own = net(x), nd.arange(len(x), ctx=x.context)
        losses = cross_entropy(nd.dot(vectors, vectors.flip(axis=1), transpose_b=True), own)
        return losses, nd.ones_like(losses)

    return net, loss_fn


def three_shards_by_hand(batches):
    """Each from the same running statistics, which then take the mean of the three results."""
    net, loss_fn = contrastive(mx.cpu())
    net.collect_params(".*(weight|bias|gamma|beta)").setattr("grad_req", "add")
    trainer = gluon.Trainer(net.collect_params(), sgd())
    statistics = [net[1].running_mean, net[1].running_var]
    for x in batches:
        net.collect_params().zero_grad()
        before, after = [param.data().asnumpy() for param in statistics], []
        for part in np.split(x, 3):
            for param, values in zip(statistics, before):
                param.set_data(nd.array(values))
            with autograd.record():
                losses, _ = loss_fn(nd.array(part))
            losses.backward()
            after.append([param.data().asnumpy() for param in statistics])
        for param, values in zip(statistics, np.mean(after, axis=0)):
            param.set_data(nd.array(values))
        trainer.step(len(x))
    return weights(net)


@pytest.mark.parametrize(("contexts", "named"), [(1, False), (2, True), (4, False)])
def test_batch_norm_and_in_batch_negatives(contexts, named):
    batches = np.random.default_rng(0).normal(2, 3, (3, 12, 3)).astype("float32")
    net, loss_fn = contrastive(cpus(contexts))
    terms = (lambda x: {"contrast": loss_fn(x)}) if named else loss_fn
    step = TrainStep(net, sgd(), terms, seed=0, shards=3)
    for x in batches:
        step(x)
    assert abs(weights(net)["1.running_mean"]).max() > 0.1
    assert_close(weights(net), three_shards_by_hand(batches))
    assert_replicas_equal(net)
