"""BERT as a task of the training loop, with the log lines and files of GluonNLP's script."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.cluster.job import Job
from gluon_mp.data.cache import digest
from gluon_mp.data.corpus import Ids, chunks
from gluon_mp.encoders.batches import encoder_inputs
from gluon_mp.encoders.finetuning import FineTuningTask
from gluon_mp.interop import bert_params as gluonnlp_params
from gluon_mp.models.bert_heads import Head
from gluon_mp.models.weights import get_weights, set_weights, write_params
from gluon_mp.ops.arrays import Array
from gluon_mp.ops.dropout import Noise
from gluon_mp.tasks.classification import glue, losses, review
from gluon_mp.tasks.classification.answers import answer_cells
from gluon_mp.tasks.classification.classifier import Classifier, Own
from gluon_mp.tasks.classification.data import read_splits
from gluon_mp.tasks.classification.examples import Examples
from gluon_mp.tasks.classification.flags import Flags
from gluon_mp.tasks.classification.predictions import predictions_file
from gluon_mp.tasks.classification.scale import Scale
from gluon_mp.tasks.classification.scoring import Scoring
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.task import Batch, Description, Interval, Metrics, Report


class ClassificationTask(FineTuningTask):
    def __init__(self, flags: Flags, job: Job, folder: RunFolder) -> None:
        self._flags, self._job = flags, job
        train, self._valid, self._test, self._labels, whole, self._glue = read_splits(flags)
        self._targets = self._labels.targets(train)
        for examples in (*self._valid.values(), *self._test.values()):
            self._labels.targets(examples)  # A bad label should not wait for an epoch.
        usual = self._glue.metrics if self._glue else None
        self._scoring = Scoring(flags.validation, self._labels, usual)
        self._weights = losses.class_weights(flags.data.class_weights, self._labels, self._targets)
        self._scale = Scale(*job.workers.decide(lambda: self._choose_scale(folder)))

        parts = {"valid": self._valid.values(), "test": self._test.values()}
        digests = {name: digest([one.digest() for one in part]) for name, part in parts.items()}
        digests["train"], columns, labels = train.digest(), train.columns, self._labels
        own = Own(
            list(columns.texts),
            list(columns.labels),
            list(columns.header),
            flags.validation.positive_label,
            self._scale,
        )
        head: Head = "multi" if labels.multi else "classes" if labels.classes else "score"
        super().__init__(flags, job, folder, digests, head, labels.classes, asdict(own))
        self._classifier = Classifier(self._model)
        if not (self._resumed or self._model.card.new_head) and self._scale != Scale():
            job.workers.decide(self._go_on_from_its_scores)
        self._load_corpus(lambda counts: self._tokenise(train, counts))
        self.description = self._describe(whole)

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
        rows = losses.row_losses(self._labels, outputs, targets, weights)
        return {"rows": rows, "outputs": outputs, "targets": targets}

    def log_line(self, interval: Interval) -> str:
        outputs, targets = (self._scale.apply(interval.outputs[k]) for k in ("outputs", "targets"))
        listed = self._scoring.listed(self._classifier.score(outputs, targets))
        return f"{super().log_line(interval)}, metrics:{listed}"

    def validate(self, epoch: int) -> Report:
        report = Report({"valid": {}})
        for prefix, examples in self._valid.items():
            outputs = self._scale.apply(self._outputs(examples))
            metrics = self._classifier.score(outputs, self._labels.targets(examples))
            report.metrics["valid"] |= {prefix + name: value for name, value in metrics.items()}
            report.lines.append(f"validation metrics:{self._scoring.listed(metrics)}")
            part = f"{prefix.replace('_', ' ')}validation"
            report.lines.append(f"Epoch {epoch + 1}, {part}: {self._scoring.in_words(metrics)}")
        if self._glue and self._flags.run.max_updates != 0:
            report.files[f"model_bert_{self._glue.name}_{epoch}.params"] = self._write_params
        return report

    def conclude(self, epoch: int, valid: Metrics) -> Report:
        """The saved model is loaded, so its outputs are on the labels' scale as they are."""
        labels, scoring, rows = self._labels, self._scoring, self._valid[""]
        outputs, targets = self._outputs(rows), labels.targets(rows)
        tables, plots = review.review_files(rows, labels, outputs, targets)
        report = Report(files=tables, plots=plots)
        for weakness in review.weaknesses(labels, outputs, targets):
            log.warning(weakness)
        written = [*tables, *plots] if "plots" in self._flags.run.reports else tables
        report.lines.append(
            f"The model of epoch {epoch + 1} is kept, for its {scoring.chosen}. (GluonNLP's line "
            f"below counts from 0.) To see where it errs: {', '.join(written)}."
        )
        if self._flags.data.is_demo and labels.kind == "class":
            answers = answer_cells(labels, outputs[::2])
            for (text,), (label, chance) in zip(rows.texts[::2], answers):
                report.results.append(f"{label:9} {chance:.2f}  {text}")
        valid = self._classifier.score(outputs, targets) | valid  # An older run has fewer metrics.
        best = f"Best model at epoch {epoch}. Validation metrics:{scoring.listed(valid)}"
        report.results.append(best)
        for name, examples in self._test.items():
            self._add_test(report, name, examples)
        return report

    def _add_test(self, report: Report, name: str, examples: Examples) -> None:
        labels, outputs = self._labels, self._outputs(examples)
        if self._glue:
            report.files[name] = glue.submission(labels.classes, outputs)
        else:
            report.files[name] = predictions_file(examples, labels, outputs)
        if examples.labels:
            report.metrics["test"] = self._classifier.score(outputs, labels.targets(examples))
            report.results.append(f"Test metrics:{self._scoring.listed(report.metrics['test'])}")

    def _choose_scale(self, folder: RunFolder) -> Scale:
        if run := folder.resumed():
            return Scale(*run["model"]["learnt_scale"])
        as_they_are = self._labels.classes or self._glue or self._flags.run.max_updates == 0
        return Scale() if as_they_are else Scale.of(self._targets)

    def _go_on_from_its_scores(self) -> None:
        weights, scale = get_weights(self.net), self._scale
        if abs(weights["head.bias"][0] - scale.mean) < 3 * scale.spread:  # Else, of other units.
            set_weights(self.net, scale.inverse.fold(weights))

    def _tokenise(self, train: Examples, counts: Counter[str]) -> Iterator[tuple[Ids, Ids]]:
        for texts in chunks(train.texts):
            encoded = self._start.tokenizer.encode(texts)
            counts["Training rows truncated to --max_len"] += encoded.truncated
            yield encoded.ids, encoded.types

    def _outputs(self, examples: Examples) -> np.ndarray:
        return self._classifier.outputs(examples.texts)[0]

    def _write_params(self, path: Path) -> None:
        weights, start = get_weights(self.net), self._start
        theirs = gluonnlp_params.export_params(weights, self.net.shape, start.tokens, start.ids)
        write_params(path, theirs)

    def _describe(self, whole: Examples) -> Description:
        labels, others = self._labels, (*self._valid.values(), *self._test.values())
        notes = review.as_understood(whole, labels)
        if self._weights is not None:
            notes.append(losses.weights_note(labels, self._weights))
        if self._scale != Scale():
            notes.append(self._scale.note())
        notes.append(self._scoring.note(self._targets))
        notes += [examples.summary() for examples in others if examples.path != whole.path]
        for examples in others:
            if truncated := self._start.tokenizer.encode(examples.texts).truncated:
                notes.append(f"Rows of {examples.path.name} truncated to --max_len: {truncated:,}")
        log_file = f"log_{self._glue.name}.txt" if self._glue else "finetune_bert.log"
        described = self._description(log_file, self._scoring.chosen, notes)
        described.settings["label_type"] = labels.kind
        if self._glue:
            vocabulary = gluonnlp_params.vocabulary_json(self._start.tokens, self.net.shape.family)
            described.files[gluonnlp_params.VOCABULARY_FILE] = vocabulary
        lower = self._scoring.lower_is_better
        return replace(described, lower_is_better=lower, as_saved=self._scale.fold)
