"""From a model's name to its task's predictor, for the commands and for `gluon_mp.load`."""

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import mxnet as mx

from gluon_mp.base.console import log
from gluon_mp.cluster.job import Job
from gluon_mp.comm.workers import Workers
from gluon_mp.core.sharding import as_contexts
from gluon_mp.encoders.source import no_trained_head, open_stored
from gluon_mp.ops.choice import choose_kernels
from gluon_mp.tasks.answers import predictor as answers
from gluon_mp.tasks.classification import predictor as classification
from gluon_mp.tasks.pretraining import predictor as pretraining
from gluon_mp.tasks.tagging import predictor as tagging
from gluon_mp.tasks.translation import predictor as translation
from gluon_mp.tasks.translation.stored import is_translation_model
from gluon_mp.training.inference_flags import UseFlags
from gluon_mp.training.predictor import Predictor

_in_mxnet = threading.Lock()  # Its Python front end is not thread-safe, even across models.


def open_predictor(name: str, job: Job, batch_size: int, *, trained: bool = False) -> Predictor:
    """With `trained`, a head that is still random is an error, and not only a warning."""
    if is_translation_model(Path(name)):
        return translation.Predictor(Path(name), job, batch_size)
    stored = open_stored(name)
    card = stored.headed()
    if card.new_head and trained:
        raise no_trained_head(name)
    if card.new_head:
        log.warning(f"{name} was saved before any update, so its head is random.")
    match card.head:
        case "classes" | "multi" | "score":
            return classification.Predictor(stored.place(job, batch_size))
        case "words":
            return pretraining.Predictor(stored.place(job, batch_size))
        case "tags":
            return tagging.Predictor(stored.place(job, batch_size))
        case "answers":
            return answers.Predictor(stored.place(job, batch_size))
    raise no_trained_head(name)


class Loaded:
    """A trained model in a user's program. Calls from several threads take turns."""

    def __init__(
        self, name: str | os.PathLike[str], contexts: mx.Context | Sequence[mx.Context] | None
    ) -> None:
        contexts = as_contexts(contexts or mx.cpu())
        self._name = os.fspath(name)
        with _in_mxnet:
            job = Job(Workers(), contexts, kernels=choose_kernels("auto", contexts[0]))
            self._predictor = open_predictor(self._name, job, UseFlags.batch_size)

    def predict(self, texts: Iterable[Any]) -> list[Any]:
        """An answer for each text, pair of texts or sentence, in order."""
        return self._call("predict", texts)

    def translate(self, lines: Iterable[str]) -> list[str]:
        return self._call("translate", lines)

    def _call(self, method: str, rows: Iterable[Any]) -> list[Any]:
        if not hasattr(self._predictor, method):
            offered = [name for name in ("predict", "translate") if hasattr(self._predictor, name)]
            cure = f"Call {offered[0]}." if offered else "Fine-tune it first."
            raise TypeError(f"{self._name} is not a model that can {method}. {cure}")
        if isinstance(rows, str | bytes):
            raise TypeError(f"{method} takes a list. For one text, call {method}([text])[0].")
        if isinstance(rows, Mapping) or hasattr(rows, "columns"):  # Its rows would be the names.
            raise TypeError(f"{method} takes a list, and not a table. Pass one of its columns.")
        rows = list(rows)
        with _in_mxnet:
            return getattr(self._predictor, method)(rows)
