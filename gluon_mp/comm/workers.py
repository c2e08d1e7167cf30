"""The seam between one process and several. An engine supplies one thing: a sum over workers."""

import atexit
import contextlib
import io
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from gluon_mp.base.errors import RunStopped
from gluon_mp.base.slices import add_in_tree, even_slices

T = TypeVar("T")

TIMEOUT_VARIABLE = "GLUON_MP_TIMEOUT"
RANK_VARIABLE = "GLUON_MP_RANK"
DEFAULT_TIMEOUT = 600.0
TIMED_OUT = 75  # The exit status of a worker that gave up waiting.
_LONG_WAIT = 30.0  # Seconds, after which a worker says whom it waits for.
_MESSAGE = 2**22  # Bytes per exchange, which bounds the engines' buffers.
_SHORT = 1016  # A value of up to this many bytes is gathered in one exchange.
_GOODBYE = b"\xff" * (8 + _SHORT)


class Workers:
    """The processes of a job. This base class is a job of one.

    Every worker must call the same methods in the same order.
    """

    rank = 0
    size = 1
    seat = (0, 1)  # This is worker i of the n on its machine, if the engine knows that.
    _is_waiting = _has_left = False

    def sum_in_place(self, name: str, array: NDArray) -> None:
        """Start adding a float32 array over all workers. One name has one shape."""

    def sum_in_order(self, name: str, array: NDArray) -> None:
        """The same in the fixed tree. A sum of two has no order, so the others give it zeros."""
        if self.size <= 2:
            self.sum_in_place(name, array)
            return

        def everywhere(part: tuple[int, ...] | NDArray) -> NDArray:
            if isinstance(part, NDArray):
                return part
            total = array.copy() if self.rank in part else mx.nd.zeros_like(array)
            self.sum_in_place(f"{name}.{part[0]}", total)
            return total

        def add(left: Any, right: Any) -> Any:
            are_ranks = isinstance(left, tuple) and len(left) == 1
            return left + right if are_ranks else everywhere(left) + everywhere(right)

        ranks: list[Any] = [(rank,) for rank in range(self.size)]
        add_in_tree(ranks, add).copyto(array)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Bound a wait for the others. The engines cannot be interrupted, so this exits."""
        if self.size == 1 or self._is_waiting:
            yield
            return
        others = [str(rank) for rank in range(self.size) if rank != self.rank]
        whom = f"rank {others[0]}" if self.size == 2 else f"one of ranks {', '.join(others)}"
        self._is_waiting = True
        try:
            with exit_if_stuck(f"Rank {self.rank}", whom):
                yield
        finally:
            self._is_waiting = False

    def leave(self) -> None:
        """End a job that went well, once all have come this far."""
        self.gather("done")
        self._has_left = True

    def leave_at_exit(self) -> None:
        """A program that ends meets the others' next `gather`, so that they do not wait for it."""
        atexit.register(self._say_goodbye)

    def share(self, rows: int) -> slice:
        """This worker's part of some rows."""
        return even_slices(rows, self.size)[self.rank]

    def total(self, numbers: Sequence[float]) -> np.ndarray:
        """Sums over workers in float64, with the same bits on each."""
        parts = self._exchange(np.array(numbers, np.float64).tobytes())
        with np.errstate(invalid="ignore"):
            return np.sum([np.frombuffer(part, np.float64) for part in parts], axis=0)

    def gather(self, value: Any) -> list[Any]:
        """Every worker's JSON value, by rank."""
        if self.size == 1:
            return [value]
        return [json.loads(part) for part in self.gather_bytes(json.dumps(value).encode())]

    def gather_arrays(self, arrays: dict[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
        if self.size == 1:
            return [arrays]
        np.savez(file := io.BytesIO(), np.array(list(arrays), str), *arrays.values())
        parts = (np.load(io.BytesIO(part)).values() for part in self.gather_bytes(file.getvalue()))
        return [dict(zip(names.tolist(), values)) for names, *values in parts]

    def gather_bytes(self, data: bytes) -> list[bytes]:
        firsts = self._exchange(_size_of(data) + data[:_SHORT].ljust(_SHORT))
        if _GOODBYE in firsts:
            self._has_left = True
            time.sleep(1)  # If that worker failed, its own status should reach the launcher first.
            raise RunStopped(
                f"Rank {firsts.index(_GOODBYE)} ended while rank {self.rank} waited for it. Every "
                "rank must make the same number of updates, and stop early at the same one."
            )
        sizes = [int.from_bytes(first[:8], "big") for first in firsts]
        padded, step = data.ljust(max(sizes)), _MESSAGE // self.size
        rounds = [self._exchange(padded[at : at + step]) for at in range(_SHORT, max(sizes), step)]
        return [b"".join(parts)[8 : 8 + size] for size, *parts in zip(sizes, firsts, *rounds)]

    def broadcast(self, make: Callable[[], bytes]) -> bytes:
        """What `make` returns on rank 0, which alone calls it."""
        data = make() if self.rank == 0 else b""
        if self.size == 1:
            return data
        size = int.from_bytes(self._exchange(_size_of(data))[0], "big")
        padded = data.ljust(size, b"\0")
        return b"".join(self._merge(padded[at : at + _MESSAGE]) for at in range(0, size, _MESSAGE))

    def decide(self, make: Callable[[], T]) -> T:
        """`broadcast` for a JSON value."""
        return json.loads(self.broadcast(lambda: json.dumps(make()).encode()))

    def _say_goodbye(self) -> None:
        if not self._has_left:
            sys.stdout.flush()
            self._is_waiting = True  # With no limit: another rank may evaluate or save for long.
            self._exchange(_GOODBYE)

    def _exchange(self, data: bytes) -> list[bytes]:
        """Every worker's bytes, which are of one length."""
        if self.size == 1:
            return [data]
        width = len(data)
        merged = self._merge((bytes(width * self.rank) + data).ljust(width * self.size, b"\0"))
        return [merged[at : at + width] for at in range(0, len(merged), width)]

    def _merge(self, data: bytes) -> bytes:
        """Add bytes of which at most one worker's are non-zero in each place.

        They travel as 16-bit numbers in float32, the only type that dist_sync adds exactly.
        Lengths are rounded up to a power of two, because it keeps a buffer for each.
        """
        length = max(64, 1 << (len(data) - 1).bit_length())
        array = mx.nd.array(np.frombuffer(data.ljust(length, b"\0"), "<u2"), ctx=mx.cpu())
        with self.waiting():
            self.sum_in_place(f"bytes{length}", array)
            return array.asnumpy().astype("<u2").tobytes()[: len(data)]


def _size_of(data: bytes) -> bytes:
    return len(data).to_bytes(8, "big")


@contextlib.contextmanager
def exit_if_stuck(who: str, whom: str) -> Iterator[None]:
    seconds = float(os.environ.get(TIMEOUT_VARIABLE, DEFAULT_TIMEOUT))
    ended = threading.Event()

    def watch() -> None:
        if seconds > _LONG_WAIT and not ended.wait(_LONG_WAIT):
            message = f"{who} is waiting for {whom}, for up to {seconds:g} s (--timeout)."
            print(message, file=sys.stderr, flush=True)
        if not ended.wait(seconds - _LONG_WAIT if seconds > _LONG_WAIT else seconds):
            message = f"{who} waited {seconds:g} s for {whom} (--timeout), and gives up."
            print(message, file=sys.stderr, flush=True)
            os._exit(TIMED_OUT)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
