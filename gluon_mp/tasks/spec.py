"""A task as a value: all that the commands, `train` and `load` know of it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gluon_mp.cluster.job import Job
from gluon_mp.encoders.model import Model
from gluon_mp.encoders.source import no_trained_head, open_stored
from gluon_mp.interop.heads import Head
from gluon_mp.training.config import Command
from gluon_mp.training.predictor import Predictor


@dataclass
class Opening:
    """A model that a user has named, which is offered to each task in turn."""

    name: str
    job: Job
    batch_size: int

    @functools.cached_property
    def encoder(self) -> Model:
        stored = open_stored(self.name)
        if stored.headed().new_head:
            raise no_trained_head(self.name)
        return stored.place(self.job, self.batch_size)


Opener = Callable[[Opening, int | None], Predictor | None]


def with_heads(heads: Sequence[Head], predictor: Callable[[Model], Predictor]) -> Opener:
    """For a task whose models are encoders."""

    def open_encoder(model: Opening, max_len: int | None) -> Predictor | None:
        is_ours = model.encoder.config.head in heads
        return predictor(model.encoder.with_max_len(max_len)) if is_ours else None

    return open_encoder


class Tool(NamedTuple):
    """A command that does not train."""

    name: str
    schema: type
    main: Callable[[Sequence[str]], None]


class TaskSpec(NamedTuple):
    commands: Sequence[Command]
    open: Opener  # With any --max_len. It gives None for another task's model.
    evaluate_flags: type
    predict_flags: type | None = None
    tools: Sequence[Tool] = ()
