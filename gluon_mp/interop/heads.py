"""Each head of an encoder as a value: its network here, and what it is in every other format."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from gluon_mp.base.storage import Tensors
from gluon_mp.interop.layer_names import Names, layer_names
from gluon_mp.models.bert import Architecture, Dropout
from gluon_mp.models.bert_heads import (
    Classifier,
    Headed,
    MeanClassifier,
    Pretrainer,
    TokenClassifier,
)
from gluon_mp.ops.kernels import Kernels

if TYPE_CHECKING:  # ONNX is an optional dependency.
    from gluon_mp.interop.bert_onnx import Network

Own = dict[str, Any]  # What a model's task stores with it.
GLUONNLP_WORDS, GLUONNLP_TIED = "word_embed.0.weight", "decoder.3.weight"

# By family: the pooler and last layer of a classifier, and the layers of a masked language model.
_CLASSIFIER = {
    "bert": ("bert.pooler.dense", "classifier"),
    "roberta": ("classifier.dense", "classifier.out_proj"),
    "mpnet": ("classifier.dense", "classifier.out_proj"),
    "distilbert": ("pre_classifier", "classifier"),
}
_MASKED = {
    "bert": (
        "cls.predictions.transform.dense",
        "cls.predictions.transform.LayerNorm",
        "cls.predictions",
    ),
    "roberta": ("lm_head.dense", "lm_head.layer_norm", "lm_head"),
    "mpnet": ("lm_head.dense", "lm_head.layer_norm", "lm_head"),
    "distilbert": ("vocab_transform", "vocab_layer_norm", "vocab_projector"),
}


class GluonNLPCode(NamedTuple):
    """The lines that build `net` on `bert` and those that call it, and the parts of `bert`."""

    build: list[str]
    call: list[str]
    pooler: bool = False
    decoder: bool = False
    next_sentence: bool = False


@dataclass(frozen=True, kw_only=True)
class Head(ABC):
    name: str  # In run.json.
    purpose: str  # What it gives, for messages.
    result: str  # Its shape and meaning, for the README of an export.
    transformers_class: str  # How the name of its class ends.
    has_labels: bool = False
    outputs: int = 1  # Where it has no labels.
    # The config's key for the dropout before it. DistilBERT has other keys, and defaults for them.
    dropout: str | None = "classifier_dropout"
    distilbert_dropout: tuple[str, float] | None = ("seq_classif_dropout", 0.2)
    is_per_token: ClassVar[bool] = False
    onnx_output: ClassVar[str] = "logits"

    @abstractmethod
    def network(
        self, ops: Kernels, shape: Architecture, outputs: int, own: Own, dropout: Dropout
    ) -> Headed: ...

    @abstractmethod
    def names(self, shape: Architecture, outputs: int) -> list[Names]:
        """Of the weights that it must have."""

    def optional_names(self, shape: Architecture) -> list[Names]:
        """Of the weights that an export keeps, if the model has them."""
        return []

    def transformers_config(self, classes: list[str] | None, own: Own) -> dict[str, Any]:
        if not classes:
            return {}
        ids = {label: index for index, label in enumerate(classes)}
        return {"id2label": dict(enumerate(classes)), "label2id": ids}

    def files(
        self, weights: Tensors, shape: Architecture, own: Own, max_len: int
    ) -> dict[str, bytes]:
        """Those that every export has for it, by their paths."""
        return {}

    def own_of(self, weights: Tensors) -> Own:
        """What the weights of a file say about the head."""
        return {}

    @abstractmethod
    def nested_for_gluonnlp(self, weights: Tensors, shape: Architecture) -> Tensors:
        """The weights under the names of the block that `gluonnlp_code` builds."""

    @abstractmethod
    def gluonnlp_code(
        self, shape: Architecture, outputs: int, own: Own, inputs: str
    ) -> GluonNLPCode: ...

    @abstractmethod
    def onnx(self, graph: "Network", tokens: str, own: Own) -> tuple[str, int]:
        """The name of its result, and the size of that result's last axis."""


