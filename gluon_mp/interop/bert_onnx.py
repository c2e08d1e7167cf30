"""BERT under each head as an ONNX graph of standard operators, for any batch and length."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from gluon_mp.base.storage import Tensors, replacing
from gluon_mp.interop.heads import Head, Own
from gluon_mp.models.bert import BUCKET_STARTS, Architecture

_INPUTS = ("input_ids", "attention_mask", "token_type_ids")  # As Transformers' tokenizers say.
_OPSET, _IR_VERSION = 17, 8  # The first with LayerNormalization.
_LARGEST_FILE = 2_000_000_000  # Protobuf's limit is 2 GiB. Larger weights go beside the graph.


def write_onnx(path: Path, weights: Tensors, shape: Architecture, head: Head, own: Own) -> None:
    opsets = [helper.make_opsetid("", _OPSET)]
    inputs = [
        helper.make_tensor_value_info(n, TensorProto.INT64, ["rows", "tokens"]) for n in _INPUTS
    ]
    model = helper.make_model(
        helper.make_graph([], shape.family, inputs, []),
        opset_imports=opsets,
        ir_version=_IR_VERSION,
        producer_name="gluon_mp",
    )
    network = Network(model.graph, weights, shape)
    result, outputs = head.onnx(network, network.encode(), own)
    model.graph.node.append(helper.make_node("Identity", [result], [head.onnx_output]))
    axes: list[Any] = ["rows", "tokens", outputs] if head.is_per_token else ["rows", outputs]
    model.graph.output.append(
        helper.make_tensor_value_info(head.onnx_output, TensorProto.FLOAT, axes)
    )
    is_large = sum(values.nbytes for values in weights.values()) > _LARGEST_FILE
    with replacing(path) as partial:
        data = f"{path.name}.data"
        onnx.save_model(model, partial, "protobuf", save_as_external_data=is_large, location=data)


class Network:
    """Each method adds nodes to the graph, and returns the name of their result."""

    def __init__(self, graph: onnx.GraphProto, weights: Tensors, shape: Architecture) -> None:
        self._graph, self.weights, self.shape = graph, weights, shape
        self.words = self.weight("encoder.words.weight")
        self.real = self.apply("Cast", _INPUTS[1], to=TensorProto.FLOAT)  # 0 for padding.

    def encode(self) -> str:
        shape, apply, (ids, mask, types) = self.shape, self.apply, _INPUTS
        # Counted by the mask, so that padding may be on either side and may pass the last position.
        steps = positions = apply("Mul", apply("Sub", apply("CumSum", mask, 1), 1), mask)
        if shape.first_position:  # RoBERTa and MPNet count no <pad>, even one in the text.
            counts = apply("Where", apply("Equal", ids, shape.pad_id), 0, mask)
            positions = apply("Add", apply("Mul", apply("CumSum", counts, 1), counts), shape.pad_id)
        places = apply("Gather", self.weight("encoder.positions.weight"), positions)
        if shape.token_types:
            kinds = apply("Gather", self.weight("encoder.token_types.weight"), types)
            places = apply("Add", places, kinds)
        tokens = self.norm("encoder.norm", apply("Add", apply("Gather", self.words, ids), places))
        padding = apply("Sub", 1.0, self.real)
        hiding = apply("Unsqueeze", apply("Mul", padding, -1e30), [1, 2])
        if shape.buckets:
            hiding = apply("Add", hiding, self._relative_bias(steps))
        for layer in (f"encoder.layers.{index}" for index in range(shape.layers)):
            attended = self._attend(f"{layer}.attention", tokens, hiding)
            tokens = self.norm(f"{layer}.attention_norm", apply("Add", attended, tokens))
            hidden = self.gelu(self.dense(f"{layer}.feed_forward.expand", tokens))
            changed = self.dense(f"{layer}.feed_forward.contract", hidden)
            tokens = self.norm(f"{layer}.feed_forward_norm", apply("Add", changed, tokens))
        return tokens

    def _relative_bias(self, steps: str) -> str:
        """(rows, heads, queries, keys), from a table with a row for each offset."""
        apply, far = self.apply, BUCKET_STARTS[-1]
        every = np.arange(-far, far + 1)
        buckets = np.searchsorted(BUCKET_STARTS, abs(every), side="right")
        buckets += (every > 0) * self.shape.buckets // 2
        table = self._constant("by_offset", self.weights["encoder.relative_bias.weight"][buckets])
        offsets = apply("Sub", apply("Unsqueeze", steps, [1]), apply("Unsqueeze", steps, [2]))
        rows = apply("Add", apply("Clip", offsets, -far, far), far)
        return apply("Transpose", apply("Gather", table, rows), perm=(0, 3, 1, 2))

    def _attend(self, name: str, tokens: str, hiding: str) -> str:
        apply, units, heads = self.apply, self.shape.units, self.shape.heads

        def by_head(part: str, *axes: int) -> str:
            projected = self.dense(f"{name}.{part}", tokens)
            split = apply("Reshape", projected, [0, 0, heads, units // heads])
            return apply("Transpose", split, perm=axes)

        scores = apply("MatMul", by_head("query", 0, 2, 1, 3), by_head("key", 0, 2, 3, 1))
        scores = apply("Add", apply("Div", scores, math.sqrt(units // heads)), hiding)
        mixed = apply("MatMul", apply("Softmax", scores, axis=-1), by_head("value", 0, 2, 1, 3))
        joined = apply("Reshape", apply("Transpose", mixed, perm=(0, 2, 1, 3)), [0, 0, units])
        return self.dense(f"{name}.mix", joined)

    def dense(self, name: str, inputs: str) -> str:
        weight = self._constant(f"{name}.weight", self.weights[f"{name}.weight"].T)
        return self.apply("Add", self.apply("MatMul", inputs, weight), self.weight(f"{name}.bias"))

    def norm(self, name: str, inputs: str) -> str:
        own = self.weight(f"{name}.weight"), self.weight(f"{name}.bias")
        return self.apply("LayerNormalization", inputs, *own, epsilon=float(self.shape.epsilon))

    def gelu(self, inputs: str) -> str:
        gate = self.apply("Add", self.apply("Erf", self.apply("Div", inputs, math.sqrt(2))), 1.0)
        return self.apply("Mul", self.apply("Mul", inputs, gate), 0.5)

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a name, or numbers."""
        result, names = f"{operator}_{len(self._graph.node)}", []
        for at, value in enumerate(inputs):
            if not isinstance(value, str):
                values = np.array(value, np.float32 if isinstance(value, float) else np.int64)
                value = self._constant(f"{result}.{at}", values)
            names.append(value)
        self._graph.node.append(helper.make_node(operator, names, [result], result, **attributes))
        return result

    def weight(self, name: str) -> str:
        return self._constant(name, self.weights[name])

    def _constant(self, name: str, values: np.ndarray) -> str:
        self._graph.initializer.append(numpy_helper.from_array(values, name))
        return name
