"""The flags that all training commands have, and how all commands parse theirs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, TypeVar

import tyro

from gluon_mp.base.errors import UserError
from gluon_mp.base.flags import Free
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.ops.choice import DType

T = TypeVar("T")


@dataclass(frozen=True)
class UpdateFlags:
    """What an update is. A resume needs the same values."""

    batch_size: Free[int | None] = None
    """Rows over all devices. An update has --accumulate times as many."""
    max_tokens: Free[int | None] = None
    """A limit on rows x longest length, in place of batch_size or with it."""
    accumulate: Free[int] = 1
    """Batches in one update. Only its product with the batch's size decides the result."""
    last_batch: Literal["keep", "discard", "rollover"] = "keep"
    """What becomes of the rows that do not fill an epoch's last update."""
    optimizer: str = "adam"
    """adam, adamw, bertadam, lamb, sgd, or another of MXNet's."""
    lr: float = 1e-3
    """The peak learning rate."""
    clip: float = 1.0
    """The largest norm of the per-token mean gradient. 0 turns clipping off."""
    dropout: float | None = None
    """The dropout rate. For BERT the default is the pretrained model's."""
    seed: int = 2
    """For the initial weights, the order of the data, and dropout."""
    dtype: DType = "float32"
    """Faster, coarser products: float16 or tf32 on GPUs, bfloat16 on CPUs."""

    def __post_init__(self) -> None:
        at_least(self, 1, "batch_size", "max_tokens", "accumulate")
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
        """As settings. How an update is cut into pieces does not decide the result."""
        return {"batch_size x --accumulate": self.rows, "max_tokens x --accumulate": self.tokens}


@dataclass(frozen=True)
class RunFlags:
    """How long to train, and where to write. A resume may change these."""

    save_dir: Annotated[Path, tyro.conf.arg(aliases=["--output_dir"])] = Path("out_dir")
    """The run folder."""
    resume: bool = False
    """Go on from the folder's last checkpoint, on any devices."""
    epochs: int = 3
    """Passes over the data."""
    max_updates: Annotated[int | None, tyro.conf.arg(aliases=["--training_steps"])] = None
    """The length of the run and of its schedule, in place of epochs. 0 only evaluates."""
    valid_interval: Annotated[int | None, tyro.conf.arg(aliases=["--eval_interval"])] = None
    """Updates between validations. Default: one after each epoch. A run always ends with one."""
    early_stop: int | None = None
    """Stop after this many validations in a row without a new best."""
    log_interval: int = 100
    """Updates between log lines."""
    checkpoint_interval: int = 1000
    """Updates between checkpoints. One also follows each validation."""
    reports: tuple[Literal["tensorboard", "plots"], ...] = ("tensorboard", "plots")
    """What to write beside metrics.jsonl. With no value, neither."""

    def __post_init__(self) -> None:
        at_least(self, 1, "valid_interval", "early_stop", "log_interval", "checkpoint_interval")
        at_least(self, 0, "epochs", "max_updates")


class TrainingFlags(Protocol):
    """A dataclass of groups, among them these."""

    @property
    def devices(self) -> DeviceFlags: ...
    @property
    def update(self) -> UpdateFlags: ...
    @property
    def run(self) -> RunFlags: ...


def parse(command: str, argv: Sequence[str], kind: type[T], defaults: T | None = None) -> T:
    """Flags from the fields of a dataclass. Its dataclass fields are the groups of --help."""
    config: list[Any] = [tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff]
    if {"-h", "--help"} & set(argv):
        config.append(tyro.conf.DisallowNone)  # It only clutters the help.
    settings = {"prog": f"gluon-mp {command}", "args": list(argv), "use_underscores": True}

    def parsed(default: Any) -> Any:
        given: dict[str, Any] = settings | ({"default": default} if default else {})
        return tyro.cli(kind, config=config, **given)

    flags = parsed(defaults)
    update = getattr(flags, "update", None)
    if update and update.max_tokens is not None:  # Then rows are limited only if the user says so.
        usual: Any = defaults or kind()
        if usual.update.batch_size is not None:
            flags = parsed(replace(usual, update=replace(usual.update, batch_size=None)))
    return flags


def named_flags(argv: Sequence[str]) -> set[str]:
    """Those that the user gave, as they are spelt in the code."""
    return {word[2:].split("=")[0].replace("-", "_") for word in argv if word.startswith("--")}


def refuse_left_out(argv: Sequence[str], advice: Mapping[str, str]) -> None:
    """For GluonNLP's flags that we lack. A key is one or more names, with spaces between."""
    for flag in (word.split("=")[0] for word in argv if word.startswith("--")):
        for names, instead in advice.items():
            if flag[2:].replace("-", "_") in names.split():
                raise UserError(f"{flag} {instead}")


def with_our_names(argv: Sequence[str], names: Mapping[str, str]) -> list[str]:
    """For GluonNLP's flags that mean what one of ours does.

    >>> with_our_names(["--num-epochs=2", "--lr", "1"], {"num_epochs": "epochs"})
    ['--epochs=2', '--lr', '1']
    """

    def renamed(word: str) -> str:
        flag, *rest = word.partition("=")
        ours = flag.startswith("--") and names.get(flag[2:].replace("-", "_"))
        return "".join(["--", ours, *rest]) if ours else word

    return list(map(renamed, argv))


def at_most(flags: object, most: float, *names: str) -> None:
    for name in names:
        value = getattr(flags, name)
        if value is not None and value > most:
            raise UserError(f"--{name} must be at most {most:,}, not {value:,}.")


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
