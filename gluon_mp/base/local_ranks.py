"""The ranks that horovodrun, Open MPI or MPICH has started on this machine, and their cores."""

import contextlib
import math
import os
import re
from pathlib import Path

_VARIABLES = {  # Of a process's rank on its machine, and of the number of ranks there.
    "HOROVOD_LOCAL_RANK": "HOROVOD_LOCAL_SIZE",
    "OMPI_COMM_WORLD_LOCAL_RANK": "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALRANKID": "MPI_LOCALNRANKS",
}
# Open MPI 4 passes on --bind-to, --map-by, --rankfile and --cpu-list as these.
_CHOSEN_BINDING = {
    "OMPI_MCA_hwloc_base_binding_policy",
    "OMPI_MCA_rmaps_base_mapping_policy",
    "OMPI_MCA_orte_rankfile",
    "OMPI_MCA_hwloc_base_cpu_list",
    "PRTE_MCA_hwloc_default_binding_policy",
}


def local_rank() -> tuple[int, int] | None:
    """This is rank i of the n on its machine. None if no such launcher has started it."""
    for rank, size in _VARIABLES.items():
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return None


def undo_default_binding() -> None:
    """Unasked, Open MPI binds each of two ranks to one core, however many the machine has."""
    if "OMPI_COMM_WORLD_LOCAL_RANK" in os.environ and not _CHOSEN_BINDING & os.environ.keys():
        os.sched_setaffinity(0, _launchers_cores())


def own_threads(usable_cores: int) -> int:
    """This rank's part of the cores to which it is bound."""
    if not (place := local_rank()):
        return usable_cores
    bound = len(os.sched_getaffinity(0))
    sharers = math.ceil(place[1] * bound / max(bound, len(_launchers_cores())))
    return max(1, usable_cores // sharers)


def parent_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()[1])


def _launchers_cores() -> set[int]:
    """Those of the nearest ancestor that is no rank. A rank's own shell is bound as it is."""
    pid = os.getppid()
    with contextlib.suppress(OSError):  # Another user's process is none of the job's ranks.
        while re.search("|".join(_VARIABLES).encode(), Path(f"/proc/{pid}/environ").read_bytes()):
            pid = parent_of(pid)
    return os.sched_getaffinity(pid)
