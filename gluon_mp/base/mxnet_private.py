"""Every use of a private MXNet attribute. MXNet 1.9.1 is final, so these will not move."""

import contextlib
import copy
import ctypes
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from mxnet import Context, autograd, base, gluon, ndarray, symbol
from mxnet.gluon import Block, Parameter, Trainer
from mxnet.name import NameManager
from mxnet.ndarray import NDArray
from mxnet.optimizer import Optimizer, Updater

_ENTER, _LEAVE = autograd._RecordingStateScope.__enter__, autograd._RecordingStateScope.__exit__


def run_server(store: Any, on_optimizer: Callable[[], None]) -> None:
    """Serve until the job ends. The pickle that `set_optimizer` sends is never looked at."""
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    controller = signature(lambda *_: on_optimizer())
    base.check_call(base._LIB.MXKVStoreRunServer(store.handle, controller, None))


def named_parameters(net: Block) -> dict[str, Parameter]:
    """Each parameter once, by its attribute path. Automatic names depend on earlier blocks."""
    names: dict[Parameter, str] = {}
    for name, param in net._collect_params_with_prefix().items():
        names.setdefault(param, name)
    for name, param in net.collect_params().items():
        names.setdefault(param, name.removeprefix(net.prefix))
    return {name: param for param, name in names.items()}


def has_values(param: Parameter) -> bool:
    """The public accessors answer this only by raising."""
    return param._data is not None


def is_deferred(param: Parameter) -> bool:
    """Whether the parameter waits for a forward pass to learn its shape."""
    return bool(param._deferred_init)


def replicate(param: Parameter, contexts: list[Context]) -> None:
    """Copy the first replica to `contexts`. `reset_ctx` averages replicas, which rounds."""
    with autograd.pause():
        param._init_impl(param._data[0], contexts)


def host_view(array: NDArray) -> np.ndarray:
    """A float32 CPU array's own memory, once no operator uses it. `asnumpy` makes a copy."""
    assert array.dtype == np.float32
    pointer = ctypes.POINTER(ctypes.c_float)()
    base.check_call(base._LIB.MXNDArrayWaitToWrite(array.handle))
    base.check_call(base._LIB.MXNDArrayGetData(array.handle, ctypes.byref(pointer)))
    return np.ctypeslib.as_array(pointer, array.shape)


def on_cpu(values: np.ndarray, dtype: np.dtype, context: Context) -> NDArray:
    """A copy. `nd.array` takes ten times as long, as it waits its turn with cpu(0)'s worker."""
    allocate, pointer = ndarray.ndarray._new_alloc_handle, ctypes.c_void_p()
    array = NDArray(allocate(values.shape, context, False, dtype))
    base.check_call(base._LIB.MXNDArrayGetData(array.handle, ctypes.byref(pointer)))
    in_order = np.ascontiguousarray(values, dtype)
    ctypes.memmove(pointer, in_order.ctypes.data, in_order.nbytes)
    return array


class _Storage(ctypes.Structure):
    """`Storage::Handle` in the wheel's storage.h. An NDArray begins with a pointer to one."""

    _fields_ = [("data", ctypes.c_void_p), ("size", ctypes.c_size_t), ("place", ctypes.c_int * 2)]


def alias_on(array: NDArray, context: Context) -> NDArray:
    """A CPU array's own memory, on another CPU context. The engine takes them for two arrays."""
    alias = ndarray.from_dlpack(array.to_dlpack_for_write())  # That is always on cpu(0).
    storage = ctypes.cast(alias.handle, ctypes.POINTER(ctypes.POINTER(_Storage)))[0][0]
    assert (storage.size, *storage.place) == (array.size * np.dtype(array.dtype).itemsize, 1, 0)
    storage.place[1] = context.device_id
    return alias


def twin_on(param: Parameter, context: Context) -> Parameter:
    """A parameter with the memory of this one's weights, and a gradient of its own."""
    twin = copy.copy(param)
    twin._ctx_list, twin._data = [context], [alias_on(param._data[0], context)]
    twin._ctx_map = [[], [None] * context.device_id + [0]]
    twin._init_grad()
    return twin


def in_worker_of(context: Context, call: Callable[[], object]) -> None:
    """Call it in the thread that runs a CPU context's operators, and wait for all operators."""
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(lambda *_: call())
    place = (ctypes.c_int * 2)(context.device_typeid, context.device_id)
    base.check_call(
        base._LIB.MXEnginePushSync(callback, None, None, place, None, 0, None, 0, None, 0, None)
    )
    ndarray.waitall()


def is_sparse(param: Parameter) -> bool:
    """Also known for a frozen parameter, which has no gradient to ask."""
    return param._stype != "default" or param._grad_stype != "default"


def gradient_lists(params: Iterable[Parameter]) -> list[list[NDArray] | None]:
    """Each is replaced whenever its parameter is frozen, unfrozen, cast or moved."""
    return [param._grad for param in params]


def set_gradients(param: Parameter, grads: list[NDArray]) -> None:
    """Make later forward passes send their gradients to these arrays."""
    param._grad = grads
    autograd.mark_variables(param._data, grads, param.grad_req)


