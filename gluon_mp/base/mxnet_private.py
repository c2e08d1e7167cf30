"""Every use of a private MXNet attribute. MXNet 1.9.1 is final, so these will not move."""

from typing import Any

from mxnet import Context, autograd, gluon
from mxnet.gluon import Block, Parameter, Trainer
from mxnet.ndarray import NDArray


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


def is_fresh(weight: NDArray) -> bool:
    """Whether a backward pass reached this replica since the flag was last cleared."""
    return bool(weight._fresh_grad)


def set_fresh(weight: NDArray, fresh: bool) -> None:
    """`Trainer.update` refuses a replica whose flag is clear."""
    weight._fresh_grad = fresh


def trainer_parameters(trainer: Trainer) -> list[Parameter]:
    """In the order of the indices that the optimizer uses."""
    return list(trainer._params)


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


def optimizer_states(trainer: Trainer, index: int) -> list[Any]:
    """One parameter's optimizer state on each context, created if no update has yet.

    The public `save_states` writes a pickle, keyed by the order of automatic names.
    """
    for updater, weight in zip(trainer._updaters, trainer._params[index].list_data()):
        if index not in updater.states:
            updater.states[index] = trainer.optimizer.create_state_multi_precision(index, weight)
            updater.states_synced[index] = True
    return [updater.states[index] for updater in trainer._updaters]


def set_update_count(trainer: Trainer, count: int) -> None:
    """Optimizers count per device id, so a resume on other devices would start Adam at 0."""
    trainer.optimizer.num_update = count
    for context in trainer._contexts:
        counts = dict.fromkeys(range(len(trainer._params)), count)
        trainer.optimizer._all_index_update_counts[context.device_id] = counts
