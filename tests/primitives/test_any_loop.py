"""Any model, loss, cut and form of the loop gives the updates of plain Gluon on one context."""

import warnings
from concurrent.futures import ThreadPoolExecutor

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
    column,
    cpus,
    every_row,
    plain_loop,
    scalar_net,
    sgd,
    tagged,
    tagger,
    trainer_of,
    weights,
)

pytestmark = pytest.mark.filterwarnings("ignore:The terms' weights")

MIDDLES = {
    "dense": lambda: gluon.nn.Dense(8, "tanh", flatten=False),
    "lstm": lambda: gluon.rnn.LSTM(8, layout="NTC"),
    "convolution": lambda: gluon.nn.Conv1D(7, 3, padding=1),
    "norm": lambda: gluon.nn.LayerNorm(),
}
LOSSES = {
    "tokens": lambda losses, mask, tags: (losses, mask),
    "rows": lambda losses, mask, tags: (losses.mean(axis=1), np.ones(len(losses))),
    "weighted": lambda losses, mask, tags: (losses, mask * (0.25 + tags.astype("float32"))),
    "divided": lambda losses, mask, tags: (losses / 4, mask),
    "two": lambda losses, mask, tags: {"a": (losses, mask), "b": (losses[:, 0], 0.5 * mask[:, 0])},
    # Without `ctx=`, the product lands on cpu(0).
    "moved": lambda losses, mask, tags: ((nd.arange(7).reshape(1, 7) < 5) * losses, mask),
}
OPTIMIZERS = {"sgd": sgd, "adam": lambda: mx.optimizer.Adam(0.01, epsilon=1e-2, wd=0.01)}


def model(middle, loss, contexts, hybridize=False):
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Embedding(11, 6), MIDDLES[middle](), gluon.nn.Dense(11, flatten=False))
    initialize(net, contexts, init=mx.init.Normal(0.5), seed=0, sample=tagged(1)[0])
    net.hybridize(hybridize)

    def loss_fn(words, tags, mask):
        return LOSSES[loss](-nd.pick(net(words).log_softmax(), tags), mask, tags)

    return net, loss_fn


def recorded(loss_fn, shard):
    with autograd.record():
        return loss_fn(*shard)


def in_turn(rescaler, loss_fn, shards):
    for shard in shards:
        rescaler.backward(recorded(loss_fn, shard))


def all_recorded_first(rescaler, loss_fn, shards):
    for terms in [recorded(loss_fn, shard) for shard in shards]:
        rescaler.backward(terms)


def in_threads(rescaler, loss_fn, shards):
    in_turn(rescaler, loss_fn, shards[:1])
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda shard: in_turn(rescaler, loss_fn, [shard]), shards[1:]))


def gathered(rescaler, loss_fn, shards):
    """On cpu(0), in two backward passes."""
    for some in filter(None, (shards[::2], shards[1::2])):
        with autograd.record():
            found = [loss_fn(*shard) for shard in some]
            named = [terms if isinstance(terms, dict) else {"": terms} for terms in found]
            terms = {
                name: [
                    nd.concat(*(one[name][0].as_in_context(mx.cpu()) for one in named), dim=0),
                    np.concatenate([nd.array(one[name][1]).asnumpy() for one in named]),
                ]
                for name in named[0]
            }
        rescaler.backward(*terms[""]) if "" in terms else rescaler.backward(terms)


