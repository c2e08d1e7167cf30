"""MPI's allreduce, with no server in between. On one machine it works in shared memory."""

import re
import time
from collections.abc import Callable
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private
from gluon_mp.base.slices import add_in_tree
from gluon_mp.comm.mpi_start import start_mpi, started_by_us
from gluon_mp.comm.workers import Workers

_BLOCK = 2**20  # Values. Larger sums leave the cache, and took three times as long.


class MPI(Workers):
    def __init__(self) -> None:
        self._library = start_mpi()
        self._world = self._library.COMM_WORLD
        self.rank, self.size = self._world.rank, self._world.size
        machine = self._world.Split_type(self._library.COMM_TYPE_SHARED)
        self.seat = machine.rank, machine.size
        self._pinned: dict[str, NDArray] = {}
        self._meet()
        _unlink_shared_memory()
        self.leave_at_exit()

    def leave(self) -> None:
        super().leave()
        if not started_by_us():
            self._library.Finalize()

    def _say_goodbye(self) -> None:
        if not self._library.Is_finalized():
            super()._say_goodbye()

    def sum_in_place(self, name: str, array: NDArray) -> None:
        host = array
        if array.context.device_type == "gpu":  # From pageable memory, a copy is staged and slow.
            if name not in self._pinned:
                self._pinned[name] = mx.nd.empty(array.shape, mx.cpu_pinned())
            host = array.copyto(self._pinned[name])
        flat = mxnet_private.host_view(host).reshape(-1)
        self._meet()
        for start in range(0, flat.size, _BLOCK):
            self._world.Allreduce(self._library.IN_PLACE, flat[start : start + _BLOCK])
        if host is not array:
            host.copyto(array)

    def sum_in_order(self, name: str, array: NDArray) -> None:
        """Each worker adds one part of all arrays, and hands it to the others."""
        if self.size <= 2:
            self.sum_in_place(name, array)
            return
        flat = mxnet_private.host_view(array).reshape(-1)
        self._meet()
        for block in np.split(flat, range(_BLOCK, flat.size, _BLOCK)):
            own = np.resize(block, (self.size, -(-block.size // self.size)))
            parts = np.empty_like(own)
            self._world.Alltoall(own, parts)
            with np.errstate(all="ignore"):  # The norm tells of that.
                self._world.Allgather(add_in_tree(list(parts), np.add), own)
            block[:] = own.reshape(-1)[: block.size]

    def broadcast(self, make: Callable[[], bytes]) -> bytes:
        data = make() if self.rank == 0 else b""
        size = int.from_bytes(self._exchange(len(data).to_bytes(8, "big"))[0], "big")
        buffer = bytearray(data or size)
        with self.waiting():
            self._world.Bcast(buffer)
        return bytes(buffer)

    def _exchange(self, data: bytes) -> list[bytes]:
        parts = np.empty((self.size, len(data)), np.uint8)
        with self.waiting():
            self._meet()
            self._world.Allgather(data, parts)
        return [part.tobytes() for part in parts]

    def _meet(self) -> None:
        """MPI's own waits spin, and would take a core from the worker that they wait for."""
        arrived, started = self._world.Ibarrier(), time.perf_counter()
        while not arrived.Test():
            time.sleep(min((time.perf_counter() - started) / 50, 0.005))


def _unlink_shared_memory() -> None:
    """MPICH removes its files only when it is finalized. All workers have them mapped by now."""
    maps = Path("/proc/self/maps").read_text("utf-8", "replace")
    for name in set(re.findall(r" (/dev/shm/mpich_\w+)$", maps, re.MULTILINE)):
        Path(name).unlink(missing_ok=True)
