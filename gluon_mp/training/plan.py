"""The updates of a run, and the statement of them with which it starts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.cluster.job import Job
from gluon_mp.core.sampler import BucketSampler
from gluon_mp.training.flags import RunFlags, UpdateFlags


class Cursor(NamedTuple):
    """The place in the data. A checkpoint holds it, and it fits any devices."""

    epoch: int = 0
    batch: int = 0  # The next one. After an epoch's last, the epoch changes only when it must.


class Plan:
    def __init__(
        self,
        lengths: np.ndarray,
        update: UpdateFlags,
        run: RunFlags,
        mix: Sequence[tuple[int, int]] = (),
    ) -> None:
        """`mix` has each source's rows, and how many of them an epoch takes, in the rows' order."""
        self._lengths, self._update, self._mix = lengths, update, mix
        self._sampler = self._new_sampler(lengths)
        self._epoch, self._batches = 0, self._draw(0)
        # Epochs are equally long, but that rolled-over rows add up to a batch now and then.
        rolls = update.last_batch == "rollover" and update.rows and not update.tokens
        gained, needed = (len(lengths), update.rows or 1) if rolls else (len(self._batches), 1)
        if run.max_updates is None:
            self.epochs, self.updates = run.epochs, run.epochs * gained // needed
        else:
            self.epochs, self.updates = -(-run.max_updates * needed // gained), run.max_updates

    def batches(self, epoch: int) -> list[np.ndarray]:
        if epoch != self._epoch:
            self._epoch, self._batches = epoch, self._draw(epoch)
        return self._batches

    def ends_epoch(self, cursor: Cursor) -> bool:
        return cursor.batch == len(self.batches(cursor.epoch))

    def next(self, cursor: Cursor) -> tuple[np.ndarray, Cursor]:
        """The rows of the next update, and the cursor after it."""
        epoch, batch = (cursor.epoch + 1, 0) if self.ends_epoch(cursor) else cursor
        return self.batches(epoch)[batch], Cursor(epoch, batch + 1)

    def describe(self, job: Job, per_device: int, pads_rows: bool) -> list[str]:
        batches = self.batches(0)
        some = [self._lengths[rows] for rows in batches[:2000]]
        padded = sum(int(lengths.max(axis=0).sum()) * len(lengths) for lengths in some)
        padding = 1 - sum(int(lengths.sum()) for lengths in some) / padded
        padded_share = f"; padding: {padding:.1%}" if pads_rows else ""
        devices = job.count_devices()
        rows = max(map(len, batches))
        parts = f", in {per_device} micro-batches" if per_device > 1 else ""
        lines = [
            f"Kernels: {job.kernels.name}",
            f"Devices: {job.describe()}",
            f"Rows per update: up to {rows:,}; per device: {-(-rows // devices):,}{parts}",
            f"Training rows: {len(self._lengths):,}; updates per epoch: {len(batches):,}; "
            f"updates in all: {self.updates:,}{padded_share}",
        ]
        if self._mix:
            shares = (f"{n:,} (it has {size:,})" for size, n in self._mix)
            lines.append(f"Rows per epoch from each --train: {', '.join(shares)}")
        if self._sampler.discarded:
            lines.append(f"Left out of each epoch: {self._sampler.discarded} rows (last_batch)")
        return lines

    def _draw(self, epoch: int) -> list[np.ndarray]:
        if not self._mix:
            return self._sampler.arrays(epoch)
        rows = mixed_rows(self._mix, self._update.seed, epoch)
        return [rows[batch] for batch in self._new_sampler(self._lengths[rows]).arrays(epoch)]

    def _new_sampler(self, lengths: np.ndarray) -> BucketSampler:
        update = self._update
        settings: Any = {"max_tokens": update.tokens, "last_batch": update.last_batch}
        try:
            return BucketSampler(lengths, update.rows, seed=update.seed, **settings)
        except ValueError as error:
            raise UserError(str(error)) from error


def shares(sizes: Sequence[int], weights: Sequence[float], once: bool) -> list[tuple[int, int]]:
    """The `mix` of an epoch that is as long as without weights, or reads no source but `once`."""
    if not weights:
        return []
    if not all(sizes):
        raise UserError(f"--train number {np.argmin(sizes) + 1} has no row left to train on.")
    parts = np.array(weights) / np.sum(weights)
    total = min(sizes / parts) if once else sum(sizes)
    return list(zip(sizes, np.diff(np.round(parts.cumsum() * total), prepend=0).astype(int)))


def mixed_rows(mix: Sequence[tuple[int, int]], seed: int, epoch: int) -> np.ndarray:
    """Each source goes on where it was in the last epoch, so all its rows come equally often."""
    parts, first = [], 0
    for source, (size, count) in enumerate(mix):
        order = np.random.default_rng([seed, source]).permutation(size)
        parts.append(first + order[(epoch * count + np.arange(count)) % size])
        first += size
    return np.concatenate(parts)
