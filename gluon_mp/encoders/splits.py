"""The files of a command that fine-tunes, and the rows that it holds out."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.base.flags import Free

T = TypeVar("T")


@dataclass(frozen=True)
class SplitFlags:
    train: Path | None = None
    """The file to learn from."""
    valid: Path | None = None
    """Another, to choose the best model by. Without it, a tenth of --train is held out."""
    test: Path | None = None
    """Another, labelled or not. The best model predicts it at the end."""
    encoding: Free[str] = "utf-8"
    """Of your files."""

    def __post_init__(self) -> None:
        if (self.valid or self.test) and not self.train:
            raise UserError(
                "--valid and --test need --train. To run a trained model on a file, use "
                "gluon-mp predict, and to score it, gluon-mp evaluate."
            )

    @property
    def is_demo(self) -> bool:
        return not self.train


def hold_out(
    rows: Sequence[T], groups: Sequence[Hashable], unit: str, seed: int
) -> tuple[list[T], list[T]]:
    """The rows to train on, and those of a tenth of the groups. No group is on both sides."""
    distinct = list(dict.fromkeys(groups))
    if len(distinct) < 2:
        raise UserError(f"--train has only one {unit}, so none can be held out. Give --valid.")
    drawn = np.random.default_rng(seed).permutation(len(distinct))
    held = {distinct[at] for at in drawn[: max(1, round(len(distinct) / 10))]}
    log.info(f"There is no --valid, so {len(held):,} of {len(distinct):,} {unit}s are held out.")
    kept = [row for row, group in zip(rows, groups) if group not in held]
    return kept, [row for row, group in zip(rows, groups) if group in held]
