"""The stores that `Trainer.allreduce_grads` reduces through."""

import itertools
import os
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from gluon_mp.base.errors import UserError
from gluon_mp.comm.engines import ENGINES, DistSync, connect
from gluon_mp.comm.workers import Workers

LOCAL_STORES = ("device", "local", "nccl", "tree")
# A gradient with fewer values than this is sent together with the other small ones.
_SMALL = 2**16


def create_store(name: str, contexts: list[mx.Context], workers: Workers | None = None) -> Any:
    """What a Trainer takes as its kvstore. MXNet turns an unknown name into a local store."""
    if name in ENGINES:
        name, workers = "device", connect(name)
    elif name not in LOCAL_STORES:
        raise UserError(f"kvstore is one of {', '.join(LOCAL_STORES + ENGINES)}, not {name!r}.")
    if name == "nccl" and contexts[0].device_type != "gpu":
        raise UserError("The nccl kvstore works only on GPUs. Use device.")
    local = _local_store(name) if len(contexts) > 1 else None
    return WorkerStore(workers, local) if workers and workers.size > 1 else local


def workers_behind(store: Any) -> Workers:
    if isinstance(store, WorkerStore):
        return store.workers
    if store is not None and "dist" in store.type:
        return DistSync(store)
    return Workers()


def _local_store(name: str) -> Any:
    if name != "tree":
        return mx.kv.create(name)
    os.environ["MXNET_KVSTORE_USETREE"] = "1"  # Read whenever a device store is created.
    try:
        return mx.kv.create("device")
    finally:
        del os.environ["MXNET_KVSTORE_USETREE"]


class WorkerStore(mx.kvstore.KVStoreBase):
    """Sums gradients over this worker's contexts, and then over all workers.

    The Trainer calls `pushpull` for one gradient after another; `flush` must follow the last.
    """

    type = "workers"
    _serial_numbers = itertools.count()

    def __init__(self, workers: Workers, local: Any) -> None:
        self.workers = workers
        self._local = local
        self._prefix = f"store{next(self._serial_numbers)}"
        self._small: dict[int, list[NDArray]] = {}

    @staticmethod
    def is_capable(capability: str) -> bool:
        return False

    def broadcast(self, key: int, value: NDArray, out: list[NDArray], priority: int = 0) -> None:
        if self._local:
            self._local.init(key, value)
        weights = self.workers.broadcast(lambda: value.asnumpy().tobytes())
        for replica in out:
            replica[:] = np.frombuffer(weights, value.dtype).reshape(value.shape)

    def pushpull(self, key: int, value: list[NDArray], out: Any = None, priority: int = 0) -> None:
        if value[0].dtype != np.float32:
            raise ValueError("Across processes, parameters must be float32. AMP keeps them so.")
        if self._local:
            self._local.pushpull(key, value, priority=priority)
        if value[0].size < _SMALL:
            self._small[key] = value
        else:
            self.workers.sum_in_place(f"{self._prefix}.{key}", value[0])
            _spread(value)

    def flush(self) -> None:
        small, self._small = list(self._small.values()), {}
        if not small:
            return
        joined = mx.nd.concat(*(grads[0].reshape(-1) for grads in small), dim=0)
        self.workers.sum_in_place(f"{self._prefix}.small{joined.size}", joined)
        start = 0
        for grads in small:
            joined[start : start + grads[0].size].reshape(grads[0].shape).copyto(grads[0])
            start += grads[0].size
            _spread(grads)


def _spread(replicas: list[NDArray]) -> None:
    for replica in replicas[1:]:
        replicas[0].copyto(replica)
