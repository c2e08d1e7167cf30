"""A user's program for `gluon-mp launch`, with the habits that reach across processes.

The argument names the store, or is "object" for a dist_sync store that all habits share.
`test_habits_on_processes` runs the same functions alone.
"""

import itertools
import json
import os
import sys
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet import gluon

from gluon_mp import LossRescaler, TrainStep, initialize, split_batch

from support.models import cpus, dual_encoder, pairs, sgd, tagged, tagger, trainer_of, weights

RANK, WORKERS = (int(os.environ.get(f"GLUON_MP_{k}", v)) for k, v in (("RANK", 0), ("WORKERS", 1)))
BATCHES = [tagged(rows, rows) for rows in (9, 1, 6)]  # With one row, a worker has none.


def two_terms(contexts):
    net, per_token = tagger(contexts)

    def loss_fn(*shard):
        losses, mask = per_token(*shard)
        return {"tokens": (losses, mask), "rows": (losses[:, 0] ** 2, mask[:, 0])}

    return net, loss_fn


def train(net, loss_fn, store, **settings):
    step = TrainStep(net, sgd(), loss_fn, max_norm=0.5, kvstore=store, **settings)
    for batch in BATCHES:
        step(*batch)
    return net


def two_losses(store):
    return train(*two_terms(cpus(2)), store, accumulate=2)


def counts_ahead(store):
    net, loss_fn = two_terms(cpus(1))
    loss_fn.counts = lambda words, _, mask: {"tokens": mask.sum(), "rows": len(words)}
    return train(net, loss_fn, store, accumulate=2)


def fixed_shards(store):
    net = gluon.nn.Sequential()
    net.add(gluon.nn.Embedding(11, 4), gluon.nn.Dropout(0.3), gluon.nn.BatchNorm(axis=2))
    initialize(net, cpus(1), init=mx.init.Normal(0.5), seed=0, sample=BATCHES[0][0])
    return train(net, lambda x, _, mask: (net(x).exp().sum(axis=2), mask), store, seed=1, shards=3)


def unused_heads(store):
    """The second head joins later, and then only the first shard uses it."""
    net = gluon.nn.Sequential()
    net.add(*(gluon.nn.Embedding(11, 1) for _ in range(2)))
    initialize(net, cpus(1), seed=0)

    def loss_fn(words, rows, heads):
        used = heads if rows[0] == 0 else 1
        return {str(at): (net[at](words) ** 2, np.ones((*words.shape, 1))) for at in range(used)}

    step = TrainStep(net, sgd(), loss_fn, kvstore=store, shards=2, allow_unused=True)
    for heads in (1, 2, 1):
        step(BATCHES[0][0], np.arange(9), heads)
    return net


def in_batch_negatives(store):
    net, forward, loss_fn = dual_encoder(cpus(2))
    step = TrainStep(net, sgd(), loss_fn, kvstore=store, forward=forward, accumulate=2)
    for rows in (11, 1, 5):
        step(*pairs(rows))
    return net


def own_trainers(store):
    """Two nets that take turns. Here each process does pass its own rows."""
    both, loops = gluon.nn.Sequential(), []
    for net, loss_fn in (two_terms(cpus(1)), tagger(cpus(2))):
        trainer = trainer_of(net, sgd())
        loops.append((net, loss_fn, trainer, LossRescaler(trainer, kvstore=store)))
        both.add(net)
    for batch, (net, loss_fn, trainer, rescaler) in itertools.product(BATCHES, loops):
        contexts = net[0].weight.list_ctx()
        for shard in split_batch([array[RANK::WORKERS] for array in batch], contexts):
            with mx.autograd.record():
                terms = loss_fn(*shard)
            rescaler.backward(terms)
        rescaler.allreduce_grads()
        trainer.step(1)
    return both


def mapped(store):
    net, loss_fn = tagger(cpus(1))
    step, seen = TrainStep(net, sgd(), loss_fn, kvstore=store), []
    found = step.map(lambda words: seen.append(len(words)) or net(words), BATCHES[0][0])
    assert sum(seen) in (9 // WORKERS, -(-9 // WORKERS))
    return found


def noise(store):
    """What a process draws in its forward passes, and what it draws for its batches."""
    net, drawn = tagger(cpus(1))[0], {"forward": [], "batches": []}

    def loss_fn(words):
        if mx.autograd.is_recording():
            drawn["forward"].append(mx.nd.random.uniform(ctx=words.context).asscalar().item())
        return net(words).sum(axis=2), np.ones(words.shape)

    step = TrainStep(net, sgd(), loss_fn, kvstore=store)
    for rows in (4, 1, 4):
        words = mx.nd.random.randint(0, 11, (rows, 3))
        drawn["batches"].append(words.asnumpy().tolist())
        step(words)
    return drawn


def resumes_with_dropout_in_threads(store):
    def new_step():
        net, loss_fn = tagger(cpus(2), dropout=0.3)
        loss_fn.thread_safe = True
        return TrainStep(net, sgd(), loss_fn, kvstore=store, seed=0)

    first, second = new_step(), new_step()
    first(*BATCHES[0])
    first.save(f"state{RANK}")
    second.load(f"state{RANK}")
    return first(*BATCHES[2]) == second(*BATCHES[2])


def own_rows(store):
    net, loss_fn = tagger(cpus(1))
    try:
        TrainStep(net, sgd(), loss_fn, kvstore=store)(*(a[RANK::WORKERS] for a in BATCHES[2]))
    except ValueError as error:
        return str(error)
    return ""


def results(store):
    habits = [two_losses, counts_ahead, fixed_shards, unused_heads, in_batch_negatives]
    nets = {habit.__name__: habit(store) for habit in [*habits, own_trainers]}
    found = {f"{h}/{k}": v.tolist() for h, net in nets.items() for k, v in weights(net).items()}
    return found | {"mapped": mapped(store).tolist()}


if __name__ == "__main__":
    store = mx.kv.create("dist_sync") if sys.argv[1] == "object" else sys.argv[1]
    assert resumes_with_dropout_in_threads(store)
    Path(f"rank{RANK}").write_text(json.dumps([results(store), own_rows(store), noise(store)]))
