"""Trainers' states and a loss scale, as arrays by name, which fit any contexts."""

import copy
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np
from mxnet.gluon import Parameter, Trainer
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Format, Tensors, read_tensors, write_tensors
from gluon_mp.ops.arrays import to_context

Record = dict[str, Any]
Content = tuple[Tensors, Record]
Names = Mapping[str, Parameter]

GROWTH_INTERVAL = 2000
# The losses are summed, not averaged, so a scale of 1 can still overflow.
LEAST_SCALE = 2.0**-10
LARGEST_SCALE = 2.0**24


def _count_steps_per_parameter(tensors: Tensors, record: Record) -> tuple[Tensors, Record]:
    """Version 1 has one count for all, and no optimizer state for what was frozen."""
    names = [key.removeprefix("weights/") for key in tensors if key.startswith("weights/")]
    frozen = [name for name in names if f"optimizer/{name}/0" not in tensors]
    return tensors, record | {"steps": {} if frozen == names else dict.fromkeys(frozen, 0)}


def _list_optimizers(tensors: Tensors, record: Record) -> tuple[Tensors, Record]:
    """Version 2 has one optimizer, and no arrays in `extra`."""
    old = {"name": "optimizer", "updates": "optimizer_updates", "learning_rate": "learning_rate"}
    optimizer = {key: record.pop(name) for key, name in old.items()}
    added = {"optimizers": [optimizer], "arrays": [], "by_position": False, "positions": None}
    return tensors, added | record


FORMAT = Format("checkpoint", (_count_steps_per_parameter, _list_optimizers))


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


class TrainerState:
    """`names` are the parameters' paths in their block. A Trainer knows no blocks, so without
    them, on either side, parameters are matched in the order of their automatic names.
    """

    def __init__(self, trainers: Sequence[Trainer]) -> None:
        self._trainers = trainers
        self._owners = {p: t for t in trainers for p in mxnet_private.trainer_parameters(t)}
        schedulers = _schedulers([trainer.optimizer.lr_scheduler for trainer in trainers])
        self._at_start = [(scheduler, copy.copy(vars(scheduler))) for scheduler in schedulers]

    def capture(self, progress: Progress, names: Names | None) -> Content:
        by_position = _names_by_position(self._owners)
        tensors, steps = {}, {}
        for name, param in (names or by_position).items():
            # The first replica, since an average of equal replicas is not always equal to them.
            tensors[f"weights/{name}"] = param.list_data()[0].asnumpy()
            count, state = mxnet_private.optimizer_state(self._owners[param], param)
            for slot, array in enumerate(_leaves(state)):
                tensors[f"optimizer/{name}/{slot}"] = array.asnumpy()
            if count != self._owners[param].optimizer.num_update:
                steps[name] = count
        paths, scale = {param: name for name, param in (names or {}).items()}, progress.loss_scale
        return tensors, {
            "updates": progress.updates,
            "seed": progress.seed,
            "loss_scale": scale and {"value": scale.value, "good_updates": scale.good_updates},
            "optimizers": [_describe(trainer.optimizer) for trainer in self._trainers],
            "steps": steps,  # Of the parameters that have missed some of their optimizer's updates.
            "by_position": not names,
            "positions": names and {at: paths[param] for at, param in by_position.items()},
        }

    def restore(self, tensors: Tensors, record: Record, names: Names | None) -> Progress:
        """Nothing is changed unless all of it fits."""
        saved = [optimizer["name"] for optimizer in record["optimizers"]]
        if saved != (own := [type(trainer.optimizer).__name__ for trainer in self._trainers]):
            then, now = " and ".join(saved), " and ".join(own)
            raise UserError(f"The checkpoint is of the optimizer {then}, not {now}.")
        params = self._match(record, names)
        described = dict(zip(self._trainers, record["optimizers"]))
        counts = {
            name: record["steps"].get(name, described[self._owners[param]]["updates"])
            for name, param in params.items()
        }
        replicas = {f"weights/{name}": param.list_data() for name, param in params.items()}
        states = {}
        for name, param in params.items():
            if f"optimizer/{name}/0" in tensors or counts[name] and param.grad_req != "null":
                states[name] = mxnet_private.new_optimizer_states(self._owners[param], param)
                for slot, arrays in enumerate(zip(*map(_leaves, states[name]))):
                    replicas[f"optimizer/{name}/{slot}"] = list(arrays)
        _check_shapes(tensors, replicas)
        for name, replicated in replicas.items():
            for array in replicated:
                array[:] = np.asarray(tensors[name], array.dtype)
        for name, param in params.items():
            trainer = self._owners[param]
            mxnet_private.set_optimizer_state(trainer, param, counts[name], states.get(name))
        if any(one["updates"] < trainer.optimizer.num_update for trainer, one in described.items()):
            # MXNet's schedulers catch up with a later update by themselves, and never go back.
            for scheduler, at_start in self._at_start:
                vars(scheduler).update(at_start)
        for trainer, one in described.items():
            trainer.optimizer.num_update = one["updates"]
            if one["learning_rate"] is not None:
                trainer.optimizer.lr = one["learning_rate"]
        scale = record["loss_scale"]
        return Progress(record["updates"], record["seed"], scale and LossScale(**scale))

    def _match(self, record: Record, names: Names | None) -> Names:
        """The parameters, by their names in the file."""
        if record["by_position"]:
            return _names_by_position(self._owners)
        if names:
            return names
        if not record["positions"]:
            raise UserError(
                "The checkpoint names its weights by their place in a block, which a Trainer does "
                "not know. Load it with a TrainStep, and save it again."
            )
        by_position = _names_by_position(self._owners)
        return {record["positions"].get(at, at): param for at, param in by_position.items()}


