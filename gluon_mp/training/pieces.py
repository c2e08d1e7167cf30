"""From an update's rows to this worker's shards, each of which is one call of a graph."""

import functools
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import mxnet as mx
import numpy as np

from gluon_mp.base.slices import even_slices
from gluon_mp.cluster.job import Job
from gluon_mp.models.graph import Graph
from gluon_mp.ops.arrays import Array, namespace
from gluon_mp.ops.dropout import Noise, noise_keys
from gluon_mp.training.task import Batch, Learner


class Pieces:
    """A context manager, which collates the next update while the devices work."""

    def __init__(self, task: Learner, job: Job, seed: int, per_device: int) -> None:
        self._task, self._job, self._seed, self._per_device = task, job, seed, per_device
        self._graph = Graph(task.net, self._objective)
        self._thread = ThreadPoolExecutor(1, "collate")
        self._ahead: dict[int, Future[list[Batch]]] = {}
        self.most_rows = 0  # In a shard of the update that was taken last.
        self._terms: set[str] = set()
        # By update and shard, so that a repeated update replaces its own.
        self._outputs: dict[tuple[int, int], dict[str, mx.nd.NDArray]] = {}

    def __enter__(self) -> "Pieces":
        return self

    def __exit__(self, *error: Any) -> None:
        self._thread.shutdown(cancel_futures=True)

    def prepare(self, update: int, epoch: int, rows: np.ndarray) -> None:
        if update not in self._ahead:
            self._ahead[update] = self._thread.submit(self._collate, update, epoch, rows)

    def take(self, update: int) -> tuple[list[Callable[[mx.Context], Any]], dict[str, int]]:
        """The shards of a prepared update, and their real losses by term."""
        batches = self._ahead.pop(update).result()
        self.most_rows = max((len(batch.inputs["starts"]) for batch in batches), default=0)
        counts: Counter[str] = Counter()
        for batch in batches:
            counts.update({name: np.count_nonzero(mask) for name, mask in batch.masks.items()})
        self._terms.update(counts)
        shards = [functools.partial(self._run, (update, at), b) for at, b in enumerate(batches)]
        return list(shards), dict(counts)

    def outputs(self) -> dict[str, np.ndarray]:
        """All workers' results other than losses, since the last call."""
        done, self._outputs = self._outputs, {}
        own = [{k: v.asnumpy().tolist() for k, v in done[key].items()} for key in sorted(done)]
        shards = [shard for part in self._job.workers.gather(own) for shard in part]
        return {name: np.concatenate([s[name] for s in shards]) for name in (shards or [{}])[0]}

    def _collate(self, update: int, epoch: int, rows: np.ndarray) -> list[Batch]:
        job, batches = self._job, []
        own = np.arange(len(rows))[job.workers.share(len(rows))]
        for piece in even_slices(len(own), len(job.contexts) * self._per_device):
            if len(places := own[piece]):
                inputs, masks = self._task.collate(rows[places], epoch)
                time = int(self._task.lengths[rows[places]].max()) + job.kernels.multiple - 1
                starts, strides = noise_keys(self._seed, update, places, time)
                batches.append(Batch(inputs | {"starts": starts, "strides": strides}, masks))
        return batches

    def _objective(self, starts: Array, strides: Array, **inputs: Array) -> dict[str, Array]:
        results = self._task.objective(Noise(starts, strides), **inputs)
        detached = namespace(starts).stop_gradient
        return {k: array if k in self._terms else detached(array) for k, array in results.items()}

    def _run(self, key: tuple[int, int], batch: Batch, context: mx.Context) -> Any:
        results = self._graph(context, **batch.inputs)
        if others := {k: v.detach() for k, v in results.items() if k not in batch.masks}:
            self._outputs[key] = others
        return {name: (results[name], mask) for name, mask in batch.masks.items()}
