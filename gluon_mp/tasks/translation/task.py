"""Translation as a task of the training loop, with the log lines and files of GluonNLP's."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.storage import Tensors
from gluon_mp.cluster.job import Job
from gluon_mp.data.output import as_file
from gluon_mp.models.weights import weight_shapes
from gluon_mp.tasks.translation import stored
from gluon_mp.tasks.translation.batches import collate, word_losses
from gluon_mp.tasks.translation.beam_search import Search
from gluon_mp.tasks.translation.data import prepare
from gluon_mp.tasks.translation.extension import with_new_rows
from gluon_mp.tasks.translation.flags import TranslationFlags
from gluon_mp.tasks.translation.parallel import Pair
from gluon_mp.tasks.translation.recipe import Recipe
from gluon_mp.tasks.translation.scores import Scorer, suitable_tokenizer
from gluon_mp.tasks.translation.start import StartingModel
from gluon_mp.tasks.translation.translator import Translator
from gluon_mp.tasks.translation.vocabulary import checksum_of, one_line
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.start import Start
from gluon_mp.training.task import (
    Batch,
    Description,
    Files,
    Interval,
    Metrics,
    Review,
    Scored,
    Task,
)


class TranslationTask(Task):
    def __init__(
        self,
        recipe_of: Callable[[Any], Recipe],
        flags: TranslationFlags,
        job: Job,
        folder: RunFolder,
    ) -> None:
        recipe = recipe_of(flags)
        for warning in recipe.warnings:
            log.warning(warning)
        validation, saved = flags.validation, flags.model.model_parameters
        self._flags, self._recipe, self._job = flags, recipe, job
        start = Start(job, folder, {"model_parameters": saved})
        model = StartingModel(saved) if saved and not start.resumed else None
        data = self._data = prepare(flags, model, job.workers, folder, recipe.cuts_long_pairs)
        self.splits, self.sizes = data.splits, data.train.sizes
        if run := start.resumed:
            shape, dropout = run["model"]["architecture"], flags.update.dropout or 0.0
            self.net = stored.network_of(run["command"], shape, job.kernels, dropout)
        else:
            self.net = recipe.network(job.kernels, model, data.source.size, data.target.size)
        start.place_weights(self.net, lambda: self._first_weights(model))
        self.outputs = [r"epoch\d+_(valid|test)_out\.txt", *self.best_files(Scored({}))]
        self.optimizer, self.schedule = recipe.optimizer, recipe.schedule
        self.objective = functools.partial(word_losses, self.net, flags.model.label_smoothing)
        self.lengths = np.column_stack([data.train.first.lengths, data.train.second.lengths])

        beam = validation.beam_size, validation.lp_alpha, validation.lp_k
        search = Search(*beam, *recipe.length_limit)
        languages = self.splits.train[0].languages
        self._translator = Translator(
            self.net, data.source, data.target, search, data.form, languages
        )
        self.scoring_account = self._translator.account
        settings = self._settings(folder)
        self._scorer = Scorer(settings["bleu_tokenizer"])
        self.description = self._describe(settings | start.settings)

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

    def score(self, rows: list[Pair]) -> Scored:
        batch_size = self._flags.validation.test_batch_size
        by_row, translations = self._translator.evaluate(rows, self._job, batch_size, self._scorer)
        return Scored(by_row.metrics(), lambda: as_file(translations), by_row=by_row)

    def review(self, valid: list[Pair], metrics: Metrics) -> Review:
        pairs = valid[:3] if self._flags.data.is_demo else []
        found = self._translator.translate([source for source, _ in pairs], self._job, 3)
        form = "Source:      {1}\nTranslation: {0}\nReference:   {2}\n"
        return Review(samples=[form.format(text, *pair) for text, pair in zip(found, pairs)])

    def epoch_files(self, part: str, epoch: int, scored: Scored) -> Files:
        return {f"epoch{epoch}_{part}_out.txt": scored.predictions()}

    def best_files(self, valid: Scored) -> Files:
        return {"best_valid_out.txt": valid.predictions(), **self._recipe.files_if_best(self.net)}

    def epoch_line(self, part: str, epoch: int, metrics: Metrics) -> str:
        return f"[Epoch {max(epoch, 0)}] {_scores(part, metrics)}"  # From 0, as in GluonNLP.

    def result_line(self, part: str, epoch: int, metrics: Metrics) -> str:
        return f"Best model {_scores(part, metrics)}"

    def _first_weights(self, model: StartingModel | None) -> Tensors:
        seed = self._flags.update.seed
        if model:
            return with_new_rows(model.weights(self.net), weight_shapes(self.net), seed)
        return self._recipe.draw(self.net, seed)

    def _settings(self, folder: RunFolder) -> dict[str, Any]:
        """A resume keeps its own, or its scores could not be compared with the best so far."""
        references = [target for _, target in self.splits.chooser]
        settings = {
            "bleu_tokenizer": suitable_tokenizer(references, self._data.tokenised),
            "adapts": self._flags.model.model_parameters is not None,
        }
        if run := folder.resumed():
            settings = {name: run["settings"][name] for name in settings}
        given = self._flags.validation.bleu_tokenizer
        return settings | ({"bleu_tokenizer": given} if given else {})

    def _describe(self, settings: dict[str, Any]) -> Description:
        data, splits, validation = self._data, self.splits, self._flags.validation
        own = self._translator
        record, vocabularies = stored.describe(
            self.net, (data.source, data.target), own.search, own.form, own.languages
        )
        files: Files = {**vocabularies}
        for name, pairs in zip(
            ("val_gt.txt", "test_gt.txt"), (splits.chooser, *splits.test.values())
        ):
            files[name] = as_file(one_line(data.form.in_words(target)) for _, target in pairs)
        return Description(
            model=record,
            files=files,
            settings=settings,
            digests={"src_vocab": checksum_of(data.source), "tgt_vocab": checksum_of(data.target)},
            notes=self._notes(),
            score=validation.metric,
            lower_is_better=validation.metric == "loss",
            scores_start=self._flags.model.model_parameters is not None,
            always_tests=validation.validate_on_test_data,
            averaging=validation.averaging,
        )

    def _notes(self) -> list[str]:
        data, signatures = self._data, self._scorer.signatures()
        notes = [
            *data.report,
            *(line for text in self.splits.train for line in text.first_example()),
            f"Vocabularies: {data.source.size:,} source, {data.target.size:,} target",
            f"BLEU: {signatures['bleu']}; chrF: {signatures['chrf']}",
        ]
        if most := self._flags.model.full_lr_batches:
            notes.append(
                f"Adapting at a learning rate of {self._flags.update.lr:g}, or less if an epoch "
                f"has over {most} updates. To learn more and forget nothing, mix in general text "
                "with --train_weights."
            )
        buckets = dataclasses.asdict(self._flags.gluonnlp)
        if idle := [name for name, value in buckets.items() if value is not None]:
            notes.append(f"No effect, as batches are cut from sorted rows: --{', --'.join(idle)}")
        return notes


def _scores(split: str, metrics: Metrics) -> str:
    loss, bleu = metrics["loss"], metrics["bleu"]
    return f"{split} Loss={loss:.4f}, {split} ppl={_perplexity(loss):.4f}, {split} bleu={bleu:.2f}"


def _perplexity(loss: float) -> float:
    return math.inf if loss > 700 else math.exp(loss)
