"""A model with its tokenizer and labels: from texts to predictions."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors
from gluon_mp.cluster.job import Job
from gluon_mp.data.corpus import Sequences
from gluon_mp.data.flags import TableFlags, listed
from gluon_mp.encoders.batches import encoder_inputs
from gluon_mp.encoders.tokenizer import TOKENIZER_FILE, Tokenizer
from gluon_mp.interop.hub import architecture
from gluon_mp.models.bert_heads import Classifier
from gluon_mp.models.graph import Graph
from gluon_mp.models.weights import place_weights
from gluon_mp.ops.arrays import Array
from gluon_mp.tasks.classification.columns import Columns
from gluon_mp.tasks.classification.examples import read_scored
from gluon_mp.tasks.classification.labels import Labels
from gluon_mp.tasks.classification.metrics import score
from gluon_mp.training.inference import Computation, infer
from gluon_mp.training.saved_model import read_model
from gluon_mp.training.task import Metrics


@dataclass(frozen=True)
class ModelCard:
    """All of a model but its weights and tokenizer. It is the "model" of `run.json`."""

    config: dict[str, Any]  # The pretrained model's config.json.
    tokenizer_config: dict[str, Any]
    classes: list[str] | None  # None for a score.
    max_len: int
    text_columns: list[str]
    header: list[str]
    multi: bool = False  # Whether a row has any number of the classes.
    label_columns: list[str] = field(default_factory=list)
    positive_label: str | None = None
    learnt_scale: Sequence[float] = (0.0, 1.0)  # Of checkpoints. The saved model's head needs none.

    @property
    def labels(self) -> Labels:
        return Labels(self.classes, self.multi)

    @property
    def columns(self) -> Columns:
        return Columns(*map(tuple, (self.text_columns, self.label_columns, self.header)))

    def score(self, outputs: np.ndarray, targets: np.ndarray) -> Metrics:
        named = self.positive_label
        return score(
            outputs, targets, self.classes.index(named) if self.classes and named else None
        )

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.classes else 1

    def record(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))


def read_run(folder: Path) -> tuple[ModelCard, str, Tensors]:
    """A run's card, tokenizer.json and best weights."""
    record, weights = read_model(folder, "finetune_bert")
    path = folder / TOKENIZER_FILE
    try:
        tokenizer = path.read_text("utf-8")
        json.loads(tokenizer)
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}.") from error
    return ModelCard(**record), tokenizer, weights


@dataclass
class Predictor:
    net: Classifier
    tokenizer: Tokenizer
    card: ModelCard

    def __post_init__(self) -> None:
        def logits(ids: Array, types: Array, lengths: Array) -> dict[str, Array]:
            return {"logits": self.net(ids, types, lengths)}

        self._graph = Graph(self.net, logits)

    @classmethod
    def load(cls, folder: Path, job: Job) -> "Predictor":
        card, definition, weights = read_run(folder)
        net = Classifier(job.kernels, architecture(card.config), card.outputs)
        place_weights(net, weights, job.contexts)
        return cls(net, Tokenizer(definition, card.max_len), card)

    def outputs(
        self,
        texts: Sequence[Sequence[str]],
        job: Job,
        batch_size: int,
        label: str | None = "Predicting",
    ) -> tuple[np.ndarray, int]:
        """Each row's logits or score, and how many rows were truncated."""
        encoded = self.tokenizer.encode(texts)
        ids, types = Sequences.of(encoded.ids), Sequences.of(encoded.types)

        def compute(rows: np.ndarray, context: mx.Context) -> Computation:
            logits = self._graph(context, **encoder_inputs(ids, types, rows))["logits"]
            yield
            return logits.asnumpy().tolist()

        found = np.array(infer(job, ids.lengths, batch_size, compute, label))
        return found.reshape(len(texts), self.card.outputs), encoded.truncated

    def evaluate(
        self,
        path: Path,
        flags: TableFlags,
        label_column: str | None,
        encoding: str,
        job: Job,
        batch_size: int,
    ) -> Metrics:
        """The validation metrics of a labelled table."""
        card, asked = self.card, Columns(flags.texts, listed(label_column))
        examples = read_scored(path, flags, encoding, card.columns, card.classes or [], asked=asked)
        targets = card.labels.targets(examples)
        log.info(examples.summary())
        return card.score(self.outputs(examples.texts, job, batch_size)[0], targets)
