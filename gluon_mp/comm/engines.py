"""The engines that add arrays across processes."""

import functools
import os
from collections.abc import Callable
from typing import Any

import mxnet as mx
from mxnet.ndarray import NDArray

from gluon_mp.base.errors import UserError
from gluon_mp.comm.mpi import MPI
from gluon_mp.comm.mpi_start import is_alone
from gluon_mp.comm.workers import RANK_VARIABLE, Workers, exit_if_stuck

# Keys are integers, and a Trainer on the same store numbers its own from 0.
_FIRST_KEY = 1_000_000


class DistSync(Workers):
    """MXNet's parameter server, with no optimizer on it, so that a push and pull is a sum."""

    is_open = False  # MXNet has room for one such store in a process. A second one hangs.

    def __init__(self, store: Any = None) -> None:
        self._store = store or open_dist_store("dist_sync")
        DistSync.is_open = True
        self._keys: dict[str, int] = {}
        # The store's own ranks follow addresses and ports, not the order of the machines.
        self.rank = int(os.environ.get(RANK_VARIABLE, self._store.rank))
        self.size = self._store.num_workers
        self.leave_at_exit()

    def sum_in_place(self, name: str, array: NDArray) -> None:
        if name not in self._keys:
            self._keys[name] = _FIRST_KEY + len(self._keys)
            with self.waiting():
                self._store.init(self._keys[name], mx.nd.zeros(array.shape))
        self._store.pushpull(self._keys[name], array)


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


def open_dist_store(name: str) -> Any:
    if "DMLC_PS_ROOT_URI" not in os.environ:
        raise UserError(
            f"{name} needs a scheduler and a server, and the DMLC_* variables name none. Start the "
            'program with gluon-mp launch, and prefer kvstore="mpi", which opens no port.'
        )
    if DistSync.is_open:
        raise UserError(
            f"A process can have only one {name} store, and this is its second. Leave kvstore out "
            'of each Trainer, and give each LossRescaler or TrainStep kvstore="mpi".'
        )
    with starting():
        return mx.kv.create(name)


@functools.cache
def connect(engine: str) -> Workers:
    """Join the job. A process can do that only once."""
    if engine == "mpi" and is_alone():
        return Workers()
    with starting():
        return ENGINES[engine]()
