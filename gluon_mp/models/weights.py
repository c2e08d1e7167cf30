"""A network's weights as NumPy arrays by name, and MXNet's `.params` files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import mxnet as mx
import numpy as np

from gluon_mp.base import mxnet_private
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors, replacing
from gluon_mp.core.initialization import initialize
from gluon_mp.ops.native import library


def get_weights(net: mx.gluon.Block, replica: int = 0) -> Tensors:
    params = mxnet_private.named_parameters(net)
    return {name: param.list_data()[replica].asnumpy() for name, param in params.items()}


def weight_shapes(net: mx.gluon.Block) -> dict[str, tuple[int, ...]]:
    return {name: param.shape for name, param in mxnet_private.named_parameters(net).items()}


def place_weights(
    net: mx.gluon.Block, weights: Tensors | None, contexts: Sequence[mx.Context]
) -> None:
    """Initialize a new network on `contexts` with these weights, or with zeros."""
    for param in net.collect_params().values():
        param.init = mx.init.Zero()
    initialize(net, contexts)
    if weights is not None:
        set_weights(net, weights)


def place_for_inference(
    net: mx.gluon.Block, weights: Tensors, contexts: Sequence[mx.Context]
) -> None:
    """`place_weights` for good: the network gets no gradients, and its weights must not change."""
    params = net.collect_params()
    params.setattr("grad_req", "null")
    place_weights(net, weights, contexts)
    if contexts[0].device_type == "cpu" and not library.load():
        library.freeze((array for param in params.values() for array in param.list_data()), net)


def set_weights(net: mx.gluon.Block, weights: Tensors) -> None:
    check_shapes(weights, weight_shapes(net), "The saved model")
    for name, param in mxnet_private.named_parameters(net).items():
        for replica in param.list_data():
            replica[:] = weights[name]


def check_shapes(weights: Tensors, shapes: Mapping[str, tuple[int, ...]], source: object) -> None:
    for name, shape in shapes.items():
        if name not in weights:
            raise UserError(f"{source} lacks the weight {name}.")
        if weights[name].shape != shape:
            raise UserError(
                f"{source}: {name} has the shape {weights[name].shape}, where this model and "
                f"vocabulary need {shape}."
            )


def read_params(path: Path) -> Tensors:
    try:
        arrays = mx.nd.load(str(path.resolve(strict=True)))
    except mx.MXNetError as error:
        raise UserError(f"{path} is not a whole MXNet .params file.") from error
    if not isinstance(arrays, dict):
        raise UserError(f"{path} holds arrays without names. It must come from save_parameters.")
    return {name: array.asnumpy().astype(np.float32, copy=False) for name, array in arrays.items()}


def write_params(path: Path, weights: Tensors) -> None:
    with replacing(path) as partial:
        try:
            mx.nd.save(str(partial), {name: mx.nd.array(array) for name, array in weights.items()})
            mx.nd.load(str(partial))  # `save` can report success on a full disk.
        except mx.MXNetError as error:
            raise OSError(f"{path} could not be written. Is the disk full?") from error
