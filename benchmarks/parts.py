"""The clip, the sampler and beam search, ours or GluonNLP's, and the speed of matrix products."""

import sys
import warnings
from pathlib import Path

import numpy as np

import gluon_mp
from gluon_mp.cluster.devices import reuse_freed_memory
from gluon_mp.data.corpus import Sequences
from gluon_mp.data.text import read_lines
from gluon_mp.models.bert import Architecture, Classifier
from gluon_mp.models.gnmt import Memory
from gluon_mp.models.weights import place_weights
from gluon_mp.tasks.translation.translator import Translator
from gluon_mp.training.inference_flags import InferenceFlags

from turns import serve

import gluonnlp  # isort: skip  After gluon_mp, which sets MXNet's threads.
import mxnet as mx  # isort: skip


def clip(ours):
    net = Classifier(Architecture("bert", 30522, 512, 2, 768, 3072, 12, 12, 1e-12, 0, 2))
    place_weights(net, None, [mx.cpu()])
    params = list(net.collect_params().values())
    for param in params:
        mx.nd.random.normal(out=param.grad())
    function = gluon_mp.clip_grad_global_norm if ours else gluonnlp.utils.clip_grad_global_norm

    def work(turn):
        function(params, 1000 / (turn + 1))  # Falling, so that each turn has to scale.
        mx.nd.waitall()
        return 1

    mx.nd.waitall()
    return work


def sampler(ours):
    random = np.random.default_rng(0)
    source = random.gamma(4, 7, 4_500_000).astype(np.int32).clip(1, 100)
    pairs = np.column_stack([source, (source + random.integers(-5, 6, len(source))).clip(1, 100)])
    if ours:
        return lambda _: sum(map(len, gluon_mp.BucketSampler(pairs, 128)))
    listed = list(map(tuple, pairs.tolist()))
    return lambda _: sum(map(len, gluonnlp.data.FixedBucketSampler(listed, 128, shuffle=True)))


def beam(ours, run, source):
    translator, job = Translator.load(Path(run), [mx.cpu()]), InferenceFlags(Path(run)).job()
    lines, net, search = list(read_lines(Path(source))), translator.net, translator.search

    def advance(words, states):
        log_p, attention, layers = net.advance(words, *states[:2], Memory(*states[2]))
        return log_p, [attention, layers, states[2]]

    scorer = gluonnlp.model.BeamSearchScorer(search.lp_alpha, search.lp_k)
    theirs = gluonnlp.model.BeamSearchSampler(4, advance, translator.target.eos, scorer, 100)

    def work(turn):
        some = lines[turn % 7 :: 7][:128]
        if ours:
            return len(translator.translate(some, job, 32))
        ids = Sequences.of(
            [[*row, translator.source.eos] for row in translator.source.encode(some)]
        )
        for rows in gluon_mp.BucketSampler(ids.lengths, 32, shuffle=False):
            memory, layers = net.encode(
                *gluon_mp.split_batch(ids.padded(np.array(rows)), mx.cpu())[0]
            )
            first = mx.nd.full(len(rows), translator.target.bos)
            theirs(first, [mx.nd.zeros_like(layers[0][0]), layers, list(memory)])[0].asnumpy()
        return len(some)

    return work


def products(_, flop_per_token):
    rows, weight = mx.nd.random.normal(shape=(2048, 768)), mx.nd.random.normal(shape=(3072, 768))

    def work(_):
        for _ in range(10):
            mx.nd.FullyConnected(rows, weight, no_bias=True, num_hidden=3072)
        mx.nd.waitall()
        return 10 * 2 * 2048 * 768 * 3072 / float(flop_per_token)

    return work


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    reuse_freed_memory()
    part, side, *arguments = sys.argv[1:]
    serve(globals()[part](side == "ours", *arguments))
