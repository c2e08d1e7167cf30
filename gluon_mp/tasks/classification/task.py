"""BERT as a task of the training loop, with the log lines and files of GluonNLP's script."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from gluon_mp.base.storage import Tensors
from gluon_mp.cluster.job import Job
from gluon_mp.data.account import Account
from gluon_mp.data.corpus import Ids, chunks
from gluon_mp.encoders.defaults import FEW_ROWS, MOST_PROBED_OUTPUTS, spread_of, temperature, trust
from gluon_mp.encoders.features import Labelled, Probing, forward, sample
from gluon_mp.encoders.finetuning import FineTuningTask
from gluon_mp.encoders.model import encoder_inputs
from gluon_mp.encoders.probe import Targets, sigmoid_loss, softmax_loss, squared_loss
from gluon_mp.encoders.start import EncoderStart
from gluon_mp.interop.bert_params import export_params
from gluon_mp.interop.gluonnlp_vocabulary import VOCABULARY_FILE, vocabulary_json
from gluon_mp.interop.heads import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from gluon_mp.models.weights import get_weights, set_weights, write_params
from gluon_mp.ops.arrays import Array
from gluon_mp.ops.dropout import Noise
from gluon_mp.tasks.classification import glue, losses, review
from gluon_mp.tasks.classification.classifier import Classifier, Own
from gluon_mp.tasks.classification.columns import Columns
from gluon_mp.tasks.classification.data import TableReader
from gluon_mp.tasks.classification.decision import rarer_class, second_class
from gluon_mp.tasks.classification.examples import Examples, joined
from gluon_mp.tasks.classification.flags import Flags
from gluon_mp.tasks.classification.losses import Scale
from gluon_mp.tasks.classification.metrics import Scoring, row_scores, score
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.splits import SplitRule
from gluon_mp.training.task import Batch, Description, Files, Interval, Metrics, Review, Scored

_ROWS_FOR_SPREAD = 128


class ClassificationTask(FineTuningTask):
    def __init__(self, flags: Flags, job: Job, folder: RunFolder) -> None:
        self._flags, self._job, reader = flags, job, TableReader(flags.data)
        self.splits = reader.splits(flags, SplitRule.of(flags, folder.resumed()))
        labels, columns, self._glue = reader.labels, reader.whole.columns, reader.task
        head = MULTI_LABEL if labels.multi else SINGLE_LABEL if labels.classes else REGRESSION
        start = EncoderStart(flags, job, folder)
        classes = start.open(head, labels.classes or (), glue=bool(self._glue))
        labels = labels._replace(classes=classes or None)
        # Of all sets, as a bad label should not wait for an epoch.
        self._labels, self._targets = labels, labels.compact_targets(joined(self.splits.train))
        for examples in self.splits.every_set[len(self.splits.train) :]:
            labels.compact_targets(examples)
        usual = self._glue.metrics if self._glue else None
        positive = self._positive_class(reader.whole, folder)
        self._scoring = Scoring(flags.validation, labels, usual, positive)
        self._weights = losses.class_weights(flags.data.class_weights, labels, self._targets)
        self._scale = self._choose_scale(folder)
        own = Own(*columns, positive, self._scale, metric=self._scoring.chosen)
        super().__init__(flags, start, folder, asdict(own), self._describe_probe(columns))
        self._classifier, self._temperature = Classifier(self._model), dict[bytes, float]()
        self._tokens = start.gluonnlp_tokens() if self._glue else []
        if not (folder.resumed() or self._model.config.new_head) and self._scale != Scale():
            job.workers.decide(self._go_on_from_its_scores)
        self._load_corpus(self._tokenise)
        self.outputs = [
            "valid_predictions.tsv",
            "valid_classes.tsv",
            "confusion.png",
            "precision_recall.png",
        ]
        if self._glue and flags.run.max_updates != 0:
            self.outputs.append(rf"model_bert_{self._glue.name}_\d+\.params")
        self.description = self._describe(reader.whole)

    def collate(self, rows: np.ndarray, epoch: int) -> Batch:
        corpus, multiple = self._corpus, self._job.kernels.multiple
        inputs = encoder_inputs(corpus.first, corpus.second, rows, multiple)
        targets = self._scale.inverse.apply(self._targets[rows])
        inputs["targets"] = targets if self._labels.kind == "class" else targets.astype(np.float32)
        inputs["weights"] = losses.row_weights(self._weights, targets)
        return Batch(inputs, {"rows": np.ones(len(rows), np.float32)})

    def objective(
        self, noise: Noise, ids: Array, types: Array, lengths: Array, targets: Array, weights: Array
    ) -> dict[str, Array]:
        outputs = self.net(ids, types, lengths, noise)
        rows = losses.row_losses(self.net.ops, self._labels, outputs, targets, weights)
        return {"rows": rows, "outputs": outputs, "targets": targets}

    def log_line(self, interval: Interval) -> str:
        outputs, targets = (self._scale.apply(interval.outputs[k]) for k in ("outputs", "targets"))
        listed = self._scoring.listed(self._classifier.score(outputs, targets))
        return f"{super().log_line(interval)}, metrics:{listed}"

    def score(self, rows: Examples) -> Scored:
        labels, outputs = self._labels, self._outputs(rows)
        scored = self._scored(outputs, labels.targets(rows)) if rows.labels else Scored({})
        if self._glue:
            return scored._replace(predictions=lambda: glue.submission(labels.classes, outputs))
        return scored._replace(predictions=lambda: review.predictions_file(rows, labels, outputs))

    def review(self, valid: Examples, metrics: Metrics) -> Review:
        cure = review.advice(self._labels, has_weights=self._weights is not None)
        return review.review_of(valid, self._classifier, self._outputs(valid), cure)

    def weights_to_save(self) -> Tensors:
        return self._final_scale().fold(get_weights(self.net))

    def take_saved(self, weights: Tensors) -> None:
        super().take_saved(weights)
        self._scale, self._defaults = Scale(), replace(self._defaults, spread=0.0)

    def epoch_files(self, part: str, epoch: int, scored: Scored) -> Files:
        if not self._glue or self._flags.run.max_updates == 0:
            return {}
        return {f"model_bert_{self._glue.name}_{epoch}.params": self._write_params}

    def epoch_line(self, part: str, epoch: int, metrics: Metrics) -> str:
        return f"Epoch {epoch + 1}, validation: {self._scoring.in_words(metrics)}"

    def gluonnlp_line(self, part: str, epoch: int, metrics: Metrics) -> str:
        start = f"Best model at epoch {epoch}. Validation" if part == "best" else "validation"
        return f"{start} metrics:{self._scoring.listed(metrics)}"

    def result_line(self, part: str, epoch: int, metrics: Metrics) -> str:
        start = "Test" if part == "test" else f"Best model, of epoch {epoch + 1}. Validation"
        return f"{start}: {self._scoring.in_words(metrics)}"

    def _scored(self, outputs: np.ndarray, targets: np.ndarray) -> Scored:
        given = outputs, targets, self._classifier.decision
        return Scored(score(*given), by_row=row_scores(*given))

    def _describe_probe(self, columns: Columns) -> Probing:
        labels, outputs = self._labels, len(self._labels.classes or [None])
        is_single = labels.kind == "class"

        def labelled(batch: Batch) -> Labelled:
            targets, weights = batch.inputs["targets"], batch.inputs["weights"]
            values = targets[:, None] == np.arange(outputs) if is_single else targets
            values, weights = (part.reshape(len(targets), -1) for part in (values, weights))
            return Labelled(np.ones((len(targets), 1), bool), values.astype(float), weights)

        def scored(logits: np.ndarray, targets: Targets) -> Scored:
            return self._scored(self._scale.apply(logits), self._targets[targets.rows])

        loss = softmax_loss if is_single else sigmoid_loss if labels.multi else squared_loss
        many_pairs = len(columns.texts) > 1 and len(self._targets) >= FEW_ROWS
        return Probing(loss, labelled, scored, outputs <= MOST_PROBED_OUTPUTS and not many_pairs)

    def _trusted_spread(self, gain: float) -> float:
        classes = self._model.config.outputs
        return self._spread(trust(gain, classes)) if self._labels.kind == "class" else 0.0

    def _spread(self, factor: float = 1.0, with_shares: bool = True) -> float:
        rows = sample(np.ones_like(self.lengths), _ROWS_FOR_SPREAD, self._flags.update.seed)
        parts = forward(self._model, self.net, self.collate, rows, self.lengths)
        return spread_of(np.concatenate([logits for _, _, logits in parts]), factor, with_shares)

    def _final_scale(self) -> Scale:
        """From the network's outputs to the model's: the scores' own scale, or a temperature."""
        if not self._defaults.spread:
            return self._scale
        head = self.net.head.weight.list_data()[0].asnumpy().tobytes()  # Every update changes it.
        if head not in self._temperature:
            growth = self._spread(1, self._defaults.with_shares) / self._defaults.spread
            self._temperature = {head: temperature(growth, len(self.lengths))}
        return Scale(spread=1 / self._temperature[head])

    def _positive_class(self, whole: Examples, folder: RunFolder) -> str | None:
        given, second = self._flags.validation.positive_label, second_class(self._labels)
        if run := folder.resumed():
            return run["model"]["positive_label"] or second
        if given is not None or self._glue:
            return second if given is None else given
        return second and rarer_class(self._labels, self._labels.targets(whole), whole.labels or [])

    def _choose_scale(self, folder: RunFolder) -> Scale:
        if run := folder.resumed():
            return Scale(*run["model"]["learnt_scale"])
        as_they_are = self._labels.classes or self._glue or self._flags.run.max_updates == 0
        return Scale() if as_they_are else Scale.of(self._targets[:])

    def _go_on_from_its_scores(self) -> None:
        weights, scale = get_weights(self.net), self._scale
        if abs(weights["head.bias"][0] - scale.mean) < 3 * scale.spread:  # Else, of other units.
            set_weights(self.net, scale.inverse.fold(weights))

    def _tokenise(self, train: Examples, account: Account) -> Iterator[tuple[Ids, Ids]]:
        for texts in chunks(train.texts):
            encoded = self._model.encode(texts, account)
            yield encoded.ids, encoded.types

    def _outputs(self, examples: Examples) -> np.ndarray:
        return self._final_scale().apply(self._classifier.outputs(examples.texts))

    def _write_params(self, path: Path) -> None:
        weights, ids = get_weights(self.net), self._start.tokenizer.vocabulary()
        write_params(path, export_params(weights, self.net.shape, self._tokens, ids))

    def _describe(self, whole: Examples) -> Description:
        labels = self._labels
        notes = review.as_understood(whole, labels)
        if self._weights is not None:
            notes.append(losses.weights_note(labels, self._weights))
        if self._scale != Scale():
            notes.append(self._scale.note())
        notes += self._scoring.notes(validates=bool(self.splits.valid))
        notes += [
            examples.summary() for examples in self.splits.every_set if examples.path != whole.path
        ]
        described = self._description(self._scoring.chosen, notes)
        described.settings["label_type"] = labels.kind
        if self._glue:
            described.log_file = f"log_{self._glue.name}.txt"
            family, settings = self.net.shape.family, self._model.config.tokenizer_config
            described.files[VOCABULARY_FILE] = vocabulary_json(self._tokens, family, settings)
        return replace(described, lower_is_better=self._scoring.lower_is_better)
