"""What the commands that fine-tune an encoder have in common."""

import functools
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.config.given import as_words
from gluon_mp.config.schema import Values
from gluon_mp.data.cache import digest
from gluon_mp.data.corpus import Tokenise, cached_corpus
from gluon_mp.encoders.defaults import Defaults, lr_factor
from gluon_mp.encoders.features import Collate, Probing, start_from_probe
from gluon_mp.encoders.flags import HeadFlags
from gluon_mp.encoders.start import EncoderStart
from gluon_mp.models.bert import Architecture
from gluon_mp.training.config import Command
from gluon_mp.training.intervals import interval_in_words
from gluon_mp.training.plan import shares
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.task import Description, Scored, Task, in_words

MORE_TRAINING = "Try more --epochs or another --lr."
_OF_GLUONNLP = ("task_name", "bert_dataset", "model_parameters", "pretrained_bert_parameters")


def finetuning(name: str, schema: type, task: Callable, demo: Values, demo_data: str) -> Command:
    """`demo` has the defaults for a user who names no data, and `demo_data` says what it uses."""
    line = f"This is a demonstration, on {demo_data}. For real data, give --train FILE."
    return Command(name, schema, functools.partial(_layers, demo), task, line)


def _layers(demo: Values, given: Values) -> list[Values]:
    has_data = given.get("train") or given.get("task_name")
    is_gluonnlps = any(given.get(flag) for flag in _OF_GLUONNLP)
    return [
        {} if has_data else demo,
        dict.fromkeys(["lr", "epochs"]) if has_data and not is_gluonnlps else {},  # For the task.
        given,
        {"max_updates": 0} if given.get("only_inference") else {},
    ]


