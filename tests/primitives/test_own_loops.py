"""Habits of real Gluon loops with their own Trainer, on GluonNLP's models."""

import json
import threading
import traceback
import warnings

import gluonnlp as nlp
import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon

from gluon_mp import LossRescaler, TrainStep, clip_grad_global_norm, initialize, split_batch

from support.commands import ROOT
from support.gluonnlp_models import masked_rows, pretraining_bert, sentence_pairs, transformer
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

pytestmark = pytest.mark.usefixtures("strict_contexts")

PAIRS = [sentence_pairs(rows, rows) for rows in (9, 2, 7)]


class OwnLoop:
    def __init__(self, build, contexts, optimizer=None):
        self.net, self.loss_fn = build(contexts)
        self.contexts, self.trainer = contexts, trainer_of(self.net, optimizer or sgd())
        self.rescaler = LossRescaler(self.trainer)

    def forward_backward(self, shard):
        with autograd.record():
            terms = self.loss_fn(*shard)
        self.rescaler.backward(*[terms] if isinstance(terms, dict) else terms)

    def backward(self, batch, accumulate=1):
        for shard in split_batch(batch, self.contexts, accumulate=accumulate):
            self.forward_backward(shard)

    def reduce(self):
        self.rescaler.allreduce_grads()
        clip_grad_global_norm(self.net.collect_params(), 0.5)

    def train(self, batches, accumulate=1):
        for batch in batches:
            self.backward(batch, accumulate)
            self.reduce()
            self.trainer.update(1)

    def assert_weights(self, expected, tolerance=1e-5):
        assert_close(weights(self.net), expected, tolerance)
        assert_replicas_equal(self.net)


def plain_weights(build, batches, optimizer=None):
    net, loss_fn = build(mx.cpu())
    plain_loop(net, loss_fn, batches, optimizer or sgd(), 0.5)
    return weights(net)


@pytest.fixture(scope="module")
def translated():
    return plain_weights(transformer, PAIRS)


@pytest.mark.parametrize("accumulate", [1, 3])
def test_backward_from_gluonnlps_threads(translated, accumulate):
    loop = OwnLoop(transformer, cpus(3))

    class Worker(nlp.utils.Parallelizable):
        def forward_backward(self, shard):
            try:
                return loop.forward_backward(shard)
            except Exception:  # Parallel would wait for ever.
                return traceback.format_exc()

    parallel = nlp.utils.Parallel(3, Worker())
    for batch in PAIRS:
        shards = split_batch(batch, cpus(3), accumulate=accumulate)
        for shard in shards:
            parallel.put(shard)
        assert not "".join(parallel.get() or "" for _ in shards)
        loop.reduce()
        loop.trainer.update(1)
    loop.assert_weights(translated)


def test_the_devices_backward_passes_run_side_by_side(monkeypatch):
    loop, both, backward = OwnLoop(tagger, cpus(2)), threading.Barrier(2), autograd.backward
    monkeypatch.setattr(autograd, "backward", lambda *heads: (both.wait(20), backward(*heads)))
    shards = split_batch(tagged(4), cpus(2))
    threads = [threading.Thread(target=loop.forward_backward, args=[shard]) for shard in shards]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert not both.broken and loop.rescaler.allreduce_grads()[1] == tagged(4)[2].sum()


@pytest.mark.parametrize("contexts", [1, 3])
@pytest.mark.parametrize(
    "left_in", [lambda t: t.step(1), lambda t: (t.allreduce_grads(), t.update(1))]
)
def test_a_reduction_left_in_after_the_rescalers_changes_nothing(translated, contexts, left_in):
    loop = OwnLoop(transformer, cpus(contexts))
    for batch in PAIRS:
        loop.backward(batch)
        loop.reduce()
        left_in(loop.trainer)
    loop.assert_weights(translated)


def test_other_second_reductions_get_the_cure():
    loop = OwnLoop(tagger, cpus(2))
    loop.backward(tagged(4))
    with pytest.raises(RuntimeError, match=r"trainer\.update\(1\)"):
        loop.trainer.allreduce_grads()
    loop.rescaler.allreduce_grads()
    with pytest.raises(RuntimeError, match=r"trainer\.update\(1\)"):
        loop.rescaler.allreduce_grads()


@pytest.mark.parametrize("counts_ahead", [False, True])
def test_two_losses(counts_ahead):
    batches = [masked_rows(rows, rows) for rows in (9, 2, 7)]
    loop = OwnLoop(pretraining_bert, cpus(3))
    for batch in batches:
        counts = {"mlm": batch[4].sum(), "nsp": len(batch[5])}
        if counts_ahead:
            loop.rescaler.expect(counts)
        loop.train([batch], accumulate=2)
        assert {name: count for name, (_, count) in loop.rescaler.term_means.items()} == counts
    loop.assert_weights(plain_weights(pretraining_bert, batches))


def adam():
    """With a large epsilon, or it would follow the rounding of gradients that are truly zero."""
    return mx.optimizer.Adam(0.01, epsilon=1e-3)


def test_a_resume_on_more_contexts(tmp_path):
    first, later = OwnLoop(transformer, cpus(1), adam()), OwnLoop(transformer, cpus(3), adam())
    first.train(PAIRS[:2])
    first.rescaler.save(tmp_path / "state", {"epoch": 2})
    assert later.rescaler.load(tmp_path / "state") == {"epoch": 2}
    later.train(PAIRS[2:])
    later.assert_weights(plain_weights(transformer, PAIRS, adam()))


