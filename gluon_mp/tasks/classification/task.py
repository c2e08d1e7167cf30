"""BERT as a task of the training loop, with the log lines and files of GluonNLP's script."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.cluster.job import Job
from gluon_mp.data.cache import digest
from gluon_mp.data.corpus import Ids, cached_corpus, chunks
from gluon_mp.encoders.batches import encoder_inputs
from gluon_mp.encoders.start import Start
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
from gluon_mp.tasks.classification.scoring import Scoring
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.settings import check_workers_agree
from gluon_mp.training.task import Batch, Description, Interval, Metrics, Report


class ClassificationTask:
    def __init__(self, flags: Flags, job: Job, folder: RunFolder) -> None:
        self._flags, self._job = flags, job
        train, self._valid, self._test, self._labels, self._glue = read_splits(flags)
        self._targets = self._labels.targets(train)
        for examples in (*self._valid.values(), *self._test.values()):
            self._labels.targets(examples)  # A bad label should not wait for an epoch.
        self._scoring = Scoring(flags.validation, self._labels, self._glue and self._glue.metrics)
        self._weights = losses.class_weights(flags.data.class_weights, self._labels, self._targets)
        self._scale = losses.Scale(*job.workers.decide(lambda: self._choose_scale(folder)))

        tests = digest([examples.digest() for examples in self._test.values()])
        scoring = {"data": {"test": tests}, "dev_batch_size": flags.validation.dev_batch_size}
        check_workers_agree(job.workers, scoring)

        max_len, columns, labels = flags.data.max_len, train.columns, self._labels
        start = self._start = Start(flags.model, flags.update, max_len, job, folder, flags.gluonnlp)
        own = Own(
            list(columns.texts),
            list(columns.labels),
            list(columns.header),
            flags.validation.positive_label,
            self._scale,
        )
        head: Head = "multi" if labels.multi else "classes" if labels.classes else "score"
        model = start.place(head, labels.classes, asdict(own), flags.validation.dev_batch_size)
        self.net, self._classifier = model.net, Classifier(model)
        self._settle_head(model.card.new_head, folder)
        self.optimizer, self.schedule = start.optimizer, start.schedule
        valid = digest([examples.digest() for examples in self._valid.values()])
        digests = {"train": train.digest(), "valid": valid}
        self._corpus = cached_corpus(
            [digests["train"], digest(start.definition.tokenizer), flags.data.max_len],
            lambda counts: self._tokenise(train, counts),
        )
        self.lengths = self._corpus.first.lengths
        self.description = self._describe(train, digests)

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

    def tokens(self, rows: np.ndarray) -> int:
        return int(self.lengths[rows].sum())

    def log_line(self, interval: Interval) -> str:
        outputs, targets = (self._scale.apply(interval.outputs[k]) for k in ("outputs", "targets"))
        listed = self._scoring.listed(self._classifier.score(outputs, targets))
        return (
            f"[Epoch {interval.epoch + 1} Batch {interval.batch}/{interval.batches}] "
            f"loss={interval.loss:.4f}, lr={interval.lr:.7f}, metrics:{listed}"
        )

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
        report.lines.append(
            f"The model of epoch {epoch + 1} is kept, for its {scoring.chosen}. (GluonNLP's line "
            f"below counts from 0.) To see where it errs: {', '.join(tables)}."
        )
        if self._flags.data.is_demo and labels.kind == "class":
            for (text,), (label, chance) in zip(
                rows.texts[::2], answer_cells(labels, outputs[::2])
            ):
                report.results.append(f"{label:9} {chance:.2f}  {text}")
        valid = self._classifier.score(outputs, targets) | valid  # An older run has fewer metrics.
        best = f"Best model at epoch {epoch}. Validation metrics:{scoring.listed(valid)}"
        report.results.append(best)
        for name, examples in self._test.items():
            outputs = self._outputs(examples)
            report.files[name] = (
                glue.submission(labels.classes, outputs)
                if self._glue
                else predictions_file(examples, labels, outputs)
            )
            if examples.labels:
                report.metrics["test"] = self._classifier.score(outputs, labels.targets(examples))
                report.results.append(f"Test metrics:{scoring.listed(report.metrics['test'])}")
        return report

    def _choose_scale(self, folder: RunFolder) -> losses.Scale:
        if run := folder.resumed():
            return losses.Scale(*run["model"]["learnt_scale"])
        as_they_are = self._labels.classes or self._glue or self._flags.run.max_updates == 0
        return losses.Scale() if as_they_are else losses.Scale.of(self._targets)

    def _settle_head(self, new_head: bool, folder: RunFolder) -> None:
        scale = self._scale
        if self._job.workers.decide(lambda: bool(folder.resumed())):
            return
        if new_head and self._flags.validation.only_inference:
            raise UserError(
                f"--only_inference would score a random head, as {self._start.name} has no trained "
                "one for these labels. To score a trained model, run: gluon-mp evaluate --model "
                "RUN_FOLDER --input FILE. For GluonNLP's weights, give --model_parameters."
            )
        if new_head and self._flags.run.max_updates == 0:
            log.warning("Nothing is trained and the head is random, so the scores mean nothing.")

        def go_on_from_its_scores() -> None:
            weights = get_weights(self.net)
            if (
                abs(weights["head.bias"][0] - scale.mean) < 3 * scale.spread
            ):  # Else, of other units.
                set_weights(self.net, scale.inverse.fold(weights))

        if not new_head and scale != losses.Scale():
            self._job.workers.decide(go_on_from_its_scores)

    def _tokenise(self, train: Examples, counts: Counter[str]) -> Iterator[tuple[Ids, Ids]]:
        for texts in chunks(train.texts):
            encoded = self._start.tokenizer.encode(texts)
            counts["Training rows truncated to --max_len"] += encoded.truncated
            yield encoded.ids, encoded.types

    def _outputs(self, examples: Examples) -> np.ndarray:
        return self._classifier.outputs(examples.texts)[0]

    def _write_params(self, path: Path) -> None:
        ours = get_weights(self.net)
        write_params(
            path,
            gluonnlp_params.export_params(
                ours, self.net.shape, self._start.tokens, self._start.ids
            ),
        )

    def _describe(self, train: Examples, digests: dict[str, str]) -> Description:
        flags, files, labels = self._flags, dict(self._start.files), self._labels
        if self._glue:
            vocabulary = gluonnlp_params.vocabulary_json(self._start.tokens, self.net.shape.family)
            files[gluonnlp_params.VOCABULARY_FILE] = vocabulary
        others = (*self._valid.values(), *self._test.values())
        notes = [f"Model: {self._start.name}", *review.as_understood(train, labels, self._targets)]
        notes += losses.notes(labels, self._weights, self._scale)
        notes += self._scoring.notes(self._targets)
        notes += [examples.summary() for examples in others if examples.path != train.path]
        notes += [f"{reason}: {count:,}" for reason, count in self._corpus.counts.items()]
        for examples in others:
            if truncated := self._start.tokenizer.encode(examples.texts).truncated:
                notes.append(f"Rows of {examples.path.name} truncated to --max_len: {truncated:,}")
        if flags.gluonnlp.round_to:
            notes.append(
                "No effect, as each piece of a batch is padded only to its longest row: --round_to"
            )
        return Description(
            self._classifier.model.card.record(),
            files,
            self._start.settings | {"label_type": labels.kind},
            digests,
            notes,
            f"log_{self._glue.name}.txt" if self._glue else "finetune_bert.log",
            self._scoring.chosen,
            self._scoring.lower_is_better,
            as_saved=self._scale.fold,
        )
