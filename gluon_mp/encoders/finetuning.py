"""What the commands that fine-tune an encoder have in common."""

import functools
from collections.abc import Callable
from typing import Any

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.config.schema import Values
from gluon_mp.data.cache import digest
from gluon_mp.data.corpus import Tokenise, cached_corpus
from gluon_mp.encoders.start import Start
from gluon_mp.training.config import Command
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.task import Description, Task

MORE_TRAINING = "Try more --epochs or another --lr."


def finetuning(name: str, schema: type, task: Callable, demo: Values, demo_data: str) -> Command:
    """`demo` has the defaults for a user who names no data, and `demo_data` says what it uses."""
    line = f"This is a demonstration, on {demo_data}. For real data, give --train FILE."
    return Command(name, schema, functools.partial(_layers, demo), task, line)


def _layers(demo: Values, given: Values) -> list[Values]:
    has_data = given.get("train") or given.get("task_name")
    return [
        {} if has_data else demo,
        given,
        {"max_updates": 0} if given.get("only_inference") else {},
    ]


class FineTuningTask(Task):
    """The part of a task that does not depend on what the head is for. It needs `splits` first."""

    def __init__(self, flags: Any, start: Start, folder: RunFolder, own: dict[str, Any]) -> None:
        self._start, self._model = start, start.place(own, flags.validation.dev_batch_size)
        self._round_to = flags.gluonnlp.round_to
        self.net, self.optimizer = self._model.net, self._start.optimizer
        self.schedule, self.scoring_account = self._start.schedule, self._model.account

        if self._model.card.new_head and flags.run.max_updates == 0 and not folder.resumed():
            if flags.validation.only_inference:
                raise UserError(
                    f"--only_inference would score a random head, as {self._start.name} has no "
                    "trained one for this data. To score a trained model, run: gluon-mp evaluate "
                    "--model RUN_FOLDER --input FILE. For a .params file of GluonNLP, give "
                    "--model_parameters."
                )
            log.warning("Nothing is trained and the head is random, so the scores mean nothing.")

    def _load_corpus(self, tokenise: Tokenise, *settings: Any) -> None:
        """`settings` are what else the training rows' ids depend on."""
        card, tokenizer = self._model.card, digest(self._start.definition.tokenizer)
        key = [self.splits.digests["train"], tokenizer, card.head.name, card.max_len, *settings]
        self._corpus = cached_corpus(key, self.splits.train, tokenise)
        self.splits.account.add(self._corpus.account)
        self._model.count_unknown(self._corpus.first, self.splits.account)
        self.lengths, self.sizes = self._corpus.first.lengths, self._corpus.sizes

    def _description(self, score: str, notes: list[str]) -> Description:
        notes = [f"Model: {self._start.origin}", *notes]
        if self._round_to:
            notes.append(
                "No effect, as each piece of a batch is padded only to its longest row: --round_to"
            )
        start, model = self._start, self._model.card.record()
        return Description(model, start.files, start.settings, notes, score, pinned=start.pinned)
