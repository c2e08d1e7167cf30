import math
from unittest import mock

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mxnet import gluon, nd

from gluon_mp import TrainStep, initialize
from gluon_mp.core import checkpoint
from gluon_mp.replicas import buckets

from support.models import (
    assert_close,
    assert_like_plain_loop,
    assert_replicas_equal,
    column,
    cpus,
    every_row,
    plain_loop,
    scalar_net,
    sgd,
    tagged,
    tagger,
    weights,
)

pytestmark = pytest.mark.usefixtures("strict_contexts")


def assert_matches_plain_loop(sizes, contexts, accumulate, max_norm, hybridize=False, **more):
    batches = [tagged(rows, seed) for seed, rows in enumerate(sizes)]
    reference, loss_fn = tagger(mx.cpu())
    expected = plain_loop(reference, loss_fn, batches, sgd(), max_norm)
    net, loss_fn = tagger(cpus(contexts))
    net.hybridize(hybridize)
    step = TrainStep(net, sgd(), loss_fn, max_norm=max_norm, accumulate=accumulate, **more)
    results = [step(*batch) for batch in batches]
    np.testing.assert_allclose([(r.loss, r.grad_norm) for r in results], expected, rtol=1e-5)
    assert [r.count for r in results] == [batch[2].sum() for batch in batches]
    assert_close(weights(net), weights(reference))
    assert_replicas_equal(net)


@pytest.mark.parametrize("contexts", [1, 3, 4, 8])
@pytest.mark.parametrize("accumulate", [1, 3])
@pytest.mark.parametrize("hybridize", [False, True])
def test_matches_a_plain_loop_through_short_batches(contexts, accumulate, hybridize):
    assert_matches_plain_loop([16, 2, 13, 1, 30], contexts, accumulate, 0.5, hybridize)


@pytest.mark.parametrize("store", [lambda: "local", lambda: mx.kv.create("local")])
def test_other_stores_match_too(store):
    assert_matches_plain_loop([9, 2], 3, 1, None, kvstore=store())


@settings(max_examples=25)
@given(
    st.lists(st.integers(1, 12), min_size=1, max_size=4),
    st.integers(1, 6),
    st.integers(1, 4),
    st.sampled_from([None, 0.1, 10]),
)
def test_any_cut_matches_a_plain_loop(sizes, contexts, accumulate, max_norm):
    assert_matches_plain_loop(sizes, contexts, accumulate, max_norm)


@settings(max_examples=12)
@given(
    st.lists(st.sampled_from(["write", "add", "null"]), min_size=4, max_size=4),
    st.sampled_from([16, 200, 2**20]),
    st.integers(1, 3),
)
def test_any_mix_of_gradient_requests_in_any_buckets(requests, capacity, accumulate):
    def build(contexts):
        net, loss_fn = tagger(contexts)
        for param, request in zip(net.collect_params().values(), requests):
            param.grad_req = request
        return net, loss_fn

    with mock.patch.dict(buckets.CAPACITY, cpu=capacity):
        batches = [tagged(rows, rows) for rows in (7, 1, 4)]
        assert_like_plain_loop(build, batches, cpus(2), accumulate=accumulate)


@pytest.mark.parametrize(("contexts", "accumulate"), [(1, 1), (2, 1), (1, 2)])
def test_rows_weigh_by_their_tokens(contexts, accumulate):
    net = scalar_net(cpus(contexts))

    def loss_fn(x, mask):
        return net(x.reshape(-1, 1)).reshape(x.shape), mask

    x, mask = np.zeros((2, 2, 100), "float32")
    x[0], mask[0, :10], mask[1] = 1, 1, 1
    result = TrainStep(net, sgd(1, 0), loss_fn, accumulate=accumulate)(x, mask)
    assert (result.grad_norm, result.count) == (pytest.approx(10 / 110), 110)
    assert weights(net)["weight"] == pytest.approx(-10 / 110)


@pytest.mark.parametrize(("contexts", "accumulate"), [(1, 1), (1, 4), (2, 2), (4, 1)])
@pytest.mark.parametrize("scale", [None, 1024])
@pytest.mark.parametrize("gradient", [0.8, 0.5])
def test_the_clip_sees_the_true_mean_gradient(contexts, accumulate, scale, gradient):
    net = scalar_net(cpus(contexts))
    step = TrainStep(
        net, sgd(1, 0), every_row(net), max_norm=1, accumulate=accumulate, loss_scale=scale
    )
    assert step(column(*[gradient] * 4)).grad_norm == pytest.approx(gradient)
    assert weights(net)["weight"] == pytest.approx(-gradient)


@pytest.mark.parametrize("contexts", [1, 4])
def test_zero_logits_have_the_perplexity_of_the_vocabulary(contexts):
    net = gluon.nn.Dense(8, in_units=1, weight_initializer="zeros")
    initialize(net, cpus(contexts))
    step = TrainStep(net, sgd(), lambda x: (-nd.log_softmax(net(x))[:, 0], np.ones(len(x))))
    assert math.exp(step(column(1, 2, 3, 4, 5)).loss) == pytest.approx(8, rel=1e-5)


def test_adam_and_its_schedule_count_updates_not_devices():
    net, asked = scalar_net(cpus(4)), []

    class Schedule(mx.lr_scheduler.LRScheduler):
        def __call__(self, update):
            asked.append(update)
            return 0.1

    step = TrainStep(net, mx.optimizer.Adam(lr_scheduler=Schedule()), every_row(net))
    for _ in range(3):
        step(column(1, 1, 1, 1))
    assert step.trainer.optimizer.num_update == max(asked) == 3
    assert weights(net)["weight"] == pytest.approx(-0.3, rel=1e-4)
    assert_replicas_equal(net)


