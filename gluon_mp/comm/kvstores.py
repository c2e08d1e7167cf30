"""The stores that `Trainer.allreduce_grads` reduces through."""

import contextlib
import functools
import itertools
import os
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private
from gluon_mp.base.errors import UserError
from gluon_mp.base.slices import add_in_tree
from gluon_mp.comm.engines import ENGINES, DistSync, connect, starting
from gluon_mp.comm.workers import Workers

LOCAL_STORES = ("device", "local", "nccl", "tree")


def create_store(name: str, contexts: list[mx.Context], workers: Workers | None = None) -> Any:
    """What a Trainer takes as its kvstore. MXNet turns an unknown name into a local store."""
    if name in ENGINES:
        name, workers = "device", connect(name)
    elif name not in LOCAL_STORES:
        raise UserError(f"kvstore is one of {', '.join([*LOCAL_STORES, *ENGINES])}, not {name!r}.")
    if name == "nccl" and contexts[0].device_type != "gpu":
        raise UserError("The nccl kvstore works only on GPUs. Use device.")
    local = _local_store(name) if len(contexts) > 1 else None
    return WorkerStore(workers, local) if workers and workers.size > 1 else local


def start_store(trainer: mx.gluon.Trainer) -> Any:
    """A Trainer's store, or None, once it has given every replica the same weights."""
    in_job = "DMLC_PS_ROOT_URI" in os.environ  # Then a user's Trainer may be the one that joins.
    with starting() if in_job else contextlib.nullcontext():
        store = mxnet_private.start_kvstore(trainer)
        mx.nd.waitall()
    return store


def workers_behind(store: Any) -> Workers:
    """One for each store, because two would give the same keys to different arrays."""
    if isinstance(store, WorkerStore):
        return store.workers
    if store is None or "dist" not in store.type:
        return Workers()
    if "async" in store.type:
        raise UserError(f"{store.type} does not wait for the other workers. Use dist_sync.")
    return _dist_sync(store)


def as_worker_store(store: Any, contexts: list[mx.Context]) -> "WorkerStore":
    if isinstance(store, WorkerStore):
        return store
    if "dist" not in store.type:
        return WorkerStore(Workers(), store)
    return WorkerStore(workers_behind(store), create_store("device", contexts))


_dist_sync = functools.cache(DistSync)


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
        self._joined: dict[int, tuple[int, list[NDArray]]] = {}
        self._pending: dict[int, list[NDArray]] = {}

    @staticmethod
    def is_capable(capability: str) -> bool:
        return False

    def join(self, keys: list[int], arrays: list[NDArray]) -> None:
        """Reduce `arrays` in place of these keys' gradients, which are views of them."""
        self._joined |= dict.fromkeys(keys, (keys[0], arrays))
        if self._local:
            self._local.init(keys[0], arrays[0])

    def broadcast(self, key: int, value: NDArray, out: list[NDArray], priority: int = 0) -> None:
        if self._local and key not in self._joined:
            self._local.init(key, value)
        if self.workers.size > 1:
            weights = self.workers.broadcast(lambda: value.asnumpy().tobytes())
            value[:] = np.frombuffer(weights, value.dtype).reshape(value.shape)
        _spread(out)

    def pushpull(self, key: int, value: list[NDArray], out: Any = None, priority: int = 0) -> None:
        key, value = self._joined.get(key, (key, value))
        self._pending[key] = value

    def flush(self, in_order: bool = False) -> None:
        """`in_order` adds CPU arrays in the fixed tree, over the contexts and then the workers."""
        # The last layers first, as the backward pass finishes them.
        pending, self._pending = sorted(self._pending.items(), reverse=True), {}
        if self._local and pending and not in_order:
            self._local.pushpull(*zip(*pending))
        if self.workers.size == 1 and not in_order:
            return
        if self.workers.size > 1 and any(arrays[0].dtype != np.float32 for _, arrays in pending):
            raise ValueError("Across processes, parameters must be float32. AMP keeps them so.")
        across = self.workers.sum_in_order if in_order else self.workers.sum_in_place
        for key, replicas in pending:
            if in_order:
                add_in_tree(replicas, _add_to)
            across(f"{self._prefix}.{key}", replicas[0])
            _spread(replicas)


def _add_to(total: NDArray, part: NDArray) -> NDArray:
    return mx.nd.elemwise_add(total, part.as_in_context(total.context), out=total)


def _spread(replicas: list[NDArray]) -> None:
    for replica in replicas[1:]:
        replicas[0].copyto(replica)
