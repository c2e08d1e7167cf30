"""One update on a whole batch: cutting it, and handing the micro-batches to an Updater."""

import functools
import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mxnet as mx
from mxnet import autograd

from gluon_mp.base import mxnet_private
from gluon_mp.core import checkpoint, rows
from gluon_mp.core.clipping import warn_of_overflow
from gluon_mp.core.probe import check_cut
from gluon_mp.core.refusals import check_array_mode, check_one_batch, warn_of_batch_norm
from gluon_mp.core.sharding import Batch, check_counts, cut_update
from gluon_mp.core.terms import Terms
from gluon_mp.core.update import StepResult, Updater
from gluon_mp.replicas.random_numbers import draw_seed, seed_mxnet

_LOSS, _AFTERWARDS = -1, -2  # Streams of random numbers, beside those of the micro-batches.


class TrainStep:
    """Makes the update that one device would, on all contexts of an initialized `net`.

    `loss_fn(*shard)` returns `(losses, mask)`, unreduced and of one shape, or a dict of such pairs
    for a sum of means. Each context works through its rows in `accumulate` micro-batches. With a
    `seed`, every update reseeds MXNet, so that dropout repeats after `load`. With `shards` too, the
    cut and its random numbers are the same on any devices, and on CPUs so is the order in which
    gradients are added. `loss_scale` is the first value of a dynamic scale for AMP.

    For a loss over the whole update, such as in-batch negatives, `forward(*shard)` gives arrays
    with a row each, and `loss_fn` gets those of all rows. Any other loss must not depend on the
    cut, which `check` tries on a few rows.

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
        forward: Callable[..., Any] | None = None,
        check: bool = True,
    ) -> None:
        check_counts(accumulate=accumulate, shards=shards)
        norms = mxnet_private.batch_norms(net)
        updater = self._updater = Updater(
            net,
            optimizer,
            max_norm=max_norm,
            kvstore=kvstore,
            seed=seed,
            loss_scale=loss_scale,
            allow_unused=allow_unused,
            threads=bool(getattr(forward or loss_fn, "thread_safe", False)),
            averaged=norms if shards else (),
            in_order=shards is not None,
        )
        self.trainer = updater.trainer
        if norms and not shards and len(updater.contexts) * updater.workers.size * accumulate > 1:
            warn_of_batch_norm(norms[0].name)
        self._loss_fn, self._forward, self._accumulate = loss_fn, forward, accumulate
        self._axis, self._shards = batch_axis, shards
        self._is_checked = not check or shards is not None or forward is not None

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
    def term_means(self) -> dict[str, tuple[float, float]]:
        """Each term's mean and count in the last update."""
        return self._updater.term_means

    def step(self, *arrays: Any) -> StepResult:
        """Train on one whole update. In a job of several processes, each passes all its rows."""
        updater, batch = self._updater, Batch(arrays, self._axis)
        own = self._cut(batch)
        self._check_cut(batch, list(own.values()))
        seed = self._seed_of_update()
        result = updater.apply(
            [functools.partial(self._run, batch, seed, *numbered) for numbered in own.items()],
            counts=self._counts(arrays),
            update_loss=functools.partial(self._update_loss, seed) if self._forward else None,
            fingerprint=batch.fingerprint() if updater.workers.size > 1 else 0,
        )
        if seed:  # What the program draws next must not depend on how much the passes drew.
            seed_mxnet(*seed, _AFTERWARDS)
        if not math.isfinite(result.grad_norm):
            warn_of_overflow(result.grad_norm)
        return result

    __call__ = step

    def map(self, fn: Callable[..., Any], *arrays: Any) -> Any:
        """`fn(*shard)` for all rows in order, in predict mode, as NumPy arrays on every process.

        `fn` returns an array, or a tuple or dict of arrays, each with its rows on axis 0.
        """
        batch, workers = Batch(arrays, self._axis), self._updater.workers
        contexts = self._updater.contexts
        parts: list[rows.Flat] = []
        if not batch.count_rows():
            raise ValueError("The batch has no rows, so its results have no shape.")
        if workers.size > 1:
            check_one_batch(workers.gather(batch.fingerprint()))
        for at, own in enumerate(self._cut(batch).values()):
            if at >= len(contexts):  # This waits for the context's last micro-batch.
                parts[at - len(contexts)] = rows.on_host(parts[at - len(contexts)])
            with autograd.pause(train_mode=False):
                results = fn(*batch.on(contexts[at % len(contexts)], own))
            parts.append(rows.flatten(results, own.stop - own.start, "The function"))
        return rows.unflatten(rows.join(parts, workers)[0])

    def save(self, path: str | os.PathLike[str], extra: Any = None) -> None:
        """Write the weights, the optimizer's state and `extra` to one file, atomically."""
        checkpoint.write(path, *self._updater.capture(), extra)

    def load(self, path: str | os.PathLike[str]) -> Any:
        """Restore what `save` wrote, on whatever contexts this step has. Returns its `extra`."""
        tensors, record, extra = checkpoint.read(path)
        self._updater.restore(tensors, record)
        return extra

    def _cut(self, batch: Batch) -> dict[int, slice]:
        check_array_mode()
        updater = self._updater
        count = len(updater.contexts) * self._accumulate
        return cut_update(
            batch.count_rows(), updater.workers, count, self._shards, updater.in_order
        )

    def _check_cut(self, batch: Batch, own: list[slice]) -> None:
        """At the first update that is really cut, and of which this process has two rows."""
        if self._is_checked or not own:
            return
        places = range(own[0].start, own[-1].stop)
        if len(places) > 1 and (len(own) > 1 or len(places) < batch.count_rows()):
            check_cut(self._loss_fn, batch, places, self._updater.contexts[0])
            self._is_checked = True

    def _seed_of_update(self) -> tuple[int, ...]:
        """With `forward` there must be one, as both passes need the same dropout."""
        if self._updater.seed is not None:
            return self._updater.seed, self.updates
        return (draw_seed(),) if self._forward else ()

    def _counts(self, arrays: Sequence[Any]) -> Mapping[str, float] | None:
        count = getattr(self._loss_fn, "counts", None)
        if not callable(count) or self._forward:
            return None
        counts = count(*arrays)  # Of the whole batch, so one worker speaks for all.
        return counts if self._updater.workers.rank == 0 else dict.fromkeys(counts, 0)

    def _run(
        self, batch: Batch, seed: tuple[int, ...], number: int, own: slice, context: mx.Context
    ) -> Any:
        if seed and (self._shards or self._forward):
            seed_mxnet(*seed, number if self._shards else own.start, context=context)
        with autograd.pause():
            shard = batch.on(context, own)
        if self._forward:
            return rows.flatten(self._forward(*shard), own.stop - own.start, "forward")
        returned = self._loss_fn(*shard)
        is_held = isinstance(returned, Mapping) and not hasattr(self._loss_fn, "counts")
        if is_held and self._accumulate > 1:
            warnings.warn(
                "The terms' weights are known only after the last micro-batch, so accumulate saves "
                "no memory. Set loss_fn.counts to a function from the batch to {name: count}.",
                stacklevel=1,
            )
        return returned

    def _update_loss(self, seed: tuple[int, ...], outputs: rows.Flat) -> Terms:
        seed_mxnet(*seed, _LOSS)  # Every process computes it, and all must agree.
        results = rows.unflatten(outputs)
        return self._loss_fn(*results) if isinstance(results, tuple) else self._loss_fn(results)
