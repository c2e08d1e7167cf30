"""A user's loop, which knows nothing of the launcher. The argument is how rank 1 ends."""

import json
import os
import sys
from pathlib import Path

from gluon_mp import TrainStep

from support.models import cpus, sgd, tagged, tagger, weights

rank, fate = int(os.environ["GLUON_MP_RANK"]), sys.argv[1]
if fate == "optimizer":
    import mxnet as mx

    class Planted:
        def __reduce__(self):
            return Path.touch, (Path("unpickled").absolute(),)

    mx.kv.create("dist_sync").set_optimizer(Planted())
net, loss_fn = tagger(cpus(1), seed=rank)
kvstore = {"alone": "device", "mpi": "mpi"}.get(fate, "dist_sync")
step = TrainStep(net, sgd(), loss_fn, max_norm=0.5, kvstore=kvstore)
results = []
for rows in (13, 1, 3, 8):
    results.append(step(*tagged(rows, rows)))
    if rank == 1 and fate == "raise":
        raise KeyError("planted")
    if rank == 1 and fate.isdigit():
        sys.exit(int(fate))
replica = {name: values.tolist() for name, values in weights(net).items()}
never_closed = Path(f"rank{rank}of{os.environ['GLUON_MP_WORKERS']}").open("w")  # noqa: SIM115
json.dump({"results": results, "replicas": [replica]}, never_closed)
