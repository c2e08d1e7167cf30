"""Quantizing an ONNX model and running it, both by ONNX Runtime."""

import logging
from collections.abc import Callable
from pathlib import Path

import mxnet as mx
import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import quantize_dynamic

from gluon_mp.base.environment import usable_cores


def quantize(source: Path, target: Path) -> None:
    """The encoder's weights become int8. Activations are quantized as each batch runs."""
    # These cost little, and a pooler may pass on small differences around a large value.
    layers = {"pooler.weight", "head.weight"}
    nodes = onnx.load(source, load_external_data=False).graph.node
    kept = [node.name for node in nodes if layers.intersection(node.input)]
    logging.disable(logging.WARNING)  # It advises preparing the graph, which ours does not need.
    try:
        # With all 8 bits, sums of two products overflow on CPUs without VNNI.
        quantize_dynamic(source, target, per_channel=True, reduce_range=True, nodes_to_exclude=kept)
    finally:
        logging.disable(logging.NOTSET)


def as_graph(path: Path) -> Callable[..., dict[str, np.ndarray]]:
    """An encoder's export, as `Model.graph`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(path, options)

    def run(_: mx.Context, ids: np.ndarray, types: np.ndarray, lengths: np.ndarray) -> dict:
        real = np.arange(ids.shape[1]) < lengths[:, None]
        inputs = {"input_ids": ids, "attention_mask": real, "token_type_ids": types}
        (logits,) = session.run(None, {name: x.astype(np.int64) for name, x in inputs.items()})
        return {"logits": logits}

    return run