class FineTuningTask(Task):
    """The part of a task that does not depend on what the head is for. It needs `splits` first."""

    collate: Collate
    least_updates = 40  # Of a new head, unless the user gives a length.

    def __init__(
        self,
        flags: Any,
        start: EncoderStart,
        folder: RunFolder,
        own: dict[str, Any],
        probing: Probing | None = None,  # Without it, the task's usual defaults hold.
    ) -> None:
        self._flags, self._probing, self._resumed = flags, probing, folder.resumed()
        kept = start.kept_head()
        self._fits_defaults = bool(probing) and kept is None
        self._may_probe = isinstance(flags.model, HeadFlags)
        self._probes = self._may_probe and self._chooses_probe()
        if "reads_mean" in own:
            own = own | {"reads_mean": self._reads_mean(kept, start.shape)}
        self._start = start
        self._model = start.place(own, flags.validation.dev_batch_size, self._probes)
        self._round_to = flags.gluonnlp.round_to
        self.net, self.optimizer = self._model.net, self._start.optimizer
        self.scoring_account = self._model.account

        if self._model.config.new_head and flags.run.max_updates == 0 and not folder.resumed():
            if flags.validation.only_inference:
                raise UserError(
                    f"--only_inference would score a random head, as {self._start.name} has no "
                    "trained one for this data. To score a trained model, run: gluon-mp evaluate "
                    "--model RUN_FOLDER --input FILE. For a .params file of GluonNLP, give "
                    "--model_parameters."
                )
            log.warning("Nothing is trained and the head is random, so the scores mean nothing.")

    def cross_validate(self) -> Scored | None:
        if not self._defaults.estimate:
            return None
        line = (
            "The estimate is that of the linear probe before fine-tuning, on training rows that it "
            "was not fitted to. To score the model itself, give --test or run evaluate."
        )
        lines = filter(None, [self._defaults.interval, line])
        return Scored(self._defaults.estimate, lines=list(lines))

    def _load_corpus(self, tokenise: Tokenise, *settings: Any) -> None:
        """`settings` are what else the training rows' ids depend on."""
        config, tokenizer = self._model.config, digest(self._start.definition.tokenizer)
        key = [self.splits.digests["train"], tokenizer, config.head.name, config.max_len, *settings]
        self._corpus = cached_corpus(key, self.splits.train, tokenise)
        self.splits.account.add(self._corpus.account)
        self._model.count_unknown(self._corpus.first, self.splits.account)
        self.lengths, self.sizes = self._corpus.first.lengths, self._corpus.sizes

    def _description(self, score: str, notes: list[str]) -> Description:
        """It also fits the probe, so the task must be ready to collate."""
        if self._resumed:
            found = self._resumed["settings"]["defaults"]
        else:
            found = self._model.job.workers.decide(lambda: self._find_defaults(score))
        self._defaults = Defaults(**found)
        chosen = self._defaults.for_flags(self._flags, self.lengths, bool(self.splits.valid))
        self.schedule = self._start.schedule_to(chosen.get("lr", self._flags.update.lr))
        notes = [f"Model: {self._start.origin}", *notes, *self._defaults_notes(chosen)]
        if self._round_to:
            notes.append(
                "No effect, as each micro-batch is padded only to its longest row: --round_to"
            )
        start, model = self._start, self._model.config.record()
        return Description(
            model,
            start.files,
            start.settings | {"defaults": found},
            notes,
            score,
            scores_start=self._probes,
            pinned=start.pinned,
            chosen=chosen | ({"linear_probe": self._probes} if self._may_probe else {}),
        )

    def _chooses_probe(self) -> bool:
        flags = self._flags
        if not self._probing:
            return False
        if flags.model.linear_probe is not None:
            return flags.model.linear_probe
        if self._resumed:
            return self._resumed["settings"]["linear_probe"]
        length = flags.run.epochs if flags.run.max_updates is None else flags.run.max_updates
        # A whole recipe is a paper's, or was tuned, and in either case for a random head.
        if length == 0 or None not in (length, flags.update.lr):
            return False
        return self._fits_defaults and self._probing.suits

    def _reads_mean(self, kept: dict[str, Any] | None, shape: Architecture) -> bool:
        if self._resumed:
            return self._resumed["model"].get("reads_mean", False)
        if self._probes:  # MPNet's attention cannot be uniform, so no export could take the mean.
            return not shape.buckets
        return bool(kept and kept.get("reads_mean"))

    def _find_defaults(self, score: str) -> dict[str, Any]:
        """On the first worker, which alone has the weights yet."""
        units, rows = self.net.shape.units, len(self.lengths)
        if not (self._probing and (self._probes or self._fits_defaults)):
            return {}
        if not self._probes:
            return asdict(Defaults(lr_factor(units, rows, 1), self.least_updates))
        seed, weights = self._flags.update.seed, self._row_weights()
        estimate, unexplained, gain = start_from_probe(
            self._model, self.collate, self._probing, self.lengths, weights, seed
        )
        metrics, factor = estimate.metrics, lr_factor(units, rows, unexplained)
        judged = score if score in metrics else min(metrics, default="")
        interval = estimate.by_row and interval_in_words(judged, estimate.by_row)
        spread = self._trusted_spread(gain)
        return asdict(Defaults(factor, self.least_updates, metrics, interval, spread, True))

    def _row_weights(self) -> np.ndarray:
        """How often an epoch reads each training row, on average."""
        mix = shares(self.sizes, self.splits.weights, once=False) or [(len(self.lengths),) * 2]
        return np.concatenate([np.full(size, count / size) for size, count in mix])

    def _trusted_spread(self, gain: float) -> float:
        """Of the probe's logits, where a temperature is to keep the model's in check."""
        return 0.0

    def _defaults_notes(self, chosen: Values) -> list[str]:
        notes = []
        if self._probes:
            line = "The head starts from a linear probe of the frozen encoder"
            if estimate := self._defaults.estimate:
                line += f", which in cross-validation has {in_words(estimate)}"
            notes.append(f"{line}. See --linear_probe.")
        if "max_updates" in chosen or self._flags.run.max_updates is not None:  # Not by epochs.
            chosen = {name: value for name, value in chosen.items() if name != "epochs"}
        if chosen and self._defaults.least_updates:
            notes.append(f"Chosen for this data and model: {' '.join(as_words(chosen))}")
        return notes
