"""Our models, trained as the commands train them: with_gluon_mp.py WORKLOAD [DEVICE FLAGS]"""

import argparse
import functools
import itertools
import sys

import numpy as np

from gluon_mp.cluster.devices import reuse_freed_memory
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.cluster.job import run_job
from gluon_mp.data.corpus import Sequences
from gluon_mp.encoders.source import open_stored, read_definition
from gluon_mp.encoders.start import draw_weights
from gluon_mp.interop import gnmt_params
from gluon_mp.interop.bert_config import architecture
from gluon_mp.models import bert, gnmt, transformer
from gluon_mp.models.bert_heads import Classifier, Pretrainer, cross_entropy
from gluon_mp.models.weights import place_weights, weight_shapes
from gluon_mp.optimizers.choice import create_optimizer
from gluon_mp.tasks.translation.batches import collate, word_losses
from gluon_mp.training.flags import DEFAULT_SHARDS
from gluon_mp.training.micro_batches import MicroBatches
from gluon_mp.training.task import Batch, real_places

from turns import serve
from workload import DROPOUT, PRETRAINED, SMOOTHING, UNITS, UNMASKED, Workload

import mxnet as mx  # isort: skip  After gluon_mp, which sets its threads.


class Translation:
    def __init__(self, workload, job):
        if workload.name == "gnmt":
            shape = gnmt.Architecture(*workload.words, UNITS, 2, 1, residual=True)
            self.net = gnmt.GNMT(job.kernels, shape, DROPOUT)
            place_weights(self.net, gnmt_params.draw(self.net, seed=0), job.contexts)
        else:
            shape = transformer.Architecture(*workload.words, UNITS, 512, 3, 4, True, False)
            self.net = transformer.Transformer(job.kernels, shape, 0.15)
            place_weights(self.net, transformer.draw(self.net, seed=0), job.contexts)
        self.optimizer, self.lengths = create_optimizer("adam"), workload.lengths
        self.objective = functools.partial(word_losses, self.net, SMOOTHING)
        self._sides = [
            Sequences(ids[np.arange(ids.shape[1]) < lengths[:, None]], lengths)
            for ids, lengths in zip(workload.ids, workload.lengths.T)
        ]

    def collate(self, rows, epoch):
        return collate(*self._sides, rows)


class Bert:
    def __init__(self, workload, job, make):
        name, self.workload, self.lengths = PRETRAINED[workload.name], workload, workload.lengths
        shape = architecture(read_definition(name).config)
        self.net = make(job.kernels, shape, dropout=bert.Dropout(0.1, 0.1, 0.1))
        shapes, stored = weight_shapes(self.net), open_stored(name).weights
        weights = {key: stored[key] for key in shapes if key in stored}
        weights |= draw_weights({key: shapes[key] for key in shapes if key not in stored}, seed=0)
        place_weights(self.net, weights, job.contexts)
        self.optimizer = create_optimizer("adamw", wd=0.01, learning_rate=3e-5)


class Classification(Bert):
    def __init__(self, workload, job):
        super().__init__(workload, job, functools.partial(Classifier, outputs=2))

    def collate(self, rows, epoch):
        ids, lengths, types, _ = self.workload.collate(rows)
        inputs = {"ids": ids, "types": types, "lengths": lengths}
        inputs["labels"] = self.workload.labels[rows]
        return Batch(inputs, {"rows": np.ones(len(rows), np.float32)})

    def objective(self, noise, ids, types, lengths, labels):
        logits = self.net(ids, types, lengths, noise)
        return {"rows": cross_entropy(self.net.ops, logits, labels)}


class MaskedWords(Bert):
    def __init__(self, workload, job):
        super().__init__(workload, job, functools.partial(Pretrainer, pairs=False))

    def collate(self, rows, epoch):
        ids, lengths, labels, _ = self.workload.collate(rows)
        places, mask = real_places(labels != UNMASKED, 1)
        inputs = {"ids": ids, "types": np.zeros_like(ids), "lengths": lengths, "places": places}
        return Batch(inputs | {"labels": labels.ravel()[places]}, {"words": mask})

    def objective(self, noise, ids, types, lengths, places, labels):
        hidden = self.net.masked(self.net(ids, types, lengths, noise), places)
        return {"words": self.net.output.losses(hidden, labels)}


def training(workload, job, share=1, shards=DEFAULT_SHARDS):
    """What `turns.serve` takes. It trains on that share of each batch."""
    kinds = {"minilm": Classification, "masked_lm": MaskedWords}
    learner = kinds.get(workload.name, Translation)(workload, job)
    cut, numbers = MicroBatches(learner, job, 0, per_device=1, shards=shards), itertools.count()
    updater = cut.updater(learner.optimizer, max_norm=1.0)

    def update(rows):
        cut.prepare(number := next(numbers), 0, rows)
        shards, counts = cut.take(number)
        if not updater.apply(shards, counts=counts).applied:
            raise RuntimeError("An update was skipped, so its time would mean nothing.")

    batches = workload.batches[:, : int(workload.batches.shape[1] * share)]
    return workload.work(update, mx.nd.waitall, batches)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Workload)
    parser.add_argument("--share", type=float, default=1)
    parser.add_argument("--shards", type=int, default=DEFAULT_SHARDS)
    parser.add_argument("--dtype", default="float32")
    for name, default in {"cpu_contexts": 1, "processes": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    for name in ("kernels", "kvstore"):
        parser.add_argument(f"--{name}", default=argparse.SUPPRESS)
    flags = vars(parser.parse_args())
    workload, share, shards, dtype = map(flags.pop, ("workload", "share", "shards", "dtype"))

    def contend(job):
        work = training(workload, job, share, shards)
        if job.workers.rank == 0:
            serve(lambda turn: work(job.workers.decide(lambda: turn)))
        while (turn := job.workers.decide(lambda: None)) is not None:
            work(turn)

    reuse_freed_memory()
    run_job(DeviceFlags(**flags), [sys.executable, *sys.argv], contend, dtype)


if __name__ == "__main__":
    main()
