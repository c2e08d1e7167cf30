"""A small model on every worker of a job: SCENARIO, then the device flags."""

import json
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gluon_mp import TrainStep
from gluon_mp.base.console import show_messages
from gluon_mp.base.errors import RunStopped, UserError
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.cluster.job import run_job
from gluon_mp.config.given import parse
from gluon_mp.data.account import Account
from gluon_mp.training.config import Command, Config
from gluon_mp.training.flags import RunFlags, SplitFlags, UpdateFlags
from gluon_mp.training.inference import infer
from gluon_mp.training.loop import Loop
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.splits import Splits
from gluon_mp.training.task import Batch, Description, Scored, Task

from support.models import (
    every_row,
    halved_sum,
    of_many_sizes,
    scalar_net,
    sgd,
    tagged,
    tagger,
    weights,
)

SIZES = (13, 1, 3, 8)  # With one row, a worker has none.


def updates(job, planted=1.0):
    """Each rank draws other weights; rank 0's must win."""
    net, loss_fn = tagger(job.contexts, seed=job.workers.rank)

    def with_fault(*shard):
        losses, mask = loss_fn(*shard)
        return losses * (planted if job.workers.rank == 1 and step.updates == 2 else 1), mask

    step = TrainStep(net, sgd(), with_fault, max_norm=0.5, kvstore=job.new_store())
    results = [step(*tagged(rows, rows)) for rows in SIZES]
    replicas = [weights(net, at) for at in range(len(job.contexts))]
    listed = [{name: values.tolist() for name, values in one.items()} for one in replicas]
    everyones = job.workers.gather({"results": results, "replicas": listed})
    if job.workers.rank == 0:
        print(json.dumps(everyones))


def in_order(job):
    """Prints whether every worker has the tree's sum, for any number of shards."""
    net, right = scalar_net(job.contexts, size=201), []
    step = TrainStep(net, sgd(), every_row(net), kvstore=job.new_store(), shards=7)
    for rows in range(1, 8):
        step(gradients := of_many_sizes(rows, 201))
        mean = halved_sum(gradients) * np.float32(1 / rows)
        right.append(np.array_equal(net.weight.list_grad()[-1].asnumpy()[0], mean))
    print(job.workers.gather(all(right)))


def infinite(job):
    updates(job, planted=np.inf)


def forever(job):
    """Rank 1 obeys a file that the test writes."""
    net, loss_fn = tagger(job.contexts)
    step = TrainStep(net, sgd(), loss_fn, kvstore=job.new_store())
    for _ in range(100_000):
        step(*tagged(8))
        Path(f"running{job.workers.rank}").touch()
        if job.workers.rank == 1 and Path("raise").exists():
            raise KeyError("planted")
        for number in (signal.SIGKILL, signal.SIGSTOP):
            if job.workers.rank == 1 and Path(number.name).exists():
                os.kill(os.getpid(), number)


class ScriptedTask(Task):
    """Rank 0's share of the dev set keeps improving, while the whole gets worse."""

    def __init__(self, flags, job, folder):
        self.job, self.optimizer, self.lengths = job, sgd(), np.ones(4, int)
        self.net, _ = tagger(job.contexts)
        self.description = Description({}, {}, {}, [], "accuracy")
        self.splits, self.sizes = Splits([], {"": None}, {}, {"test": ""}, Account()), [4]
        self.epoch, self.scoring_account = -1, Account()
        self.tokens, self.schedule = len, lambda _: 0.1

    def collate(self, rows, epoch):
        words, _, mask = tagged(len(rows))
        return Batch({"words": words}, {"loss": mask})

    def objective(self, noise, words):
        return {"loss": self.net(words).square().mean(axis=2)}

    def score(self, rows):
        self.epoch += 1

        def compute(rows, _):
            yield
            return [0.5 + self.epoch * (0.1 if self.job.workers.rank == 0 else -0.3)]

        score = np.mean(infer(self.job, np.ones(2, int), 1, compute, "Scoring"))
        return Scored({"loss": 0, "accuracy": score})


def patience(job):
    show_messages(False)
    with RunFolder("toy", Path("run"), job.workers, resume=False) as folder:
        flags = Flags(update=UpdateFlags(batch_size=4), run=RunFlags(epochs=5, early_stop=1))
        loop = Loop(
            Config(Command("toy", Flags, list, ScriptedTask, ""), flags, "", {}, []), job, folder
        )
        loop.train(lambda: False)
        print(f"rank {job.workers.rank} keeps epoch {loop.conclude().update - 1}", flush=True)


@dataclass
class Flags:
    data: SplitFlags = SplitFlags()
    devices: DeviceFlags = DeviceFlags()
    update: UpdateFlags = UpdateFlags()
    run: RunFlags = RunFlags()


if __name__ == "__main__":
    try:
        devices = parse("toy", sys.argv[2:], Flags).devices
        run_job(devices, [sys.executable, *sys.argv], globals()[sys.argv[1]])
    except (RunStopped, UserError) as error:
        sys.exit(str(error))
