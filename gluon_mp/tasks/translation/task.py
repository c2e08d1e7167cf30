"""GNMT as a task of the training loop, with the log lines and files of GluonNLP's script."""

import dataclasses
import functools
import math
from pathlib import Path

import numpy as np
import sacrebleu

from gluon_mp.cluster.job import Job
from gluon_mp.core.optimizers import create_optimizer
from gluon_mp.data.text import as_file, file_digest
from gluon_mp.interop import gnmt_params as weights
from gluon_mp.models.gnmt import GNMT, Architecture
from gluon_mp.models.weights import get_weights, place_weights, write_params
from gluon_mp.tasks.translation.batches import collate, word_losses
from gluon_mp.tasks.translation.beam_search import Search
from gluon_mp.tasks.translation.data import prepare
from gluon_mp.tasks.translation.flags import Flags
from gluon_mp.tasks.translation.parallel import Pair
from gluon_mp.tasks.translation.translator import Translator
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.schedules import Schedule, fall_by_epoch, linear_fall, scaled, warm_up
from gluon_mp.training.task import Batch, Description, Files, Interval, Metrics, Report

WARMUP_UPDATES = 100


class TranslationTask:
    def __init__(self, flags: Flags, job: Job, folder: RunFolder) -> None:
        model, validation, saved = flags.model, flags.validation, flags.model.model_parameters
        self._flags, self._job = flags, job
        data = self._data = prepare(flags, job.workers, folder)
        self._residual = model.recipe == "residual"
        sizes = (model.num_hidden, model.num_layers, model.num_bi_layers)
        shape = Architecture(data.source.size, data.target.size, *sizes, self._residual)
        self.net = GNMT(job.kernels, shape, flags.update.dropout or 0.0)
        first = (
            weights.import_params(self.net, saved)
            if saved
            else weights.draw(self.net, flags.update.seed)
        )
        place_weights(self.net, first, job.contexts)
        self.optimizer = create_optimizer(
            flags.update.optimizer, beta2=0.98 if self._residual else 0.999
        )
        self.schedule = _schedule(flags)
        self.objective = functools.partial(word_losses, self.net, model.label_smoothing)
        self.lengths = np.column_stack([data.train.first.lengths, data.train.second.lengths])

        limit = (3, 10) if self._residual else (0, max(flags.data.tgt_max_len, 0) + 100)
        search = Search(validation.beam_size, validation.lp_alpha, validation.lp_k, *limit)
        self._translator = Translator(self.net, data.source, data.target, search)
        tokenizer = validation.bleu_tokenizer or ("none" if data.tokenised else "13a")
        self._bleu = sacrebleu.BLEU(tokenize=tokenizer, force=True)
        self.description = self._describe(tokenizer)

    def collate(self, rows: np.ndarray, epoch: int) -> Batch:
        train = self._data.train
        return collate(train.first, train.second, rows, self._job.kernels.multiple)

    def tokens(self, rows: np.ndarray) -> int:
        return int(self.lengths[rows].sum()) - len(rows)  # <bos> is not predicted.

    def log_line(self, interval: Interval) -> str:
        return (
            f"[Epoch {interval.epoch} Batch {interval.batch}/{interval.batches}] "
            f"loss={interval.loss:.4f}, ppl={_perplexity(interval.loss):.4f}, "
            f"gnorm={interval.grad_norm:.4f}, "
            f"throughput={interval.tokens / interval.seconds / 1000:.2f}K wps, "
            f"wc={interval.tokens / 1000:.2f}K"
        )

    def validate(self, epoch: int) -> Report:
        report, splits = Report(), {"valid": self._data.valid}
        if self._flags.validation.validate_on_test_data and self._data.test:
            splits["test"] = self._data.test
        for split, pairs in splits.items():
            report.metrics[split], translations = self._evaluate(pairs)
            report.files[f"epoch{epoch}_{split}_out.txt"] = as_file(translations)
            report.lines.append(f"[Epoch {epoch}] {_scores(split, report.metrics[split])}")
        report.files_if_best = {
            "best_valid_out.txt": report.files[f"epoch{epoch}_valid_out.txt"],
            "valid_best.params": self._write_params,
        }
        return report

    def conclude(self, epoch: int, valid: Metrics) -> Report:
        report, test = Report(), self._data.test
        scores = [f"Best model {_scores('valid', valid)}"]
        if test:
            report.metrics["test"], translations = self._evaluate(test)
            report.files["best_test_out.txt"] = as_file(translations)
            scores.append(f"Best model {_scores('test', report.metrics['test'])}")
        if self._flags.data.is_demo:
            report.results = [
                f"Source:      {source}\nTranslation: {translation}\nReference:   {reference}\n"
                for (source, reference), translation in zip(test[:3], translations)
            ]
        report.results += scores
        return report

    def _evaluate(self, pairs: list[Pair]) -> tuple[Metrics, list[str]]:
        batch_size = self._flags.validation.test_batch_size
        translations = self._translator.translate([s for s, _ in pairs], self._job, batch_size)
        references = [[target for _, target in pairs]]
        metrics = {
            "loss": self._translator.loss(pairs, self._job, batch_size),
            "bleu": self._bleu.corpus_score(translations, references).score,
            "chrf": sacrebleu.CHRF().corpus_score(translations, references).score,
        }
        return metrics, translations

    def _write_params(self, path: Path) -> None:
        write_params(path, weights.to_gluonnlp(self.net, get_weights(self.net)))

    def _describe(self, bleu_tokenizer: str) -> Description:
        flags, data = self._flags, self._data
        record, vocabularies = self._translator.describe()
        files: Files = {**vocabularies}
        for name, pairs in (("val_gt.txt", data.valid), ("test_gt.txt", data.test)):
            if pairs:
                files[name] = as_file(" ".join(target.split()) for _, target in pairs)
        settings, saved = {"bleu_tokenizer": bleu_tokenizer}, flags.model.model_parameters
        digests = data.digests | ({"model_parameters": file_digest(saved)} if saved else {})

        chrf = sacrebleu.CHRF()
        for metric in (self._bleu, chrf):
            metric.corpus_score([""], [[""]])  # A signature needs the number of references.
        notes = [f"{reason}: {count:,}" for reason, count in data.train.counts.items()]
        notes.append(f"Vocabularies: {data.source.size:,} source, {data.target.size:,} target")
        notes.append(f"BLEU: {self._bleu.get_signature()}; chrF: {chrf.get_signature()}")
        if idle := [k for k, v in dataclasses.asdict(flags.gluonnlp).items() if v is not None]:
            notes.append(f"No effect, as batches are cut from sorted rows: --{', --'.join(idle)}")
        return Description(record, files, settings, digests, notes, "train_gnmt.log", "bleu")


def _schedule(flags: Flags) -> Schedule:
    factor = flags.model.lr_update_factor
    parts = [linear_fall(lambda total: total / 2) if factor is None else fall_by_epoch(factor)]
    if flags.model.recipe == "residual":
        parts.append(warm_up(lambda total: min(WARMUP_UPDATES, total / 4)))
    return scaled(flags.update.lr, *parts)


def _scores(split: str, metrics: Metrics) -> str:
    loss, bleu = metrics["loss"], metrics["bleu"]
    return f"{split} Loss={loss:.4f}, {split} ppl={_perplexity(loss):.4f}, {split} bleu={bleu:.2f}"


def _perplexity(loss: float) -> float:
    return math.inf if loss > 700 else math.exp(loss)
