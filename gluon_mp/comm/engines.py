"""The engines that add arrays across processes."""

import functools
from collections.abc import Callable

from gluon_mp.comm.dist_sync import DistSync
from gluon_mp.comm.horovod import Horovod
from gluon_mp.comm.mpi import MPI
from gluon_mp.comm.workers import Workers, exit_if_stuck

ENGINES: dict[str, Callable[[], Workers]] = {"dist_sync": DistSync, "horovod": Horovod, "mpi": MPI}
starting = functools.partial(exit_if_stuck, "A starting worker", "the other workers")


@functools.cache
def connect(engine: str) -> Workers:
    """Join the job. A process can do that only once."""
    with starting():
        return ENGINES[engine]()
