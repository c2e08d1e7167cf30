"""From an update's rows to this worker's micro-batches, each of which is one call of a graph."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import mxnet as mx
import numpy as np

from gluon_mp.base.slices import bounds_by_tokens, branches
from gluon_mp.cluster.job import Job
from gluon_mp.core.sharding import cut_update
from gluon_mp.core.update import Updater
from gluon_mp.models.graph import Graph
from gluon_mp.ops.arrays import Array, namespace
from gluon_mp.ops.dropout import Noise, noise_keys
from gluon_mp.replicas.lanes import Lanes, make_lanes
from gluon_mp.training.flags import DEFAULT_SHARDS
from gluon_mp.training.task import Batch, Items, Learner


class MicroBatches:
    """A context manager, which collates the next update while the devices work.

    On CPUs the cut depends on `shards` alone, unless the hardware needs more.
    """

    def __init__(
        self,
        task: Learner,
        job: Job,
        seed: int,
        per_device: int,
        shards: int = DEFAULT_SHARDS,
        items: Items | None = None,
    ) -> None:
        self._task, self._job, self._seed, self._per_device = task, job, seed, per_device
        on_gpus = job.contexts[0].device_type == "gpu"
        needed, with_gpus = job.workers.total([len(job.contexts) * per_device, on_gpus])
        self._asked, self._shards = shards, None if with_gpus else max(shards, int(needed))
        self._items, self._parts = items, self._shards or int(needed)
        self.lanes = self._make_lanes()
        self._graph = Graph(task.net, self._objective, self._weight, for_updates=True)
        self._thread = ThreadPoolExecutor(1, "collate")
        self._ahead: dict[int, Future[list[Batch]]] = {}
        self.most_rows = 0  # In a micro-batch of the update that was taken last.
        self._terms: set[str] = set()
        # By update and shard, so that a repeated update replaces its own.
        self._outputs: dict[tuple[int, int], dict[str, mx.nd.NDArray]] = {}

    def __enter__(self) -> "MicroBatches":
        return self

    def __exit__(self, *error: Any) -> None:
        self._thread.shutdown(cancel_futures=True)

    def updater(self, optimizer: mx.optimizer.Optimizer, **settings: Any) -> Updater:
        """The one that runs these micro-batches."""
        return Updater(
            self._task.net,
            optimizer,
            kvstore=self._job.new_store(),
            threads=len(self._job.contexts) > 1,
            in_order=True,
            lanes=self.lanes,
            kernels=self._job.kernels,
            after_backward=self._graph.hand_back,
            **settings,
        )

    def describe(self) -> list[str]:
        if self._shards is None:
            return []
        shards, devices = self._shards, self._job.count_devices()
        line = f"Micro-batches per update (--shards): {shards}"
        if shards > self._asked:
            line += (
                ", as the device flags need. To reproduce this run on other hardware, pass "
                f"--shards {shards}."
            )
        elif len({own.stop - own.start for own in branches(shards, devices)}) > 1:
            line += f". Some devices get more than others; --shards {devices} would be faster."
        return [line]

    def prepare(self, update: int, epoch: int, rows: np.ndarray) -> None:
        if update not in self._ahead:
            self._ahead[update] = self._thread.submit(self._collate, update, epoch, rows)

    def take(self, update: int) -> tuple[list[Callable[[mx.Context], Any]], dict[str, int]]:
        """The micro-batches of a prepared update, and their real losses by term."""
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

    def _make_lanes(self) -> Lanes:
        net, job = self._task.net, self._job
        if not (self._shards and job.kernels.exact):
            return {}
        for param in net.collect_params().values():
            if param.grad_req == "write":
                param.grad_req = "add"  # It saves a copy of the gradients, and passes over them.
        if len(job.contexts) > 1:
            return {}
        own = range(self._shards)[branches(self._shards, job.workers.size)[job.workers.rank]]
        # Micro-batches that were asked for to save memory must not run at once.
        return make_lanes(net, job.contexts[0], max(len(own) // self._per_device, 1))

    def _weight(self, param: mx.gluon.Parameter, context: mx.Context) -> mx.nd.NDArray:
        return (self.lanes[context][param] if self.lanes else param).data(context)

    def _collate(self, update: int, epoch: int, rows: np.ndarray) -> list[Batch]:
        job, batches = self._job, []
        count = len(job.contexts) * self._per_device
        bounds: Sequence[int] = range(len(rows) + 1)
        if self._items:
            rows, lengths = self._items(rows, epoch)
            bounds = bounds_by_tokens(lengths.tolist(), self._parts)
        else:
            lengths = self._task.lengths[rows]
        parts = cut_update(len(bounds) - 1, job.workers, count, self._shards, in_order=True)
        for own in (slice(bounds[part.start], bounds[part.stop]) for part in parts.values()):
            inputs, masks = self._task.collate(rows[own], epoch)
            time = int(lengths[own].max()) + job.kernels.multiple - 1
            starts, strides = noise_keys(self._seed, update, np.arange(len(rows))[own], time)
            batches.append(Batch(inputs | {"starts": starts, "strides": strides}, masks))
        return batches

    def _objective(self, starts: Array, strides: Array, **inputs: Array) -> dict[str, Array]:
        results = self._task.objective(Noise(starts, strides), **inputs)
        if not self._terms:
            return results
        detached = namespace(starts).stop_gradient
        return {k: array if k in self._terms else detached(array) for k, array in results.items()}

    def _run(self, key: tuple[int, int], batch: Batch, context: mx.Context) -> Any:
        results = self._graph(context, **batch.inputs)
        if not batch.masks:  # They go to the task's `update_loss`.
            return results
        if others := {k: v.detach() for k, v in results.items() if k not in batch.masks}:
            self._outputs[key] = others
        return {name: (results[name], mask) for name, mask in batch.masks.items()}
