"""The updates of a run, and the statement of them with which it starts."""

from typing import NamedTuple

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
    def __init__(self, lengths: np.ndarray, update: UpdateFlags, run: RunFlags) -> None:
        self._lengths, self._update = lengths, update
        try:
            self._sampler = BucketSampler(
                lengths,
                update.rows,
                max_tokens=update.tokens,
                last_batch=update.last_batch,
                seed=update.seed,
            )
        except ValueError as error:
            raise UserError(str(error)) from error
        self._epoch, self._batches = 0, self._sampler.arrays(0)
        # Epochs are equally long, but that rolled-over rows add up to a batch now and then.
        rolls = update.last_batch == "rollover" and update.rows and not update.tokens
        gained, needed = (len(lengths), update.rows or 1) if rolls else (len(self._batches), 1)
        if run.max_updates is None:
            self.epochs, self.updates = run.epochs, run.epochs * gained // needed
        else:
            self.epochs, self.updates = -(-run.max_updates * needed // gained), run.max_updates

    def batches(self, epoch: int) -> list[np.ndarray]:
        if epoch != self._epoch:
            self._epoch, self._batches = epoch, self._sampler.arrays(epoch)
        return self._batches

    def ends_epoch(self, cursor: Cursor) -> bool:
        return cursor.batch == len(self.batches(cursor.epoch))

    def next(self, cursor: Cursor) -> tuple[np.ndarray, Cursor]:
        """The rows of the next update, and the cursor after it."""
        epoch, batch = (cursor.epoch + 1, 0) if self.ends_epoch(cursor) else cursor
        return self.batches(epoch)[batch], Cursor(epoch, batch + 1)

    def describe(self, job: Job, per_device: int) -> list[str]:
        batches = self.batches(0)
        some = [self._lengths[rows] for rows in batches[:2000]]
        padded = sum(int(lengths.max(axis=0).sum()) * len(lengths) for lengths in some)
        padding = 1 - sum(int(lengths.sum()) for lengths in some) / padded
        devices = job.count_devices()
        rows = max(map(len, batches))
        pieces = f", in {per_device} pieces" if per_device > 1 else ""
        lines = [
            f"Kernels: {job.kernels.name}",
            f"Devices: {job.describe()}",
            f"Rows per update: up to {rows:,}; per device: {-(-rows // devices):,}{pieces}",
            f"Training rows: {len(self._lengths):,}; updates per epoch: {len(batches):,}; "
            f"updates in all: {self.updates:,}; padding: {padding:.1%}",
        ]
        if self._sampler.discarded:
            lines.append(f"Left out of each epoch: {self._sampler.discarded} rows (last_batch)")
        return lines
