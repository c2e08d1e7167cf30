"""The gradient of the mean loss over all real tokens of an update, however it is cut."""

import math
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mxnet as mx
from mxnet import autograd, nd  # noqa: F401  The example uses `nd`.

from gluon_mp.base import mxnet_private
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import read_tensors, write_tensors
from gluon_mp.core import step_state
from gluon_mp.core.clipping import scale_gradients
from gluon_mp.core.gradient_slips import GradientSlips
from gluon_mp.core.loss_slips import LossSlips
from gluon_mp.core.reduction import Reduction
from gluon_mp.core.refusals import check_joins_launched_job, warn_of_batch_norm
from gluon_mp.core.terms import pairs_of


class LossRescaler:
    """Runs the backward passes of one update, and reduces them to the per-token mean gradient.

    Call `backward` for each shard, on any contexts, from any threads and any number of times, and
    then `allreduce_grads`. A context that got no shard adds zero and still updates. The losses are
    multiplied by `loss_scale` for the backward pass, and the gradients divided by it again.

    >>> net = mx.gluon.nn.Dense(1, in_units=1, use_bias=False, weight_initializer="ones")
    >>> net.initialize(ctx=[mx.cpu(0), mx.cpu(1)])
    >>> trainer = mx.gluon.Trainer(net.collect_params(), "sgd", update_on_kvstore=False)
    >>> rescaler = LossRescaler(trainer)
    >>> with autograd.record():
    ...     losses = net(nd.array([[1], [3], [100]]))
    >>> rescaler.backward(losses, mask=nd.array([[1], [1], [0]]))
    >>> rescaler.allreduce_grads()
    (2.0, 2)
    >>> trainer.update(1)
    """

    def __init__(self, trainer: mx.gluon.Trainer, *, loss_scale: float = 1.0) -> None:
        self.loss_scale = loss_scale
        self.term_means: dict[str, tuple[float, int]] = {}
        self._trainer = trainer
        self._reduction = Reduction(trainer)
        check_joins_launched_job(self._reduction.workers.size)
        if (scale := mxnet_private.gradient_scale(trainer)) != 1:
            raise ValueError(
                f"The optimizer has a rescale_grad of {scale:g}. Remove it: the rescaler divides "
                "the gradient by the update's real tokens, and by its loss_scale."
            )
        self._loss_slips = LossSlips()
        self._gradient_slips = GradientSlips(self._reduction.params)
        self._lock = threading.Lock()
        self._updates = 0
        self._watched = [p for p in self._reduction.params if p.name.endswith("running_mean")]
        self._statistics = self._read_statistics()
        self.reset()

    def reset(self) -> None:
        """Forget an update that will not be finished."""
        self._reduction.forget()
        self._begun = False
        self._gradient_slips.lost = None
        self._reduced_tokens: int | None = None  # Set until the Trainer has made the update.

    def expect(self, counts: Mapping[str, int]) -> None:
        """Begin an update whose terms have these counts in this process.

        Then `backward` need not keep the shards' graphs until `allreduce_grads`.
        """
        self._begin(counts)

    def backward(self, losses: Any, mask: Any = None) -> None:
        """Add one shard: its recorded, unreduced losses, and 1 or 0 for each, 1 where real.

        For a sum of several means, pass `{name: (losses, mask)}` alone.
        """
        returned = losses if isinstance(losses, Mapping) and mask is None else (losses, mask)
        context = next(iter(pairs_of(returned).values()))[0].context
        with self._lock:
            if not self._begun:
                self._begin()
            self._loss_slips.see(returned)
        # A pool of threads may take two shards of one context at once.
        shares_nodes = threading.current_thread() is not threading.main_thread() and any(
            param.grad_req == "null" for param in self._reduction.params
        )
        try:
            with self._gradient_slips.backward(context):
                self._reduction.add(returned, shares_nodes=shares_nodes)
        except mx.MXNetError as error:
            if "AGInfo" not in str(error):
                raise
            raise RuntimeError(
                "This shard's graph was not recorded, or a backward pass has cleared it. Compute "
                "the losses under autograd.record(), and remove any loss.backward(). The graphs of "
                "one context share their frozen parameters, so call backward on each shard before "
                "you record the next."
            ) from error

    def allreduce_grads(self) -> tuple[float, int]:
        """Leave the mean gradient on every context. Returns the mean loss and the token count."""
        pending = self._reduced_tokens
        bypassed = not self._begun and self._has_fresh_gradients()
        if not self._begun:
            self._begin()
        self._begun = False
        self._loss_slips.finish(self._reduction.workers.size)
        self._gradient_slips.before_reduction()
        totals = self._reduction.reduce()
        if pending and not totals.shards:
            raise RuntimeError(
                "allreduce_grads() was called twice for one update. Call it once, and then "
                "trainer.update(1), or reset() to skip the update."
            )
        if bypassed and not totals.shards:
            raise RuntimeError(
                "The rescaler got no shard of this update. Replace loss.backward() with "
                "rescaler.backward(losses, mask)."
            )
        if not mxnet_private.update_counts_agree(self._trainer):
            raise RuntimeError(
                "The optimizer has counted other steps on each context, so the replicas would "
                "drift apart. Trainer.load_states does that on other contexts than it saved on. "
                "Use this rescaler's save and load."
            )
        self._reduction.release(totals)
        for grads in self._reduction.gradients:
            scale_gradients(grads, 1 / totals.divisor)
        self._gradient_slips.after_reduction()
        self._check_statistics(was_cut=totals.shards > 1)
        self.term_means, self._reduced_tokens = totals.means, totals.tokens
        self._updates += 1
        return totals.loss, totals.tokens

    def save(self, path: str | os.PathLike[str], extra: Any = None) -> None:
        """Write the weights, the optimizer's state and any JSON value to one file, atomically."""
        scale = None if self.loss_scale == 1 else step_state.LossScale(self.loss_scale)
        progress = step_state.Progress(self._updates, None, scale)
        params = step_state.names_by_position(self._reduction.params)
        tensors, record = step_state.capture(self._trainer, params, progress)
        record |= {"extra": extra, "by_position": True}
        write_tensors(Path(path), step_state.FORMAT, tensors, record)

    def load(self, path: str | os.PathLike[str]) -> Any:
        """Restore what `save` wrote, on whatever contexts the Trainer has. Returns its `extra`."""
        tensors, record = read_tensors(Path(path), step_state.FORMAT)
        params = step_state.names_by_position(self._reduction.params)
        if not record.get("by_position"):
            if "positions" not in record:
                raise UserError(
                    f"{path} names its weights by their place in a block, which a Trainer does not "
                    "know. Load it with a TrainStep, and save it again."
                )
            params = {record["positions"].get(name, name): params[name] for name in params}
        progress = step_state.restore(self._trainer, params, tensors, record)
        self._updates = progress.updates
        if progress.loss_scale:
            self.loss_scale = progress.loss_scale.value
        self._statistics = self._read_statistics()
        self.reset()
        return record["extra"]

    def _begin(self, counts: Mapping[str, int] | None = None) -> None:
        if self._reduced_tokens and all(math.isfinite(m) for m, _ in self.term_means.values()):
            self._gradient_slips.discard(self._reduction.gradients[0])
        self._reduction.begin(self.loss_scale, counts)
        self._loss_slips.forget()
        self._gradient_slips.begin()
        self._begun, self._reduced_tokens = True, None
        # Each time, because a Trainer may have several rescalers that take turns.
        if len(self._reduction.contexts) * self._reduction.workers.size > 1:
            mxnet_private.reduce_only_if(self._trainer, self._trainer_may_reduce)
        mxnet_private.before_update(self._trainer, self._check_update)
        mxnet_private.after_update(self._trainer, self.reset)

    def _has_fresh_gradients(self) -> bool:
        trained = [param for param in self._reduction.params if param.grad_req != "null"]
        weights = dict(enumerate(weight for param in trained for weight in param.list_data()))
        return len(mxnet_private.stale(weights)) < len(weights)

    def _check_update(self, batch_size: float) -> None:
        if not self._trainer_may_reduce():  # So the gradients are this rescaler's.
            if batch_size != 1:
                raise RuntimeError(
                    f"The Trainer would divide by {batch_size:g}, and the gradient is already the "
                    "mean over the update's real tokens. Call trainer.update(1)."
                )
            self._gradient_slips.before_update(self._reduction.gradients[0])

    def _trainer_may_reduce(self) -> bool:
        """A second sum would multiply the update by the number of devices."""
        if self._begun:
            raise RuntimeError(
                "The rescaler reduces these gradients. Replace the Trainer's allreduce_grads() or "
                "step() with rescaler.allreduce_grads(), and then call trainer.update(1)."
            )
        return self._reduced_tokens is None

    def _read_statistics(self) -> list[bytes]:
        return [param.list_data()[0].asnumpy().tobytes() for param in self._watched]

    def _check_statistics(self, was_cut: bool) -> None:
        """A Trainer knows no blocks, but a BatchNorm that reads its batch moves its mean."""
        before, self._statistics = self._statistics, self._read_statistics()
        moved = [
            p.name for p, old, new in zip(self._watched, before, self._statistics) if old != new
        ]
        if moved and was_cut:
            self._watched = []
            warn_of_batch_norm(moved[0])
