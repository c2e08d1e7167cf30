"""What the commands that fine-tune an encoder have in common."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.cluster.job import Job
from gluon_mp.data.cache import digest
from gluon_mp.data.corpus import Ids, cached_corpus
from gluon_mp.encoders.flags import FINE_TUNING_RUN, EncoderParamsFlags, ModelFlags, ScoringFlags
from gluon_mp.encoders.start import Start
from gluon_mp.models.bert_heads import Head
from gluon_mp.training.command import run_training
from gluon_mp.training.flags import TrainingFlags, parse
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.settings import check_workers_agree
from gluon_mp.training.task import Description, Interval, Metrics, Task


class _DataFlags(Protocol):
    @property
    def max_len(self) -> int: ...
    @property
    def is_demo(self) -> bool: ...


class FineTuningFlags(TrainingFlags, Protocol):
    @property
    def data(self) -> _DataFlags: ...
    @property
    def model(self) -> ModelFlags: ...
    @property
    def validation(self) -> ScoringFlags: ...
    @property
    def gluonnlp(self) -> EncoderParamsFlags: ...


F = TypeVar("F", bound=FineTuningFlags)


def run_finetuning(
    command: str,
    argv: Sequence[str],
    demo: F,
    demo_line: str,
    make_task: Callable[[F, Job, RunFolder], Task],
) -> None:
    """`demo` has the defaults for a command line that names no data."""
    flags: Any = parse(command, argv, type(demo))
    if is_demo := flags.data.is_demo:
        flags = parse(command, argv, type(demo), demo)
    if only_inference := flags.validation.only_inference:
        flags = replace(flags, run=replace(flags.run, max_updates=0))
    run_training(
        command,
        argv,
        flags,
        functools.partial(make_task, flags),
        first_line=demo_line if is_demo else None,
        # GluonNLP's users run --only_inference in the folder that they trained in.
        nest=only_inference or is_demo and flags.run.save_dir == FINE_TUNING_RUN.save_dir,
    )


class FineTuningTask:
    """The part of a `Task` that does not depend on what the head is for."""

    def __init__(
        self,
        flags: FineTuningFlags,
        job: Job,
        folder: RunFolder,
        digests: Mapping[str, str],
        head: Head,
        classes: list[str] | None,
        own: dict[str, Any],
    ) -> None:
        """`digests` are of the train, valid and test rows. A resume may change the last."""
        self._digests, batch_size = dict(digests), flags.validation.dev_batch_size
        scoring = {"data": {"test": self._digests.pop("test")}, "dev_batch_size": batch_size}
        check_workers_agree(job.workers, scoring)
        max_len = flags.data.max_len
        self._start = Start(flags.model, flags.update, max_len, job, folder, flags.gluonnlp)
        self._model = self._start.place(head, classes, own, batch_size)
        self._round_to = flags.gluonnlp.round_to
        self.net, self.optimizer = self._model.net, self._start.optimizer
        self.schedule = self._start.schedule

        self._resumed = job.workers.decide(lambda: bool(folder.resumed()))
        if self._model.card.new_head and flags.run.max_updates == 0 and not self._resumed:
            if flags.validation.only_inference:
                raise UserError(
                    f"--only_inference would score a random head, as {self._start.name} has no "
                    "trained one for this data. To score a trained model, run: gluon-mp evaluate "
                    "--model RUN_FOLDER --input FILE. For the weights of GluonNLP's classifier, "
                    "give finetune_bert --model_parameters."
                )
            log.warning("Nothing is trained and the head is random, so the scores mean nothing.")

    def tokens(self, rows: np.ndarray) -> int:
        return int(self.lengths[rows].sum())

    def log_line(self, interval: Interval) -> str:
        return (
            f"[Epoch {interval.epoch + 1} Batch {interval.batch}/{interval.batches}] "
            f"loss={interval.loss:.4f}, lr={interval.lr:.7f}"
        )

    def _load_corpus(
        self, tokenise: Callable[[Counter[str]], Iterable[tuple[Ids, Ids]]], *settings: Any
    ) -> None:
        """`settings` are what else the training rows' ids depend on."""
        card, tokenizer = self._model.card, digest(self._start.definition.tokenizer)
        key = [self._digests["train"], tokenizer, card.head, card.max_len, *settings]
        self._corpus = cached_corpus(key, tokenise)
        self.lengths = self._corpus.first.lengths

    def _description(self, log_file: str, score: str, notes: list[str]) -> Description:
        notes = [f"Model: {self._start.name}", *notes]
        notes += [f"{reason}: {count:,}" for reason, count in self._corpus.counts.items()]
        if self._round_to:
            notes.append(
                "No effect, as each piece of a batch is padded only to its longest row: --round_to"
            )
        files, settings = dict(self._start.files), dict(self._start.settings)
        record = self._model.card.record()
        return Description(record, files, settings, self._digests, notes, log_file, score)


def in_words(metrics: Metrics) -> str:
    """
    >>> in_words({"f1": 0.5, "exact_match": 0.25})
    'F1 0.5000, exact match 0.2500'
    """
    listed = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
    return listed.replace("_", " ").replace("f1", "F1")
