"""Lines of a one-GPU loop that are left in. Each gives the right update, or names its cure."""

import copy
import itertools

import gluonnlp
import mxnet as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mxnet import autograd, gluon, nd

from gluon_mp import LossRescaler, TrainStep, clip_grad_global_norm, initialize, split_batch

from support.models import (
    assert_close,
    assert_replicas_equal,
    cpus,
    plain_loop,
    sgd,
    tagged,
    tagger,
    trainer_of,
    weights,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BATCHES = [tagged(rows, rows) for rows in (13, 13, 3)]
on_any_contexts = pytest.mark.parametrize("contexts", [1, 3])


class Loop:
    """The manual's loop. `left_in` has a line for any of its places."""

    def __init__(self, contexts, change=lambda *pair: pair, cut=None, **left_in):
        self.contexts, self.change, self.left_in = cpus(contexts), change, left_in
        self.cut = cut or (lambda batch: split_batch(batch, self.contexts, accumulate=2))
        self.net, self.loss_fn = tagger(self.contexts)
        self.params, self.trainer = self.net.collect_params(), trainer_of(self.net, sgd())
        self.rescaler = LossRescaler(self.trainer)

    def at(self, place, usual=lambda loop: None):
        self.left_in.get(place, usual)(self)

    def reduce(self, batch):
        self.at("start")
        for shard in self.cut(batch):
            self.at("each_shard")
            with autograd.record():
                self.pair = self.change(*self.loss_fn(*shard))
            self.at("backward", lambda _: self.rescaler.backward(*self.pair))
        self.at("before_reduction")
        self.at("reduce", lambda _: self.rescaler.allreduce_grads())

    def train(self, batches=BATCHES):
        for batch in batches:
            self.reduce(batch)
            self.at("clip", lambda _: clip_grad_global_norm(self.params, 0.5))
            self.at("update", lambda _: self.trainer.update(1))
            self.at("end")
        return self

    def assert_right(self, batches=BATCHES):
        net, loss_fn = tagger(mx.cpu())
        plain_loop(net, lambda *batch: self.change(*loss_fn(*batch)), batches, sgd(), 0.5)
        assert_close(weights(self.net), weights(net))
        assert_replicas_equal(self.net)


def zero_grad(loop):
    loop.params.zero_grad()


def gluonnlps_clip(loop):
    gluonnlp.utils.clip_grad_global_norm(list(loop.params.values()), 0.5)


def nothing(loop):
    pass


def by_class(losses, mask):
    of_class = nd.array([1, 2, 5, 1, 1, 2, 5, 1, 4], losses.context)
    return losses * of_class.take(mask) / of_class.sum(), mask


def by_hand(batch):
    return zip(*(gluon.utils.split_and_load(part, cpus(1)) for part in batch))


@on_any_contexts
@pytest.mark.parametrize(
    "left_in",
    [
        {"start": zero_grad},
        {"end": zero_grad},
        {"clip": gluonnlps_clip},
        {"update": lambda loop: loop.trainer.step(1, ignore_stale_grad=True)},
        {"before_reduction": lambda loop: gluonnlp.utils.grad_global_norm(loop.params.values())},
        {"change": lambda losses, mask: (losses / 50, mask)},
        {"change": lambda losses, mask: (losses * (1 / 13), mask)},
        {"change": lambda losses, mask: (losses**2 / 2, mask)},
        {"change": lambda losses, mask: ((losses + losses.sqrt()) / 2, mask)},
        {"change": lambda losses, mask: (sum(losses**power for power in (1, 2, 3)) / 3, mask)},
        {"change": by_class},
    ],
)
def test_a_harmless_line_gives_the_right_update(contexts, left_in):
    Loop(contexts, **left_in).train().assert_right()


@on_any_contexts
@pytest.mark.parametrize(
    ("left_in", "cure"),
    [
        ({"update": lambda loop: loop.trainer.step(33)}, r"by 33.*trainer\.update\(1\)"),
        ({"update": lambda loop: loop.trainer.update(4)}, r"by 4.*trainer\.update\(1\)"),
        ({"reduce": nothing, "clip": nothing}, r"rescaler\.allreduce_grads"),
        ({"before_reduction": lambda loop: loop.trainer.step(1)}, r"rescaler\.allreduce_grads"),
        ({"before_reduction": gluonnlps_clip}, "Clip after allreduce_grads"),
        ({"before_reduction": zero_grad}, "remove zero_grad"),
        ({"each_shard": zero_grad}, "remove zero_grad"),
        ({"clip": zero_grad}, "Remove zero_grad"),
        ({"backward": lambda loop: loop.pair[0].backward()}, r"Replace loss\.backward"),
        (
            {
                "backward": lambda loop: (
                    loop.pair[0].backward(),
                    loop.rescaler.backward(*loop.pair),
                )
            },
            r"remove any loss\.backward",
        ),
        (
            {"before_reduction": lambda loop: clip_grad_global_norm(loop.params, 0.5)},
            "allreduce_grads",
        ),
    ],
)
def test_a_harmful_line_is_named_before_any_weight_moves(contexts, left_in, cure):
    loop = Loop(contexts, **left_in)
    before = weights(loop.net)
    with pytest.raises(RuntimeError, match=cure):
        loop.train()
    assert_close(weights(loop.net), before, 0)


def test_gluons_clip_of_one_contexts_gradients_is_named():
    def clip(loop):
        gluon.utils.clip_global_norm([p.grad(loop.contexts[0]) for p in loop.params.values()], 0.1)

    with pytest.raises(RuntimeError, match="gluon_mp.clip_grad_global_norm"):
        Loop(2, clip=clip).train()


ONE = np.ones(1)
REDUCED = [
    lambda losses, mask: (losses.mean(), ONE),
    lambda losses, mask: (losses.sum() / 7, ONE),
    lambda losses, mask: ((losses * mask).sum() / mask.sum(), ONE),
    lambda losses, mask: (losses.mean() + losses.square().mean(), ONE),
]


@pytest.mark.parametrize("mask", [lambda mask: mask, lambda mask: None])
def test_a_mean_with_the_tokens_mask_or_none_is_named(mask):
    with pytest.raises(ValueError, match="not summed or averaged"):
        Loop(2, lambda losses, own: (losses.mean(), mask(own))).train()


@pytest.mark.parametrize("contexts", [1, 2, 4, 8])
@pytest.mark.parametrize("divisor", [2, 4, 16, 32])
def test_any_constant_divisor_is_accepted_on_any_contexts(contexts, divisor):
    loop = Loop(contexts, lambda losses, mask: (losses / divisor, mask))
    loop.train([tagged(32)]).assert_right([tagged(32)])


def test_class_weights_may_be_divided_by_their_sum_in_any_loop():
    Loop(1, by_class, by_hand).train().assert_right()
    loop = Loop(2, by_class)
    step = TrainStep(loop.net, sgd(), lambda *shard: by_class(*loop.loss_fn(*shard)), max_norm=0.5)
    step(*BATCHES[0])
    loop.assert_right(BATCHES[:1])


def test_a_division_in_the_optimizer_is_named():
    with pytest.raises(ValueError, match="rescale_grad"):
        LossRescaler(trainer_of(tagger(cpus(1))[0], mx.optimizer.SGD(rescale_grad=1 / 32)))


@settings(max_examples=6)
@given(rows=st.integers(1, 9), contexts=st.integers(1, 4))
def test_a_loss_for_each_row_is_legal_in_any_cut(rows, contexts):
    def each_row(losses, mask):
        return losses.mean(axis=0, exclude=True), np.ones(len(losses))

    Loop(contexts, each_row).train([tagged(rows)]).assert_right([tagged(rows)])


@pytest.mark.parametrize("anchor", [0, nd.ones((1, 1))])
def test_a_penalty_on_the_weights_is_legal(anchor):
    loop = Loop(1)
    with autograd.record():
        penalty = sum((p.list_data()[0] - anchor).square().sum() for p in loop.params.values())
    loop.rescaler.backward(penalty, ONE)
    loop.rescaler.allreduce_grads()
    (weight,), (grad,) = loop.net[0].weight.list_data(), loop.net[0].weight.list_grad()
    np.testing.assert_allclose(grad.asnumpy(), 2 * (weight - anchor).asnumpy())


def test_shards_of_one_row_are_legal():
    Loop(3, REDUCED[0]).train([tagged(5)]).assert_right([tagged(5)])


@pytest.mark.parametrize("change", [*REDUCED[:4], lambda losses, mask: (losses.mean(axis=1), ONE)])
def test_a_shard_of_one_row_that_was_cut_by_hand_is_legal(change):
    Loop(1, change, by_hand).train([tagged(1)] * 3).assert_right([tagged(1)] * 3)


def lose(loop, clips=False):
    loop.reduce(tagged(5))
    if clips:
        clip_grad_global_norm(loop.params, 0.5)
    return loop


@on_any_contexts
def test_a_reduction_after_each_micro_batch_is_named(contexts):
    with pytest.raises(RuntimeError, match=r"allreduce_grads\(\) once"):
        lose(Loop(contexts)).train()


def test_a_clipped_gradient_that_is_never_applied_gets_a_warning():
    """It may have been skipped for its norm, so this is no error."""
    loop = Loop(2)
    for batch in BATCHES:
        with pytest.warns(UserWarning, match="never applied"):
            lose(loop, clips=True).train([batch])
    loop.assert_right()


def test_a_mask_may_be_refilled_for_each_micro_batch():
    buffer = nd.zeros((1, 7), mx.cpu(1))

    def in_buffer(losses, mask):
        with autograd.pause():
            buffer[:] = mask
        return losses, buffer

    loop = Loop(1, in_buffer).train([tagged(2)])
    loop.change = lambda *pair: pair
    loop.assert_right([tagged(2)])


def test_a_net_in_training_can_be_copied():
    loop = Loop(1).train(BATCHES[:1])
    best, before = copy.deepcopy(loop.net), weights(loop.net)
    loop.train(BATCHES[1:]).assert_right()
    assert_close(weights(best), before, 0)


@pytest.mark.parametrize("steps", [1, 2])
def test_steps_may_take_turns_on_a_net_that_is_frozen_in_between(steps):
    (net, loss_fn), (reference, reference_loss) = tagger(cpus(3, first=0)), tagger(mx.cpu())

    def on_first_context(*shard):
        losses, mask = loss_fn(*shard)
        return losses.as_in_context(mx.cpu()), mask

    turns = [TrainStep(net, sgd(momentum=0), on_first_context) for _ in range(steps)]
    for step, batch in zip(itertools.cycle(turns), BATCHES * 2):
        step(*batch)
        for grad_req in ("null", "write") if steps == 1 else ():
            net.collect_params().setattr("grad_req", grad_req)
    plain_loop(reference, reference_loss, BATCHES * 2, sgd(momentum=0))
    assert_close(weights(net), weights(reference))


def test_a_later_skip_for_another_reason_needs_a_reset():
    loop = lose(Loop(2).train(BATCHES[:1]))
    with pytest.raises(RuntimeError, match=r"rescaler\.reset\(\)"):
        loop.train(BATCHES[1:])
    loop.train(BATCHES[1:]).assert_right()


def test_all_gradients_but_the_largest_may_be_zeroed():
    net = gluon.nn.Sequential()
    net.add(*(gluon.nn.Dense(2, in_units=2) for _ in range(9)))
    net.initialize(mx.init.One())
    trainer = trainer_of(net, sgd())
    rescaler = LossRescaler(trainer)
    with autograd.record():
        losses = net(nd.ones((2, 2)))
    rescaler.backward(losses, np.ones((2, 2)))
    rescaler.allreduce_grads()
    net.collect_params(".*bias").zero_grad()
    trainer.update(1)
    assert not net[8].bias.data().asnumpy().any() and (net[8].weight.data().asnumpy() < 1).all()


@pytest.mark.parametrize("skip", ["reset", "overflow", "clipped overflow", "no tokens"])
def test_an_update_may_be_skipped_on_purpose(skip):
    loop = Loop(2)
    for batch in BATCHES:
        loop.rescaler.loss_scale = 3e38 if "overflow" in skip else 1
        loop.reduce((*batch[:2], batch[2] * (skip != "no tokens")))
        if skip == "reset":
            loop.rescaler.reset()
        if skip == "clipped overflow":
            with pytest.warns(UserWarning, match="zeroed"):
                clip_grad_global_norm(loop.params, 1)
        loop.rescaler.loss_scale = 1
        loop.train([batch])
    loop.assert_right()


def test_gradients_that_the_clip_zeroed_may_be_applied():
    def clip(loop):
        for grad in loop.net[2].weight.list_grad():
            grad[:] = np.inf
        clip_grad_global_norm(loop.params, 1)

    loop = Loop(2, clip=clip)
    before = weights(loop.net)
    with pytest.warns(UserWarning, match="zeroed"):
        assert_close(weights(loop.train().net), before, 0)


def test_the_clip_wants_parameters():
    loop = Loop(2)
    grads = [param.grad(context) for param in loop.params.values() for context in loop.contexts]
    for wrong in (grads, grads[0], list(loop.params), loop.net, loop.trainer):
        with pytest.raises(ValueError, match="Pass the parameters.*replicas"):
            clip_grad_global_norm(wrong, 1)


def test_the_next_fold_starts_anew_only_if_asked():
    loop, init = Loop(2).train(), {"init": mx.init.Normal(0.5), "seed": 0}
    trained = weights(loop.net)
    with pytest.warns(UserWarning, match="force_reinit=True"):
        initialize(loop.net, cpus(2), **init)
    assert_close(weights(loop.net), trained, 0)
    initialize(loop.net, cpus(3), **init, force_reinit=True)
    assert_close(weights(loop.net, replica=2), weights(tagger(cpus(1))[0]), 0)


def test_an_earlier_initialize_of_deferred_layers_is_not_kept_in_silence():
    net = gluon.nn.Dense(2)
    net.initialize()
    with pytest.raises(UserWarning, match="No parameter takes init"):
        initialize(net, cpus(2), init="ones", sample=nd.ones((1, 3)))
    initialize(net, cpus(2), init="ones", sample=nd.ones((1, 3)), force_reinit=True)
    assert (weights(net)["weight"] == 1).all()
