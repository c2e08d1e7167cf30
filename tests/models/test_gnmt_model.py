import functools

import gluonnlp
import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, nd

from gluon_mp import TrainStep, split_batch
from gluon_mp.data.corpus import Sequences
from gluon_mp.interop.gnmt_params import draw, from_gluonnlp, gluonnlp_shapes, to_gluonnlp
from gluon_mp.models.gnmt import GNMT, Architecture
from gluon_mp.models.graph import Graph
from gluon_mp.models.seq2seq import Decoding, Stepper
from gluon_mp.models.weights import place_weights
from gluon_mp.ops.dropout import NO_NOISE, Noise, noise_keys
from gluon_mp.ops.kernels import PLAIN
from gluon_mp.tasks.translation.batches import collate, word_losses
from gluon_mp.tasks.translation.beam_search import Search, beam_search

from support import reference_gnmt
from support.models import assert_close, assert_replicas_equal, cpus, plain_loop, sgd, weights

WORDS, BOS, EOS = 9, 1, 3
DEPTHS = [(1, 0), (1, 1), (2, 1), (4, 1), (3, 2)]


def build(contexts, layers=2, both_ways=1, residual=True, kernels=PLAIN, dropout=0.0):
    net = GNMT(kernels, Architecture(WORDS, WORDS, 6, layers, both_ways, residual), dropout)
    random, shapes = np.random.default_rng(0), gluonnlp_shapes(net)
    theirs = {name: random.normal(0, 0.6, size).astype("float32") for name, size in shapes.items()}
    place_weights(net, from_gluonnlp(net, theirs), contexts)
    return net, theirs


def sentences(count, seed, shortest=2):
    random = np.random.default_rng(seed)
    return [
        random.integers(WORDS, size=random.integers(shortest, 7)).tolist() for _ in range(count)
    ]


def split(inputs):
    return {name: nd.array(array, dtype=array.dtype) for name, array in inputs.items()}


def padded(side):
    return Sequences.of(side).padded(np.arange(len(side)))


@pytest.mark.parametrize(("layers", "both_ways"), DEPTHS)
@pytest.mark.parametrize(("residual", "smoothing"), [(False, 0.0), (True, 0.1)])
def test_losses_and_gradients_are_those_of_the_plain_model(
    kernels, layers, both_ways, residual, smoothing
):
    net, theirs = build([mx.cpu()], layers, both_ways, residual, kernels)
    sources, targets = sentences(4, 0, shortest=1), sentences(4, 1)
    inputs = collate(Sequences.of(sources), Sequences.of(targets), np.arange(4)).inputs
    losses_of = functools.partial(word_losses, net, smoothing, NO_NOISE)
    with autograd.record():
        found = Graph(net, losses_of)(mx.cpu(), **inputs)["words"]
    found.backward()

    theirs = {name: nd.array(values) for name, values in theirs.items()}
    for array in theirs.values():
        array.attach_grad()
    with autograd.record():
        losses = []
        for source, target in zip(sources, targets):
            steps = reference_gnmt.log_probabilities(theirs, net.shape, source, target[:-1])
            for log_p, word in zip(steps, target[1:]):
                losses.append(-(1 - smoothing) * log_p[word] - smoothing * log_p.mean())
        expected = nd.concat(*losses, dim=0)
    expected.backward()

    for ours in (found, losses_of(**split(inputs))["words"]):  # Without a graph too.
        np.testing.assert_allclose(ours.asnumpy(), expected.asnumpy(), rtol=1e-5)
    grads = {name: p.grad().asnumpy() for name, p in net._collect_params_with_prefix().items()}
    named = to_gluonnlp(net, grads)
    expected_grads = {name: array.grad.asnumpy() for name, array in theirs.items()}
    assert_close({name: named[name] for name in theirs}, expected_grads, 2e-5)
    # The input that marks padding must not learn, or add to the norm.
    squares = [sum((g**2).sum() for g in side.values()) for side in (grads, expected_grads)]
    assert squares[0] == pytest.approx(squares[1], rel=1e-5)


