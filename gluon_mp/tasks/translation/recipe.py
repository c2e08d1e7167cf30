"""What a command brings to the translation task, and how the two commands choose defaults."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mxnet as mx

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors
from gluon_mp.config.schema import Values
from gluon_mp.ops.kernels import Kernels
from gluon_mp.tasks.translation.flags import names_data
from gluon_mp.tasks.translation.start import Start, find_start
from gluon_mp.tasks.translation.stored import Network
from gluon_mp.training.schedules import Schedule
from gluon_mp.training.task import Files

DEMO_LINE = (
    "This is a demonstration, on a generated corpus in an invented language. For real data, give "
    "--train PREFIX --src_lang de --tgt_lang en, or --dataset Multi30k."
)
_OF_VOCABULARIES = ("subwords", "min_freq", "vocabulary")


class Recipe(NamedTuple):
    network: Callable[[Kernels, int, int], Network]  # For the sizes of the two vocabularies.
    draw: Callable[[Any, int], Tensors]  # That network's initial weights, for a seed.
    optimizer: mx.optimizer.Optimizer
    schedule: Schedule
    length_limit: tuple[int, int]  # Of a translation: times the source's length, and plus.
    cuts_long_pairs: bool = False
    files_if_best: Callable[[Any], Files] = lambda net: {}
    warnings: tuple[str, ...] = ()


def starting_model(command: str, given: Values) -> Start | None:
    if not (path := given.get("model_parameters")):
        return None
    start = find_start(path)
    if (trained_by := start.run.command if start.run else "train_gnmt") != command:
        what = f"a model of {trained_by}" if start.run else "not a run folder"
        raise UserError(f"--model_parameters {path} is {what}. Give a run of {command}.")
    return start


def layers_with(given: Values, recipe: Values, start: Start | None, shape: Values) -> list[Values]:
    """`recipe` has all defaults so far, and `shape` the flags of its model that `start` fixes."""
    implied: Values = {}
    if given.get("dataset") in ("WMT2014BPE", "WMT2016BPE"):
        implied["subwords"] = 0
    if given.get("average_checkpoint"):
        implied["num_averages"] = 5
    if start and start.run:
        shape = shape | {name: start.run.settings[name] for name in _OF_VOCABULARIES}
        languages = dict(zip(("src_lang", "tgt_lang"), start.run.languages or ()))
        if names_data(given) and all(given.get(k, own) == own for k, own in languages.items()):
            implied |= languages
    for name, needed in shape.items():
        if given.get(name, needed) != needed:
            raise UserError(
                f"--init_from {given['model_parameters']} is a model of --{name} {needed}, not "
                f"{given[name]}. Leave that flag out."
            )
    if not given.get("resume"):  # A run that has begun keeps its flags.
        _refuse_idle(given, recipe | implied | shape)
    return [recipe, implied | shape, given]


def _refuse_idle(given: Values, usual: Values) -> None:
    values = usual | given
    has_all = values["src_vocab"] and (values["tgt_vocab"] or values["vocabulary"] == "joint")
    rival = "--src_vocab, as no vocabulary is learnt" if has_all else "--subwords above 0"
    for name, is_idle in (("subwords", has_all), ("min_freq", has_all or values["subwords"])):
        if is_idle and values[name] not in (0, usual[name]):
            raise UserError(f"--{name} has no effect with {rival}. Leave one of them out.")
