"""`train_gnmt`, `train_transformer` and `translate`, and their models."""

import functools
from pathlib import Path

from gluon_mp.tasks.spec import Opening, TaskSpec, Tool
from gluon_mp.tasks.translation import gnmt, transformer, translate
from gluon_mp.tasks.translation.predictor import EvaluateFlags, Predictor
from gluon_mp.tasks.translation.recipe import DEMO_LINE
from gluon_mp.tasks.translation.stored import is_translation_model
from gluon_mp.tasks.translation.task import TranslationTask
from gluon_mp.training.config import Command


def _open(model: Opening, max_len: int | None) -> Predictor | None:
    path = Path(model.name)
    return Predictor(path, model.job, model.batch_size) if is_translation_model(path) else None


_COMMANDS = [
    Command(
        own.COMMAND,
        own.Flags,
        own.layers,
        functools.partial(TranslationTask, own.recipe_of),
        DEMO_LINE,
    )
    for own in (gnmt, transformer)
]
_TOOLS = [Tool("translate", translate.Flags, translate.main)]
TRANSLATION = TaskSpec(_COMMANDS, _open, EvaluateFlags, tools=_TOOLS)
