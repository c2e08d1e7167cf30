"""What users' models ask of TrainStep, on GluonNLP's models and against a plain loop."""

import threading

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon, nd

from gluon_mp import TrainStep, initialize
from gluon_mp.optimizers.grouped import group_updates

from support.gluonnlp_models import (
    INIT,
    TIME,
    UNITS,
    WORDS,
    bert,
    cross_entropy,
    language_model,
    masked_rows,
    padded,
    pretraining_bert,
    sentence_pairs,
    transformer,
)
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

SIZES = (9, 2, 7)
MASKED = [masked_rows(rows, rows) for rows in SIZES]


def adam():
    return mx.optimizer.Adam(0.01, epsilon=1e-3)


def test_time_major_batches_with_carried_state():
    text = np.random.default_rng(0).integers(WORDS, size=(3 * TIME + 1, 5)).astype("float32")
    batches = [(text[at : at + TIME + 1], np.arange(5)) for at in range(0, 3 * TIME, TIME)]

    def build(contexts):
        net, state = language_model(contexts), np.zeros((2, 1, 5, UNITS), "float32")

        def loss_fn(words, rows):
            rows = rows.asnumpy()
            logits, after = net(words[:-1], [nd.array(s, words.context) for s in state[:, :, rows]])
            state[:, :, rows] = [part.asnumpy() for part in after]
            return cross_entropy(logits, words[1:]), nd.ones_like(words[1:])

        return net, loss_fn

    # It writes its state in place, so the check's extra calls would change that.
    assert_like_plain_loop(build, batches, cpus(2), accumulate=2, batch_axis=1, check=False)


def test_nested_batches_with_a_dict_none_and_scalars():
    def build(contexts):
        net = bert(contexts, use_decoder=False, use_classifier=False)

        def loss_fn(pair, more, nothing, weight):
            assert nothing is None and more["name"] == "pairs"
            first, second = (net(words, words * 0, mask.sum(axis=1))[1] for words, mask in pair)
            losses = weight * ((first * second).sum(axis=1) - more["score"]) ** 2
            return losses, nd.ones_like(losses)

        return net, loss_fn

    def batch(rows):
        pair = padded(rows, 0)[::2], padded(rows, 1)[::2]
        return pair, {"score": np.linspace(0, 1, rows, dtype="float32"), "name": "pairs"}, None, 2.0

    assert_like_plain_loop(build, [batch(rows) for rows in SIZES], cpus(3))


@pytest.mark.filterwarnings("ignore:The terms' weights")
@pytest.mark.parametrize(("contexts", "accumulate"), [(1, 1), (1, 3), (4, 2)])
def test_two_losses_need_no_further_argument(contexts, accumulate):
    step = assert_like_plain_loop(pretraining_bert, MASKED, cpus(contexts), accumulate=accumulate)
    counts = {name: count for name, (_, count) in step.term_means.items()}
    assert counts == {"mlm": MASKED[-1][4].sum(), "nsp": SIZES[-1]}


@pytest.mark.filterwarnings("ignore:The terms' weights")
@pytest.mark.parametrize("hybridize", [{"active": False}, {"static_alloc": True}])
def test_two_losses_over_frozen_embeddings(hybridize):
    def build(contexts):
        net, loss_fn = pretraining_bert(contexts)
        net.word_embed.collect_params().setattr("grad_req", "null")
        net.hybridize(**hybridize)
        return net, loss_fn

    assert_like_plain_loop(build, MASKED, cpus(1), accumulate=3)


def with_counts(counts, order):
    def build(contexts):
        net, terms = pretraining_bert(contexts)

        def loss_fn(*shard):
            order.append("forward")
            return terms(*shard)

        loss_fn.counts = counts
        return net, loss_fn

    return build


@pytest.mark.filterwarnings("error:The terms' weights")
def test_with_counts_ahead_no_shard_waits_for_the_next(monkeypatch):
    order, backward = [], mx.autograd.backward
    monkeypatch.setattr(mx.autograd, "backward", lambda *a: (order.append("back"), backward(*a)))
    build = with_counts(lambda *batch: {"mlm": batch[4].sum(), "nsp": len(batch[5])}, order)
    assert_like_plain_loop(build, MASKED, cpus(2), accumulate=2)
    assert order[-8:] == ["forward", "back"] * 4


def test_wrong_counts_ahead_change_no_weight():
    net, loss_fn = with_counts(lambda *_: {"mlm": 1, "nsp": 9}, [])(cpus(2))
    before = weights(net)
    with pytest.raises(ValueError, match="counts given ahead"):
        TrainStep(net, sgd(), loss_fn)(*MASKED[0])
    assert_close(weights(net), before, 0)


def test_a_term_with_no_tokens_adds_nothing():
    net = scalar_net(cpus(2))

    def loss_fn(x):
        return {"some": every_row(net)(x), "none": (net(x) + 5, np.zeros((len(x), 1)))}

    assert TrainStep(net, sgd(1, 0), loss_fn)(column(1, 2, 6)) == (0, 3, pytest.approx(3), True)


