"""MXNet's parameter server, with no optimizer on it, so that a push and pull is a sum."""

import os
from typing import Any

import mxnet as mx
from mxnet.ndarray import NDArray

from gluon_mp.base.errors import UserError
from gluon_mp.comm.workers import RANK_VARIABLE, Workers

# Keys are integers, and a Trainer on the same store numbers its own from 0.
_FIRST_KEY = 1_000_000


class DistSync(Workers):
    def __init__(self, store: Any = None) -> None:
        if store is None and "DMLC_PS_ROOT_URI" not in os.environ:
            raise UserError(
                "dist_sync needs a scheduler and a server, and the DMLC_* variables name none. "
                "Start the program with gluon-mp launch."
            )
        self._store = store or mx.kv.create("dist_sync")
        self._keys: dict[str, int] = {}
        # The store's own ranks follow addresses and ports, not the order of the machines.
        self.rank = int(os.environ.get(RANK_VARIABLE, self._store.rank))
        self.size = self._store.num_workers

    def sum_in_place(self, name: str, array: NDArray) -> None:
        if name not in self._keys:
            self._keys[name] = _FIRST_KEY + len(self._keys)
            with self.waiting():
                self._store.init(self._keys[name], mx.nd.zeros(array.shape))
        self._store.pushpull(self._keys[name], array)
