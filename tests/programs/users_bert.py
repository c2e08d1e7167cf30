"""GluonNLP's BERT, twelve layers deep, under TrainStep on four GPUs. It prints calls per update."""

import json

import numpy as np

from gluon_mp import TrainStep

import mxnet as mx  # isort: skip  After gluon_mp, which prepares its import.

from standin.meter import OPERATOR_CALLS, calls, counted
from support.gluonnlp_models import masked_rows, pretraining_bert

for name in OPERATOR_CALLS:
    setattr(mx.base._LIB, name, counted(getattr(mx.base._LIB, name)))

net, terms = pretraining_bert([mx.gpu(index) for index in range(4)], layers=12)
batch, found = masked_rows(8), {}


def loss_fn(*shard):
    """The masks are on the host, because the stand-in keeps no values."""
    return {name: (losses, np.ones(losses.shape)) for name, (losses, _) in terms(*shard).items()}


loss_fn.thread_safe = True
for name, shards in [
    ("adam", None),
    ("bertadam", None),
    ("lamb", None),
    ("sgd", None),
    ("adam", 4),
]:
    step = TrainStep(net, mx.optimizer.create(name), loss_fn, max_norm=1, seed=0, shards=shards)
    step(*batch)
    before = next(calls)
    assert step(*batch).applied
    found[f"{name}, {shards} shards"] = next(calls) - before - 1
print(json.dumps(found))