@pytest.mark.parametrize("contexts", [1, 3, 4, 8])
@pytest.mark.parametrize("accumulate", [1, 2])
def test_any_cut_matches_a_plain_loop(strict_contexts, contexts, accumulate):
    def batch(rows):
        target, ends = padded(sentences(rows, 50 + rows))
        real = (np.arange(1, target.shape[1]) < ends[:, None]).astype("float32")
        keys = noise_keys(0, rows, np.arange(rows), 7)
        return *padded(sentences(rows, rows)), target, real, *keys

    def loss_of(net):
        def losses(source, lengths, target, real, *keys):
            places = nd.arange(real.size, ctx=real.context, dtype="int32")
            hidden = net(source, lengths, target[:, :-1], places, Noise(*keys))
            return net.output.losses(hidden, target[:, 1:].reshape(-1)), real.reshape(-1)

        return losses

    batches = [batch(rows) for rows in (11, 2, 1, 6)]
    (reference, _), (net, _) = build([mx.cpu()], dropout=0.2), build(cpus(contexts), dropout=0.2)
    expected = plain_loop(reference, loss_of(reference), batches, sgd(), 1.0)
    step = TrainStep(net, sgd(), loss_of(net), max_norm=1.0, accumulate=accumulate)
    found = [step(*batch) for batch in batches]
    np.testing.assert_allclose([(r.loss, r.grad_norm) for r in found], expected, rtol=1e-5)
    assert_close(weights(net), weights(reference))
    assert_replicas_equal(net)


def search_with(net, sources, search):
    (context,) = net.output.bias.list_ctx()
    steps = beam_search(Stepper(net), *padded(sources), context, search, BOS, EOS)
    while True:
        try:
            next(steps)
        except StopIteration as finished:
            return [hypotheses[0].ids for hypotheses in finished.value]


@pytest.mark.parametrize(("layers", "both_ways"), DEPTHS)
def test_a_beam_of_one_follows_the_plain_model(strict_contexts, layers, both_ways):
    net, theirs = build(cpus(1), layers, both_ways)
    theirs, sources = {name: nd.array(values) for name, values in theirs.items()}, sentences(4, 3)
    for source, found in zip(sources, search_with(net, sources, Search(1, 1.0, 5, 0, 6))):
        steps = reference_gnmt.log_probabilities(theirs, net.shape, source, [BOS, *found])
        assert [log_p.asnumpy().argmax() for log_p in steps][:6] == [*found, EOS][:6]


@pytest.mark.parametrize(("beams", "alpha"), [(2, 0.0), (4, 1.0), (5, 2.0)])
def test_beam_search_finds_what_gluonnlps_finds(beams, alpha):
    (net, _), sources = build([mx.cpu()]), sentences(12, 4)

    source, lengths = split_batch(padded(sources), mx.cpu())[0]
    first = net.encode(source, lengths, NO_NOISE)

    def advance(words, states):
        memory, state = (dict(zip(names, arrays)) for names, arrays in zip(first, states))
        memory["lengths"] = memory["lengths"].astype("int32")
        hidden, state = net.decode(
            words.astype("int32")[:, None], Decoding(memory, state), NO_NOISE
        )
        return net.output(hidden[:, 0]).log_softmax(), [states[0], [state[k] for k in first.state]]

    scorer = gluonnlp.model.BeamSearchScorer(alpha, 5)
    sampler = gluonnlp.model.BeamSearchSampler(beams, advance, EOS, scorer, max_length=8)
    states = [[array.astype("float32") for array in part.values()] for part in first[:2]]
    samples, _, lengths = sampler(nd.full(12, BOS), states)
    best = zip(samples.asnumpy()[:, 0].tolist(), lengths.asnumpy()[:, 0])
    expected = [ids[1 : length - 1] for ids, length in best]
    assert search_with(net, sources, Search(beams, alpha, 5, 0, 8)) == expected
    assert len(set(map(tuple, expected))) > 1


def test_the_gluonnlp_recipe_starts_as_that_script_does():
    net = GNMT(PLAIN, Architecture(50, 50, 16, 2, 1, residual=False))
    drawn = to_gluonnlp(net, draw(net, seed=0))
    for name in gluonnlp_shapes(net):
        if name.endswith("weight"):
            assert 0.09 < np.abs(drawn[name]).max() <= 0.1
        elif name.endswith("i2h_bias"):
            assert drawn[name].tolist() == [0] * 16 + [1] * 16 + [0] * 32
        else:
            assert not drawn[name].any()