def variables_behind(arrays: Sequence[NDArray]) -> list[str]:
    """The names of the inputs of their recorded graph. Each array that has a gradient has one."""
    names: list[str] = []
    for array in arrays:
        with contextlib.suppress(base.MXNetError):  # It was not recorded.
            names += autograd.get_symbol(array).list_inputs()
    return list(dict.fromkeys(names))


def around_recording(make: Callable[[], AbstractContextManager[object]] | None) -> Any:
    """From now on, each outermost `autograd.record()` is inside `make()`. Returns the last one."""
    scope = autograd._RecordingStateScope
    before = getattr(scope, "around", None)

    def enter(self: Any) -> None:
        self.exits = contextlib.ExitStack()
        if make and self._enter_is_record and not autograd.is_recording():
            self.exits.enter_context(make())
        _ENTER(self)

    def leave(self: Any, *error: Any) -> None:
        _LEAVE(self, *error)
        getattr(self, "exits", contextlib.ExitStack()).close()

    scope.around, scope.__enter__, scope.__exit__ = make, enter, leave
    return before


def stale(weights: Mapping[int, NDArray]) -> set[int]:
    """The replicas that no backward pass has reached since their flags were cleared."""
    return {index for index, weight in weights.items() if not weight._fresh_grad}


def set_fresh(weights: Iterable[NDArray], fresh: bool) -> None:
    """`Trainer.update` refuses a replica whose flag is clear."""
    for weight in weights:
        weight._fresh_grad = fresh


def batch_norms(net: Block) -> list[Block]:
    """The layers that normalize by their batch's own statistics."""
    blocks: list[Block] = []
    net.apply(blocks.append)
    return [
        block
        for block in dict.fromkeys(blocks)
        if hasattr(block, "running_mean")
        and not getattr(block, "_kwargs", {}).get("use_global_stats")
    ]


def trainer_parameters(trainer: Trainer) -> list[Parameter]:
    """In the order of the indices that the optimizer uses."""
    return list(trainer._params)


def given_kvstore(trainer: Trainer) -> Any:
    """The store that the Trainer has made, or else the name or store that it was given."""
    return trainer._kvstore or trainer._kvstore_params["kvstore"]


def needs_mxnets_kvstore(trainer: Trainer) -> bool:
    return bool(trainer._compression_params) or any(map(is_sparse, trainer._params))


def replace_kvstore(trainer: Trainer, store: Any) -> None:
    trainer._kvstore, trainer._kvstore_params["kvstore"] = None, store
    trainer._reset_kvstore()


def start_kvstore(trainer: Trainer) -> Any:
    """Create the Trainer's store now, and return it (or None).

    Left alone, the Trainer broadcasts the weights after the first backward pass. With dist_sync
    that races with the first gradient, which can end up in the weights.
    """
    if not trainer._kv_initialized:
        trainer._init_kvstore()
    trainer._init_params()
    return trainer._kvstore


def updates_on_kvstore(trainer: Trainer) -> bool:
    """Also true if it would with more contexts, so that a loop fails the same way on one."""
    return trainer._kvstore_params["update_on_kvstore"] is not False


def reduces_by_itself(trainer: Trainer) -> bool:
    """True of Horovod's DistributedTrainer, whose other workers a kvstore cannot see."""
    return type(trainer)._allreduce_grads is not gluon.Trainer._allreduce_grads


def around_allreduce(trainer: Trainer, wrap: Callable[[Callable[[], None]], None]) -> None:
    """Both `step` and `allreduce_grads` go through this method. `wrap` may call the usual one."""
    trainer._allreduce_grads = lambda: wrap(lambda: Trainer._allreduce_grads(trainer))


def before_update(trainer: Trainer, call: Callable[[float], float]) -> None:
    """`step` and `update` begin here. `call` gets their batch size, and gives another factor."""

    def check(scale: float) -> None:
        type(trainer)._check_and_rescale_grad(trainer, scale * call(trainer._scale / scale))

    trainer._check_and_rescale_grad = check


def attach(trainer: Trainer, value: object) -> None:
    trainer._gluon_mp = lambda: value  # `copy.deepcopy(net)` copies the Trainer, but no function.


def attached_to_trainer_of(param: Parameter) -> Any:
    return getattr(param._trainer, "_gluon_mp", lambda: None)()


def gradient_scale(trainer: Trainer) -> float:
    """The optimizer's `rescale_grad`, before `step` or AMP changed it."""
    return getattr(trainer, "_amp_original_scale", trainer._scale)


def around_update(trainer: Trainer, wrap: Callable[[Callable[[bool], None], bool], None]) -> None:
    """Both `step` and `update` end here. `wrap` gets the usual method, and `ignore_stale_grad`."""

    def update(ignore_stale_grad: bool = False) -> None:
        wrap(lambda ignore: type(trainer)._update(trainer, ignore), ignore_stale_grad)

    trainer._update = update


