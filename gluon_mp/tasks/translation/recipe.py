"""What a command brings to the translation task, and how the two commands choose defaults."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mxnet as mx

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors
from gluon_mp.config.schema import Values
from gluon_mp.ops.kernels import Kernels
from gluon_mp.tasks.translation.flags import names_data
from gluon_mp.tasks.translation.start import StartingModel
from gluon_mp.tasks.translation.stored import Network
from gluon_mp.training.flags import RunFlags
from gluon_mp.training.run_folder import has_begun
from gluon_mp.training.saved_model import RUN_FILE, read_run
from gluon_mp.training.schedules import Schedule
from gluon_mp.training.task import Files

DEMO_LINE = (
    "This is a demonstration, on a generated corpus in an invented language. For real data, give "
    "--train PREFIX --src_lang de --tgt_lang en, or --dataset Multi30k."
)
_OF_VOCABULARIES = ("subwords", "min_freq", "vocabulary")
# Short and gentle. On a small validation set far from the model's domain, BLEU is mostly noise.
_ADAPTING = {
    **{"epochs": 5, "valid_interval": None, "metric": "loss", "num_averages": 1, "clip": 1.0},
    "weighted_epoch": "smallest",
}
_FULL_LR_BATCHES = 15


class Recipe(NamedTuple):
    # With the vocabularies' sizes.
    network: Callable[[Kernels, StartingModel | None, int, int], Network]
    draw: Callable[[Any, int], Tensors]  # That network's initial weights, for a seed.
    optimizer: mx.optimizer.Optimizer
    schedule: Schedule
    length_limit: tuple[int, int]  # Of a translation: times the source's length, and plus.
    cuts_long_pairs: bool = False
    files_if_best: Callable[[Any], Files] = lambda net: {}
    warnings: tuple[str, ...] = ()


def starting_model(command: str, given: Values) -> StartingModel | None:
    """For the flags' defaults. A run that has begun has all of them in its own folder."""
    if not (path := given.get("model_parameters")):
        return None
    folder = given.get("save_dir", RunFlags.save_dir)
    if given.get("resume") and has_begun(folder, command):
        return StartingModel(folder)
    start = StartingModel(path)
    if start.command != command:
        raise UserError(f"--init_from {path} is a model of {start.command}, not of {command}.")
    return start


def layers_with(
    given: Values, recipe: Values, start: StartingModel | None, shape: Values, gentle: Values
) -> list[Values]:
    """`recipe` has all defaults so far, and `shape` the flags of its model that `start` fixes.

    `gentle` has the command's own defaults for adapting that model.
    """
    implied: Values = {}
    if start and names_data(given) and _adapts(given, (recipe | given)["save_dir"]):
        implied = _ADAPTING | gentle
        if "lr" not in given and not given.get("train_weights"):
            implied["full_lr_batches"] = _FULL_LR_BATCHES
        if start.model:
            implied |= {k: v for k, v in vars(start.model.search).items() if k in recipe}
    if given.get("dataset") in ("WMT2014BPE", "WMT2016BPE"):
        implied["subwords"] = 0
    if "subwords" in given:
        implied["fit_subwords"] = False
    if start and (model := start.model):
        shape = {k: v for k, v in model.settings.items() if k in _OF_VOCABULARIES} | shape
        implied |= _languages(given, model.languages) if model.languages else {}
    for name, needed in shape.items():
        if given.get(name, needed) != needed:
            raise UserError(
                f"--init_from {given['model_parameters']} is a model of --{name} {needed}, not "
                f"{given[name]}. Leave that flag out."
            )
    if not given.get("resume"):  # A run that has begun keeps its flags.
        _refuse_idle(given, recipe | implied | shape)
    return [recipe, implied | shape, given]


def _adapts(given: Values, folder: Path) -> bool:
    """A run that has begun keeps the defaults that it began with."""
    goes_on = given.get("resume") and (folder / RUN_FILE).is_file()
    return not goes_on or read_run(folder)["settings"].get("adapts", False)


def _languages(given: Values, trained: list[str]) -> Values:
    """The starting model's, as defaults."""
    own = dict(zip(("src_lang", "tgt_lang"), trained))
    named = [given.get(flag, language) for flag, language in own.items()]
    turned = [given.get(flag, language) for flag, language in zip(own, trained[::-1])]
    if named == trained or turned != trained[::-1]:
        return own if names_data(given) else {}
    if not given.get("resume"):
        raise UserError(
            f"--init_from {given['model_parameters']} translates the other way, from "
            f"{trained[0]} to {trained[1]}. Leave out --src_lang and --tgt_lang."
        )
    return {}


def _refuse_idle(given: Values, usual: Values) -> None:
    values = usual | given
    has_all = values["src_vocab"] and (values["tgt_vocab"] or values["vocabulary"] == "joint")
    rival = "--src_vocab, as no vocabulary is learnt" if has_all else "--subwords above 0"
    for name, is_idle in (("subwords", has_all), ("min_freq", has_all or values["subwords"])):
        if is_idle and values[name] not in (0, usual[name]):
            raise UserError(f"--{name} has no effect with {rival}. Leave one of them out.")