@dataclass(frozen=True, kw_only=True)
class RowHead(Head):
    """It reads each row's first token, through a pooler.

    With `reads_mean` in its `own` it reads their mean, and mean_layer.py gives it the other form.
    """

    problem_type: str
    transformers_class: str = "ForSequenceClassification"
    gluonnlp_layer: ClassVar[str] = "classifier.1"

    def network(
        self, ops: Kernels, shape: Architecture, outputs: int, own: Own, dropout: Dropout
    ) -> Headed:
        kind = MeanClassifier if own.get("reads_mean") else Classifier
        return kind(ops, shape, outputs, dropout)

    def names(self, shape: Architecture, outputs: int) -> list[Names]:
        last, size = _CLASSIFIER[shape.family][1], (outputs, shape.units)
        return _pooler_names(shape) + layer_names("head", last, self.gluonnlp_layer, size)

    def transformers_config(self, classes: list[str] | None, own: Own) -> dict[str, Any]:
        labels = super().transformers_config(classes or ["score"], own)
        # Unless it is told, sentence-transformers' CrossEncoder puts a score through a sigmoid.
        activation = {"activation_fn": own.get("activation") or "torch.nn.modules.linear.Identity"}
        return labels | {"problem_type": self.problem_type, "sentence_transformers": activation}

    def nested_for_gluonnlp(self, weights: Tensors, shape: Architecture) -> Tensors:
        if shape.family != "bert":
            weights = {name.replace("pooler", "classifier.0"): v for name, v in weights.items()}
        return nested(weights, shape.family)

    def gluonnlp_code(
        self, shape: Architecture, outputs: int, own: Own, inputs: str
    ) -> GluonNLPCode:
        if shape.family == "distilbert":  # GluonNLP has no class for it.
            layers = f'mx.gluon.nn.Dense({shape.units}, "relu"), mx.gluon.nn.Dense({outputs})'
            build = [
                "net = mx.gluon.Block()",
                "net.distilbert = bert",
                "net.classifier = mx.gluon.nn.Sequential()",
                f"net.classifier.add({layers})",
            ]
            return GluonNLPCode(build, [f"return net.classifier(bert({inputs})[:, 0])"])
        # The dropout of GluonNLP's script, on which the weights' names depend.
        kind, dropout = ("BERT", 0.1) if shape.family == "bert" else ("RoBERTa", 0.0)
        build = [f"net = nlp.model.{kind}Classifier(bert, {outputs}, dropout={dropout})"]
        return GluonNLPCode(build, [f"return net({inputs})"], pooler=True)

    def onnx(self, graph: "Network", tokens: str, own: Own) -> tuple[str, int]:
        first = graph.apply("Gather", tokens, 0, axis=1)
        activation = "Relu" if graph.shape.family == "distilbert" else "Tanh"
        pooled = graph.apply(activation, graph.dense("pooler", first))
        return graph.dense("head", pooled), len(graph.weights["head.bias"])


@dataclass(frozen=True, kw_only=True)
class TokenHead(Head):
    """One dense layer, on every token."""

    transformers_layer: str
    gluonnlp_layer: str
    gluonnlp_encoder: str  # What the block of GluonNLP's script calls its BERT.
    is_per_token: ClassVar[bool] = True

    def network(
        self, ops: Kernels, shape: Architecture, outputs: int, own: Own, dropout: Dropout
    ) -> Headed:
        return TokenClassifier(ops, shape, outputs, dropout)

    def names(self, shape: Architecture, outputs: int) -> list[Names]:
        size = (outputs, shape.units)
        return layer_names("head", self.transformers_layer, self.gluonnlp_layer, size)

    def nested_for_gluonnlp(self, weights: Tensors, shape: Architecture) -> Tensors:
        return nested(weights, self.gluonnlp_encoder)

    def gluonnlp_code(
        self, shape: Architecture, outputs: int, own: Own, inputs: str
    ) -> GluonNLPCode:
        build = [
            "net = mx.gluon.Block()",
            f"net.{self.gluonnlp_encoder} = bert",
            f"net.{self.gluonnlp_layer} = mx.gluon.nn.Dense({outputs}, flatten=False)",
        ]
        return GluonNLPCode(build, [f"return net.{self.gluonnlp_layer}(bert({inputs}))"])

    def onnx(self, graph: "Network", tokens: str, own: Own) -> tuple[str, int]:
        return graph.dense("head", tokens), len(graph.weights["head.bias"])


