"""One update: the primitives in their fixed order."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import mxnet as mx
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private
from gluon_mp.base.storage import read_tensors, write_tensors
from gluon_mp.comm.kvstores import create_store, workers_behind
from gluon_mp.core import step_state
from gluon_mp.core.clipping import check_max_norm, global_norm
from gluon_mp.core.initialization import seed_mxnet
from gluon_mp.core.loss_scale import LossScale
from gluon_mp.core.rescaler import LossRescaler
from gluon_mp.core.sharding import count_rows, shards_of


class StepResult(NamedTuple):
    loss: float  # The mean over the update's real tokens.
    count: int  # type: ignore[assignment]  # Those tokens, on all devices.
    grad_norm: float  # Of the mean gradient, before clipping.
    applied: bool  # False if the gradient was not finite, or there were no tokens.


class TrainStep:
    """Makes the update that one device would, on all contexts of an initialized `net`.

    `loss_fn(*shard)` returns `(losses, mask)`, unreduced and of one shape. Each context works
    through its rows in `accumulate` pieces. With a `seed`, every update reseeds MXNet, so that
    dropout repeats after `load`. `loss_scale` is the first value of a dynamic scale for AMP.

    >>> import numpy as np
    >>> net = mx.gluon.nn.Dense(1, in_units=1, use_bias=False, weight_initializer="zeros")
    >>> net.initialize(ctx=[mx.cpu(i) for i in range(4)])
    >>> def loss_fn(x, y):
    ...     return (net(x) - y) ** 2, mx.nd.ones_like(y)
    >>> step = TrainStep(net, mx.optimizer.SGD(learning_rate=0.1), loss_fn, max_norm=1.0)
    >>> step(np.ones((3, 1), "float32"), np.full((3, 1), 2, "float32"))
    StepResult(loss=4.0, count=3, grad_norm=4.0, applied=True)
    """

    def __init__(
        self,
        net: mx.gluon.Block,
        optimizer: mx.optimizer.Optimizer,
        loss_fn: Callable[..., tuple[NDArray, Any]],
        *,
        max_norm: float | None = None,
        accumulate: int = 1,
        kvstore: Any = "device",
        seed: int | None = None,
        loss_scale: float | None = None,
    ) -> None:
        self._params = mxnet_private.named_parameters(net)
        params = list(self._params.values())
        if not params or not all(map(mxnet_private.has_values, params)):
            raise ValueError("Call gluon_mp.initialize(net, contexts, sample=...) first.")
        if max_norm is not None:
            check_max_norm(max_norm)
        self._contexts = params[0].list_ctx()
        if isinstance(kvstore, str):
            kvstore = create_store(kvstore, self._contexts)
        self.trainer = mx.gluon.Trainer(params, optimizer, kvstore=kvstore, update_on_kvstore=False)
        self._rescaler = LossRescaler(self.trainer)
        self._workers = workers_behind(kvstore)
        self._loss_fn, self._max_norm, self._accumulate = loss_fn, max_norm, accumulate
        self._seed = seed
        self._scale = None if loss_scale is None else LossScale(loss_scale)
        self.updates = 0  # Skipped ones too, so it is also the place in the data.

    @property
    def loss_scale(self) -> float:
        return self._scale.value if self._scale else 1.0

    def step(self, *arrays: Any) -> StepResult:
        """Train on one whole update. In a job of several processes, each passes all its rows."""
        share = self._workers.share(count_rows(arrays))
        return self._step_on_share([array[share] for array in arrays] if _any(share) else [])

    __call__ = step

    def _step_on_share(self, arrays: Sequence[Any]) -> StepResult:
        if self._seed is not None:
            seed_mxnet(self._seed, self.updates, self._workers.rank)
        self._rescaler.reset()
        self._rescaler.loss_scale = self.loss_scale
        for shard in shards_of(arrays, self._contexts, self._accumulate) if arrays else []:
            with mx.autograd.record():
                returned = self._loss_fn(*shard)
            self._rescaler.backward(*_unreduced(returned, rows=len(shard[0])))

        with self._workers.waiting():
            loss, count = self._rescaler._allreduce_sums()
            grads = [p.list_grad()[0] for p in self._params.values() if p.grad_req != "null"]
            divisor = max(count, 1) * self.loss_scale
            norm = global_norm(grads) / divisor
            # Rank 0's, because machines with other processors may round it differently.
            norm = float(self._workers.total([norm if self._workers.rank == 0 else 0])[0])

        applied = count > 0 and math.isfinite(norm)
        if applied:
            if self._max_norm is not None and norm > self._max_norm:
                divisor *= norm / self._max_norm
            self.trainer.update(divisor)  # One pass over the gradients rescales, clips and updates.
        if self._scale:
            self._scale.record(math.isfinite(norm))
        self.updates += 1
        return StepResult(loss, count, norm, applied)

    def save(self, path: str | os.PathLike[str], extra: Any = None) -> None:
        """Write the weights, the optimizer's state and any JSON value to one file, atomically."""
        tensors, record = step_state.capture(self)
        write_tensors(Path(path), step_state.FORMAT, tensors, {**record, "extra": extra})

    def load(self, path: str | os.PathLike[str]) -> Any:
        """Restore what `save` wrote, on whatever contexts this step has. Returns its `extra`."""
        tensors, record = read_tensors(Path(path), step_state.FORMAT)
        step_state.restore(self, tensors, record)
        return record["extra"]


def _any(rows: slice) -> bool:
    return rows.stop > rows.start


def _unreduced(returned: Any, rows: int) -> tuple[NDArray, Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise ValueError("loss_fn must return (losses, mask), unreduced and of one shape.")
    losses, mask = returned
    if losses.size == 1 and rows > 1:
        raise ValueError(
            f"loss_fn returned one loss for {rows} rows. Return the losses unreduced, not summed "
            "or averaged: a mean of means depends on how the batch is cut."
        )
    return losses, mask
