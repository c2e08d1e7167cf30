"""Translation as a task of the training loop, with the log lines and files of GluonNLP's."""

import dataclasses
import functools
import math

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.storage import Tensors
from gluon_mp.cluster.job import Job
from gluon_mp.data.cache import file_digest
from gluon_mp.data.output import as_file
from gluon_mp.interop.gnmt_params import import_params
from gluon_mp.models.gnmt import GNMT
from gluon_mp.models.weights import place_weights
from gluon_mp.tasks.translation import stored
from gluon_mp.tasks.translation.batches import collate, word_losses
from gluon_mp.tasks.translation.beam_search import Search
from gluon_mp.tasks.translation.data import prepare
from gluon_mp.tasks.translation.flags import TranslationFlags
from gluon_mp.tasks.translation.parallel import Pair
from gluon_mp.tasks.translation.recipe import Recipe
from gluon_mp.tasks.translation.scores import Scorer, suitable_tokenizer
from gluon_mp.tasks.translation.start import Start, find_start
from gluon_mp.tasks.translation.translator import Translator
from gluon_mp.tasks.translation.vocabulary import one_line
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.task import Batch, Description, Files, Interval, Metrics, Report


class TranslationTask:
    def __init__(
        self, flags: TranslationFlags, recipe: Recipe, job: Job, folder: RunFolder
    ) -> None:
        for warning in recipe.warnings:
            log.warning(warning)
        validation, saved = flags.validation, flags.model.model_parameters
        self._flags, self._recipe, self._job = flags, recipe, job
        data = self._data = prepare(flags, job.workers, folder, recipe.cuts_long_pairs)
        self.net = recipe.network(job.kernels, data.source.size, data.target.size)
        start = find_start(saved) if saved else None
        place_weights(self.net, self._first_weights(start), job.contexts)
        self.optimizer, self.schedule = recipe.optimizer, recipe.schedule
        self.objective = functools.partial(word_losses, self.net, flags.model.label_smoothing)
        self.lengths = np.column_stack([data.train.first.lengths, data.train.second.lengths])

        beam = validation.beam_size, validation.lp_alpha, validation.lp_k
        search = Search(*beam, *recipe.length_limit)
        self._translator = Translator(self.net, data.source, data.target, search)
        tokenizer = job.workers.decide(lambda: self._tokenizer(folder))
        self._scorer = Scorer(tokenizer)
        self.description = self._describe(tokenizer, start)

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
            **self._recipe.files_if_best(self.net),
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

    def _first_weights(self, start: Start | None) -> Tensors:
        if start is None:
            return self._recipe.draw(self.net, self._flags.update.seed)
        if start.run and not start.is_params:
            return start.run.weights()
        assert isinstance(self.net, GNMT)  # The other command has refused a .params file.
        return import_params(self.net, start.weights_file)

    def _tokenizer(self, folder: RunFolder) -> str:
        """A resume keeps its own, or its scores could not be compared with the best so far."""
        if given := self._flags.validation.bleu_tokenizer:
            return given
        if run := folder.resumed():
            return str(run["settings"]["bleu_tokenizer"])
        return suitable_tokenizer([target for _, target in self._data.valid], self._data.tokenised)

    def _evaluate(self, pairs: list[Pair]) -> tuple[Metrics, list[str]]:
        batch_size = self._flags.validation.test_batch_size
        return self._translator.evaluate(pairs, self._job, batch_size, self._scorer)

    def _describe(self, bleu_tokenizer: str, start: Start | None) -> Description:
        data, validation = self._data, self._flags.validation
        record, vocabularies = stored.describe(
            self.net, (data.source, data.target), self._translator.search, data.languages
        )
        files: Files = {**vocabularies}
        for name, pairs in (("val_gt.txt", data.valid), ("test_gt.txt", data.test)):
            if pairs:
                files[name] = as_file(one_line(target) for _, target in pairs)
        started_from = {"model_parameters": file_digest(start.weights_file)} if start else {}
        return Description(
            model=record,
            files=files,
            settings={"bleu_tokenizer": bleu_tokenizer},
            data=data.digests | started_from,
            notes=self._notes(),
            log_file=f"{self._recipe.command}.log",
            score=validation.metric,
            lower_is_better=validation.metric == "loss",
            scores_start=start is not None,
            averaging=validation.averaging,
        )

    def _notes(self) -> list[str]:
        data, signatures = self._data, self._scorer.signatures()
        notes = [f"{reason}: {count:,}" for reason, count in data.train.counts.items()]
        notes += [
            *data.first_example,
            f"Vocabularies: {data.source.size:,} source, {data.target.size:,} target",
            f"BLEU: {signatures['bleu']}; chrF: {signatures['chrf']}",
        ]
        buckets = dataclasses.asdict(self._flags.gluonnlp)
        if idle := [name for name, value in buckets.items() if value is not None]:
            notes.append(f"No effect, as batches are cut from sorted rows: --{', --'.join(idle)}")
        return notes


def _scores(split: str, metrics: Metrics) -> str:
    loss, bleu = metrics["loss"], metrics["bleu"]
    return f"{split} Loss={loss:.4f}, {split} ppl={_perplexity(loss):.4f}, {split} bleu={bleu:.2f}"


def _perplexity(loss: float) -> float:
    return math.inf if loss > 700 else math.exp(loss)
