"""The `train_transformer` command: its flags and recipes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from gluon_mp.base.errors import UserError
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.config.schema import Free, Values, at_least, at_most, defaults_of, layered
from gluon_mp.interop.transformer_names import gluonnlp_architecture
from gluon_mp.models.transformer import Architecture, Transformer, draw
from gluon_mp.ops.kernels import Kernels
from gluon_mp.optimizers.choice import create_optimizer
from gluon_mp.tasks.translation import flags as shared
from gluon_mp.tasks.translation.flags import BucketFlags, DataFlags, ValidationFlags
from gluon_mp.tasks.translation.recipe import Recipe, layers_with, starting_model
from gluon_mp.tasks.translation.start import StartingModel
from gluon_mp.training.flags import RunFlags, UpdateFlags
from gluon_mp.training.schedules import (
    inverse_square_root,
    linear_fall,
    lower_for_long_epochs,
    scaled,
    warm_up,
)

COMMAND = "train_transformer"
WARMUP_UPDATES, WEIGHT_DECAY = 400, 0.2
_SHAPE = ("num_units", "hidden_size", "num_layers", "num_heads", "norm", "vocabulary")


@dataclass(frozen=True)
class ModelFlags(shared.ModelFlags):
    """The model and its schedule. A resume needs the same values."""

    recipe: Literal["small", "base"] = "small"
    """small suits a small corpus. base is the paper's model, schedule and defaults."""
    num_units: int = 256
    """Units of the embeddings and of attention."""
    hidden_size: int = 512
    """Units inside a feed-forward layer."""
    num_layers: int = 3
    """Layers of the encoder, and of the decoder."""
    num_heads: int = 4
    """Heads of each attention."""
    norm: Literal["pre", "post"] = "pre"
    """Whether LayerNorm comes before each sublayer, or after it as in the paper."""
    warmup_steps: int | None = None
    """Updates until the peak learning rate. Default: 400, or a quarter of a short run."""
    weight_decay: float | None = None
    """Default: 0.2 with adamw, else 0."""

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self, 1, "num_units", "hidden_size", "num_layers", "num_heads")
        at_least(self, 0, "warmup_steps", "weight_decay")
        at_most(self, shared.MOST_UNITS, "num_units")
        at_most(self, 8 * shared.MOST_UNITS, "hidden_size")
        at_most(self, shared.MOST_LAYERS, "num_layers")
        at_most(self, 100, "weight_decay")
        if self.num_units % self.num_heads:
            raise UserError(
                f"--num_units {self.num_units} must be a multiple of --num_heads {self.num_heads}."
            )


@dataclass(frozen=True)
class Flags:
    """Train a Transformer translation model. The defaults shown are the small recipe's."""

    data: DataFlags = DataFlags(subwords=5000)
    model: ModelFlags = ModelFlags()
    update: UpdateFlags = UpdateFlags(max_tokens=1280, optimizer="adamw", lr=0.002, dropout=0.15)
    run: RunFlags = RunFlags(epochs=10)
    validation: ValidationFlags = ValidationFlags(num_averages=3)
    devices: DeviceFlags = DeviceFlags()
    gluonnlp: Free[BucketFlags] = BucketFlags()


_BASE = {
    **{"subwords": 37000, "vocabulary": "joint", "lp_alpha": 0.6, "num_averages": 5},
    **{"num_units": 512, "hidden_size": 2048, "num_layers": 6, "num_heads": 8, "norm": "post"},
    **{"max_tokens": 25000, "optimizer": "adam", "clip": 0.0, "dropout": 0.1},
    **{"lr": (512 * 4000) ** -0.5, "warmup_steps": 4000},
    **{"max_updates": 100_000, "valid_interval": 1500},
}
_DEMO = {
    **{"num_units": 64, "hidden_size": 128, "num_layers": 2},
    **{"max_tokens": 512, "lr": 0.004, "dropout": 0.05},
}
_DEMO_RUN = {"epochs": 4, "log_interval": 50, "valid_interval": None}
_ADAPTING = {"max_tokens": 1280, "warmup_steps": None, "weight_decay": 0.0, "dropout": 0.1}
_ADAPTING_LR = 0.0004  # At up to 256 units. A wider model moves further with each update.


