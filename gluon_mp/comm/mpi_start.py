"""Loads the MPI that fits whoever started this process, and closes its port."""

import os
import socket
from pathlib import Path
from typing import Any

from gluon_mp.base.errors import UserError
from gluon_mp.comm.workers import RANK_VARIABLE

# MPI's transport would take SIGHUP, and crashes, for its own debugger.
_SIGNALS_LEFT_ALONE = {"UCX_DEBUG_SIGNO": "0", "UCX_ERROR_SIGNALS": ""}
_OPEN_MPI = "libmpi.so.40"
_CURE = (
    "Load the launcher's own MPI, or name its library in MPI4PY_LIBMPI. Or start the job with "
    "--nodes or plain srun, and a program of your own through gluon-mp launch."
)


def started_by_us() -> bool:
    return RANK_VARIABLE in os.environ


def started_by_mpiexec() -> bool:
    """srun sets PMI's variables too, but there our launcher needs no MPI of the cluster's."""
    if started_by_us() or _size() == 1:
        return False
    if {"OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID"} & os.environ.keys():
        return True
    return _speaks_pmi() and "SLURM_STEP_NUM_TASKS" not in os.environ


def is_alone() -> bool:
    """Whether no launcher has started this process beside others."""
    return not _speaks_pmi() and _size() in (None, 1) and "HOROVOD_SIZE" not in os.environ


def _speaks_pmi() -> bool:
    return bool({"PMI_RANK", "PMI_ID", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"} & os.environ.keys())


def _size() -> int | None:
    names = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
    return next((int(os.environ[name]) for name in names if name in os.environ), None)


def start_mpi() -> Any:
    """mpi4py's module, in the job."""
    if not _speaks_pmi():
        raise UserError(
            "The mpi kvstore joins the processes that gluon-mp launch or mpiexec has started. See "
            "docs/distributed.md."
        )
    # Finalizing waits for all workers, so one that failed would never exit. Only mpiexec needs it.
    defaults = _SIGNALS_LEFT_ALONE | {"MPI4PY_RC_FINALIZE": str(int(not started_by_us()))}
    if "PMIX_RANK" in os.environ:  # The mpich wheel, which mpi4py finds first, would abort.
        defaults["MPI4PY_LIBMPI"] = os.path.join(os.environ.get("OMPI_LIBDIR_LOC", ""), _OPEN_MPI)
    else:
        defaults["UCX_TLS"] = "^sysv"  # That memory is open to the user's group.
    os.environ.update(defaults | dict(os.environ))
    others = _listeners()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise UserError(f"MPI did not load ({' '.join(str(error).split())}). {_CURE}") from error
    if _size() not in (None, MPI.COMM_WORLD.size):
        raise UserError(
            f"{_size()} processes were started, and MPI sees {MPI.COMM_WORLD.size}. {_CURE}"
        )
    if started_by_us() and os.environ["MPIR_CVAR_CH4_NETMOD"] == "ofi":
        _connect_all_and_close(MPI.COMM_WORLD, _listeners() - others)
    return MPI


def _connect_all_and_close(world: Any, listeners: set[int]) -> None:
    """MPI's port asks a caller for no proof, and is not needed once every pair has talked."""
    for step in range(1, world.size):
        to, source = (world.rank + step) % world.size, (world.rank - step) % world.size
        world.Sendrecv(b"+", to, recvbuf=bytearray(1), source=source)
    world.Barrier()
    # MPI goes on watching the descriptor, so it gets one on which nothing ever happens.
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as silent:
        for descriptor in listeners:
            os.dup2(silent.fileno(), descriptor, inheritable=False)


def _listeners() -> set[int]:
    """This process's descriptors that listen for TCP."""
    tables = [path.read_text().splitlines() for path in Path("/proc/self/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table]
    names = {f"socket:[{row[9]}]" for row in rows if row[3] == "0A"}
    links = Path("/proc/self/fd").iterdir()
    return {int(link.name) for link in links if Path(os.path.realpath(link)).name in names}
