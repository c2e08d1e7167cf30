"""A Trainer's state and its loss scale, as arrays by name, which fit any contexts."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from mxnet.gluon import Parameter, Trainer
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Format, Tensors

Record = dict[str, Any]

GROWTH_INTERVAL = 2000
# The losses are summed, not averaged, so a scale of 1 can still overflow.
LEAST_SCALE = 2.0**-10
LARGEST_SCALE = 2.0**24


def _count_steps_per_parameter(tensors: Tensors, record: Record) -> tuple[Tensors, Record]:
    """Version 1 has one count for all, and no optimizer state for what was frozen."""
    names = [key.removeprefix("weights/") for key in tensors if key.startswith("weights/")]
    frozen = [name for name in names if f"optimizer/{name}/0" not in tensors]
    return tensors, record | {"steps": {} if frozen == names else dict.fromkeys(frozen, 0)}


FORMAT = Format("checkpoint", (_count_steps_per_parameter,))


@dataclass
class LossScale:
    """For float16. It halves at an overflow, and doubles after many updates without one.

    AMP's own scaler looks at one context before the allreduce, so replicas could disagree.
    """

    value: float
    good_updates: int = 0

    def record_success(self, value: float) -> None:
        """Take the scale at which an update worked. A batch that fails at any changes nothing."""
        self.good_updates = self.good_updates + 1 if value == self.value else 1
        self.value = value
        if self.good_updates >= GROWTH_INTERVAL:
            self.value, self.good_updates = min(value * 2, LARGEST_SCALE), 0


class Progress(NamedTuple):
    updates: int
    seed: int | None
    loss_scale: LossScale | None


def capture(
    trainer: Trainer, params: Mapping[str, Parameter], progress: Progress
) -> tuple[Tensors, Record]:
    optimizer, scale = trainer.optimizer, progress.loss_scale
    tensors, steps = {}, {}
    for name, param in params.items():
        # The first replica, since an average of equal replicas is not always equal to them.
        tensors[f"weights/{name}"] = param.list_data()[0].asnumpy()
        count, state = mxnet_private.optimizer_state(trainer, param)
        for slot, array in enumerate(_leaves(state)):
            tensors[f"optimizer/{name}/{slot}"] = array.asnumpy()
        if count != optimizer.num_update:
            steps[name] = count
    return tensors, {
        "updates": progress.updates,
        "seed": progress.seed,
        "loss_scale": scale and {"value": scale.value, "good_updates": scale.good_updates},
        "optimizer": type(optimizer).__name__,
        "optimizer_updates": optimizer.num_update,
        "steps": steps,  # Of the parameters that have missed some of those updates.
        "learning_rate": None if optimizer.lr is None else float(optimizer.lr),
    }


def restore(
    trainer: Trainer, params: Mapping[str, Parameter], tensors: Tensors, record: Record
) -> Progress:
    """Nothing is changed unless all of it fits."""
    optimizer = trainer.optimizer
    if record["optimizer"] != type(optimizer).__name__:
        raise UserError(
            f"The checkpoint is of the optimizer {record['optimizer']}, "
            f"not {type(optimizer).__name__}."
        )
    counts = {name: record["steps"].get(name, record["optimizer_updates"]) for name in params}
    replicas = {f"weights/{name}": param.list_data() for name, param in params.items()}
    states = {}
    for name, param in params.items():
        if f"optimizer/{name}/0" in tensors or counts[name] and param.grad_req != "null":
            states[name] = mxnet_private.new_optimizer_states(trainer, param)
            for slot, arrays in enumerate(zip(*map(_leaves, states[name]))):
                replicas[f"optimizer/{name}/{slot}"] = list(arrays)
    _check_shapes(tensors, replicas)
    for name, replicated in replicas.items():
        for array in replicated:
            array[:] = np.asarray(tensors[name], array.dtype)
    for name, param in params.items():
        mxnet_private.set_optimizer_state(trainer, param, counts[name], states.get(name))
    optimizer.num_update = record["optimizer_updates"]
    if record["learning_rate"] is not None:
        optimizer.lr = record["learning_rate"]
    scale = record["loss_scale"]
    return Progress(
        record["updates"],
        record["seed"],
        scale and LossScale(scale["value"], scale["good_updates"]),
    )


def names_by_position(params: Iterable[Parameter]) -> dict[str, Parameter]:
    """Without a block, names in the order of creation. Gluon's own count earlier blocks too."""

    def in_order(param: Parameter) -> list[Any]:
        parts = re.split(r"([0-9]+)", param.name)
        return [int(part) if at % 2 else part for at, part in enumerate(parts)]

    ordered = enumerate(sorted(set(params), key=in_order))
    return {f"{at}.{re.sub('[0-9]+', '', param.name)}": param for at, param in ordered}


def positions(params: Mapping[str, Parameter]) -> dict[str, str]:
    """From each parameter's name by position to its name in `params`."""
    names = {param: name for name, param in params.items()}
    return {position: names[param] for position, param in names_by_position(names).items()}


def _check_shapes(tensors: Tensors, replicas: dict[str, list[NDArray]]) -> None:
    for name in sorted(replicas.keys() | tensors.keys(), reverse=True):  # Weights first.
        saved = tensors[name].shape if name in tensors else "missing"
        needed = replicas[name][0].shape if name in replicas else "missing"
        if saved != needed:
            raise UserError(f"{name} is {saved} in the checkpoint and {needed} in this model.")


def _leaves(state: Any) -> list[NDArray]:
    if isinstance(state, tuple | list):
        return [leaf for part in state for leaf in _leaves(part)]
    return [] if state is None else [state]