@pytest.mark.parametrize("frozen_at_load", [False, True])
def test_a_layer_unfrozen_in_mid_run_keeps_its_own_step_count(tmp_path, frozen_at_load):
    def freeze(net, frozen):
        net.encoder.collect_params(".*(weight|bias)$").setattr(
            "grad_req", "null" if frozen else "write"
        )

    def unfreezing(net, batches):
        for number, batch in enumerate(batches):
            freeze(net, number < 2)
            yield batch

    reference, loss_fn = pretraining_bert(mx.cpu())
    plain_loop(reference, loss_fn, unfreezing(reference, MASKED + MASKED[:1]), adam())
    net, loss_fn = pretraining_bert(cpus(2))
    freeze(net, True)
    step = TrainStep(net, adam(), loss_fn)
    for batch in unfreezing(net, MASKED):
        step(*batch)
    step.save(tmp_path / "state")
    net, loss_fn = pretraining_bert(cpus(3))
    freeze(net, frozen_at_load)
    step = TrainStep(net, adam(), loss_fn)
    step.load(tmp_path / "state")
    freeze(net, False)
    step(*MASKED[0])
    assert_close(weights(net), weights(reference))
    assert_replicas_equal(net)


def two_heads(contexts):
    net = gluon.nn.Sequential()
    net.add(bert(contexts, use_decoder=False, use_classifier=False))
    net.add(*(gluon.nn.Dense(2, in_units=UNITS) for _ in range(2)))
    initialize(net, contexts, **INIT)

    def loss_fn(words, lengths, head):
        logits = net[head](net[0](words, words * 0, lengths)[1])
        return cross_entropy(logits, lengths > 3), nd.ones_like(lengths)

    return net, loss_fn


def test_heads_that_take_turns_are_left_alone_in_between():
    batches = [(*padded(rows, rows)[:2], head) for rows, head in zip(SIZES * 2, (1, 2, 2, 1))]
    assert_like_plain_loop(
        two_heads, batches, cpus(3), lambda: mx.optimizer.Adam(0.01, epsilon=1e-3, wd=0.1),
        accumulate=2, allow_unused=True,
    )  # fmt: skip
    net, loss_fn = two_heads(cpus(2))
    with pytest.raises(RuntimeError, match="allow_unused=True"):
        TrainStep(net, sgd(), loss_fn)(*batches[0])


def test_the_way_that_gpus_update_gives_the_same_through_a_resume(tmp_path):
    batches = [(*padded(rows, rows)[:2], head) for rows, head in zip(SIZES * 2, (1, 1, 2, 1))]
    reference, loss_fn = two_heads(mx.cpu())
    plain_loop(reference, loss_fn, batches, adam(), ignore_stale_grad=True)
    net, loss_fn = two_heads(cpus(2))
    step = TrainStep(net, adam(), loss_fn, allow_unused=True)
    group_updates(step.trainer)
    step.save(tmp_path / "start")
    step(*batches[2])
    step.load(tmp_path / "start")
    for batch in batches:
        step(*batch)
    assert_close(weights(net), weights(reference))
    assert_replicas_equal(net)


@pytest.mark.parametrize("thread_safe", [False, True])
def test_a_loss_function_runs_in_threads_only_if_it_asks(thread_safe):
    seen = {}

    def build(contexts):
        net, loss_fn = transformer(contexts, static_alloc=True)

        def noting(*shard):
            seen.setdefault(shard[0].context, set()).add(threading.current_thread())
            return loss_fn(*shard)

        noting.thread_safe = thread_safe
        return net, noting

    batches = [sentence_pairs(rows, rows) for rows in SIZES]
    assert_like_plain_loop(build, batches, cpus(3), accumulate=2, check=False)
    threads = [thread for context in cpus(3) for thread in seen[context]]
    assert len(threads) == 3 and len(set(threads)) == (3 if thread_safe else 1)
    assert (threading.current_thread() in threads) != thread_safe


@pytest.mark.parametrize("contexts", [1, 4])
def test_an_overflow_in_float16_loses_no_rows(contexts):
    """One context's sum over 128 rows overflows where four contexts' sums do not."""
    net = scalar_net(cpus(contexts))

    def loss_fn(x):
        weight = nd.cast(net.weight.data(x.context), "float16")
        return nd.cast(nd.broadcast_mul(x, weight), "float32"), np.ones(x.shape)

    step = TrainStep(net, sgd(1, 0), loss_fn, loss_scale=128)
    assert step(np.full((128, 1), 8, "float16")) == (0, 128, 8, True)
    assert step.loss_scale == {1: 32, 4: 128}[contexts]
    assert weights(net)["weight"] == -8


def test_terms_may_share_their_losses():
    def build(contexts):
        net, per_tag = tagger(contexts)

        def loss_fn(words, tags, mask):
            losses = per_tag(words, tags, mask)[0]
            return {"real": (losses, mask), "padding": (losses, 1 - mask)}

        return net, loss_fn

    assert_like_plain_loop(build, [tagged(5), tagged(4, 1)], cpus(2))


def test_a_first_shard_with_one_masked_word_is_not_taken_for_a_mean():
    def build(contexts):
        net = scalar_net(contexts)

        def loss_fn(x, is_masked):
            places = nd.array(np.flatnonzero(is_masked.asnumpy()), x.context)
            return {"words": ((net(x).take(places) - 1) ** 2, np.ones((len(places), 1)))}

        return net, loss_fn

    assert_like_plain_loop(build, [(column(1, 2, 3, 4), np.array([0, 1, 1, 1]))], cpus(2))
