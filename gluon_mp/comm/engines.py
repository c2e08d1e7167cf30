"""The engines that add arrays across processes."""

import functools
from collections.abc import Callable

from mxnet.ndarray import NDArray

from gluon_mp.base.errors import UserError
from gluon_mp.comm.dist_sync import DistSync
from gluon_mp.comm.mpi import MPI
from gluon_mp.comm.workers import Workers, exit_if_stuck


class Horovod(Workers):
    """Horovod's allreduce, in a job that horovodrun has started."""

    def __init__(self) -> None:
        try:
            import horovod.mxnet as horovod
        except ImportError as error:
            raise UserError(
                f"Horovod is not installed for MXNet ({error}). See docs/distributed.md."
            ) from error
        horovod.init()
        self._horovod = horovod
        self.rank, self.size = horovod.rank(), horovod.size()

    def sum_in_place(self, name: str, array: NDArray) -> None:
        self._horovod.allreduce_(array, average=False, name=name)


ENGINES: dict[str, Callable[[], Workers]] = {"dist_sync": DistSync, "horovod": Horovod, "mpi": MPI}
starting = functools.partial(exit_if_stuck, "A starting worker", "the other workers")


@functools.cache
def connect(engine: str) -> Workers:
    """Join the job. A process can do that only once."""
    with starting():
        return ENGINES[engine]()
