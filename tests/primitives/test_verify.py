"""verify on right and wrong ports of one loop, all under Adam and with dropout."""

import random

import gluonnlp
import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, nd

from gluon_mp import LossRescaler, TrainStep, clip_grad_global_norm, initialize, split_batch, verify

from support.models import tagged

BATCHES = [tagged(8, seed) for seed in range(3)]


def build(contexts, *more):
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Embedding(20, 6), gluon.nn.Dropout(0.3), *more)
    net.add(gluon.nn.Dense(9, flatten=False))
    initialize(net, contexts, init=mx.init.Normal(0.5), sample=BATCHES[0][0])
    return net, gluon.Trainer(net.collect_params(), "adam", update_on_kvstore=False)


def losses_of(net, words, tags):
    return -nd.pick(net(words).log_softmax(), tags)


def old_loop(divisor=lambda mask: mask.sum(), rate=0.001):
    net, trainer = build(mx.cpu())
    trainer.set_learning_rate(rate)
    for batch in BATCHES:
        words, tags, mask = map(nd.array, batch)
        with autograd.record():
            loss = (losses_of(net, words, tags) * mask).sum() / divisor(mask)
        loss.backward()
        gluon.utils.clip_global_norm([p.grad() for p in net.collect_params().values()], 0.1)
        trainer.step(1)
    return net


def port(change=lambda *pair: pair, clip=None, layers=tuple, cut=split_batch, hybrid=False):
    def train(contexts):
        net, trainer = build(contexts, *layers())
        net.hybridize(hybrid)
        rescaler = LossRescaler(trainer)
        for batch in BATCHES:
            for words, tags, mask in cut(batch, contexts):
                with autograd.record():
                    pair = change(losses_of(net, words, tags), mask.astype("float32"))
                rescaler.backward(*pair)
            rescaler.allreduce_grads()
            if clip:
                clip(net.collect_params(), 0.1)
            trainer.update(1)
        return net

    return train


def by_hand(loss=lambda losses, mask: (losses * mask).sum(), divisor=None, **options):
    """Gluon's own way to several contexts."""

    def train(contexts):
        net, trainer = build(contexts)
        for batch in BATCHES:
            used = contexts[: len(split_batch(batch, contexts))]
            parts = [gluon.utils.split_and_load(nd.array(part), used, 0, False) for part in batch]
            with autograd.record():
                losses = [loss(losses_of(net, *rows), mask) for *rows, mask in zip(*parts)]
            autograd.backward(losses)
            tokens = sum(mask.sum().asscalar() for mask in parts[2])
            trainer.step(divisor(tokens, contexts) if divisor else tokens, **options)
        return net

    return train


def with_step(change=lambda *pair: pair, **options):
    def train(contexts):
        net, _ = build(contexts)

        def loss_fn(words, tags, mask):
            return change(losses_of(net, words, tags), mask.astype("float32"))

        step = TrainStep(net, mx.optimizer.Adam(), loss_fn, max_norm=0.1, **options)
        for batch in BATCHES:
            step(*batch)
        return net

    return train


def every_replica(params, max_norm):
    gluon.utils.clip_global_norm([g for p in params.values() for g in p.list_grad()], max_norm)


def gluonnlps_clip(params, max_norm):
    gluonnlp.utils.clip_grad_global_norm(list(params.values()), max_norm)


@pytest.mark.parametrize(
    "train",
    [
        port(clip=clip_grad_global_norm),
        port(clip=gluonnlps_clip, hybrid=True),
        with_step(accumulate=2),
        with_step(seed=3, shards=4),
    ],
)
def test_a_right_port_is_its_old_loop(train, capsys):
    verify(train, reference=old_loop)
    said = capsys.readouterr().out
    assert "3 updates" in said and "reference" in said and "with short batches" in said


def test_dropout_inside_a_recurrent_layer_is_off_too(capsys):
    verify(port(layers=lambda: [gluon.rnn.LSTM(4, 2, "NTC", dropout=0.5)]))
    assert "Verified" in capsys.readouterr().out


ONE = np.ones(1)


