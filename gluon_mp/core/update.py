"""The one update of TrainStep and of every command, in the calls that a user's loop makes."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np
from mxnet import autograd

from gluon_mp.base import mxnet_private
from gluon_mp.base.errors import RunStopped
from gluon_mp.base.storage import Tensors
from gluon_mp.comm.kvstores import create_store, workers_behind
from gluon_mp.core import checkpoint
from gluon_mp.core.checkpoint import LEAST_SCALE, LossScale
from gluon_mp.core.clipping import check_max_norm, clip_grad_global_norm
from gluon_mp.core.gradient_cache import GradientCache, UpdateLoss
from gluon_mp.core.refusals import check_initialized, check_one_batch, check_optimizer
from gluon_mp.core.rescaler import LossRescaler, Tuning
from gluon_mp.ops.kernels import Kernels
from gluon_mp.replicas.devices import Devices, clear_errors
from gluon_mp.replicas.gradients import Order
from gluon_mp.replicas.lanes import Lanes
from gluon_mp.replicas.running_statistics import RunningStatistics

MicroBatch = Callable[[mx.Context], Any]  # Its forward pass on that device.


class StepResult(NamedTuple):
    loss: float  # The mean over the update's real tokens, or the sum of the terms' means.
    count: float  # type: ignore[assignment]  # The sum of the masks, on all devices.
    grad_norm: float  # Of the mean gradient, before clipping.
    applied: bool  # False if the gradient was not finite, or there were no tokens.


class Updater:
    """Most arguments are TrainStep's.

    `averaged` are BatchNorm layers whose running statistics move by the mean over the
    micro-batches. `in_order` adds gradients in the fixed tree on CPUs, which `lanes` need.
    `kernels` says that the model is one of ours, and `after_backward` ends its backward pass.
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
        averaged: Sequence[mx.gluon.Block] = (),
        in_order: bool = False,
        lanes: Lanes | None = None,
        kernels: Kernels | None = None,
        after_backward: Callable[[mx.Context], None] | None = None,
        keeps_graphs: bool = False,
    ) -> None:
        self.params = mxnet_private.named_parameters(net)
        params = list(self.params.values())
        check_initialized(params)
        check_optimizer(optimizer, params)
        self._max_norm = math.inf if max_norm is None else max_norm
        check_max_norm(self._max_norm)
        self.contexts: list[mx.Context] = params[0].list_ctx()
        store = create_store(kvstore, self.contexts) if isinstance(kvstore, str) else kvstore
        self.workers = workers_behind(store)
        self.trainer = mx.gluon.Trainer(params, optimizer, kvstore=store, update_on_kvstore=False)
        on_gpus = self.contexts[0].device_type == "gpu"
        self.in_order = in_order and not any(self.workers.gather(on_gpus))
        twins = [list(lane.values()) for lane in (lanes or {}).values()]
        order = Order(bool(kernels and kernels.exact), twins) if self.in_order else None
        self._statistics = RunningStatistics(averaged)
        tuning = Tuning(order, after_backward or self._statistics.collect, kernels, True)
        self.rescaler = _TunedRescaler(self.trainer, tuning, allow_unused)
        gradients = self.rescaler.gradients
        gradients.warns_of_overflow = False
        # In float16 the mean gradient itself may underflow.
        has_half = any(np.dtype(param.dtype) == np.float16 for param in params)
        gradients.defers_scaling = bool(kernels) or has_half
        devices = list(lanes or self.contexts)
        self._devices = Devices(devices, self.workers.rank, threads or bool(lanes), self.in_order)
        self._cache = GradientCache(net, self.rescaler, self._devices, keeps_graphs, not kernels)
        self._scale = None if loss_scale is None else LossScale(loss_scale)
        self.seed = seed
        self.updates = 0  # Skipped ones too, so it is also the place in the data.
        self.stop_requested = False  # By any worker, in the last `apply`.

    def apply(
        self,
        micro_batches: Sequence[MicroBatch],
        *,
        counts: Mapping[str, float] | None = None,
        update_loss: UpdateLoss | None = None,
        wants_stop: bool = False,
        fingerprint: int = 0,
    ) -> StepResult:
        """Make one update, of which `micro_batches` are this worker's part.

        They return their loss terms, or else the outputs that `update_loss` takes. `counts` are
        this worker's for each term. All workers must give one `fingerprint`. After an exception
        the weights are as they were, and `apply` works again.
        """
        rescaler, scale = self.rescaler, self.loss_scale

        def learn(device: mx.Context, micro_batch: MicroBatch) -> None:
            with autograd.record():
                terms = micro_batch(device)
            self._statistics.collect(device)
            rescaler.backward(terms)

        while True:
            with self._attempt(len(micro_batches), scale, [bool(wants_stop), fingerprint]):
                passes = self._losses_of(micro_batches, counts, update_loss)
                self._devices.run(learn, passes, rescaler.gradients.wait_for)
                loss, count = rescaler.allreduce_grads()
                norm = clip_grad_global_norm(self.params, self._max_norm)
            overflowed = math.isfinite(loss) and not math.isfinite(norm)
            if not (self._scale and overflowed and scale > LEAST_SCALE):
                break
            scale = max(scale / 2, LEAST_SCALE)  # And again, so that no rows are lost.
        if applied := bool(count) and math.isfinite(norm):
            self.trainer.update(1)
            self._statistics.keep_mean(self.workers, rescaler.totals.passes)
            if self._scale:
                self._scale.record_success(scale)
        self.updates += 1
        return StepResult(loss, count, norm, applied)

    @property
    def loss_scale(self) -> float:
        return self._scale.value if self._scale else 1.0

    @property
    def term_means(self) -> dict[str, tuple[float, float]]:
        return self.rescaler.term_means

    def capture(self) -> checkpoint.Content:
        progress = checkpoint.Progress(self.updates, self.seed, self._scale)
        return self.rescaler.capture(progress, self.params)

    def restore(self, tensors: Tensors, record: dict[str, Any]) -> None:
        progress = self.rescaler.restore(tensors, record, self.params)
        self.updates = progress.updates
        if progress.seed is not None:
            self.seed = progress.seed
        if self._scale and progress.loss_scale:
            self._scale = progress.loss_scale

    def _losses_of(
        self,
        micro_batches: Sequence[MicroBatch],
        counts: Mapping[str, float] | None,
        update_loss: UpdateLoss | None,
    ) -> Sequence[MicroBatch]:
        """Micro-batches that give `rescaler.backward` its argument, which may then run at once."""
        if update_loss:
            micro_batches, counts = self._cache.first_pass(micro_batches, update_loss)
        if counts is not None:
            self.rescaler.expect(counts)
        return micro_batches

    @contextlib.contextmanager
    def _attempt(self, micro_batches: int, scale: float, note: list[Any]) -> Iterator[None]:
        rescaler = self.rescaler
        rescaler.reset()
        rescaler.loss_scale, rescaler.note = scale, note
        self._devices.seed = None if self.seed is None else (self.seed, self.updates)
        try:
            rescaler.gradients.plan(self._devices.count_passes(micro_batches))
            self._statistics.begin()
            yield
            stops, fingerprints = zip(*rescaler.totals.notes)
            check_one_batch(fingerprints)
            self.stop_requested = any(stops)
        except RunStopped:
            raise
        except Exception:
            rescaler.reset()
            clear_errors()
            raise


class _TunedRescaler(LossRescaler):
    def __init__(self, trainer: mx.gluon.Trainer, tuning: Tuning, allow_unused: bool) -> None:
        self._tuning = tuning
        super().__init__(trainer, allow_unused=allow_unused)