def write(path: str | os.PathLike[str], tensors: Tensors, record: Record, extra: Any) -> None:
    """`extra` is JSON, in which any value may also be a NumPy scalar or array, or an NDArray."""
    arrays: list[dict[str, Any]] = []

    def without_arrays(value: Any, place: list[Any]) -> Any:
        if isinstance(value, Mapping):
            keys = json.loads(json.dumps(dict.fromkeys(value)))  # As they will come back.
            return {key: without_arrays(v, [*place, key]) for key, v in zip(keys, value.values())}
        if isinstance(value, list | tuple):
            return [without_arrays(item, [*place, at]) for at, item in enumerate(value)]
        if not isinstance(value, np.ndarray | NDArray):
            return value.item() if isinstance(value, np.generic) else value
        array = value.asnumpy() if isinstance(value, NDArray) else value
        if array.dtype.kind not in "biuf":
            return without_arrays(array.tolist(), place)
        tensors[f"extra/{len(arrays)}"] = array
        arrays.append({"place": place, "is_mxnet": isinstance(value, NDArray)})
        return None

    plain = without_arrays(extra, ["extra"])
    write_tensors(Path(path), FORMAT, tensors, record | {"extra": plain, "arrays": arrays})


def read(path: str | os.PathLike[str]) -> tuple[Tensors, Record, Any]:
    tensors, record = read_tensors(Path(path), FORMAT)
    for number, described in enumerate(record.get("arrays", ())):
        array, (*way, last), holder = tensors.pop(f"extra/{number}"), described["place"], record
        for key in way:
            holder = holder[key]
        holder[last] = to_context(array, mx.cpu()) if described["is_mxnet"] else array
    return tensors, record, record["extra"]


def _describe(optimizer: mx.optimizer.Optimizer) -> Record:
    return {
        "name": type(optimizer).__name__,
        "updates": optimizer.num_update,
        "learning_rate": None if optimizer.lr is None else float(optimizer.lr),
    }


def _schedulers(values: Iterable[Any]) -> list[Any]:
    """Those among these values, and those that they hold, as a warm-up holds what follows it."""
    found = []
    for value in values:
        if isinstance(value, mx.lr_scheduler.LRScheduler):
            found += [value, *_schedulers(vars(value).values())]
        elif isinstance(value, list | tuple):
            found += _schedulers(value)
    return found


def _names_by_position(params: Iterable[Parameter]) -> dict[str, Parameter]:
    """Without a block, names in the order of creation. Gluon's own count earlier blocks too."""

    def in_order(param: Parameter) -> list[Any]:
        parts = re.split(r"([0-9]+)", param.name)
        return [int(part) if at % 2 else part for at, part in enumerate(parts)]

    ordered = enumerate(sorted(set(params), key=in_order))
    return {f"{at}.{re.sub('[0-9]+', '', param.name)}": param for at, param in ordered}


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
