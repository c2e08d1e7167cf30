"""What the two training commands do alike: choosing defaults, and starting the run."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from gluon_mp.base.errors import UserError
from gluon_mp.tasks.translation.flags import TranslationFlags
from gluon_mp.tasks.translation.recipe import Recipe
from gluon_mp.tasks.translation.start import Start, find_start
from gluon_mp.tasks.translation.task import TranslationTask
from gluon_mp.training.command import run_training
from gluon_mp.training.flags import RunFlags, named_flags, parse

F = TypeVar("F", bound=TranslationFlags)
_DEMO = (
    "This is a demonstration, on a generated corpus in an invented language. For real data, give "
    "--train PREFIX --src_lang de --tgt_lang en, or --dataset Multi30k."
)


def train(argv: Sequence[str], flags: TranslationFlags, recipe: Recipe) -> None:
    run_training(
        recipe.command,
        argv,
        flags,
        functools.partial(TranslationTask, flags, recipe),
        first_line=_DEMO if flags.data.is_demo else None,
        nest=flags.data.is_demo and flags.run.save_dir == RunFlags().save_dir,
    )


def starting_model(command: str, flags: TranslationFlags) -> Start | None:
    if not (path := flags.model.model_parameters):
        return None
    start = find_start(path)
    if (trained_by := start.run.command if start.run else "train_gnmt") != command:
        what = f"a model of {trained_by}" if start.run else "not a run folder"
        raise UserError(f"--model_parameters {path} is {what}. Give a run of {command}.")
    return start


def parse_with(
    command: str,
    argv: Sequence[str],
    given: F,
    defaults: F,
    start: Start | None,
    shape: dict[str, Any],
) -> F:
    """Again, as some flags choose others' defaults. `shape` has the flags that `start` fixes."""
    named = named_flags(argv)
    changes = dict(shape)
    if given.data.dataset in ("WMT2014BPE", "WMT2016BPE"):
        changes["subwords"] = 0
    if given.validation.average_checkpoint:
        changes["num_averages"] = 5
    if "batch_size" in named:
        changes["max_tokens"] = None
    if "epochs" in named:
        changes["max_updates"] = None
    if start and start.run and start.run.languages and not given.data.is_demo:
        source, target = start.run.languages
        if given.data.src_lang in (None, source) and given.data.tgt_lang in (None, target):
            changes |= {"src_lang": source, "tgt_lang": target}
    flags = parse(command, argv, type(given), _changed(defaults, changes))
    found = vars(flags.model) | vars(flags.data)
    for name, needed in shape.items():
        if found[name] != needed:
            raise UserError(
                f"{flags.model.model_parameters} is a model of --{name} {needed}, not "
                f"{found[name]}. Leave that flag out."
            )
    return flags


def _changed(flags: Any, changes: dict[str, Any]) -> Any:
    """Each in the group that has that flag."""
    groups = {
        name: replace(group, **{k: v for k, v in changes.items() if k in vars(group)})
        for name, group in vars(flags).items()
    }
    return replace(flags, **groups)
