"""Where an update's time goes: MXNet's profile of a workload, by kind of operator."""

import json
import re
import sys
import tempfile
from collections import Counter

import gluon_mp
from gluon_mp.cluster.devices import reuse_freed_memory

from with_gluon_mp import build
from workload import Workload

import mxnet as mx  # isort: skip  After gluon_mp, which sets its threads.

KINDS = {
    "Dense layers": "FullyConnected",
    "Fused LSTMs": "RNN",
    "Attention's products": "batch_dot|interleaved",
    "Adam, decay and the norm": "adam|^_mul_scalar|^dot",
    "Dropout": "Dropout",
    "LayerNorm's normalising": "BatchNorm",
    "Activations and softmax": "Activation|LeakyReLU|softmax",
    "Splits, joins and other copies": "Concat|Slice|reshape|transpose|[Cc]opy",
    "Element-wise sums and products, and the rest": "",
}


def main(path):
    reuse_freed_memory()
    workload = Workload(path)
    step = gluon_mp.TrainStep(*build(workload, [mx.cpu()]), max_norm=1.0, seed=0)
    work = workload.work(step, mx.nd.waitall)
    work(0)
    with tempfile.NamedTemporaryFile() as trace:
        mx.profiler.set_config(profile_memory=False, aggregate_stats=True, filename=trace.name)
        mx.profiler.set_state("run")
        for turn in range(1, 4):
            work(turn)
        mx.profiler.set_state("stop")
        operators = json.loads(mx.profiler.dumps(format="json"))["Time"]["operator"]
        mx.profiler.dump()
    times = Counter()
    for name, measured in operators.items():
        times[next(kind for kind in KINDS if re.search(KINDS[kind], name))] += measured["Total"]
    print("\n| Operators | Share of an update |\n|---|---|")
    for kind, time in times.most_common():
        print(f"| {kind} | {time / times.total():.0%} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