def layers(given: Values) -> list[Values]:
    start, is_demo = starting_model(COMMAND, given), not shared.names_data(given)
    trained = start.model.settings if start and start.model else {}
    base = "base" in (given.get("recipe"), trained.get("recipe"))
    recipe = _BASE | {"recipe": "base"} if base else _DEMO if is_demo else {}
    usual = layered(defaults_of(Flags), recipe, _DEMO_RUN if is_demo else {})
    if not start:
        return layers_with(given, usual, None, {}, {})
    shape = _architecture(start, given.get("num_heads"))
    sizes = shape.units, shape.hidden_units, shape.layers, shape.heads
    forms = "pre" if shape.pre_norm else "post", "joint" if shape.shared else "separate"
    gentle = _ADAPTING | {"lr": _ADAPTING_LR * min(1, 256 / shape.units)}
    return layers_with(given, usual, start, dict(zip(_SHAPE, (*sizes, *forms))), gentle)


def _architecture(start: StartingModel, heads: int | None) -> Architecture:
    if start.model:
        return Architecture(**start.model.architecture)
    if heads is None:  # Any that divide the units would load, and translate wrongly.
        raise UserError(
            f"{start.path} does not say how many heads its attention has. Give --num_heads as it "
            "was trained; GluonNLP's default is 8."
        )
    return gluonnlp_architecture(start.params, heads, start.path)


def recipe_of(flags: Flags) -> Recipe:
    model, update, base = flags.model, flags.update, flags.model.recipe == "base"

    def network(
        kernels: Kernels, start: StartingModel | None, source: int, target: int
    ) -> Transformer:
        sizes = model.num_units, model.hidden_size, model.num_layers, model.num_heads
        form = model.norm == "pre", flags.data.vocabulary == "joint"
        shape = Architecture(source, target, *sizes, *form)
        if start:
            shape = _architecture(start, model.num_heads)
            shape = replace(shape, source_words=source, target_words=target)
        return Transformer(kernels, shape, update.dropout or 0.0)

    def warm(total: int) -> float:
        return min(WARMUP_UPDATES, total / 4) if model.warmup_steps is None else model.warmup_steps

    # To other optimizers it is a penalty in the gradient, where this much would stop all learning.
    usual_decay = WEIGHT_DECAY if update.optimizer.lower() == "adamw" else 0.0
    decay = usual_decay if model.weight_decay is None else model.weight_decay
    fall = (inverse_square_root if base else linear_fall)(warm)
    epsilon = 1e-9 if base else 1e-8
    return Recipe(
        network,
        draw,
        create_optimizer(update.optimizer, wd=decay, beta2=0.98, epsilon=epsilon),
        scaled(update.lr, warm_up(warm), fall, lower_for_long_epochs(model.full_lr_batches)),
        length_limit=(1, 50) if base else (3, 10),
        warnings=tuple(_other_meanings(flags)),
    )


def _other_meanings(flags: Flags) -> Iterator[str]:
    """Two flags of GluonNLP's script, whose usual values are far from any that suit ours."""
    update, model = flags.update, flags.model
    if (update.batch_size or 0) >= 1000:
        yield (
            f"--batch_size {update.batch_size} counts sentences here. GluonNLP's counted tokens "
            "for each GPU: give their sum over the GPUs as --max_tokens."
        )
    if update.lr >= 0.1 and "adam" in update.optimizer.lower():
        peak = update.lr / math.sqrt(model.num_units * (model.warmup_steps or WARMUP_UPDATES))
        yield (
            f"--lr is the peak learning rate here, and {update.lr:g} is too high for Adam. "
            f"GluonNLP's was a factor: that one is --lr {peak:.2g}."
        )