def test_dropout_repeats_with_the_seed_and_differs_between_contexts_and_updates():
    def masks(seed):
        net, seen = scalar_net(cpus(2), size=200), []

        def loss_fn(x):
            seen.append(nd.Dropout(x, 0.5))
            return net(seen[-1]), np.ones((1, 1))

        step = TrainStep(net, sgd(), loss_fn, seed=seed, check=False)
        for _ in range(2):
            step(np.ones((2, 200), "float32"))
        return [mask.asnumpy().tobytes() for mask in seen]

    assert masks(1) == masks(1)
    assert len({*masks(1), *masks(2)}) == 8


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_non_finite_gradient_touches_no_weight_and_no_moment(bad):
    def train(*batches):
        net = scalar_net(cpus(2))
        step = TrainStep(net, mx.optimizer.Adam(0.1), every_row(net), max_norm=5)
        applied = [step(column(*batch)).applied for batch in batches]
        assert_replicas_equal(net)
        return applied, weights(net)["weight"]

    assert train((1, 2), (1, bad), (7,)) == ([True, False, True], train((1, 2), (7,))[1])


def test_an_exception_on_the_second_device_leaves_no_trace():
    net = scalar_net(cpus(2))

    def loss_fn(x):
        if x.asscalar() < 0:
            raise KeyError("planted")
        return every_row(net)(x)

    step = TrainStep(net, sgd(1, 0), loss_fn)
    with pytest.raises(KeyError):
        step(column(100, -1))
    assert weights(net)["weight"] == 0
    step(column(3))
    assert [weights(net, replica)["weight"] for replica in (0, 1)] == [-3, -3]


def test_an_update_with_no_tokens_is_not_applied():
    net, loss_fn = tagger(cpus(2))
    step, before = TrainStep(net, mx.optimizer.SGD(wd=1), loss_fn), weights(net)
    words, tags, mask = tagged(3)
    assert step(words, tags, mask * 0) == step(words[:0], tags[:0], mask[:0]) == (0, 0, 0, False)
    assert_close(weights(net), before, 0)


def test_the_loss_scale_halves_at_an_overflow_and_grows_back(monkeypatch):
    monkeypatch.setattr(checkpoint, "GROWTH_INTERVAL", 2)
    net = scalar_net(cpus(2))
    step = TrainStep(net, sgd(1e-36, 0), every_row(net), loss_scale=1024)
    seen = [(step(column(0, 1e36)).applied, step.loss_scale) for _ in range(3)]
    assert seen == [(True, 256), (True, 512), (True, 256)]
    assert weights(net)["weight"] == pytest.approx(-1.5)


def test_frozen_tied_and_sparse_parameters():
    def build(contexts):
        net = gluon.nn.Sequential()
        net.add(gluon.nn.Embedding(11, 4, sparse_grad=True))
        net.add(*(gluon.nn.Dense(4, "tanh", in_units=4, flatten=False) for _ in range(2)))
        net.add(gluon.nn.Dense(4, in_units=4, flatten=False, params=net[1].params))
        net[2].weight.grad_req = "null"
        initialize(net, contexts, init=mx.init.Normal(0.5), seed=0)
        return net, lambda words, _, mask: (net(words).square().sum(axis=2), mask)

    batches = [tagged(9), tagged(2, seed=1), tagged(5, seed=2)]
    (reference, reference_loss), (net, loss_fn) = build(mx.cpu()), build(cpus(3))
    frozen = weights(net)["2.weight"]
    plain_loop(reference, reference_loss, batches, sgd(momentum=0), 0.5)
    step = TrainStep(net, sgd(momentum=0), loss_fn, max_norm=0.5, accumulate=2)
    for batch in batches:
        step(*batch)
    assert_close(weights(net), weights(reference))
    assert_replicas_equal(net)
    np.testing.assert_array_equal(weights(net)["2.weight"], frozen)


@pytest.mark.parametrize(
    ("returned", "cure"),
    [
        (lambda losses: losses, r"\(losses, mask\)"),
        (lambda losses: (losses, np.ones((3, 5))), "one loss per token"),
        (lambda losses: (losses, np.full((3, 1), np.nan)), "finite and at least 0"),
    ],
)
def test_a_wrong_loss_function_is_named(returned, cure):
    net = scalar_net(cpus(1))
    with pytest.raises(ValueError, match=cure):
        TrainStep(net, sgd(), lambda x: returned(net(x)))(column(1, 2, 3))


@pytest.mark.parametrize(
    ("optimizer", "settings", "named"),
    [
        ("nadam", {}, "Nadam"),
        ("sgld", {}, "SGLD"),
        ("sgd", {"kvstore": "devise"}, "devise"),
        ("sgd", {"kvstore": None}, "nothing is reduced"),
        ("sgd", {"kvstore": "nccl"}, "only on GPUs"),
        ("sgd", {"kvstore": "dist_sync"}, "scheduler"),
        ("sgd", {"max_norm": 0}, "positive"),
    ],
)
def test_settings_that_would_go_wrong_silently_are_refused(optimizer, settings, named):
    net = scalar_net(cpus(2))
    with pytest.raises(ValueError, match=named):
        TrainStep(net, mx.optimizer.create(optimizer), every_row(net), **settings)


def test_batch_norm_gets_a_warning():
    net = gluon.nn.BatchNorm(in_channels=1)
    initialize(net, cpus(2))
    with pytest.warns(UserWarning, match="BatchNorm"):
        TrainStep(net, sgd(), every_row(net))