@settings(max_examples=60)
@given(
    middle=st.sampled_from(list(MIDDLES)),
    loss=st.sampled_from(list(LOSSES)),
    optimizer=st.sampled_from(list(OPTIMIZERS)),
    sizes=st.lists(st.integers(1, 9), min_size=2, max_size=3),
    contexts=st.builds(cpus, st.integers(1, 4), st.integers(0, 1)),
    accumulate=st.integers(1, 3),
    hybridize=st.booleans(),
    request=st.sampled_from(["write", "add"]),
    split_trainer=st.booleans(),
    form=st.sampled_from([TrainStep, in_turn, all_recorded_first, in_threads, gathered]),
)
def test_any_loop(
    middle, loss, optimizer, sizes, contexts, accumulate, hybridize, request, split_trainer, form
):
    batches, make = [tagged(rows, at) for at, rows in enumerate(sizes)], OPTIMIZERS[optimizer]
    reference, loss_fn = model(middle, loss, mx.cpu())
    expected = plain_loop(reference, loss_fn, batches, make(), 0.5)
    net, loss_fn = model(middle, loss, contexts, hybridize)
    params, found = net.collect_params(), []
    params.setattr("grad_req", request)
    if form is TrainStep:
        step = TrainStep(net, make(), loss_fn, max_norm=0.5, accumulate=accumulate)
        found = [step(*batch)[::2] for batch in batches]
    else:
        trainers = [trainer_of(part, make()) for part in (net if split_trainer else [net])]
        rescaler = LossRescaler(trainers)
        for batch in batches:
            form(rescaler, loss_fn, split_batch(batch, contexts, accumulate=accumulate))
            found.append((rescaler.allreduce_grads()[0], clip_grad_global_norm(params, 0.5)))
            for trainer in trainers:
                trainer.update(1)
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert_close(weights(net), weights(reference), 3e-5)
    assert_replicas_equal(net)


def own_update(rescaler, trainers, loss_fn, batch, contexts):
    in_turn(rescaler, loss_fn, split_batch(batch, contexts))
    result = rescaler.allreduce_grads()
    for trainer in trainers:
        trainer.update(1)
    return result


def test_adam_for_the_encoder_and_sgd_for_the_head_through_a_resume(tmp_path):
    def build(contexts):
        net, loss_fn = tagger(contexts)
        parts = {"adam": [net[0], net[2]], "sgd": [net[3]]}
        params = {k: [p for b in parts[k] for p in b.collect_params().values()] for k in parts}
        trainers = [
            gluon.Trainer(params[k], OPTIMIZERS[k](), update_on_kvstore=False) for k in parts
        ]
        return net, loss_fn, trainers

    batches = [tagged(6, seed) for seed in range(4)]
    reference, loss_fn, trainers = build(mx.cpu())
    for batch in batches:
        losses, mask = recorded(loss_fn, map(nd.array, batch))
        losses.backward(mask / mask.sum())
        for trainer in trainers:
            trainer.step(1)
    for contexts, some in ((cpus(2), batches[:2]), (cpus(3), batches[2:])):
        net, loss_fn, trainers = build(contexts)
        rescaler = LossRescaler(trainers)
        if len(contexts) == 3:
            rescaler.load(tmp_path / "state")
        for batch in some:
            own_update(rescaler, trainers, loss_fn, batch, contexts)
        rescaler.save(tmp_path / "state")
    assert_close(weights(net), weights(reference))
    with pytest.raises(ValueError, match="share a parameter"):
        LossRescaler([trainers[0], trainer_of(net, sgd())])


def test_class_weights_as_the_mask():
    net = scalar_net(cpus(2))
    step = TrainStep(net, sgd(1, 0), lambda x, w: (net(x) + x, w))
    assert step(column(1, 2, 8), column(0.5, 2, 0)) == pytest.approx((1.8, 2.5, 1.8, True))
    with pytest.raises(ValueError, match="at least 0"):
        step(column(1, 2), column(1, -1))


def test_heads_that_take_turns_in_an_own_loop():
    net = gluon.nn.Sequential()
    net.add(*(scalar_net(cpus(2)) for _ in range(2)))
    trainer = trainer_of(net, sgd(1, 0.5))
    rescaler = LossRescaler(trainer, allow_unused=True)
    for head in (0, 1, 1):
        own_update(rescaler, [trainer], every_row(net[head]), (column(1, 3),), cpus(2))
    assert weights(net) == {"0.weight": -2, "1.weight": -5}
    assert_replicas_equal(net)


def test_a_layer_that_is_frozen_cast_and_unfrozen_in_an_own_loop():
    def changing(net):
        for number, request in enumerate(["write", "null", "write", "add"]):
            net[2].collect_params().setattr("grad_req", request)
            net[3].cast("float32") if number == 2 else None
            yield tagged(5, number)

    (reference, reference_loss), (net, loss_fn) = tagger(mx.cpu()), tagger(cpus(3))
    plain_loop(reference, reference_loss, changing(reference), sgd())
    rescaler = LossRescaler(trainer := trainer_of(net, sgd()))
    for batch in changing(net):
        own_update(rescaler, [trainer], loss_fn, batch, cpus(3))
    assert_close(weights(net), weights(reference))
    assert_replicas_equal(net)