@dataclass(frozen=True, kw_only=True)
class MaskedLMHead(Head):
    """With `pairs` in its `own`, it has BERT's next-sentence layer too."""

    gluonnlp_layer: ClassVar[str] = "decoder.3"
    is_per_token: ClassVar[bool] = True

    def network(
        self, ops: Kernels, shape: Architecture, outputs: int, own: Own, dropout: Dropout
    ) -> Headed:
        return Pretrainer(ops, shape, own.get("pairs", False), dropout)

    def names(self, shape: Architecture, outputs: int) -> list[Names]:
        (transform, norm, output), units = _MASKED[shape.family], shape.units
        return [
            *layer_names("transform", transform, "decoder.0", (units, units)),
            *layer_names("transform_norm", norm, "decoder.2", (units,)),
            Names("output.bias", f"{output}.bias", f"{self.gluonnlp_layer}.bias", (shape.words,)),
        ]

    def optional_names(self, shape: Architecture) -> list[Names]:
        return next_sentence_names(shape)

    def transformers_config(self, classes: list[str] | None, own: Own) -> dict[str, Any]:
        return {"tie_word_embeddings": True}

    def own_of(self, weights: Tensors) -> Own:
        return {"pairs": {"next_sentence.weight", "pooler.weight"} <= weights.keys()}

    def nested_for_gluonnlp(self, weights: Tensors, shape: Architecture) -> Tensors:
        return weights | {GLUONNLP_TIED: weights[GLUONNLP_WORDS]}

    def gluonnlp_code(
        self, shape: Architecture, outputs: int, own: Own, inputs: str
    ) -> GluonNLPCode:
        pairs = own.get("pairs", False)
        places = "places = mx.nd.arange(ids.size).reshape(1, -1)"
        call = [places, f"return net({inputs}, places)[-1]"]
        return GluonNLPCode(["net = bert"], call, pooler=pairs, decoder=True, next_sentence=pairs)

    def onnx(self, graph: "Network", tokens: str, own: Own) -> tuple[str, int]:
        hidden = graph.norm("transform_norm", graph.gelu(graph.dense("transform", tokens)))
        scores = graph.apply("MatMul", hidden, graph.apply("Transpose", graph.words))
        return graph.apply("Add", scores, graph.weight("output.bias")), graph.shape.words


def next_sentence_names(shape: Architecture) -> list[Names]:
    """What BERT is pre-trained with besides, and not every file keeps."""
    last = layer_names("next_sentence", "cls.seq_relationship", "classifier", (2, shape.units))
    return _pooler_names(shape) + last if shape.family == "bert" else []


def _pooler_names(shape: Architecture) -> list[Names]:
    return layer_names("pooler", _CLASSIFIER[shape.family][0], "pooler", (shape.units,) * 2)


def nested(weights: Tensors, encoder: str) -> Tensors:
    """GluonNLP's names in a block that holds the encoder as `encoder`, beside a classifier."""
    return {name if "classifier" in name else f"{encoder}.{name}": v for name, v in weights.items()}


SINGLE_LABEL = RowHead(
    name="classes",
    purpose="one class per row",
    result="(rows, labels). A softmax gives the probabilities.",
    has_labels=True,
    problem_type="single_label_classification",
)
MULTI_LABEL = RowHead(
    name="multi",
    purpose="several labels per row",
    result="(rows, labels). A sigmoid gives each label's probability.",
    has_labels=True,
    problem_type="multi_label_classification",
)
REGRESSION = RowHead(
    name="score", purpose="a score", result="(rows, 1): the score.", problem_type="regression"
)
TAGS = TokenHead(
    name="tags",
    purpose="tags",
    result="(rows, tokens, labels). A word's tag is its first token's. The weights' names are "
    "those of BERTTagger, in GluonNLP's scripts.",
    has_labels=True,
    distilbert_dropout=("dropout", 0.1),
    transformers_class="ForTokenClassification",
    transformers_layer="classifier",
    gluonnlp_layer="tag_classifier",
    gluonnlp_encoder="bert_model",
)
SPANS = TokenHead(
    name="answers",
    purpose="answers",
    result="(rows, tokens, 2): of the answer's start and end, in a pair of question and context. "
    "The weights' names are those of BertForQA, in GluonNLP's scripts.",
    outputs=2,
    dropout=None,
    distilbert_dropout=("qa_dropout", 0.1),
    transformers_class="ForQuestionAnswering",
    transformers_layer="qa_outputs",
    gluonnlp_layer="span_classifier",
    gluonnlp_encoder="bert",
)
MASKED_LM = MaskedLMHead(
    name="words",
    purpose="masked words",
    result="(rows, places, vocabulary), for the tokens at `places`.",
    dropout=None,
    distilbert_dropout=None,
    transformers_class="ForMaskedLM",
)
