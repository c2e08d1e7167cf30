"""Models on random text, with dropout on, that are trained as the commands train theirs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mxnet as mx
import numpy as np

from gluon_mp.base.storage import Tensors
from gluon_mp.cluster.job import Job
from gluon_mp.core.update import StepResult, Updater
from gluon_mp.models import bert, gnmt
from gluon_mp.models.bert_heads import Classifier, cross_entropy
from gluon_mp.models.weights import place_weights, weight_shapes
from gluon_mp.ops.arrays import Array
from gluon_mp.ops.dropout import Noise
from gluon_mp.training.micro_batches import MicroBatches
from gluon_mp.training.task import Batch, Learner

WORDS, BOS, EOS = 30, 0, 1
_LENGTH, _UNITS, _CLASSES, _DROPOUT = 8, 32, 3, 0.1
_SMALL_BERT = bert.Architecture("bert", WORDS, _LENGTH, 2, _UNITS, 64, 2, 2, 1e-12, 0)


class Translator:
    name = "GNMT"

    def __init__(self, job: Job, rows: int) -> None:
        shape = gnmt.Architecture(WORDS, WORDS, _UNITS, 2, 1, residual=True)
        self.net = gnmt.GNMT(job.kernels, shape, _DROPOUT)
        place_weights(self.net, _draw(self.net), job.contexts)
        self.source, self.source_lengths = _text(rows, _LENGTH, seed=1)
        self._labels, self._counts = _text(rows, _LENGTH, seed=2)
        self._labels[np.arange(rows), self._counts - 1] = EOS
        self.lengths = np.full(rows, _LENGTH)

    def collate(self, rows: np.ndarray, epoch: int) -> Batch:
        labels, real = self._labels[rows], np.arange(_LENGTH) < self._counts[rows, None]
        inputs = {"source": self.source[rows], "lengths": self.source_lengths[rows]}
        inputs["target"] = np.insert(labels[:, :-1], 0, BOS, axis=1)
        inputs |= {"places": np.flatnonzero(real).astype(np.int32), "labels": labels[real]}
        return Batch(inputs, {"loss": np.ones(real.sum(), np.float32)})

    def objective(
        self,
        noise: Noise,
        source: Array,
        lengths: Array,
        target: Array,
        places: Array,
        labels: Array,
    ) -> dict[str, Array]:
        hidden = self.net(source, lengths, target, places, noise)
        return {"loss": self.net.output.losses(hidden, labels)}


class Labeller:
    name = "BERT"

    def __init__(self, job: Job, rows: int, shape: bert.Architecture = _SMALL_BERT) -> None:
        self.net = Classifier(job.kernels, shape, _CLASSES, bert.Dropout(*[_DROPOUT] * 3))
        # A large one is only timed, which zeros do as well.
        place_weights(self.net, _draw(self.net) if shape == _SMALL_BERT else None, job.contexts)
        self._ids, self._lengths = _text(rows, shape.positions, seed=1)
        self.lengths = np.full(rows, shape.positions)

    def collate(self, rows: np.ndarray, epoch: int) -> Batch:
        inputs = {"ids": self._ids[rows], "types": self._ids[rows] % 2}
        inputs |= {"lengths": self._lengths[rows], "labels": rows.astype(np.int32) % _CLASSES}
        return Batch(inputs, {"loss": np.ones(len(rows), np.float32)})

    def objective(
        self, noise: Noise, ids: Array, types: Array, lengths: Array, labels: Array
    ) -> dict[str, Array]:
        logits = self.net(ids, types, lengths, noise)
        return {"loss": cross_entropy(self.net.ops, logits, labels)}


class Training:
    def __init__(self, updater: Updater, micro_batches: MicroBatches) -> None:
        self.updater, self._micro_batches = updater, micro_batches

    def update(self, rows: np.ndarray) -> StepResult:
        self._micro_batches.prepare(self.updater.updates, 0, rows)
        shards, counts = self._micro_batches.take(self.updater.updates)
        return self.updater.apply(shards, counts=counts)


@contextmanager
def training(
    model: Learner, job: Job, optimizer: mx.optimizer.Optimizer, accumulate: int = 1, **more: Any
) -> Iterator[Training]:
    with MicroBatches(model, job, seed=0, per_device=accumulate) as cut:
        yield Training(cut.updater(optimizer, **more), cut)


def _draw(net: mx.gluon.Block) -> Tensors:
    random = np.random.default_rng(0)
    return {
        name: random.normal("norm.weight" in name, 0.1, shape).astype(np.float32)
        for name, shape in weight_shapes(net).items()
    }


def _text(rows: int, length: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    ids = random.integers(EOS + 1, WORDS, size=(rows, length), dtype=np.int32)
    return ids, random.integers(2, length + 1, size=rows, dtype=np.int32)