def test_a_list_of_gradients_from_before_the_rescaler_stays_valid_and_a_clip_may_take_some():
    net, loss_fn = tagger(cpus(2))
    kept = {name: param.list_grad()[1] for name, param in net.collect_params().items()}
    rescaler = LossRescaler(trainer_of(net, sgd()))
    in_turn(rescaler, loss_fn, split_batch(tagged(5), cpus(2)))
    rescaler.allreduce_grads()
    before, some = {name: kept[name].asnumpy() for name in kept}, net.collect_params(".*bias")
    norm = np.sqrt(sum(np.square(before[name]).sum() for name in some))
    assert clip_grad_global_norm(some, 0.01) == pytest.approx(norm) and norm > 0.01
    expected = {name: before[name] * (0.01 / norm if name in some else 1) for name in kept}
    assert_close({name: kept[name].asnumpy() for name in kept}, expected)


def test_weights_that_are_changed_on_one_context_are_noticed(tmp_path):
    net = scalar_net(cpus(2))
    step = TrainStep(net, sgd(), every_row(net))
    net.weight.list_data()[0][:] = 1e-3
    with pytest.raises(RuntimeError, match=r"cpu\(2\) differ"):
        step.save(tmp_path / "state")
    with pytest.raises(RuntimeError, match=r"param\.list_data"):
        for _ in range(100):
            step(column(1, 2))
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_schedule_goes_back_with_a_checkpoint(tmp_path, is_nested):
    class Holder(mx.lr_scheduler.LRScheduler):
        def __call__(self, update):
            return self.parts[0](update)

    net, schedule = scalar_net(cpus(2)), mx.lr_scheduler.MultiFactorScheduler([3, 6, 9], 0.5, 0.1)
    (holder := Holder(0.1)).parts = [schedule]
    optimizer = mx.optimizer.SGD(learning_rate=0.1, lr_scheduler=holder if is_nested else schedule)
    step = TrainStep(net, optimizer, every_row(net))
    for update in range(1, 12):
        step(column(1))
        if update == 5:
            step.save(tmp_path / "state")
    step.load(tmp_path / "state")
    before = weights(net)["weight"]
    step(column(1))
    assert before - weights(net)["weight"] == pytest.approx(0.05)


def test_one_optimizer_for_two_nets_is_refused():
    first, second, adam = scalar_net(cpus(1)), scalar_net(cpus(1)), mx.optimizer.Adam()
    step = TrainStep(first, adam, every_row(first))
    with pytest.raises(ValueError, match="an optimizer for each"):
        TrainStep(second, adam, every_row(second))
    assert step(column(1)).applied
    trainer_of(second, adam)
    with pytest.raises(ValueError, match="an optimizer for each"):
        step(column(1))


def test_adam_in_float16_needs_multi_precision():
    net = gluon.nn.Embedding(5, 2)
    net.cast("float16")
    initialize(net, cpus(2))

    def loss_fn(words):
        return net(words).astype("float32").sum(axis=1), np.ones(len(words))

    with pytest.raises(ValueError, match="multi_precision=True"):
        TrainStep(net, mx.optimizer.Adam(), loss_fn)
    with pytest.raises(ValueError, match="multi_precision=True"):
        LossRescaler(trainer_of(net, mx.optimizer.Adam()))
    before = weights(net)["weight"]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        TrainStep(net, mx.optimizer.Adam(0.5, multi_precision=True), loss_fn)(np.arange(2))
    moved = (before - weights(net)["weight"])[:, 0]
    np.testing.assert_allclose(moved, [0.5, 0.5, 0, 0, 0], atol=1e-3)


def test_mpi_without_a_launcher_is_a_job_of_one():
    net = scalar_net(cpus(2))
    rescaler = LossRescaler(trainer := trainer_of(net, sgd(1, 0)), kvstore="mpi")
    own_update(rescaler, [trainer], every_row(net), (column(1, 3),), cpus(2))
    assert weights(net)["weight"] == -2
