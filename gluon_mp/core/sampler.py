"""Batches of rows of similar length."""

from collections.abc import Iterator
from typing import Any

import numpy as np

LAST_BATCH = ("keep", "discard", "rollover")


class BucketSampler:
    """Batches of similar length, which depend only on the seed and the epoch's number.

    `lengths` has one length, or one (source, target) pair, for each row. A batch has
    `batch_size` rows, or as many as keep rows x longest length within `max_tokens` on each side;
    given both, both are limits. Sizes are multiples of `multiple_of`.

    The rows that do not fill a batch (with `max_tokens`: a multiple of `multiple_of`) are a short
    last batch with `last_batch="keep"`, are left out with `"discard"`, and join the next epoch
    with `"rollover"`. They are other rows in each epoch, unless `shuffle` is off.

    Each `iter()` gives the next epoch; set `epoch` to choose which that is.

    >>> BucketSampler([9, 2, 8, 3, 20], batch_size=2, shuffle=False).batches(0)
    [[1, 3], [2, 0], [4]]
    """

    def __init__(
        self,
        lengths: Any,
        batch_size: int | None = None,
        *,
        max_tokens: int | None = None,
        last_batch: str = "keep",
        multiple_of: int = 1,
        shuffle: bool = True,
        seed: int = 0,
    ) -> None:
        sides = np.asarray(lengths if hasattr(lengths, "__len__") else list(lengths))
        if sides.ndim not in (1, 2) or not sides.size or sides.min() < 0:
            raise ValueError("lengths needs a length, or a pair of lengths, for one or more rows.")
        sides = sides.reshape(len(sides), -1).astype(np.int32, copy=False)
        if last_batch not in LAST_BATCH:
            raise ValueError(f"last_batch is one of {LAST_BATCH}, not {last_batch!r}.")
        if batch_size is None and max_tokens is None:
            raise ValueError("Give batch_size or max_tokens.")
        if any(size is not None and size < 1 for size in (batch_size, max_tokens, multiple_of)):
            raise ValueError("batch_size, max_tokens and multiple_of must be at least 1.")
        if batch_size is not None and batch_size % multiple_of:
            raise ValueError(f"batch_size {batch_size} is not a multiple of {multiple_of}.")
        self._widths = np.maximum.reduce([*sides.T, np.ones(len(sides), np.int32)])
        if max_tokens is not None and int(self._widths.max()) * multiple_of > max_tokens:
            raise ValueError(
                f"Row {self._widths.argmax()} has {self._widths.max()} tokens, so no batch of "
                f"{multiple_of} fits max_tokens={max_tokens}. Raise it, or leave long rows out."
            )
        self._unit = batch_size if batch_size and max_tokens is None else multiple_of
        if last_batch != "keep" and len(sides) < self._unit:
            raise ValueError(
                f"{len(sides)} rows do not fill a batch of {self._unit}, so with last_batch="
                f"{last_batch} an epoch has no batch. Use last_batch=keep or a smaller batch."
            )
        self._sort_keys = _sort_keys(self._widths, sides[:, 0] - sides[:, -1])
        self._batch_size, self._max_tokens = batch_size, max_tokens
        self._last_batch, self._shuffle, self._seed = last_batch, shuffle, seed
        self._running: int | None = None
        self.epoch = 0

    @property
    def discarded(self) -> int:
        """How many rows each epoch leaves out."""
        return len(self._widths) % self._unit if self._last_batch == "discard" else 0

    def batches(self, epoch: int) -> list[list[int]]:
        """The row numbers of each batch of an epoch."""
        return [batch.tolist() for batch in self.arrays(epoch)]

    def __iter__(self) -> Iterator[list[int]]:
        epoch = self._running = self.epoch
        self.epoch += 1
        try:
            yield from (batch.tolist() for batch in self.arrays(epoch))
        finally:
            self._running = None

    def __len__(self) -> int:
        """The batches in the epoch that is being iterated, or else in the next."""
        return self.count(self.epoch if self._running is None else self._running)

    def count(self, epoch: int) -> int:
        """`len(batches(epoch))`, without drawing them where that is possible. Not public."""
        if self._max_tokens is not None:
            return len(self.arrays(epoch))
        rows = len(self._widths)
        if self._last_batch == "keep":
            return -(-rows // self._unit)
        return (rows + self._carried(epoch)) // self._unit

    def _carried(self, epoch: int) -> int:
        """How many rows roll over into an epoch. A closed form, so no epoch needs the others."""
        return epoch * len(self._widths) % self._unit if self._last_batch == "rollover" else 0

    def _draw(self, epoch: int) -> tuple[np.ndarray, np.random.Generator]:
        random = np.random.default_rng([self._seed % 2**64, epoch])
        rows = np.arange(len(self._widths), dtype=np.int32)
        if self._shuffle:
            random.shuffle(rows)
        return rows, random

    def arrays(self, epoch: int) -> list[np.ndarray]:
        """`batches(epoch)` in a fraction of the memory. Not public."""
        rows, random = self._draw(epoch)
        if carried := self._carried(epoch):
            rows = np.concatenate([self._draw(epoch - 1)[0][-carried:], rows])
        spare = len(rows) % self._unit
        if self._last_batch != "keep":
            rows, spare = rows[: len(rows) - spare], 0
        rows = rows[np.argsort(self._sort_keys[rows], kind="stable")]
        short = []
        if spare:
            # From anywhere in the order: a short batch weighs its rows more, so not always the
            # longest ones.
            full = len(rows) // self._unit
            start = self._unit * (int(random.integers(full + 1)) if self._shuffle else full)
            short = [rows[start : start + spare].copy()]
            rows = np.delete(rows, slice(start, start + spare))
        bounds = self._bounds(rows)
        batches = [rows[start:stop] for start, stop in zip(bounds, bounds[1:])]
        if self._shuffle:
            batches = [batches[index] for index in random.permutation(len(batches))]
        return batches + short

    def _bounds(self, rows: np.ndarray) -> list[int]:
        if self._max_tokens is None:
            return list(range(0, len(rows) + 1, self._unit))
        room = np.minimum(self._max_tokens // self._widths[rows], self._batch_size or len(rows))
        # A batch that ends at a row starts no earlier than this. It rises, as widths do.
        earliest = np.arange(1, len(rows) + 1) - room
        bounds = [0]
        while (start := bounds[-1]) < len(rows):
            size = int(np.searchsorted(earliest, start, side="right")) - start
            bounds.append(start + size - size % self._unit)
        return bounds


def _sort_keys(widths: np.ndarray, skews: np.ndarray) -> np.ndarray:
    """Order by the longer side, then by source minus target, back and forth so no batch jumps."""
    reach = int(np.abs(skews).max())
    keys = widths.astype(np.int64) * (2 * reach + 1) + reach
    keys += np.where(widths % 2, skews, -skews)
    return keys.astype(np.min_scalar_type(keys.max()))  # NumPy sorts 16-bit keys by radix.
