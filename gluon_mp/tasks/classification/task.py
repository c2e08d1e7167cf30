"""BERT as a task of the training loop, with the log lines and files of GluonNLP's script."""

import dataclasses
import hashlib
import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from mxnet import nd
from mxnet.ndarray import NDArray

from gluon_mp.base.errors import UserError
from gluon_mp.cluster.job import Job
from gluon_mp.core.optimizers import create_optimizer
from gluon_mp.data.cache import digest
from gluon_mp.data.corpus import Ids, cached_corpus, chunks
from gluon_mp.data.tables import as_tsv
from gluon_mp.encoders.tokenizer import Tokenizer
from gluon_mp.interop import bert_params as gluonnlp_params
from gluon_mp.interop.hub import architecture, hub_name
from gluon_mp.models.bert import Classifier, Dropout
from gluon_mp.models.weights import get_weights, place_weights, set_weights, write_params
from gluon_mp.tasks.classification import labels
from gluon_mp.tasks.classification.columns import Examples
from gluon_mp.tasks.classification.data import read_splits
from gluon_mp.tasks.classification.flags import Flags
from gluon_mp.tasks.classification.metrics import score
from gluon_mp.tasks.classification.predictor import TOKENIZER_FILE, ModelCard, Predictor
from gluon_mp.tasks.classification.start import Definition, first_weights, read_definition
from gluon_mp.training.health import check_workers_agree
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.saved_model import RUN_FILE
from gluon_mp.training.task import Description, Files, Interval, Metrics, Position, Report

WEIGHT_DECAY = 0.01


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

        definition = Definition(*job.workers.decide(lambda: read_definition(flags, folder)))
        self._predictor = self._build(definition, train)
        self.net, self._ids = self._predictor.net, self._predictor.tokenizer.vocabulary()
        self._tokens = definition.gluonnlp_tokens or sorted(self._ids, key=self._ids.__getitem__)

        def load() -> None:  # The first step's store sends them to the other workers.
            if not folder.saved(RUN_FILE):
                set_weights(self.net, first_weights(flags, self.net.shape, self._tokens, self._ids))

        job.workers.decide(load)
        self.optimizer = create_optimizer(
            flags.update.optimizer, wd=WEIGHT_DECAY, epsilon=flags.model.epsilon
        )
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
        self._recent: list[tuple[NDArray, NDArray]] = []  # Outputs and targets since the last line.
        self.description = self._describe(definition, digests)

    def collate(self, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        ids, types = self._corpus.first, self._corpus.second
        return ids.padded(rows)[0], *types.padded(rows), self._targets[rows]

    def loss(self, *shard: NDArray) -> tuple[NDArray, np.ndarray]:
        *inputs, targets = shard
        outputs = self.net(*inputs).astype(np.float32, copy=False)
        self._recent.append((outputs.detach(), targets))
        return row_losses(outputs, targets)

    def tokens(self, rows: np.ndarray) -> int:
        return int(self.lengths[rows].sum())

    def rate(self, position: Position) -> float:
        update, updates = position.update, position.updates
        warmup = int(updates * self._flags.model.warmup_ratio)
        share = (
            (update + 1) / warmup if update < warmup else (updates - update) / (updates - warmup)
        )
        return self._flags.update.lr * share

    def log_line(self, interval: Interval) -> str:
        own = [[array.asnumpy().tolist() for array in pair] for pair in self._recent]
        self._recent = []
        everyones = [pair for pairs in self._job.workers.gather(own) for pair in pairs]
        metrics = score(*(np.concatenate(arrays) for arrays in zip(*everyones)))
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

    def _build(self, definition: Definition, train: Examples) -> Predictor:
        config, max_len, columns = definition.config, self._flags.data.max_len, train.columns
        card = ModelCard(
            config,
            definition.tokenizer_config,
            self._classes,
            max_len,
            list(columns.texts),
            list(columns.known_names),
        )
        shape, tokenizer = (
            architecture(config, card.outputs),
            Tokenizer(definition.tokenizer, max_len),
        )
        if max_len > (room := shape.positions - shape.first_position):
            raise UserError(f"--max_len {max_len} is past the model's {room} positions.")
        if (needed := max(tokenizer.vocabulary().values()) + 1) > shape.words:
            raise UserError(f"The tokenizer has {needed} tokens, and the model only {shape.words}.")
        rates = [config.get(f"{key}_dropout_prob", 0.1) for key in ("hidden", "attention_probs")]
        dropout = self._flags.update.dropout
        net = Classifier(shape, Dropout(*rates) if dropout is None else Dropout(dropout, dropout))
        place_weights(net, None, self._job.contexts)
        return Predictor(net, tokenizer, card)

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
            path, gluonnlp_params.export_params(ours, self.net.shape, self._tokens, self._ids)
        )

    def _describe(self, definition: Definition, digests: dict[str, str]) -> Description:
        flags, files = self._flags, Files({TOKENIZER_FILE: definition.tokenizer.encode()})
        if self._glue:
            vocabulary = gluonnlp_params.vocabulary_json(self._tokens, self.net.shape.family)
            files[gluonnlp_params.VOCABULARY_FILE] = vocabulary
        name = hub_name(flags.model.bert_model, flags.model.bert_dataset)
        settings = dataclasses.asdict(flags.model) | {"max_len": flags.data.max_len}
        del settings["bert_dataset"]
        settings["bert_model"] = Path(name).name  # A folder may move between two parts of a run.
        settings["label_type"] = "class" if self._classes else "score"
        for flag in ("model_parameters", "pretrained_bert_parameters"):
            settings[flag] = (path := getattr(flags.gluonnlp, flag)) and path.name

        notes = [f"Model: {name}"]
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


def row_losses(outputs: NDArray, targets: NDArray) -> tuple[NDArray, np.ndarray]:
    """Cross-entropy, or squared error for one output. A row counts as one token."""
    if outputs.shape[1] == 1:
        losses = nd.square(outputs.reshape(-1) - targets)
    else:
        losses = -nd.pick(nd.log_softmax(outputs), targets)
    return losses, np.ones(losses.shape, np.float32)


def _digest(examples: Examples) -> str:
    """Of the rows, so that a file saved in another way is still the same data."""
    hashed = hashlib.sha256()
    for rows in chunks(zip(examples.texts, examples.labels or itertools.repeat(None))):
        hashed.update(digest(rows).encode())
    return hashed.hexdigest()
