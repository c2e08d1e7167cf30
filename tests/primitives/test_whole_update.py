"""Losses over the whole update, noticing a loss that sees the cut, and `step.map`."""

import random

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mxnet import autograd, gluon, nd

from gluon_mp import TrainStep, initialize

from support.models import (
    assert_close,
    assert_replicas_equal,
    cpus,
    dual_encoder,
    pairs,
    plain_loop,
    sgd,
    tagged,
    tagger,
    weights,
)

pytestmark = pytest.mark.usefixtures("strict_contexts")


@settings(max_examples=20)
@given(
    sizes=st.lists(st.integers(2, 12), min_size=1, max_size=3),
    contexts=st.integers(1, 4),
    accumulate=st.integers(1, 3),
    more=st.sampled_from([{}, {"shards": 5}, {"loss_scale": 8}, {"seed": 3}]),
    thread_safe=st.booleans(),
)
def test_in_batch_negatives_are_those_of_one_device(sizes, contexts, accumulate, more, thread_safe):
    batches = [pairs(rows, seed) for seed, rows in enumerate(sizes)]
    reference, forward, loss_fn = dual_encoder(mx.cpu())
    expected = plain_loop(reference, lambda *b: loss_fn(*forward(*b)), batches, sgd(), 0.5)
    net, forward, loss_fn = dual_encoder(cpus(contexts))
    forward.thread_safe = thread_safe
    step = TrainStep(
        net, sgd(), loss_fn, forward=forward, max_norm=0.5, accumulate=accumulate, **more
    )
    np.testing.assert_allclose([step(*batch)[::2] for batch in batches], expected, rtol=1e-4)
    assert [count for _, count in step.term_means.values()] == [sizes[-1], 2 * sizes[-1]]
    assert_close(weights(net), weights(reference))
    assert_replicas_equal(net)


def test_with_shards_and_dropout_one_pass_and_two_have_the_same_bits():
    def train(contexts):
        net, forward, loss_fn = dual_encoder(cpus(contexts), dropout=0.3)
        seen = []

        def noting(*shard):
            seen.append(autograd.is_recording())
            return forward(*shard)

        step = TrainStep(net, sgd(), loss_fn, forward=noting, shards=4, seed=0)
        step(*pairs(9))
        step(*pairs(9, 1))
        return weights(net), seen[:8]

    (twice, in_two_passes), (once, in_one) = train(1), train(4)
    assert in_two_passes == [False] * 4 + [True] * 4 and in_one == [True] * 8
    np.testing.assert_equal(twice, once)


def test_dropout_needs_no_seed_and_numpys_noise_is_refused():
    net, forward, loss_fn = dual_encoder(cpus(2), dropout=0.5)
    assert TrainStep(net, sgd(), loss_fn, forward=forward, accumulate=2)(*pairs(8)).applied

    def noisy(first, *rest):
        return forward(first + np.random.normal(), *rest)

    before = weights(net)
    with pytest.raises(ValueError, match="ran again"):
        TrainStep(net, sgd(), loss_fn, forward=noisy, accumulate=2)(*pairs(8))
    assert_close(weights(net), before, 0)


@pytest.mark.filterwarnings("ignore:BatchNorm")
@pytest.mark.parametrize("shards", [None, 2])
def test_batch_norm_moves_once(shards):
    def train(in_two_parts):
        net = gluon.nn.BatchNorm(in_channels=3)
        initialize(net, cpus(1))

        def loss_fn(x):
            return (x if in_two_parts else net(x)).exp(), np.ones(x.shape)

        forward = net if in_two_parts else None
        more = {"accumulate": 2, "shards": shards, "check": False}
        TrainStep(net, sgd(), loss_fn, forward=forward, **more)(pairs(8)[0])
        return weights(net)

    assert_close(train(True), train(False))


def test_in_batch_negatives_without_forward_name_both_cures():
    net, forward, loss_fn = dual_encoder(cpus(4))
    with pytest.raises(ValueError, match="forward=.*shards="):
        TrainStep(net, sgd(), lambda *shard: loss_fn(*forward(*shard)))(*pairs(32))


