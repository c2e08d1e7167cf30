"""The flags that all training commands have."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from gluon_mp.base.errors import UserError
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.config.schema import Free, at_least, at_most, fractions
from gluon_mp.ops.choice import DType

DEFAULT_SHARDS = 4


@dataclass(frozen=True)
class SourceFlags:
    train: tuple[Any, ...] = ()
    train_weights: tuple[float, ...] = ()
    """For each --train, its share of every epoch's rows, as in 3,1. Default: each row once."""
    weighted_epoch: Literal["all", "smallest"] = "all"
    """With weights, an epoch has as many rows as all files, or ends when one has been read once."""
    valid: tuple[Any, ...] = ()
    encoding: Free[str] = "utf-8"
    """The encoding of your files."""

    def __post_init__(self) -> None:
        weights = self.train_weights
        if weights and (len(weights) != len(self.train) or not all(0 < w < 1e9 for w in weights)):
            raise UserError(
                f"--train_weights needs a number above 0 for each of the {len(self.train)} --train."
            )
        if self.is_demo and (self.valid or getattr(self, "test", None)):
            raise UserError(
                "--valid and --test need --train. To run a trained model on a file, use "
                "gluon-mp predict, and to score it, gluon-mp evaluate."
            )

    @property
    def is_demo(self) -> bool:
        return not self.train


@dataclass(frozen=True)
class SplitFlags(SourceFlags):
    train: tuple[Path, ...] = ()
    """The files to train on."""
    valid: tuple[Path, ...] = ()
    """Validation files, each scored under its name. The first chooses the best model. Without any,
    some of --train is held out."""
    test: Path | None = None
    """A test file, labelled or not. The best model predicts it at the end."""


@dataclass(frozen=True)
class UpdateFlags:
    """What an update is. A resume needs the same values."""

    batch_size: Free[int | None] = None
    """The global batch size: rows over all devices."""
    max_tokens: Free[int | None] = None
    """A limit on rows x longest length, in place of batch_size or with it."""
    accumulate: Free[int] = 1
    """Gradient accumulation: the batches in one update. Only its product with the batch size
    decides the result."""
    shards: Free[int] = DEFAULT_SHARDS
    """On CPUs, the fixed micro-batches of an update. With the same number, any cores give the same
    bits. A resume keeps the run's own."""
    last_batch: Literal["keep", "discard", "rollover"] = "keep"
    """What becomes of the rows that do not fill an epoch's last update."""
    optimizer: str = "adam"
    """adam, adamw, bertadam, lamb, sgd, or another of MXNet's."""
    lr: float = 1e-3
    """The peak learning rate."""
    clip: float = 1.0
    """Gradient clipping: the largest global norm of the mean gradient. 0 turns it off."""
    dropout: float | None = None
    """The dropout rate. For BERT the default is the pretrained model's."""
    seed: int = 2
    """The random seed of the initial weights, the order of the data, and dropout."""
    dtype: DType = "float32"
    """Mixed precision: float16 or tf32 on GPUs, bfloat16 on CPUs."""

    def __post_init__(self) -> None:
        at_least(self, 1, "batch_size", "max_tokens", "accumulate", "shards")
        at_least(self, 0, "lr", "clip", "seed")
        at_most(self, 1e30, "lr", "clip")  # They are float32 on the device.
        fractions(self, "dropout")

    @property
    def rows(self) -> int | None:
        return self.batch_size and self.batch_size * self.accumulate

    @property
    def tokens(self) -> int | None:
        return self.max_tokens and self.max_tokens * self.accumulate

    def sizes(self) -> dict[str, Any]:
        """As settings. How an update is cut does not decide the result."""
        return {"batch_size x --accumulate": self.rows, "max_tokens x --accumulate": self.tokens}


@dataclass(frozen=True)
class RunFlags:
    """How long to train, and where to write. A resume may change these."""

    config: Path | None = None
    """A TOML file whose keys are these flags. The command line wins. Each run writes its own."""
    save_dir: Path = Path("out_dir")
    """The run folder, for the model, its checkpoints and the logs."""
    resume: bool = False
    """Go on from the folder's last checkpoint, on any devices."""
    epochs: int = 3
    """Passes over the data."""
    max_updates: int | None = None
    """The length of the run and of its schedule, in place of epochs. 0 only evaluates."""
    valid_interval: int | None = None
    """Updates between validations. Default: one after each epoch. A run always ends with one."""
    early_stop: int | None = None
    """Early stopping: stop after this many validations in a row without a better score."""
    log_interval: int = 100
    """Updates between log lines."""
    checkpoint_interval: int = 1000
    """Updates between checkpoints. One also follows each validation."""
    keep_checkpoints: int = 3
    """The checkpoints that a finished run keeps. Until then it keeps three, if that is more. With
    0, a finished run cannot be resumed for more epochs."""
    reports: tuple[Literal["tensorboard", "plots"], ...] = ("tensorboard", "plots")
    """What to write beside metrics.jsonl. With no value, neither."""

    def __post_init__(self) -> None:
        at_least(self, 1, "valid_interval", "early_stop", "log_interval", "checkpoint_interval")
        at_least(self, 0, "epochs", "max_updates", "keep_checkpoints")


class TrainingFlags(Protocol):
    """A dataclass of groups, among them these."""

    @property
    def data(self) -> SourceFlags: ...
    @property
    def devices(self) -> DeviceFlags: ...
    @property
    def update(self) -> UpdateFlags: ...
    @property
    def run(self) -> RunFlags: ...
