"""Contenders that do not train: parts.py FUNCTION [ARGUMENTS]"""

import functools
import json
import sys
import warnings
from pathlib import Path

import numpy as np

import gluon_mp
from gluon_mp.cluster.devices import reuse_freed_memory
from gluon_mp.cluster.job import Job
from gluon_mp.comm.workers import Workers
from gluon_mp.data.corpus import Sequences
from gluon_mp.data.text import read_lines
from gluon_mp.models.bert import Architecture
from gluon_mp.models.bert_heads import Classifier
from gluon_mp.models.graph import Graph
from gluon_mp.models.seq2seq import Decoding, Stepper
from gluon_mp.models.weights import place_weights
from gluon_mp.ops.arrays import to_context
from gluon_mp.ops.choice import choose_kernels
from gluon_mp.ops.dropout import NO_NOISE
from gluon_mp.ops.kernels import PLAIN
from gluon_mp.tasks.translation.stored import open_model
from gluon_mp.tasks.translation.translator import Translator

from turns import serve
from workload import SCORER

import mxnet as mx  # isort: skip  After gluon_mp, which sets its threads.

BEAMS, BATCH, SENTENCES_PER_TURN = 4, 32, 128


def clip(side):
    import gluonnlp

    net = Classifier(PLAIN, Architecture("bert", 30522, 512, 2, 768, 3072, 12, 12, 1e-12, 0), 2)
    place_weights(net, None, [mx.cpu()])
    params = list(net.collect_params().values())
    for param in params:
        param.grad()[:] = 1
    function = (gluon_mp if side == "ours" else gluonnlp.utils).clip_grad_global_norm

    def work(turn):
        function(params, 1000 / (turn + 1))  # Falling, so that each turn has to scale.
        mx.nd.waitall()
        return 1

    mx.nd.waitall()
    return work


def sampler(side):
    import gluonnlp

    random = np.random.default_rng(0)
    source = random.gamma(4, 7, 4_500_000).astype(np.int32).clip(1, 100)
    pairs = np.column_stack([source, (source + random.integers(-5, 6, len(source))).clip(1, 100)])
    if side == "ours":
        return lambda _: sum(map(len, gluon_mp.BucketSampler(pairs, 128)))
    listed = list(map(tuple, pairs.tolist()))
    return lambda _: sum(map(len, gluonnlp.data.FixedBucketSampler(listed, 128, shuffle=True)))


def predict(path):
    model, turns = gluon_mp.load(SCORER), json.loads(Path(path).read_text())
    return lambda turn: len(model.predict(turns[turn % len(turns)]))


def beam(run, source):
    job, lines = _job("auto"), list(read_lines(Path(source)))
    translator = Translator.load(open_model(Path(run)), job)
    return lambda turn: len(translator.translate(_some(lines, turn), job, BATCH))


def their_beam(run, source, kernels):
    """GluonNLP's search, on our hybridized model and our sorted batches."""
    import gluonnlp

    translator, lines = (
        Translator.load(open_model(Path(run)), _job(kernels)),
        list(read_lines(Path(source))),
    )
    net, search, words = translator.net, translator.search, translator.source
    stepper, bos, eos = Stepper(net), translator.target.bos, translator.target.eos
    # The sampler takes a state as a list, and repeats all of it for each beam.
    some = stepper.start(np.zeros((1, 1), np.int32), np.ones(1, np.int32), mx.cpu())
    names = [*some.memory, *some.state]

    def decode(last, **arrays):
        memory = {name: arrays.pop(name) for name in some.memory}
        hidden, state = net.decode(last, Decoding(memory, arrays), NO_NOISE)
        return {"log_p": mx.sym.log_softmax(net.output(hidden.reshape((-3, 0)))), **state}

    def advance(graph, last, state):
        arrays = dict(zip(names, state))
        arrays |= graph(mx.cpu(), last=last.astype(np.int32).expand_dims(1), **arrays)
        return arrays["log_p"], [arrays[name] for name in names]

    scorer = gluonnlp.model.BeamSearchScorer(search.lp_alpha, search.lp_k)
    step = functools.partial(advance, Graph(net, decode, for_updates=True))  # On NDArrays.

    @functools.cache
    def for_sources_of(length):
        limit = search.length_ratio * length + search.extra_length
        return gluonnlp.model.BeamSearchSampler(BEAMS, step, eos, scorer, limit)

    def work(turn):
        ids = Sequences.of([[*row, words.eos] for row in words.encode(_some(lines, turn))])
        for rows in gluon_mp.BucketSampler(ids.lengths, BATCH, shuffle=False):
            padded, lengths = ids.padded(np.array(rows))
            memory, state, *_ = stepper.start(padded, lengths, mx.cpu())
            arrays = [to_context(each, mx.cpu()) for each in (memory | state).values()]
            first = mx.nd.full(len(rows), bos), arrays
            for_sources_of(padded.shape[1])(*first)[0].asnumpy()
        return len(ids.lengths)

    return work


def products(flop_per_token):
    """The tokens that a model would train on, if it took only the time of one large product."""
    dense = _job("auto").kernels.dense
    rows, weight = mx.nd.random.normal(shape=(2048, 768)), mx.nd.random.normal(shape=(3072, 768))

    def work(_):
        for _ in range(3):
            dense(rows, weight, None, outputs=3072).wait_to_read()
        return 3 * 2 * 2048 * 768 * 3072 / float(flop_per_token)

    return work


def _job(kernels):
    return Job(Workers(), [mx.cpu()], kernels=choose_kernels(kernels, mx.cpu()))


def _some(lines, turn):
    return lines[turn % 7 :: 7][:SENTENCES_PER_TURN]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    reuse_freed_memory()
    serve(globals()[sys.argv[1]](*sys.argv[2:]))
