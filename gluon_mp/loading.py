"""From a model's name to its task's predictor, for the commands and for `gluon_mp.load`."""

import dataclasses
import functools
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import mxnet as mx
import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.cluster.job import Job
from gluon_mp.comm.workers import Workers
from gluon_mp.config.schema import Values, build, flags_of
from gluon_mp.core.sharding import as_contexts
from gluon_mp.encoders.source import no_trained_head
from gluon_mp.ops.choice import choose_kernels
from gluon_mp.tasks.all import TASKS
from gluon_mp.tasks.spec import Opening, TaskSpec
from gluon_mp.training.predictor import UseFlags

_in_mxnet = threading.RLock()  # Its Python front end is not thread-safe, even across models.
# A fork takes its turn too. The child has no other thread that could finish a call, or unlock.
os.register_at_fork(
    before=_in_mxnet.acquire, after_in_parent=_in_mxnet.release, after_in_child=_in_mxnet.release
)


def open_predictor(model: Opening, max_len: int | None = None) -> tuple[TaskSpec, Any]:
    for task in TASKS:
        if predictor := task.open(model, max_len):
            return task, predictor
    raise no_trained_head(model.name)


def with_flags_of_all(summary: str, schemas: Iterable[type | None]) -> type:
    bases = tuple(filter(None, schemas))[::-1]
    return dataclasses.make_dataclass(
        "Flags", [], bases=bases, namespace={"__doc__": summary}, frozen=True
    )


def own_flags(schema: type, given: Values) -> Any:
    """A command has the flags of all tasks, and a model reads only its own task's."""
    if others := given.keys() - flags_of(schema).keys():
        raise UserError(f"--{min(others)} is for another kind of model than {given['model']}.")
    return build(schema, given)


class Loaded:
    """A trained model in a user's program. Calls from several threads take turns."""

    def __init__(
        self, name: str | os.PathLike[str], contexts: mx.Context | Sequence[mx.Context] | None
    ) -> None:
        contexts = as_contexts(contexts or mx.cpu())
        self._name = os.fspath(name)
        with _in_mxnet:
            job = Job(Workers(), contexts, kernels=choose_kernels("auto", contexts[0]))
            model = Opening(self._name, job, UseFlags.batch_size)
            self._open = functools.lru_cache(4)(functools.partial(open_predictor, model))
            self._task, self._predictor = self._open(None)

    def predict(
        self,
        rows: Iterable[Any],
        *,
        top_k: int = 1,
        max_len: int | None = None,
        threshold: float | None = None,
        positive_label: str | None = None,
    ) -> list:
        """An answer for each row, in order. With `top_k` above 1, a list of the best labels."""
        rows = self._checked("predict", rows)
        given = {"threshold": threshold, "positive_label": positive_label}
        options: Values = {name: value for name, value in given.items() if value is not None}
        options |= {} if top_k == 1 else {"top_k": top_k}
        if options and (others := options.keys() - flags_of(self._task.predict_flags).keys()):
            raise UserError(f"{min(others)} is for another kind of model than {self._name}.")
        with _in_mxnet:
            predictor = self._open(max_len)[1]
            answers = predictor.predict(rows, **options)
            predictor.account.report("The input")
            return answers

    def translate(
        self, lines: Iterable[str], *, beam_size: int | None = None, nbest: int | None = None
    ) -> list:
        """A string for each line. With `nbest`, a list of translations with their scores."""
        lines = self._checked("translate", lines)
        with _in_mxnet:
            return self._predictor.translate(lines, beam_size, nbest)

    def encode(self, texts: Iterable[str], *, prompt: str | None = None) -> np.ndarray:
        """A float32 array with a row for each text. `prompt` replaces the model's default one."""
        texts = self._checked("encode", texts)
        with _in_mxnet:
            vectors = self._predictor.encode(texts, prompt)
            self._predictor.account.report("The input")
            return vectors

    def _checked(self, method: str, rows: Iterable[Any]) -> list[Any]:
        if not hasattr(self._predictor, method):
            methods = ("predict", "translate", "encode")
            offered = [name for name in methods if hasattr(self._predictor, name)]
            cure = f"Call {offered[0]}." if offered else "Fine-tune it first."
            raise TypeError(f"{self._name} is not a model that can {method}. {cure}")
        if isinstance(rows, str | bytes):
            raise TypeError(f"{method} takes a list. For one text, call {method}([text])[0].")
        if isinstance(rows, Mapping) or hasattr(rows, "columns"):  # Its rows would be the names.
            raise TypeError(f"{method} takes a list, and not a table. Pass one of its columns.")
        return list(rows)
