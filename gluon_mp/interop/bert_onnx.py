"""BERT under each head as an ONNX graph of standard operators, for any batch and length."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from gluon_mp.base.storage import Tensors, replacing
from gluon_mp.models.bert import Architecture
from gluon_mp.models.bert_heads import Head

_INPUTS = ("input_ids", "attention_mask", "token_type_ids")  # As Transformers' tokenizers say.
_OPSET, _IR_VERSION = 17, 8  # The first with LayerNormalization.
_LARGEST_FILE = 2_000_000_000  # Protobuf's limit is 2 GiB. Larger weights go beside the graph.


def write_onnx(path: Path, weights: Tensors, shape: Architecture, head: Head) -> None:
    opsets = [helper.make_opsetid("", _OPSET)]
    inputs = [
        helper.make_tensor_value_info(n, TensorProto.INT64, ["rows", "tokens"]) for n in _INPUTS
    ]
    outputs = len(weights["output.bias" if head == "words" else "head.bias"])
    axes: list[Any] = ["rows", *["tokens"] * (head in ("tags", "answers", "words")), outputs]
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, axes)
    model = helper.make_model(
        helper.make_graph([], shape.family, inputs, [logits]),
        opset_imports=opsets,
        ir_version=_IR_VERSION,
        producer_name="gluon_mp",
    )
    _Network(model.graph, weights, shape).logits(head)
    model.graph.node[-1].output[0] = "logits"
    is_large = sum(values.nbytes for values in weights.values()) > _LARGEST_FILE
    with replacing(path) as partial:
        data = f"{path.name}.data"
        onnx.save_model(model, partial, "protobuf", save_as_external_data=is_large, location=data)


class _Network:
    """Each method adds nodes to the graph, and returns the name of their result."""

    def __init__(self, graph: onnx.GraphProto, weights: Tensors, shape: Architecture) -> None:
        self._graph, self._weights, self._shape = graph, weights, shape

    def logits(self, head: Head) -> str:
        words = self._weight("encoder.words.weight")
        tokens = self._encode(words)
        if head == "words":
            hidden = self._norm("transform_norm", self._gelu(self._dense("transform", tokens)))
            scores = self._apply("MatMul", hidden, self._apply("Transpose", words))
            return self._apply("Add", scores, self._weight("output.bias"))
        if head not in ("tags", "answers"):
            first = self._apply("Gather", tokens, 0, axis=1)
            activation = "Relu" if self._shape.family == "distilbert" else "Tanh"
            tokens = self._apply(activation, self._dense("pooler", first))
        return self._dense("head", tokens)

    def _encode(self, words: str) -> str:
        shape, apply, (ids, mask, types) = self._shape, self._apply, _INPUTS
        # Counted by the mask, so that padding may be on either side and may pass the last position.
        steps = apply("Mul", apply("Sub", apply("CumSum", mask, 1), 1), mask)
        steps = apply("Add", steps, shape.first_position)
        places = apply("Gather", self._weight("encoder.positions.weight"), steps)
        if shape.token_types:
            kinds = apply("Gather", self._weight("encoder.token_types.weight"), types)
            places = apply("Add", places, kinds)
        tokens = self._norm("encoder.norm", apply("Add", apply("Gather", words, ids), places))
        padding = apply("Sub", 1.0, apply("Cast", mask, to=TensorProto.FLOAT))
        hiding = apply("Unsqueeze", apply("Mul", padding, -1e30), [1, 2])
        for layer in (f"encoder.layers.{index}" for index in range(shape.layers)):
            attended = self._attend(f"{layer}.attention", tokens, hiding)
            tokens = self._norm(f"{layer}.attention_norm", apply("Add", attended, tokens))
            hidden = self._gelu(self._dense(f"{layer}.feed_forward.expand", tokens))
            changed = self._dense(f"{layer}.feed_forward.contract", hidden)
            tokens = self._norm(f"{layer}.feed_forward_norm", apply("Add", changed, tokens))
        return tokens

    def _attend(self, name: str, tokens: str, hiding: str) -> str:
        apply, units, heads = self._apply, self._shape.units, self._shape.heads

        def by_head(part: str, *axes: int) -> str:
            projected = self._dense(f"{name}.{part}", tokens)
            split = apply("Reshape", projected, [0, 0, heads, units // heads])
            return apply("Transpose", split, perm=axes)

        scores = apply("MatMul", by_head("query", 0, 2, 1, 3), by_head("key", 0, 2, 3, 1))
        scores = apply("Add", apply("Div", scores, math.sqrt(units // heads)), hiding)
        mixed = apply("MatMul", apply("Softmax", scores, axis=-1), by_head("value", 0, 2, 1, 3))
        joined = apply("Reshape", apply("Transpose", mixed, perm=(0, 2, 1, 3)), [0, 0, units])
        return self._dense(f"{name}.mix", joined)

    def _dense(self, name: str, inputs: str) -> str:
        weight = self._constant(f"{name}.weight", self._weights[f"{name}.weight"].T)
        return self._apply(
            "Add", self._apply("MatMul", inputs, weight), self._weight(f"{name}.bias")
        )

    def _norm(self, name: str, inputs: str) -> str:
        own = self._weight(f"{name}.weight"), self._weight(f"{name}.bias")
        return self._apply("LayerNormalization", inputs, *own, epsilon=float(self._shape.epsilon))

    def _gelu(self, inputs: str) -> str:
        gate = self._apply("Add", self._apply("Erf", self._apply("Div", inputs, math.sqrt(2))), 1.0)
        return self._apply("Mul", self._apply("Mul", inputs, gate), 0.5)

    def _apply(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a name, or numbers."""
        result, names = f"{operator}_{len(self._graph.node)}", []
        for at, value in enumerate(inputs):
            if not isinstance(value, str):
                values = np.array(value, np.float32 if isinstance(value, float) else np.int64)
                value = self._constant(f"{result}.{at}", values)
            names.append(value)
        self._graph.node.append(helper.make_node(operator, names, [result], result, **attributes))
        return result

    def _weight(self, name: str) -> str:
        return self._constant(name, self._weights[name])

    def _constant(self, name: str, values: np.ndarray) -> str:
        self._graph.initializer.append(numpy_helper.from_array(values, name))
        return name
