"""A user's program for `gluon-mp launch`, with the habits that reach across processes.

The argument names the store, or is "object" for a dist_sync store that all habits share.
`test_habits_on_processes` runs the same functions alone.
"""

import json
import os
import sys
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet import gluon

from gluon_mp import LossRescaler, TrainStep, initialize, split_batch

from support.models import cpus, sgd, tagged, tagger, weights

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


def own_trainer(store):
    """Here each process does pass its own rows."""
    net, loss_fn = two_terms(cpus(1))
    trainer = gluon.Trainer(net.collect_params(), sgd(), kvstore=store, update_on_kvstore=False)
    rescaler = LossRescaler(trainer)
    for batch in BATCHES:
        for shard in split_batch([array[RANK::WORKERS] for array in batch], cpus(1)):
            with mx.autograd.record():
                terms = loss_fn(*shard)
            rescaler.backward(terms)
        rescaler.allreduce_grads()
        trainer.step(1)
    return net


def own_rows(store):
    net, loss_fn = tagger(cpus(1))
    try:
        TrainStep(net, sgd(), loss_fn, kvstore=store)(*(a[RANK::WORKERS] for a in BATCHES[2]))
    except ValueError as error:
        return str(error)
    return ""


def results(store, with_own_trainer):
    habits = [two_losses, counts_ahead, fixed_shards, unused_heads]
    nets = {habit.__name__: habit(store) for habit in habits + [own_trainer] * with_own_trainer}
    return {f"{h}/{k}": v.tolist() for h, net in nets.items() for k, v in weights(net).items()}


if __name__ == "__main__":
    store = mx.kv.create("dist_sync") if sys.argv[1] == "object" else sys.argv[1]
    found = results(store, with_own_trainer=sys.argv[1] == "object")
    Path(f"rank{RANK}").write_text(json.dumps([found, own_rows(store)]))
