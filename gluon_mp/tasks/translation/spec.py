"""The commands that train, use and export a translation model, and how one is opened."""

import functools
from pathlib import Path

from gluon_mp.tasks.spec import Opening, TaskSpec, Tool
from gluon_mp.tasks.translation import export, gnmt, transformer, translate
from gluon_mp.tasks.translation.predictor import EvaluateFlags, Predictor
from gluon_mp.tasks.translation.recipe import DEMO_LINE
from gluon_mp.tasks.translation.stored import is_translation_model
from gluon_mp.tasks.translation.task import TranslationTask
from gluon_mp.training.config import Command


def _open(model: Opening, max_len: int | None) -> Predictor | None:
    path = Path(model.name)
    return Predictor(path, model.job) if is_translation_model(path) else None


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
_TOOLS = [
    Tool("translate", translate.Flags, translate.main),
    Tool("export_translator", export.Flags, export.main),
]
TRANSLATION = TaskSpec(_COMMANDS, _open, EvaluateFlags, tools=_TOOLS)
