"""A user's loop, which knows nothing of the launcher. It takes a store, and rank 1's fate."""

import json
import os
import sys
from pathlib import Path

import mxnet as mx

from gluon_mp import LossRescaler, TrainStep

from support.models import cpus, sgd, tagged, tagger, weights

rank, (kvstore, fate) = int(os.environ["GLUON_MP_RANK"]), sys.argv[1:3]
if fate == "optimizer":

    class Planted:
        def __reduce__(self):
            return Path.touch, (Path("unpickled").absolute(),)

    mx.kv.create("dist_sync").set_optimizer(Planted())
for _ in range(2 * (fate == "two_stores")):
    params = tagger(cpus(1))[0].collect_params()
    LossRescaler(mx.gluon.Trainer(params, sgd(), kvstore="dist_sync", update_on_kvstore=False))
net, loss_fn = tagger(cpus(1), seed=rank)
step = TrainStep(net, sgd(), loss_fn, max_norm=0.5, kvstore=kvstore)
results = []
if rank == 1 and fate == "load":
    step.save("first.safetensors")
if rank == 1 and fate == "rate":
    step.trainer.set_learning_rate(0.05)
for rows in (13, 1, 3, 8):
    results.append(step(*tagged(rows, rows)))
    if rank == 1 and fate == "raise":
        raise KeyError("planted")
    if rank == 1 and fate.isdigit():
        sys.exit(int(fate))
    if rank == 1 and fate == "load":
        step.load("first.safetensors")
for _ in range({"rate": 100, "more": rank}.get(fate, 0)):
    step(*tagged(2))
replica = {name: values.tolist() for name, values in weights(net).items()}
never_closed = Path(f"rank{rank}of{os.environ['GLUON_MP_WORKERS']}").open("w")  # noqa: SIM115
json.dump({"results": results, "replicas": [replica]}, never_closed)