def test_a_rescaler_and_a_step_read_each_others_files(tmp_path):
    batches, path = [tagged(5, seed) for seed in range(3)], tmp_path / "state"
    first, last = OwnLoop(tagger, cpus(2), adam()), OwnLoop(tagger, cpus(1), adam())
    net, loss_fn = tagger(cpus(3))
    step = TrainStep(net, adam(), loss_fn, max_norm=0.5)
    first.train(batches[:1])
    first.rescaler.save(path)
    step.load(path)
    step(*batches[1])
    step.save(path)
    last.rescaler.load(path)
    last.train(batches[2:])
    last.assert_weights(plain_weights(tagger, batches, adam()))


@pytest.mark.parametrize("writer", ["step", "rescaler"])
@pytest.mark.parametrize(("version", "arrays"), [(2, {}), (3, {"ema": np.arange(3.0)})])
def test_stored_files_follow_their_curves(writer, version, arrays):
    stored = ROOT / f"tests/stored/step-{version}"
    batches = [tagged(7, update) for update in range(4, 8)]
    net, loss_fn = tagger(cpus(2), dropout=0.3 * (writer == "step"))
    step = TrainStep(net, mx.optimizer.Adam(), loss_fn, max_norm=1.0)
    np.testing.assert_equal(step.load(stored / f"{writer}.safetensors"), {"epoch": 1} | arrays)
    loaded, expected = weights(net), json.loads((stored / "expected.json").read_text())[writer]
    assert [step(*batch).loss for batch in batches] == pytest.approx(expected)
    loop = OwnLoop(tagger, cpus(3), adam())
    loop.rescaler.load(stored / f"{writer}.safetensors")
    loop.assert_weights(loaded, 0)


def test_a_released_steps_file_gets_the_cure():
    with pytest.raises(ValueError, match="Load it with a TrainStep"):
        OwnLoop(tagger, cpus(1), adam()).rescaler.load(
            ROOT / "tests/stored/step-1/state.safetensors"
        )


def test_the_trainers_own_states_on_more_contexts_are_noticed(tmp_path):
    first, later = OwnLoop(tagger, cpus(1), adam()), OwnLoop(tagger, cpus(2), adam())
    first.train([tagged(4)])
    first.trainer.save_states(str(tmp_path / "states"))
    later.trainer.load_states(str(tmp_path / "states"))
    with pytest.raises(RuntimeError, match="one context that saved them, and call rescaler.save"):
        later.train([tagged(4)])
    again, later = OwnLoop(tagger, cpus(1), adam()), OwnLoop(tagger, cpus(4), adam())
    for ours, theirs in zip(*(loop.net.collect_params().values() for loop in (again, first))):
        ours.set_data(theirs.list_data()[0])
    again.trainer.load_states(str(tmp_path / "states"))
    again.rescaler.save(tmp_path / "state")
    later.rescaler.load(tmp_path / "state")
    later.train([tagged(5)])
    later.assert_weights(plain_weights(tagger, [tagged(4), tagged(5)], adam()))


@pytest.mark.parametrize(
    ("contexts", "accumulate", "global_stats", "warns"),
    [(1, 1, False, False), (1, 2, False, True), (2, 1, False, True), (2, 2, True, False)],
)
@pytest.mark.parametrize("own_loop", [False, True])
def test_batch_norm_warns_if_it_sees_the_cut(contexts, accumulate, global_stats, warns, own_loop):
    def build(contexts):
        net = gluon.nn.BatchNorm(in_channels=1, use_global_stats=global_stats)
        initialize(net, contexts)
        return net, every_row(net)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if own_loop:
            OwnLoop(build, cpus(contexts)).train([(column(1, 2, 3, 5),)] * 2, accumulate)
        else:
            net, loss_fn = build(cpus(contexts))
            TrainStep(net, sgd(), loss_fn, accumulate=accumulate)(column(1, 2, 3, 5))
    assert sum("BatchNorm" in str(warning.message) for warning in caught) == warns


def test_numpy_mode_is_named():
    net = scalar_net(cpus(2))
    step, trainer = TrainStep(net, sgd(), every_row(net)), trainer_of(scalar_net(cpus(2)), sgd())
    calls = [
        lambda: initialize(gluon.nn.Dense(1, in_units=1), cpus(2)),
        lambda: split_batch(np.ones(2), cpus(2)),
        lambda: LossRescaler(trainer),
        lambda: clip_grad_global_norm(net.collect_params(), 1),
        lambda: TrainStep(net, sgd(), every_row(net)),
        lambda: step(column(1)),
    ]
    mx.npx.set_np()
    try:
        for call in calls:
            with pytest.raises(ValueError, match=r"npx\.set_np\(\)"):
                call()
    finally:
        mx.npx.reset_np()


def test_a_second_rescaler_does_not_let_the_trainer_reduce_again():
    loop = OwnLoop(tagger, cpus(2))
    LossRescaler(loop.trainer)
    loop.backward(tagged(5))
    loop.reduce()
    loop.trainer.step(1)
    loop.assert_weights(plain_weights(tagger, [tagged(5)]))


def test_recording_all_shards_first_with_a_frozen_layer_gets_the_cure():
    loop = OwnLoop(tagger, cpus(1))
    loop.net[2].collect_params().setattr("grad_req", "null")
    with autograd.record():
        shards = [loop.loss_fn(*shard) for shard in split_batch(tagged(4), cpus(1), accumulate=2)]
    loop.rescaler.backward(*shards[0])
    with pytest.raises(RuntimeError, match="before you record the next"):
        loop.rescaler.backward(*shards[1])
