"""The head of an embedding model. Its `own` is a record of `Modules`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors
from gluon_mp.interop.heads import GluonNLPCode, Head, Own
from gluon_mp.interop.layer_names import Names
from gluon_mp.interop.sentence_modules import Modules, SavedModules, module_files
from gluon_mp.models.bert import Architecture, Dropout
from gluon_mp.models.bert_heads import Headed
from gluon_mp.models.embedder import Embedder
from gluon_mp.ops.kernels import Kernels

if TYPE_CHECKING:
    from gluon_mp.interop.bert_onnx import Network

_NOT_IN_GLUONNLP = "GluonNLP has no embedding model. For a program on MXNet, give --format mxnet."


@dataclass(frozen=True, kw_only=True)
class EmbeddingHead(Head):
    onnx_output: ClassVar[str] = "sentence_embedding"

    def network(
        self, ops: Kernels, shape: Architecture, outputs: int, own: Own, dropout: Dropout
    ) -> Headed:
        return Embedder(ops, shape, Modules.of(own).pooling, dropout)

    def names(self, shape: Architecture, outputs: int) -> list[Names]:
        return []  # Its dense layers have files of their own.

    def files(
        self, weights: Tensors, shape: Architecture, own: Own, max_len: int
    ) -> dict[str, bytes]:
        return module_files(SavedModules(Modules.of(own), weights, max_len), shape.units)

    def nested_for_gluonnlp(self, weights: Tensors, shape: Architecture) -> Tensors:
        raise UserError(_NOT_IN_GLUONNLP)

    def gluonnlp_code(
        self, shape: Architecture, outputs: int, own: Own, inputs: str
    ) -> GluonNLPCode:
        raise UserError(_NOT_IN_GLUONNLP)

    def onnx(self, graph: "Network", tokens: str, own: Own) -> tuple[str, int]:
        pooling, apply = Modules.of(own).pooling, graph.apply
        if not pooling.include_prompt:
            log.warning("The model leaves a prompt's tokens out of its pooling. ONNX pools all.")
        vectors = apply("Concat", *(_pool(graph, mode, tokens) for mode in pooling.modes), axis=1)
        for at, (_, activation) in enumerate(pooling.dense):
            vectors = graph.dense(f"dense.{at}", vectors)
            if activation == "gelu":
                vectors = graph.gelu(vectors)
            elif activation:
                vectors = apply(activation.capitalize(), vectors)
        if pooling.normalize:
            vectors = apply(
                "Div", vectors, apply("Max", apply("ReduceL2", vectors, axes=[1]), 1e-12)
            )
        dimensions = pooling.dimensions(graph.shape.units)
        return apply("Slice", vectors, [0], [dimensions], [1]), dimensions


def _pool(graph: "Network", mode: str, tokens: str) -> str:
    apply = graph.apply
    if mode == "cls":
        return apply("Gather", tokens, 0, axis=1)
    real = apply("Unsqueeze", graph.real, [2])
    if mode == "max":
        hidden = apply("Add", tokens, apply("Mul", apply("Sub", real, 1.0), 1e30))
        return apply("ReduceMax", hidden, axes=[1], keepdims=0)
    total = apply("ReduceSum", apply("Mul", tokens, real), [1], keepdims=0)
    count = apply("ReduceSum", graph.real, [1])
    return apply("Div", total, count if mode == "mean" else apply("Sqrt", count))


EMBEDDING = EmbeddingHead(
    name="embedding",
    purpose="a vector for each text",
    result="(rows, dimensions): each text's vector.",
    dropout=None,
    distilbert_dropout=None,
    transformers_class="Model",
)
