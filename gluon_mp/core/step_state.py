"""A TrainStep's state as arrays by structural name, which fit any contexts."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Format, Tensors
from gluon_mp.core.loss_scale import LossScale

if TYPE_CHECKING:
    from gluon_mp.core.step import TrainStep

FORMAT = Format("checkpoint")


def capture(step: "TrainStep") -> tuple[Tensors, dict[str, Any]]:
    optimizer = step.trainer.optimizer
    record = {
        "updates": step.updates,
        "seed": step._seed,
        "loss_scale": dataclasses.asdict(step._scale) if step._scale else None,
        "optimizer": type(optimizer).__name__,
        "optimizer_updates": optimizer.num_update,
        "learning_rate": float(optimizer.lr),
    }
    # The first replica, since an average of equal replicas is not always equal to them.
    return {name: arrays[0].asnumpy() for name, arrays in _replicas(step)}, record


def restore(step: "TrainStep", tensors: Tensors, record: dict[str, Any]) -> None:
    optimizer = step.trainer.optimizer
    if record["optimizer"] != type(optimizer).__name__:
        raise UserError(
            f"The checkpoint is of the optimizer {record['optimizer']}, "
            f"not {type(optimizer).__name__}."
        )
    replicas = dict(_replicas(step))
    for name in sorted(replicas.keys() | tensors.keys()):
        saved = tensors[name].shape if name in tensors else "missing"
        needed = replicas[name][0].shape if name in replicas else "missing"
        if saved != needed:
            raise UserError(f"{name} is {saved} in the checkpoint and {needed} in this model.")
    for name, arrays in replicas.items():
        for array in arrays:
            array[:] = np.asarray(tensors[name], array.dtype)
    mxnet_private.set_update_count(step.trainer, record["optimizer_updates"])
    optimizer.lr = record["learning_rate"]
    step.updates, step._seed = record["updates"], record["seed"]
    if step._scale and record["loss_scale"]:
        step._scale = LossScale(**record["loss_scale"])


def _replicas(step: "TrainStep") -> Iterator[tuple[str, list[NDArray]]]:
    for index, (name, param) in enumerate(step._params.items()):
        yield f"weights/{name}", param.list_data()
        if param.grad_req != "null":
            states = [
                _leaves(state) for state in mxnet_private.optimizer_states(step.trainer, index)
            ]
            for slot, arrays in enumerate(zip(*states)):
                yield f"optimizer/{name}/{slot}", list(arrays)


def _leaves(state: Any) -> list[NDArray]:
    if isinstance(state, tuple | list):
        return [leaf for part in state for leaf in _leaves(part)]
    return [] if state is None else [state]
