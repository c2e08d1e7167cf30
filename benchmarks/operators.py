"""Where an update's time goes: MXNet's profile of a workload, by native operator."""

import json
import os
import sys
import tempfile
import time
from collections import Counter

os.environ["MXNET_EXEC_BULK_EXEC_TRAIN"] = "0"  # Or the profile would name runs of operators.
os.environ["OMP_NUM_THREADS"] = "1"  # Or the operators of several shards would overlap.

from gluon_mp.cluster.devices import reuse_freed_memory
from gluon_mp.cluster.job import Job
from gluon_mp.comm.workers import Workers
from gluon_mp.ops.choice import choose_kernels

from with_gluon_mp import training
from workload import Workload

import mxnet as mx  # isort: skip  After gluon_mp, which sets its threads.


def main(path):
    reuse_freed_memory()
    job = Job(Workers(), [mx.cpu()], kernels=choose_kernels("native", mx.cpu()))
    work = training(Workload(path), job)
    work(0)
    with tempfile.NamedTemporaryFile() as trace:
        mx.profiler.set_config(profile_memory=False, aggregate_stats=True, filename=trace.name)
        mx.profiler.set_state("run")
        started = time.perf_counter()
        work(1)
        milliseconds = 1000 * (time.perf_counter() - started)
        mx.profiler.set_state("stop")
        operators = json.loads(mx.profiler.dumps(format="json"))["Time"]["operator"]
        mx.profiler.dump()
    times = Counter()
    for name, measured in operators.items():
        times[name.partition("_gluon_mp_")[2] or "MXNet's own"] += measured["Total"]
    times["Between operators"] = milliseconds - times.total()
    print("\n| Operator | Share of an update |\n|---|---|")
    for name, spent in times.most_common():
        print(f"| {name} | {spent / milliseconds:.0%} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
