import dataclasses
import functools
import json
import os
import subprocess

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd

from gluon_mp.base.mxnet_private import named_parameters
from gluon_mp.data.corpus import Sequences
from gluon_mp.models.graph import Graph
from gluon_mp.models.seq2seq import Stepper
from gluon_mp.models.transformer import Architecture, Transformer
from gluon_mp.models.weights import place_weights, weight_shapes
from gluon_mp.ops.dropout import NO_NOISE
from gluon_mp.tasks.translation.batches import collate, word_losses
from gluon_mp.tasks.translation.beam_search import Search, beam_search

from support import reference_transformer as reference
from support.commands import PROGRAMS
from support.models import assert_close

WORDS, BOS, EOS, SMOOTHING = 9, 1, 3, 0.1
SHAPES = [
    Architecture(WORDS, WORDS, 12, 7, layers=2, heads=3, pre_norm=True, shared=False),
    Architecture(WORDS, WORDS, 6, 10, layers=2, heads=2, pre_norm=False, shared=True),
]
each_shape = pytest.mark.parametrize("shape", SHAPES, ids=["pre", "post-shared"])


def build(kernels, shape):
    net, random = Transformer(kernels, shape), np.random.default_rng(0)
    weights = {
        name: random.normal(name.endswith("norm.weight"), 0.4, size).astype("float32").astype(float)
        for name, size in weight_shapes(net).items()
    }
    place_weights(net, weights, [mx.cpu()])
    return net, weights


def sentences(seed, lengths):
    random = np.random.default_rng(seed)
    return [random.integers(WORDS, size=length).tolist() for length in lengths]


PAIRS = list(zip(sentences(0, [1, 7, 3, 4]), sentences(1, [5, 3, 8, 2])))


def losses_and_gradients(net):
    inputs = collate(*map(Sequences.of, zip(*PAIRS)), np.arange(len(PAIRS))).inputs
    graph = Graph(net, functools.partial(word_losses, net, SMOOTHING, NO_NOISE))
    with autograd.record():
        losses = graph(mx.cpu(), **inputs)["words"]
    losses.backward()
    return losses.asnumpy(), {k: p.grad().asnumpy() for k, p in named_parameters(net).items()}


@each_shape
def test_losses_and_gradients_are_those_of_the_papers_model(kernels, shape):
    net, weights = build(kernels, shape)
    losses, gradients = losses_and_gradients(net)
    np.testing.assert_allclose(losses, reference.losses(weights, shape, PAIRS, SMOOTHING), 1e-4)
    random = np.random.default_rng(1)
    for name, gradient in gradients.items():
        direction = random.normal(size=gradient.shape)
        above, below = (
            reference.losses(
                weights | {name: weights[name] + step * direction}, shape, PAIRS, SMOOTHING
            )
            for step in (1e-6, -1e-6)
        )
        slope = (above - below).sum() / 2e-6
        assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-3, abs=2e-4), name


@pytest.mark.slow
def test_losses_and_gradients_are_those_of_pytorchs_layers(kernels):
    if not os.environ.get("GLUON_MP_PEER_PYTHON"):
        pytest.skip("GLUON_MP_PEER_PYTHON is not set")
    nets, all_weights = zip(*(build(kernels, shape) for shape in SHAPES))
    cases = [
        {
            "shape": dataclasses.asdict(shape),
            "weights": weights,
            "pairs": PAIRS,
            "smoothing": SMOOTHING,
        }
        for shape, weights in zip(SHAPES, all_weights)
    ]
    command = [os.environ["GLUON_MP_PEER_PYTHON"], PROGRAMS / "with_torch_transformer.py"]
    given = json.dumps(cases, default=np.ndarray.tolist)
    child = subprocess.run(command, input=given, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    for net, (loss, expected) in zip(nets, json.loads(child.stdout), strict=True):
        losses, gradients = losses_and_gradients(net)
        assert losses.sum() == pytest.approx(loss, rel=1e-5)
        assert_close(gradients, expected, 1e-4)


def plain_search(weights, shape, source, search):
    """It reads each hypothesis from its start, with no cache and no batch."""
    beam = [([], 0.0)]
    for _ in range(search.length_ratio * len(source) + search.extra_length):
        candidates = [(ids, total) for ids, total in beam if EOS in ids]
        for ids, total in (hypothesis for hypothesis in beam if EOS not in hypothesis[0]):
            log_p = reference.log_probabilities(weights, shape, source, [BOS, *ids])[-1]
            candidates += [([*ids, word], total + log_p[word]) for word in range(WORDS)]
        candidates.sort(key=lambda found: -found[1] / search.penalty(len(found[0])))
        beam = candidates[: search.beam_size]
    return [
        (
            [word for word in ids if word != EOS],
            pytest.approx(total / search.penalty(len(ids)), 1e-4),
            EOS not in ids,
        )
        for ids, total in beam
    ]


@each_shape
@pytest.mark.parametrize(
    "search", [Search(1, 1.0, 5, 1, 2), Search(3, 0.6, 2, 1, 2), Search(12, 1.0, 5, 0, 1)]
)
def test_search_from_cached_keys_finds_what_a_plain_search_finds(kernels, shape, search):
    (net, weights), sources = build(kernels, shape), sentences(2, [2, 6, 1, 4, 4])
    padded = Sequences.of(sources).padded(np.arange(len(sources)))
    steps = beam_search(Stepper(net), *padded, mx.cpu(), search, BOS, EOS)
    with pytest.raises(StopIteration) as finished:
        while True:
            next(steps)
    expected = [plain_search(weights, shape, source, search) for source in sources]
    assert finished.value.value == expected
