"""Horovod's allreduce, in a job that horovodrun has started."""

from mxnet.ndarray import NDArray

from gluon_mp.base.errors import UserError
from gluon_mp.comm.workers import Workers


class Horovod(Workers):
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