@contextlib.contextmanager
def around_all_updates(wrap: Callable[[Trainer, Callable[[], None]], None]) -> Iterator[None]:
    """Of every Trainer. `wrap` gets it, and must call the update."""
    usual = Trainer._update

    def update(trainer: Trainer, ignore_stale_grad: bool = False) -> None:
        wrap(trainer, lambda: usual(trainer, ignore_stale_grad))

    Trainer._update = update
    try:
        yield
    finally:
        Trainer._update = usual


def update_in_lists(
    trainer: Trainer, takes: Callable[[Any, int], bool], update: Callable[..., None]
) -> None:
    """Call `update(optimizer, indices, (weight, grad, state) of each)` for what it `takes`."""

    class InLists(Updater):
        def __call__(self, index: Any, grad: Any, weight: Any) -> None:
            self.optimizer._set_current_context(weight[0].context.device_id)
            indices, arrays = [], []
            for at, own_grad, own_weight in zip(index, grad, weight):
                # MXNet's own updater also moves the states that `load_states` has read.
                if not takes(self.optimizer, at) or not self.states_synced.get(at, True):
                    super().__call__(at, own_grad, own_weight)
                    continue
                if at not in self.states:
                    self.states[at] = self.optimizer.create_state(at, own_weight)
                    self.states_synced[at] = True
                indices.append(at)
                arrays.append((own_weight, own_grad, self.states[at]))
            update(self.optimizer, indices, arrays)

    for updater in trainer._updaters:  # They may hold states already.
        updater.__class__ = InLists


def count_step(optimizer: Optimizer, indices: Sequence[int]) -> list[tuple[float, float, int]]:
    """Returns each parameter's rate, weight decay and new step count."""
    optimizer._update_count(indices)
    counts = map(optimizer._index_update_count.__getitem__, indices)
    return list(zip(optimizer._get_lrs(indices), optimizer._get_wds(indices), counts))


def optimizer_state(trainer: Trainer, param: Parameter) -> tuple[int, Any]:
    """A parameter's step count and state on the first context: (0, None) before its first update.

    The public `save_states` writes a pickle, keyed by the order of automatic names.
    """
    index = _index(trainer, param)
    return _update_counts(trainer)[0].get(index, 0), trainer._updaters[0].states.get(index)


def new_optimizer_states(trainer: Trainer, param: Parameter) -> list[Any]:
    """One for each context. The Trainer does not hold them yet."""
    index, create = _index(trainer, param), trainer.optimizer.create_state_multi_precision
    return [] if index is None else [create(index, weight) for weight in param.list_data()]


def set_optimizer_state(
    trainer: Trainer, param: Parameter, count: int, states: list[Any] | None
) -> None:
    """Optimizers count per device id, so a resume on other devices would start Adam at 0."""
    index = _index(trainer, param)
    for at, (updater, counts) in enumerate(zip(trainer._updaters, _update_counts(trainer))):
        updater.states.pop(index, None)
        updater.states_synced.pop(index, None)
        counts.pop(index, None)
        if states:
            updater.states[index], updater.states_synced[index] = states[at], True
        if count and index is not None:
            counts[index] = count


def is_fresh(weight: NDArray) -> bool:
    return bool(weight._fresh_grad)


def update_counts_agree(trainer: Trainer) -> bool:
    first, *others = _update_counts(trainer)
    return all(counts == first for counts in others)


def _update_counts(trainer: Trainer) -> list[dict[Any, int]]:
    by_device = trainer.optimizer._all_index_update_counts
    return [by_device.setdefault(context.device_id, {}) for context in trainer._contexts]


def _index(trainer: Trainer, param: Parameter) -> int | None:
    """By identity, because two parameters may have one name."""
    return trainer._params.index(param) if param in trainer._params else None


def download_vocabulary(dataset: str, folder: object) -> Any:
    """GluonNLP's public way to a pretrained vocabulary also builds the model."""
    import gluonnlp  # Not on `import gluon_mp`.

    return gluonnlp.data.utils._load_pretrained_vocab(dataset, str(folder))


def load_operators(library: Path) -> None:
    """`mx.library.load` would also generate every function of `mx.nd` and `mx.sym` again."""
    base.check_call(base._LIB.MXLoadLib(base.c_str(str(library)), 0))


def invoke(
    operator: str, arrays: Sequence[Any], attributes: dict[str, Any], out: Any = None
) -> list[Any]:
    """Apply an operator to NDArrays or Symbols.

    `mx.nd` has only those known at its import, and its checks of 200 inputs outlast the call.
    """
    handle = ctypes.c_void_p()
    base.check_call(base._LIB.NNGetOpHandle(base.c_str(operator), ctypes.byref(handle)))
    keys, values = list(attributes), list(attributes.values())
    if isinstance(arrays[0], NDArray):
        run = ndarray._internal._imperative_invoke
        return run(handle.value, arrays, keys, values, out, False, True)
    name = NameManager.current.get(None, operator)
    create = symbol._internal._symbol_creator
    return list(create(handle.value, arrays, None, keys, values, name, False, False))
