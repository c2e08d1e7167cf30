"""The `train_gnmt` command: its flags and recipes."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gluon_mp.base.errors import UserError
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.config.schema import Free, Values, at_least, at_most, defaults_of, layered
from gluon_mp.interop import gnmt_params
from gluon_mp.models.gnmt import GNMT, Architecture
from gluon_mp.models.weights import get_weights, write_params
from gluon_mp.ops.kernels import Kernels
from gluon_mp.optimizers.choice import create_optimizer
from gluon_mp.tasks.translation import flags as shared
from gluon_mp.tasks.translation.flags import BucketFlags, DataFlags, ValidationFlags
from gluon_mp.tasks.translation.recipe import Recipe, layers_with, starting_model
from gluon_mp.tasks.translation.start import OUR_PARAMS, StartingModel
from gluon_mp.training.flags import RunFlags, UpdateFlags
from gluon_mp.training.schedules import (
    fall_by_epoch,
    linear_fall,
    lower_for_long_epochs,
    scaled,
    warm_up,
)

COMMAND = "train_gnmt"
WARMUP_UPDATES = 100


@dataclass(frozen=True)
class ModelFlags(shared.ModelFlags):
    """The model and its schedule. A resume needs the same values."""

    recipe: Literal["residual", "gluonnlp"] = "residual"
    """gluonnlp is the model, schedule and defaults of GluonNLP's script."""
    num_hidden: int = 256
    """Units of each layer."""
    num_layers: int = 2
    """Layers of the encoder, and of the decoder."""
    num_bi_layers: int = 1
    """How many encoder layers are bidirectional."""
    lr_update_factor: float | None = None
    """Multiply the learning rate by this after each epoch of the last third, in place of a linear
    decay."""

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self, 1, "num_hidden", "num_layers")
        at_least(self, 0, "num_bi_layers", "lr_update_factor")
        at_most(self, shared.MOST_UNITS, "num_hidden")
        at_most(self, shared.MOST_LAYERS, "num_layers")
        at_most(self, 10, "lr_update_factor")
        if self.num_bi_layers > self.num_layers:
            raise UserError("--num_bi_layers cannot be more than --num_layers.")


@dataclass(frozen=True)
class Flags:
    """Train a GNMT translation model. The defaults shown are the residual recipe's."""

    data: DataFlags = DataFlags()
    model: ModelFlags = ModelFlags()
    update: UpdateFlags = UpdateFlags(batch_size=64, lr=0.003, dropout=0.2)
    run: RunFlags = RunFlags(epochs=10)
    validation: ValidationFlags = ValidationFlags()
    devices: DeviceFlags = DeviceFlags()
    gluonnlp: Free[BucketFlags] = BucketFlags()


_GLUONNLP = {
    **{"subwords": 0, "src_max_len": 50, "tgt_max_len": 50, "test_batch_size": 32},
    **{"num_hidden": 128, "label_smoothing": 0.0, "lr_update_factor": 0.5},
    **{"batch_size": 128, "lr": 0.001, "clip": 5.0, "epochs": 40},
}
_DEMO = {"num_hidden": 96, "lr": 0.005, "dropout": 0.1}
_DEMO_RUN = {"epochs": 4, "log_interval": 25}
_ADAPTING = {"lr": 0.0005, "batch_size": 48}


def layers(given: Values) -> list[Values]:
    start, is_demo = starting_model(COMMAND, given), not shared.names_data(given)
    shape = _shape_flags(start) if start else {}
    gluonnlp = "gluonnlp" in (given.get("recipe"), shape.get("recipe"))
    recipe = _GLUONNLP if gluonnlp else _DEMO if is_demo else {}
    usual = layered(defaults_of(Flags), recipe, _DEMO_RUN if is_demo else {})
    return layers_with(given, usual, start, shape, _ADAPTING)


def recipe_of(flags: Flags) -> Recipe:
    model, update, residual = flags.model, flags.update, flags.model.recipe == "residual"

    def network(kernels: Kernels, start: StartingModel | None, *words: int) -> GNMT:
        sizes = model.num_hidden, model.num_layers, model.num_bi_layers
        return GNMT(
            kernels, Architecture(words[0], words[1], *sizes, residual), update.dropout or 0
        )

    factor = model.lr_update_factor
    parts = [linear_fall(lambda total: total / 2) if factor is None else fall_by_epoch(factor)]
    parts.append(lower_for_long_epochs(model.full_lr_batches))
    if residual:
        parts.append(warm_up(lambda total: min(WARMUP_UPDATES, total / 4)))
    return Recipe(
        network,
        gnmt_params.draw,
        create_optimizer(update.optimizer, beta2=0.98 if residual else 0.999),
        scaled(update.lr, *parts),
        length_limit=(3, 10) if residual else (0, max(flags.data.tgt_max_len, 0) + 100),
        cuts_long_pairs=not residual,
        files_if_best=lambda net: {OUR_PARAMS: functools.partial(_write_params, net)},
    )


def _shape_flags(start: StartingModel) -> dict[str, object]:
    if start.is_params or not start.model:
        return gnmt_params.shape_flags(start.params, start.path)
    names = ("recipe", "num_hidden", "num_layers", "num_bi_layers")
    return {name: start.model.settings[name] for name in names}


def _write_params(net: GNMT, path: Path) -> None:
    write_params(path, gnmt_params.to_gluonnlp(net, get_weights(net)))
