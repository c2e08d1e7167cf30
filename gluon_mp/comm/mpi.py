"""MPI's allreduce. On one machine it works in shared memory, with no server in between."""

import os
import re
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private
from gluon_mp.base.errors import UserError
from gluon_mp.comm.workers import RANK_VARIABLE, Workers

# MPI's transport would take SIGHUP, and crashes, for its own debugger.
_SIGNALS_LEFT_ALONE = {"UCX_DEBUG_SIGNO": "0", "UCX_ERROR_SIGNALS": ""}
_PIECE = 2**20  # Values. Larger sums leave the cache, and took three times as long.


def started_by_mpi() -> bool:
    """Whether mpiexec, srun --mpi or our launcher has started this process."""
    return bool({"PMI_RANK", "PMI_ID", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"} & os.environ.keys())


class MPI(Workers):
    def __init__(self) -> None:
        if not started_by_mpi():
            raise UserError(
                "The mpi kvstore joins the processes that mpiexec has started, or gluon-mp launch "
                "on one machine. See docs/distributed.md."
            )
        os.environ.update(_SIGNALS_LEFT_ALONE | dict(os.environ))
        # Finalizing waits for all workers, so one that failed would never exit.
        self._finalizes = RANK_VARIABLE not in os.environ  # Only mpiexec needs it.
        os.environ.setdefault("MPI4PY_RC_FINALIZE", str(int(self._finalizes)))
        try:
            from mpi4py import MPI as library
        except (ImportError, RuntimeError) as error:
            raise UserError(
                f"MPI did not load ({error}). Install mpi4py and mpich, or use dist_sync."
            ) from error
        self._library, self._world = library, library.COMM_WORLD
        self.rank, self.size = self._world.rank, self._world.size
        expected = os.environ.get("PMI_SIZE") or os.environ.get("OMPI_COMM_WORLD_SIZE")
        if expected and int(expected) != self.size:
            raise UserError(
                f"{expected} processes were started, and MPI sees {self.size}: mpi4py has loaded "
                "another MPI than the launcher's. Use that MPI's mpiexec, or the dist_sync kvstore."
            )
        machine = self._world.Split_type(library.COMM_TYPE_SHARED)
        self.seat = machine.rank, machine.size
        if not self._finalizes:
            self._meet()
            _unlink_shared_memory()

    def leave(self) -> None:
        super().leave()
        if self._finalizes:
            self._library.Finalize()

    def sum_in_place(self, name: str, array: NDArray) -> None:
        on_host = array.context.device_type != "gpu"
        values = mxnet_private.host_view(array) if on_host else array.asnumpy()
        flat = values.reshape(-1)
        self._meet()
        for start in range(0, flat.size, _PIECE):
            self._world.Allreduce(self._library.IN_PLACE, flat[start : start + _PIECE])
        if not on_host:
            array[:] = values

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
