"""The flags that both training commands have, and how all commands parse theirs."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import tyro

from gluon_mp.base.errors import UserError

T = TypeVar("T")


@dataclass(frozen=True)
class UpdateFlags:
    """What an update is. A resume needs the same values."""

    batch_size: int | None = None
    """Rows over all devices; by default 64 (GNMT) or 32 (BERT). An update has accumulate x this."""
    max_tokens: int | None = None
    """A limit on rows x longest length, in place of batch_size or with it."""
    accumulate: int = 1
    """Pieces in which each device works through its part of an update."""
    last_batch: Literal["keep", "discard", "rollover"] = "keep"
    """What becomes of the rows that do not fill an epoch's last update."""
    optimizer: str = "adam"
    """adam, adamw, bertadam, sgd, or another of MXNet's."""
    lr: float = 1e-3
    """The peak learning rate."""
    clip: float = 1.0
    """The largest norm of the per-token mean gradient. 0 turns clipping off."""
    dropout: float | None = None
    """The dropout rate. For BERT the default is the pretrained model's."""
    seed: int = 2
    """For the initial weights, the order of the data, and dropout."""
    dtype: Literal["float32", "float16"] = "float32"
    """float16 is mixed precision, on GPUs only."""

    def __post_init__(self) -> None:
        at_least(self, 1, "batch_size", "max_tokens", "accumulate")
        at_least(self, 0, "lr", "clip", "seed")
        fractions(self, "dropout")

    @property
    def rows(self) -> int | None:
        return self.batch_size and self.batch_size * self.accumulate

    @property
    def tokens(self) -> int | None:
        return self.max_tokens and self.max_tokens * self.accumulate

    def settings(self) -> dict[str, Any]:
        """What decides the result. How an update is cut into pieces does not."""
        products = {
            "batch_size x --accumulate": self.rows,
            "max_tokens x --accumulate": self.tokens,
        }
        cut = ("batch_size", "max_tokens", "accumulate")
        return {k: v for k, v in dataclasses.asdict(self).items() if k not in cut} | products


@dataclass(frozen=True)
class RunFlags:
    """How long to train, and where to write. A resume may change these."""

    save_dir: Annotated[Path, tyro.conf.arg(aliases=["--output_dir"])] = Path("out_dir")
    """The run folder."""
    resume: bool = False
    """Go on from the folder's last checkpoint, on any devices."""
    epochs: int = 3
    """Passes over the data. Each ends with a validation."""
    max_updates: Annotated[int | None, tyro.conf.arg(aliases=["--training_steps"])] = None
    """The length of the run and of its schedule, in place of epochs. 0 only evaluates."""
    early_stop: int | None = None
    """Stop after this many validations in a row without a new best."""
    log_interval: int = 100
    """Updates between log lines."""
    checkpoint_interval: int = 1000
    """Updates between checkpoints. Every epoch also ends with one."""

    def __post_init__(self) -> None:
        at_least(self, 1, "early_stop", "log_interval", "checkpoint_interval")
        at_least(self, 0, "epochs", "max_updates")


def parse(command: str, argv: Sequence[str], kind: type[T], defaults: T | None = None) -> T:
    """Flags from the fields of a dataclass. Its dataclass fields are the groups of --help."""
    given: dict[str, Any] = {"default": defaults} if defaults else {}
    return tyro.cli(
        kind,
        prog=f"gluon-mp {command}",
        args=list(argv),
        use_underscores=True,
        config=(tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff),
        **given,
    )


def at_least(flags: object, least: int, *names: str) -> None:
    for name in names:
        value = getattr(flags, name)
        if value is not None and not least <= value < float("inf"):
            raise UserError(f"--{name} must be at least {least}, not {value}.")


def fractions(flags: object, *names: str) -> None:
    for name in names:
        value = getattr(flags, name)
        if value is not None and not 0 <= value < 1:
            raise UserError(f"--{name} must be from 0 to below 1, not {value}.")
