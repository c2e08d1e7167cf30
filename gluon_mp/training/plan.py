"""The updates of a run, and the statement of them with which it starts."""

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.cluster.job import Job
from gluon_mp.core.sampler import BucketSampler
from gluon_mp.training.flags import RunFlags, UpdateFlags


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
        self.epochs = self.updates = 0
        while (
            self.epochs < run.epochs if run.max_updates is None else self.updates < run.max_updates
        ):
            self.updates += self._sampler.count(self.epochs)
            self.epochs += 1
        if run.max_updates is not None:
            self.updates = run.max_updates

    def batches(self, epoch: int) -> list[np.ndarray]:
        return self._sampler.arrays(epoch)

    def describe(self, job: Job) -> list[str]:
        batches = self.batches(0)
        some = [self._lengths[rows] for rows in batches[:2000]]
        padded = sum(int(lengths.max(axis=0).sum()) * len(lengths) for lengths in some)
        padding = 1 - sum(int(lengths.sum()) for lengths in some) / padded
        devices = int(job.workers.total([len(job.contexts)])[0])
        rows = max(map(len, batches))
        pieces = f", in {self._update.accumulate} pieces" if self._update.accumulate > 1 else ""
        lines = [
            f"Devices: {job.describe()}",
            f"Rows per update: up to {rows:,}; per device: {-(-rows // devices):,}{pieces}",
            f"Training rows: {len(self._lengths):,}; updates per epoch: {len(batches):,}; "
            f"updates in all: {self.updates:,}; padding: {padding:.1%}",
        ]
        if self._sampler.discarded:
            lines.append(f"Left out of each epoch: {self._sampler.discarded} rows (last_batch)")
        return lines
