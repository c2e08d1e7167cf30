"""One update from shards that are already cut: backward, reduce, clip, update."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from typing import Any, NamedTuple

import mxnet as mx
from mxnet.gluon import Parameter

from gluon_mp.base import mxnet_private
from gluon_mp.base.errors import RunStopped
from gluon_mp.base.slices import branches
from gluon_mp.base.storage import Tensors
from gluon_mp.comm.kvstores import as_worker_store, create_store, workers_behind
from gluon_mp.core import step_state
from gluon_mp.core.clipping import check_max_norm, clip_factor, global_norm, scale_gradients
from gluon_mp.core.gradients import Bucket, Order, make_buckets
from gluon_mp.core.initialization import seed_mxnet
from gluon_mp.core.lanes import Lanes
from gluon_mp.core.optimizers import update_many_at_once
from gluon_mp.core.reduction import Reduction, Totals
from gluon_mp.core.refusals import check_initialized
from gluon_mp.core.running_statistics import RunningStatistics
from gluon_mp.core.step_state import LEAST_SCALE, LossScale
from gluon_mp.core.terms import Terms
from gluon_mp.ops.kernels import PLAIN, Kernels

Shard = Callable[[mx.Context], Terms]


class StepResult(NamedTuple):
    loss: float  # The mean over the update's real tokens, or the sum of the terms' means.
    count: int  # type: ignore[assignment]  # Those tokens, on all devices.
    grad_norm: float  # Of the mean gradient, before clipping.
    applied: bool  # False if the gradient was not finite, or there were no tokens.


class Updater:
    """What TrainStep and the commands' loop share. Most arguments are TrainStep's.

    `averaged` are BatchNorm layers whose running statistics move by the mean over the shards.
    `in_order` adds the shards' gradients in the fixed tree on CPUs. `lanes` need that.
    """

    def __init__(
        self,
        net: mx.gluon.Block,
        optimizer: mx.optimizer.Optimizer,
        *,
        max_norm: float | None = None,
        kvstore: Any = "device",
        seed: int | None = None,
        loss_scale: float | None = None,
        allow_unused: bool = False,
        threads: bool = False,
        kernels: Kernels = PLAIN,
        averaged: Sequence[mx.gluon.Block] = (),
        in_order: bool = False,
        lanes: Lanes | None = None,
    ) -> None:
        self.params = mxnet_private.named_parameters(net)
        params = list(self.params.values())
        check_initialized(params)
        if max_norm is not None:
            check_max_norm(max_norm)
        self.contexts: list[mx.Context] = params[0].list_ctx()
        self._kernels = kernels
        store, buckets = _store_and_buckets(kvstore, params)
        self.trainer = mx.gluon.Trainer(params, optimizer, kvstore=store, update_on_kvstore=False)
        on_gpus = self.contexts[0].device_type == "gpu"
        if kernels.adam or on_gpus:
            update_many_at_once(self.trainer, kernels.adam)
        self._statistics = RunningStatistics(averaged)
        self.in_order = in_order and not workers_behind(store).total([on_gpus])[0]
        twins = [list(lane.values()) for lane in (lanes or {}).values()]
        order = Order(kernels.exact, twins) if self.in_order else None
        self._reduction = Reduction(self.trainer, buckets, self._statistics.collect, order)
        self.workers = self._reduction.workers
        self._devices = list(lanes or self.contexts)
        self._threads = None
        if threads or lanes:
            self._threads = _DeviceThreads(len(self._devices), self.workers.rank)
        self._max_norm, self._allow_unused = max_norm, allow_unused
        self._scale = None if loss_scale is None else LossScale(loss_scale)
        self.seed = seed
        self.updates = 0  # Skipped ones too, so it is also the place in the data.
        self.stop_requested = False  # By any worker, in the last `apply`.
        self.term_means: dict[str, tuple[float, int]] = {}  # And counts, of the last `apply`.

    @property
    def loss_scale(self) -> float:
        return self._scale.value if self._scale else 1.0

    def apply(
        self,
        shards: Sequence[Shard],
        *,
        counts: Mapping[str, int] | None = None,
        wants_stop: bool = False,
        fingerprint: int = 0,
    ) -> StepResult:
        """Make one update, of which `shards` are this worker's part.

        A shard is called under `autograd.record` with its context, and again after an overflow.
        `counts` are this worker's for each term; without them, shards that return a dict keep
        their graphs until all have run. All workers must give one `fingerprint`. After an
        exception the weights are as they were, and `apply` works again.
        """
        scale = self.loss_scale
        while True:
            totals = self._reduce(shards, counts, scale, [bool(wants_stop), fingerprint])
            norms, stops, fingerprints = zip(*totals.notes)
            _check_one_batch(fingerprints)
            # Rank 0's, because machines with other processors may round it differently.
            norm = norms[0] / totals.divisor
            overflowed = math.isfinite(totals.loss) and not math.isfinite(norm)
            if not (self._scale and overflowed and scale > LEAST_SCALE):
                break
            scale = max(scale / 2, LEAST_SCALE)
        self._reduction.release(totals, self._allow_unused)
        factor = clip_factor(norm, self._max_norm)
        applied = bool(totals.tokens and factor)
        if applied:
            # One pass over the gradients divides, clips and updates. Stale ones are the unused.
            self.trainer.update(totals.divisor / factor, ignore_stale_grad=bool(totals.unused))
            self._statistics.keep_mean(self.workers, totals.shards)
            if self._scale:
                self._scale.record_success(scale)
        else:
            for grads in self._reduction.gradients:
                scale_gradients(grads, 0)
        self.updates += 1
        self.stop_requested, self.term_means = any(stops), totals.means
        return StepResult(totals.loss, totals.tokens, norm, applied)

    def capture(self) -> tuple[Tensors, dict[str, Any]]:
        """The content of a file of `step_state.FORMAT`."""
        progress = step_state.Progress(self.updates, self.seed, self._scale)
        return step_state.capture(self.trainer, self.params, progress)

    def restore(self, tensors: Tensors, record: dict[str, Any]) -> None:
        params = self.params
        if record.get("by_position"):  # A LossRescaler's file.
            params = step_state.names_by_position(params.values())
        progress = step_state.restore(self.trainer, params, tensors, record)
        self.updates = progress.updates
        if self.seed is not None and progress.seed is not None:
            self.seed = progress.seed
        if self._scale and progress.loss_scale:
            self._scale = progress.loss_scale

    def _reduce(
        self,
        shards: Sequence[Shard],
        counts: Mapping[str, int] | None,
        scale: float,
        note: list[Any],
    ) -> Totals:
        reduction, devices = self._reduction, len(self._devices)
        in_turn = [slice(at, None, devices) for at in range(devices)]
        dealt = [
            shards[at] for at in (branches(len(shards), devices) if self.in_order else in_turn)
        ]
        try:
            reduction.begin(scale, counts, dict(zip(self._devices, map(len, dealt))))
            self._statistics.begin()
            self._run(dealt)
            return reduction.reduce(
                lambda: [global_norm(reduction.gradients[0], self._kernels), *note]
            )
        except RunStopped:
            raise
        except Exception:
            reduction.forget()
            _clear_errors()
            raise

    def _run(self, dealt: list[Sequence[Shard]]) -> None:
        def run(devices: Sequence[int], *stream: int) -> None:
            if self.seed is not None:
                seed_mxnet(self.seed, self.updates, self.workers.rank, *stream)
            turns = [(turn, at) for at in devices for turn in range(len(dealt[at]))]
            for turn, at in sorted(turns):
                # The engine would start a device's next forward pass beside its last backward
                # pass, and pieces would save no memory.
                if turn:
                    self._reduction.wait_for(self._devices[at])
                with mx.autograd.record():
                    terms = dealt[at][turn](self._devices[at])
                self._reduction.add(terms)

        busy = [at for at, shards in enumerate(dealt) if shards]
        if self._threads:
            self._threads.run(lambda at: run([at], at + 1), busy)
        else:
            run(busy)


class _DeviceThreads:
    """A thread for each device, so that one device's calls do not wait for another's.

    They last, because MXNet keeps its generators and its scratch memory per thread.
    """

    def __init__(self, count: int, rank: int) -> None:
        # Unseeded, every thread would draw the same numbers.
        drawn = int(mx.nd.random.randint(0, 2**31 - 1, ctx=mx.cpu()).asscalar())
        self._threads = [
            futures.ThreadPoolExecutor(1, f"device{index}", seed_mxnet, (drawn, rank, index))
            for index in range(count)
        ]
        self._warm: set[int] = set()

    def run(self, work: Callable[[int], None], indices: Sequence[int]) -> None:
        """Call `work(index)` in these threads. All have ended before this raises."""
        started = []
        try:
            for index in indices:
                started.append(self._threads[index].submit(work, index))
                if index not in self._warm:  # A block builds its graph at first, unguarded.
                    futures.wait(started)
                    started[-1].result()
                    self._warm.add(index)
        finally:
            futures.wait(started)
        for future in started:
            future.result()


def _store_and_buckets(kvstore: Any, params: list[Parameter]) -> tuple[Any, list[Bucket]]:
    contexts = params[0].list_ctx()
    if isinstance(kvstore, str):
        kvstore = create_store(kvstore, contexts)
    if any(map(mxnet_private.is_sparse, params)):  # The Trainer gives those to MXNet's stores only.
        return kvstore, []
    buckets = make_buckets(params)
    if kvstore is not None:
        kvstore = as_worker_store(kvstore, contexts)
        for bucket in buckets:
            kvstore.join(list(bucket.views), bucket.arrays)
    return kvstore, buckets


def _check_one_batch(fingerprints: Sequence[int]) -> None:
    for rank, fingerprint in enumerate(fingerprints):
        if fingerprint != fingerprints[0]:
            raise ValueError(
                f"Ranks 0 and {rank} passed different batches, so rows would be dropped. Every "
                "process passes the whole batch, and the step takes its share: use one sampler "
                "seed everywhere, and do not divide the data by rank."
            )


def _clear_errors() -> None:
    """An operator's error sticks to the arrays that it wrote, until a wait has raised it."""
    with contextlib.suppress(mx.MXNetError):
        mx.nd.waitall()
