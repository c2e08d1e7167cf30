"""The stores that `Trainer.allreduce_grads` reduces through."""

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
from gluon_mp.comm.engines import ENGINES, DistSync, connect, open_dist_store
from gluon_mp.comm.workers import Workers

LOCAL_STORES = ("device", "local", "nccl", "tree")
_FIRST_BUCKET = 2**24  # Its key. A Trainer numbers its parameters from 0.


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


def store_for(trainer: mx.gluon.Trainer, engine: Any) -> Any:
    """The store that a Trainer asks for, or else `engine`, in a form that can reduce buckets.

    Sparse or compressed gradients, and another library's store, are left as they are.
    """
    given = mxnet_private.given_kvstore(trainer)
    contexts = mxnet_private.trainer_parameters(trainer)[0].list_ctx()
    if isinstance(engine, str) and engine in ENGINES and given in LOCAL_STORES:
        given = create_store(given, contexts, connect(engine))
    elif engine is not None:
        given = engine
    elif isinstance(given, str) and given.startswith("dist"):
        given = open_dist_store(given)
    store = create_store(given, contexts) if isinstance(given, str) else given
    if mxnet_private.needs_mxnets_kvstore(trainer):
        if isinstance(store, WorkerStore):
            raise UserError(
                "Sparse or compressed gradients cannot be added across processes. Remove "
                "sparse_grad=True and compression_params, or use one process."
            )
        return store
    if isinstance(store, WorkerStore):
        return store.fresh()
    if not isinstance(store, mx.kvstore.KVStore):
        return store
    if "dist" in store.type:
        return WorkerStore(workers_behind(store), create_store("device", contexts))
    # One that came as an object may hold other arrays under the same keys.
    return WorkerStore(Workers(), store if store is not given else _another_like(store))


def start_store(trainer: mx.gluon.Trainer, store: Any) -> None:
    """Make it the Trainer's, and give every replica the same weights."""
    if store is not mxnet_private.given_kvstore(trainer):
        mxnet_private.replace_kvstore(trainer, store)
    workers = workers_behind(store)
    workers.gather("starting")  # It notices a worker that has ended.
    with workers.waiting():
        mxnet_private.start_kvstore(trainer)
        mx.nd.waitall()


def workers_behind(store: Any) -> Workers:
    """One for each store, because two would give the same keys to different arrays."""
    if isinstance(store, WorkerStore):
        return store.workers
    if store is None or "dist" not in store.type:
        return Workers()
    if "async" in store.type:
        raise UserError(f"{store.type} does not wait for the other workers. Use dist_sync.")
    return _dist_sync(store)


_dist_sync = functools.cache(DistSync)


def _local_store(name: str) -> Any:
    if name != "tree":
        return mx.kv.create(name)
    os.environ["MXNET_KVSTORE_USETREE"] = "1"  # Read whenever a device store is created.
    try:
        store = mx.kv.create("device")
    finally:
        del os.environ["MXNET_KVSTORE_USETREE"]
    store.is_tree = True  # Its `type` is "device".
    return store


def _another_like(store: Any) -> Any:
    return _local_store("tree" if getattr(store, "is_tree", False) else store.type)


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
        self._joined: dict[int, tuple[list[NDArray], int, list[NDArray]]] = {}
        self._types: dict[int, Any] = {}  # Of the keys that the local store knows.
        self._pending: dict[int, list[NDArray]] = {}

    @staticmethod
    def is_capable(capability: str) -> bool:
        return False

    def fresh(self) -> "WorkerStore":
        """Itself, or one like it if a Trainer has already used its keys."""
        if not self._types:
            return self
        return WorkerStore(self.workers, self._local and _another_like(self._local))

    def join(self, views: dict[int, list[NDArray]], arrays: list[NDArray]) -> None:
        """Reduce `arrays` in place of these keys' gradients, while those are these views."""
        bucket = _FIRST_BUCKET + min(views)
        self._joined |= {key: (grads, bucket, arrays) for key, grads in views.items()}
        self._announce(bucket, arrays[0])

    def broadcast(self, key: int, value: NDArray, out: list[NDArray], priority: int = 0) -> None:
        if key not in self._joined and key not in self._types:
            self._announce(key, value)
        if self.workers.size > 1:
            weights = self.workers.broadcast(lambda: value.asnumpy().tobytes())
            value[:] = np.frombuffer(weights, value.dtype).reshape(value.shape)
        _spread(out)

    def pushpull(self, key: int, value: list[NDArray], out: Any = None, priority: int = 0) -> None:
        if key in self._joined and value is self._joined[key][0]:
            _, key, value = self._joined[key]
        self._pending[key] = value

    def flush(self, in_order: bool = False) -> None:
        """`in_order` adds CPU arrays in the fixed tree, over the contexts and then the workers."""
        # The last layers first, as the backward pass finishes them.
        pending = sorted(self._pending.items(), key=lambda item: -(item[0] % _FIRST_BUCKET))
        self._pending = {}
        # A gradient that has left its bucket is added here, as a tree store takes no late keys.
        known = {key: arrays for key, arrays in pending if self._types.get(key) == arrays[0].dtype}
        if self._local and known and not in_order:
            self._local.pushpull(list(known), list(known.values()))
        if self.workers.size > 1 and any(arrays[0].dtype != np.float32 for _, arrays in pending):
            raise ValueError("Across processes, parameters must be float32. AMP keeps them so.")
        across = self.workers.sum_in_order if in_order else self.workers.sum_in_place
        for key, replicas in pending:
            if in_order or key not in known:
                add_in_tree(replicas, _add_to)
            elif self.workers.size == 1:
                continue
            across(f"{self._prefix}.{key}", replicas[0])
            _spread(replicas)

    def _announce(self, key: int, value: NDArray) -> None:
        self._types[key] = value.dtype
        if self._local:
            self._local.init(key, value)


def _add_to(total: NDArray, part: NDArray) -> NDArray:
    return mx.nd.elemwise_add(total, part.as_in_context(total.context), out=total)


def _spread(replicas: list[NDArray]) -> None:
    for replica in replicas[1:]:
        replicas[0].copyto(replica)