def step_with(change, contexts=2, **more):
    net, loss_fn = tagger(cpus(contexts), dropout=0.2)
    return TrainStep(net, sgd(), lambda *shard: change(net, *loss_fn(*shard)), **more)


def penalty(net, losses):
    return net[0].weight.data(losses.context).square().sum()


SEEING_THE_CUT = [
    lambda net, losses, mask: (losses / mask.sum(), mask),
    lambda net, losses, mask: (losses / len(losses) * mask, mask),
    lambda net, losses, mask: (losses * (1 / len(losses)), mask),
    lambda net, losses, mask: (losses + losses.mean(axis=1).sum(), mask),
    lambda net, losses, mask: (losses + 1e-3 * losses.mean(axis=1).sum(), mask),
    lambda net, losses, mask: (losses.sum(), np.ones(1)),
    lambda net, losses, mask: (losses.mean(), np.ones(1)),
]
CORRECT = [
    lambda net, losses, mask: (losses / 16, mask),
    lambda net, losses, mask: (nd.add_n(*[losses] * 4) / 4, mask),
    lambda net, losses, mask: (losses + penalty(net, losses), mask),
    lambda net, losses, mask: {"a": (losses, mask), "b": (penalty(net, losses), np.ones(1))},
    lambda net, losses, mask: ((losses * mask).sum() / mask.sum(), mask.sum()),
    lambda net, losses, mask: (losses + losses.mean(), np.ones(losses.shape)),
    lambda net, losses, mask: (losses * nd.random.uniform(ctx=losses.context), mask),
    lambda net, losses, mask: (losses if autograd.is_recording() else None, mask),
]


@pytest.mark.parametrize("change", SEEING_THE_CUT)
def test_a_loss_that_sees_the_cut_is_refused_once_it_is_cut(change):
    assert step_with(change, contexts=1)(*tagged(32)).applied
    assert step_with(change, check=False)(*tagged(32)).applied
    step = step_with(change, contexts=1, accumulate=2)
    assert step(*tagged(1)).applied
    with pytest.raises(ValueError, match="the devices would change the result"):
        step(*tagged(32))


@pytest.mark.parametrize("change", CORRECT)
@pytest.mark.parametrize("contexts", [2, 8])
def test_a_correct_loss_is_accepted(change, contexts):
    assert step_with(change, contexts)(*tagged(32)).applied


def test_a_loss_that_is_random_in_some_calls_is_accepted():
    chance = random.Random(0)
    for _ in range(40):
        step = step_with(lambda _, losses, mask: (losses * (1 + (chance.random() < 0.15)), mask))
        assert step(*tagged(4)).applied


def test_the_check_leaves_the_users_random_numbers():
    def loss(check):
        np.random.seed(0)
        step = step_with(lambda _, losses, mask: (losses * np.random.rand(), mask), check=check)
        return step(*tagged(8)).loss

    assert loss(True) == loss(False)


@pytest.mark.parametrize("more", [{}, {"accumulate": 3}, {"shards": 4}])
@pytest.mark.parametrize("rows", [1, 11])
def test_map_gives_all_rows_in_order_without_dropout(more, rows):
    net, loss_fn = tagger(cpus(3), dropout=0.5)
    step, words = TrainStep(net, sgd(), loss_fn, **more), tagged(rows)[0]
    expected = tagger(mx.cpu())[0](nd.array(words)).asnumpy()
    np.testing.assert_allclose(step.map(net, words), expected, 1e-5, 1e-6)
    found = step.map(lambda x, at: {"at": at, "best": net(x).argmax(2)}, words, np.arange(rows))
    np.testing.assert_equal(found, {"at": np.arange(rows), "best": expected.argmax(2)})
    assert step.map(lambda x: (x, x.asnumpy()), words)[1].dtype == np.int32
    with pytest.raises(ValueError, match="rows on axis 0"):
        step.map(lambda x: x.T, words)