@pytest.mark.filterwarnings("ignore:.*BatchNorm")
@pytest.mark.parametrize(
    ("train", "cause"),
    [
        (port(lambda losses, mask: (losses / len(losses), mask)), "4 times.*Remove that division"),
        (port(lambda losses, mask: (losses * (1 / len(losses)), mask)), "Remove that division"),
        (port(lambda losses, mask: (losses / mask.sum(), mask)), "Remove that division"),
        (port(lambda losses, mask: ((losses * mask).sum() / mask.sum(), ONE)), "a mean or a sum"),
        (port(lambda losses, mask: (losses.sum(), ONE)), "0.25 times.*one loss for each token"),
        (port(lambda losses, mask: (losses * losses.softmax(axis=0), mask)), "forward="),
        (port(clip=every_replica), "0.5 times.*clip_grad_global_norm"),
        (port(layers=lambda: [gluon.nn.BatchNorm(axis=2)]), "BatchNorm"),
        (port(cut=lambda *given: split_batch(*given)[:3]), "some rows reach no context"),
        (with_step(lambda losses, mask: (losses / len(losses), mask), check=False), "division"),
        (by_hand(divisor=lambda tokens, contexts: tokens * len(contexts)), "number of contexts"),
        (by_hand(lambda losses, mask: (losses * mask).mean(), lambda *_: 1), "Remove that"),
    ],
)
def test_a_wrong_port_is_named_with_its_cause(train, cause):
    with pytest.raises(ValueError, match=rf"Update 1 of \S+ is not the same on 4 .*{cause}"):
        verify(train)


def test_what_only_a_short_batch_shows():
    with pytest.raises(ValueError, match="(?s)with a short batch.*split_batch.*stale"):
        verify(by_hand())
    with pytest.raises(ValueError, match="Update 2 .* short batch.*ignore_stale_grad"):
        verify(by_hand(ignore_stale_grad=True))


def test_an_error_of_the_checks_is_passed_on():
    def first_only(params, max_norm):
        gluon.utils.clip_global_norm([p.list_grad()[0] for p in params.values()], max_norm)

    with pytest.raises(ValueError, match="(?s)fails on 4 contexts.*clip_grad_global_norm"):
        verify(port(clip=first_only))


@pytest.mark.parametrize(
    ("train", "reference", "cause"),
    [
        (port(), old_loop, "times as large.*clip differently"),
        (port(lambda losses, mask: (losses, mask**0), gluonnlps_clip), old_loop, "the mask"),
        (port(clip=gluonnlps_clip), lambda: old_loop(rate=0.01), "rate is 0.001 in place of 0.01"),
    ],
)
def test_a_port_that_left_its_old_loop_is_named(train, reference, cause):
    with pytest.raises(ValueError, match=f"after the port as in the reference.*{cause}"):
        verify(train, reference=reference)


def test_a_second_trainer_that_the_rescaler_does_not_know_is_found():
    def train(contexts):
        net, _ = build(contexts)
        first, second = (
            gluon.Trainer(layer.collect_params(), "adam", update_on_kvstore=False)
            for layer in (net[0], net[2])
        )
        rescaler = LossRescaler(first)
        for batch in BATCHES:
            for words, tags, mask in split_batch(batch, contexts):
                with autograd.record():
                    losses = losses_of(net, words, tags)
                rescaler.backward(losses, mask)
            rescaler.allreduce_grads()
            first.update(1)
            second.step(1, ignore_stale_grad=True)
        return net

    with pytest.raises(ValueError, match=r"2\.(weight|bias) is not the same"):
        verify(train)


@pytest.mark.parametrize("draw", [nd.random.uniform, np.random.rand, random.random])
def test_other_noise_is_not_blamed_on_the_contexts(draw):
    with pytest.raises(ValueError, match="cannot decide"):
        verify(port(lambda losses, mask: (losses * draw(), mask)))


def test_it_claims_only_what_it_has_tried(capsys):
    def cut(batch, contexts):
        parts = zip(*(np.array_split(part, len(contexts)) for part in batch))
        return [[nd.array(part, ctx) for part in own] for own, ctx in zip(parts, contexts)]

    verify(port(cut=cut))
    assert "could not be shortened" in capsys.readouterr().out
    with pytest.raises(ValueError, match="contexts that it is given"):
        verify(lambda _: port()([mx.cpu()]))
    with pytest.raises(ValueError, match="every gradient is 0"):
        verify(port(lambda losses, mask: (losses * 0, mask)))


def test_mxnet_is_as_it_was_after_an_error():
    def state():
        return nd.Dropout, gluon.utils.split_and_load, autograd.record, gluon.Trainer._update

    before, numbers = state(), np.random.get_state()[1].tolist()
    with pytest.raises(ValueError, match="return the net"):
        verify(lambda contexts: None)
    assert state() == before and np.random.get_state()[1].tolist() == numbers
