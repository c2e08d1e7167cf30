"""BERT as a task of the training loop, with the log lines and files of GluonNLP's script."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gluon_mp.cluster.job import Job
from gluon_mp.data.cache import digest
from gluon_mp.data.corpus import Ids, cached_corpus, chunks
from gluon_mp.data.tables import as_tsv
from gluon_mp.encoders.batches import encoder_inputs
from gluon_mp.encoders.start import Start
from gluon_mp.interop import bert_params as gluonnlp_params
from gluon_mp.models.bert_heads import Classifier, cross_entropy
from gluon_mp.models.weights import get_weights, write_params
from gluon_mp.ops.arrays import Array, namespace
from gluon_mp.ops.dropout import Noise
from gluon_mp.tasks.classification import labels
from gluon_mp.tasks.classification.columns import Examples
from gluon_mp.tasks.classification.data import read_splits
from gluon_mp.tasks.classification.flags import Flags
from gluon_mp.tasks.classification.metrics import score
from gluon_mp.tasks.classification.predictor import ModelCard, Predictor
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.settings import check_workers_agree
from gluon_mp.training.task import Batch, Description, Interval, Metrics, Report


class ClassificationTask:
    def __init__(self, flags: Flags, job: Job, folder: RunFolder) -> None:
        self._flags, self._job = flags, job
        train, self._valid, self._test, self._classes, self._glue = read_splits(flags)
        self._targets = labels.targets(train, self._classes)
        for examples in (*self._valid.values(), *self._test.values()):
            labels.targets(examples, self._classes)  # A bad label should not wait for an epoch.

        tests = digest(list(map(_digest, self._test.values())))
        scoring = {"data": {"test": tests}, "dev_batch_size": flags.validation.dev_batch_size}
        check_workers_agree(job.workers, scoring)

        max_len, columns = flags.data.max_len, train.columns
        start = self._start = Start(flags.model, flags.update, max_len, job, folder, flags.gluonnlp)
        definition = start.definition
        card = ModelCard(
            definition.config,
            definition.tokenizer_config,
            self._classes,
            max_len,
            list(columns.texts),
            list(columns.known_names),
        )
        self.net = Classifier(job.kernels, start.shape, card.outputs, start.dropout)
        start.place(self.net)
        self._predictor = Predictor(self.net, start.tokenizer, card)
        self.optimizer, self.schedule = start.optimizer, start.schedule
        digests = {
            "train": _digest(train),
            "valid": digest(list(map(_digest, self._valid.values()))),
        }
        self._corpus = cached_corpus(
            [digests["train"], digest(definition.tokenizer), flags.data.max_len],
            lambda counts: self._tokenise(train, counts),
        )
        self.lengths = self._corpus.first.lengths
        self._shown = (
            self._glue.metrics
            if self._glue
            else ("accuracy", "f1")
            if self._classes
            else ("pearson", "spearman")
        )
        self.description = self._describe(digests)

    def collate(self, rows: np.ndarray, epoch: int) -> Batch:
        corpus, multiple = self._corpus, self._job.kernels.multiple
        inputs = encoder_inputs(corpus.first, corpus.second, rows, multiple)
        inputs["targets"] = self._targets[rows]
        return Batch(inputs, {"rows": np.ones(len(rows), np.float32)})

    def objective(
        self, noise: Noise, ids: Array, types: Array, lengths: Array, targets: Array
    ) -> dict[str, Array]:
        F, outputs = namespace(ids), self.net(ids, types, lengths, noise)
        if self._classes:
            losses = cross_entropy(outputs, targets)
        else:
            losses = F.square(F.reshape(outputs, shape=(-1,)) - targets)
        return {"rows": losses, "outputs": outputs, "targets": targets}

    def tokens(self, rows: np.ndarray) -> int:
        return int(self.lengths[rows].sum())

    def log_line(self, interval: Interval) -> str:
        metrics = score(**interval.outputs)
        return (
            f"[Epoch {interval.epoch + 1} Batch {interval.batch}/{interval.batches}] "
            f"loss={interval.loss:.4f}, lr={interval.lr:.7f}, metrics:{self._listed(metrics)}"
        )

    def validate(self, epoch: int) -> Report:
        report = Report({"valid": {}})
        for prefix, examples in self._valid.items():
            metrics = score(self._outputs(examples), labels.targets(examples, self._classes))
            report.metrics["valid"] |= {prefix + name: value for name, value in metrics.items()}
            report.lines.append(f"validation metrics:{self._listed(metrics)}")
        if self._glue and self._flags.run.max_updates != 0:
            report.files[f"model_bert_{self._glue.name}_{epoch}.params"] = self._write_params
        return report

    def conclude(self, epoch: int, valid: Metrics) -> Report:
        report = Report()
        if self._flags.data.is_demo:
            shown = self._valid[""].subset(range(0, len(self._valid[""].texts), 2))
            predicted = self._predictor.predictions(self._outputs(shown))
            for (text,), (label, chance) in zip(shown.texts, predicted):
                report.results.append(f"{label:9} {float(chance):.2f}  {text}")
        report.results.append(
            f"Best model at epoch {epoch}. Validation metrics:{self._listed(valid)}"
        )
        for name, examples in self._test.items():
            outputs = self._outputs(examples)
            report.files[name] = (
                self._submission(outputs) if self._glue else self._predictor.table(outputs)
            )
            if examples.labels:
                report.metrics["test"] = score(outputs, labels.targets(examples, self._classes))
                report.results.append(f"Test metrics:{self._listed(report.metrics['test'])}")
        return report

    def _tokenise(self, train: Examples, counts: Counter[str]) -> Iterator[tuple[Ids, Ids]]:
        for texts in chunks(train.texts):
            encoded = self._predictor.tokenizer.encode(texts)
            counts["Training rows truncated to --max_len"] += encoded.truncated
            yield encoded.ids, encoded.types

    def _outputs(self, examples: Examples) -> np.ndarray:
        batch_size = self._flags.validation.dev_batch_size
        return self._predictor.outputs(examples.texts, self._job, batch_size)[0]

    def _listed(self, metrics: Metrics) -> str:
        names = {"pearson": "pearsonr"}  # As GluonNLP logs it.
        return ",".join(f"{names.get(name, name)}:{metrics[name]:.4f}" for name in self._shown)

    def _submission(self, outputs: np.ndarray) -> bytes:
        if self._classes:
            predicted = [self._classes[index] for index in outputs.argmax(axis=1)]
        else:  # GLUE's server refuses a score outside STS-B's range.
            predicted = [f"{value:.3f}" for value in outputs[:, 0].clip(0, 5)]
        return as_tsv(["index", "prediction"], enumerate(predicted))

    def _write_params(self, path: Path) -> None:
        ours = get_weights(self.net)
        write_params(
            path,
            gluonnlp_params.export_params(
                ours, self.net.shape, self._start.tokens, self._start.ids
            ),
        )

    def _describe(self, digests: dict[str, str]) -> Description:
        flags, files = self._flags, dict(self._start.files)
        if self._glue:
            vocabulary = gluonnlp_params.vocabulary_json(self._start.tokens, self.net.shape.family)
            files[gluonnlp_params.VOCABULARY_FILE] = vocabulary
        settings = self._start.settings | {"label_type": "class" if self._classes else "score"}

        notes = [f"Model: {self._start.name}"]
        notes += [f"{reason}: {count:,}" for reason, count in self._corpus.counts.items()]
        for examples in (*self._valid.values(), *self._test.values()):
            if truncated := self._predictor.tokenizer.encode(examples.texts).truncated:
                notes.append(f"Rows of {examples.path.name} truncated to --max_len: {truncated:,}")
        if flags.gluonnlp.round_to:
            notes.append(
                "No effect, as each piece of a batch is padded only to its longest row: --round_to"
            )
        log_file = f"log_{self._glue.name}.txt" if self._glue else "finetune_bert.log"
        record = self._predictor.card.record()
        return Description(record, files, settings, digests, notes, log_file, self._shown[0])


def _digest(examples: Examples) -> str:
    """Of the rows, so that a file saved in another way is still the same data."""
    hashed = hashlib.sha256()
    for rows in chunks(zip(examples.texts, examples.labels or itertools.repeat(None))):
        hashed.update(digest(rows).encode())
    return hashed.hexdigest()
