"""One update on a whole batch: cutting it, and handing the shards to an Updater."""

import collections
import functools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import mxnet as mx

from gluon_mp.base import mxnet_private
from gluon_mp.base.slices import branches, even_slices
from gluon_mp.base.storage import read_tensors, write_tensors
from gluon_mp.core import loss_slips, step_state
from gluon_mp.core.clipping import warn_if_not_finite
from gluon_mp.core.initialization import seed_mxnet
from gluon_mp.core.refusals import check_array_mode, check_joins_launched_job, warn_of_batch_norm
from gluon_mp.core.sharding import Batch, check_pieces, cut
from gluon_mp.core.terms import Term, Terms, pairs_of
from gluon_mp.core.update import StepResult, Updater


class TrainStep:
    """Makes the update that one device would, on all contexts of an initialized `net`.

    `loss_fn(*shard)` returns `(losses, mask)`, unreduced and of one shape, or a dict of such pairs
    for a sum of means. Each context works through its rows in `accumulate` pieces. With a `seed`,
    every update reseeds MXNet, so that dropout repeats after `load`. With `shards` too, the cut
    and its random numbers are the same on any devices, and on CPUs so is the order in which
    gradients are added. `loss_scale` is the first value of a dynamic scale for AMP.

    Two attributes of `loss_fn` are optional. `thread_safe = True` gives each context a thread.
    `counts(*batch)` returns each term's count in the whole batch, ahead of the forward passes.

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
        loss_fn: Callable[..., Terms],
        *,
        max_norm: float | None = None,
        accumulate: int = 1,
        kvstore: Any = "device",
        seed: int | None = None,
        loss_scale: float | None = None,
        batch_axis: Any = 0,
        shards: int | None = None,
        allow_unused: bool = False,
    ) -> None:
        check_pieces(accumulate=accumulate, shards=shards)
        norms = mxnet_private.batch_norms(net)
        updater = self._updater = Updater(
            net,
            optimizer,
            max_norm=max_norm,
            kvstore=kvstore,
            seed=seed,
            loss_scale=loss_scale,
            allow_unused=allow_unused,
            threads=bool(getattr(loss_fn, "thread_safe", False)),
            averaged=norms if shards else (),
            in_order=shards is not None,
        )
        check_joins_launched_job(updater.workers.size)
        self.trainer = updater.trainer
        self._loss_fn, self._accumulate = loss_fn, accumulate
        self._axis, self._shards = batch_axis, shards
        # By term, the shards that may still show that it is unreduced, or None once one has.
        self._unchecked: dict[str, set[int] | None] = {}
        if norms and not shards and len(updater.contexts) * updater.workers.size * accumulate > 1:
            warn_of_batch_norm(norms[0].name)

    @property
    def updates(self) -> int:
        """Skipped ones too, so it is also the place in the data."""
        return self._updater.updates

    @updates.setter
    def updates(self, count: int) -> None:
        self._updater.updates = count

    @property
    def loss_scale(self) -> float:
        return self._updater.loss_scale

    @property
    def term_means(self) -> dict[str, tuple[float, int]]:
        """Each term's mean and count in the last update."""
        return self._updater.term_means

    def step(self, *arrays: Any) -> StepResult:
        """Train on one whole update. In a job of several processes, each passes all its rows."""
        check_array_mode()
        batch, workers = Batch(arrays, self._axis), self._updater.workers
        rows = batch.count_rows()
        if self._shards is None:
            own = cut(workers.share(rows), len(self._updater.contexts) * self._accumulate)
            numbered = list(enumerate(own))
        else:
            numbered = list(enumerate(cut(slice(0, rows), self._shards)))
            deal = branches if self._updater.in_order else even_slices
            numbered = numbered[deal(len(numbered), workers.size)[workers.rank]]
        # A term with one loss in one shard, such as its only masked word, need not be a mean.
        several_rows = {number for number, own in numbered if own.stop - own.start > 1}
        shown = dict.fromkeys(name for name, left in self._unchecked.items() if left is None)
        self._unchecked = collections.defaultdict(several_rows.copy, shown)
        result = self._updater.apply(
            [functools.partial(self._forward, batch, *shard) for shard in numbered],
            counts=self._counts(arrays),
            fingerprint=batch.fingerprint() if workers.size > 1 else 0,
        )
        warn_if_not_finite(result.grad_norm)
        return result

    __call__ = step

    def save(self, path: str | os.PathLike[str], extra: Any = None) -> None:
        """Write the weights, the optimizer's state and any JSON value to one file, atomically."""
        tensors, record = self._updater.capture()
        record |= {"extra": extra, "positions": step_state.positions(self._updater.params)}
        write_tensors(Path(path), step_state.FORMAT, tensors, record)

    def load(self, path: str | os.PathLike[str]) -> Any:
        """Restore what `save` wrote, on whatever contexts this step has. Returns its `extra`."""
        tensors, record = read_tensors(Path(path), step_state.FORMAT)
        self._updater.restore(tensors, record)
        if record["seed"] is not None:
            self._updater.seed = record["seed"]
        return record["extra"]

    def _counts(self, arrays: Sequence[Any]) -> Mapping[str, int] | None:
        count = getattr(self._loss_fn, "counts", None)
        if not callable(count):
            return None
        counts = count(*arrays)  # Of the whole batch, so one worker speaks for all.
        return counts if self._updater.workers.rank == 0 else dict.fromkeys(counts, 0)

    def _forward(self, batch: Batch, number: int, rows: slice, context: mx.Context) -> Terms:
        if self._shards is not None and self._updater.seed is not None:
            seed_mxnet(self._updater.seed, self.updates, number, context=context)
        with mx.autograd.pause():
            shard = batch.on(context, rows)
        returned = self._loss_fn(*shard)
        self._check(returned, number, rows.stop - rows.start)
        if self.updates < loss_slips.WATCHED_UPDATES:
            sizes = rows.stop - rows.start, batch.count_rows(), self._accumulate
            for name, pair in pairs_of(returned).items():
                if divisor := loss_slips.find_divisor(name, pair[0], [shard, pair[1]]):
                    own = loss_slips.sizes_of(Term(*pair))
                    loss_slips.check_divisor(name, divisor, sizes + own)
        return returned

    def _check(self, returned: Terms, shard: int, rows: int) -> None:
        for name, (losses, _) in pairs_of(returned).items():
            if losses.size > 1:
                self._unchecked[name] = None
            if left := self._unchecked[name]:
                left.discard(shard)
            if rows > 1 and left == set():
                raise loss_slips.reduced(name, rows)
        is_held = isinstance(returned, Mapping) and not hasattr(self._loss_fn, "counts")
        if is_held and self._accumulate > 1:
            warnings.warn(
                "The terms' weights are known only after the last shard, so accumulate saves no "
                "memory. Set loss_fn.counts to a function from the batch to {name: count}.",
                stacklevel=1,
            )
