"""A run's checkpoints, and their mean, which often validates better than any of them.

Files with other names are the user's, and are never read or deleted.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import DamagedFile, Tensors, read_tensors, set_aside, write_tensors
from gluon_mp.core.checkpoint import FORMAT
from gluon_mp.training.formats import upgrade_progress

_NAME = r"update-([0-9]{8}|[1-9][0-9]{8,})\.safetensors"


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / "checkpoints"

    def path(self, updates: int) -> Path:
        return self.folder / f"update-{updates:08d}.safetensors"

    def updates(self) -> list[int]:
        """The newest first."""
        found = (re.fullmatch(_NAME, path.name) for path in self.folder.glob("*"))
        return sorted((int(name[1]) for name in found if name), reverse=True)

    def paths(self) -> list[Path]:
        return list(map(self.path, self.updates()))

    def is_whole(self, updates: int, otherwise: str) -> bool:
        try:
            read_tensors(self.path(updates), FORMAT)
        except DamagedFile as error:
            log.warning(f"{error} {otherwise}")
            return False
        return True

    def newest_whole(self) -> int | None:
        stored = self.updates()
        for at, updates in enumerate(stored):
            if self.is_whole(updates, "Trying the checkpoint before it."):
                for damaged in map(self.path, stored[:at]):
                    set_aside(damaged)
                return updates
        if stored:
            raise UserError(
                f"Every checkpoint in {self.folder} is damaged. Restore one from a backup, "
                "or start again in another --save_dir."
            )
        return None

    def write(self, updates: int, tensors: Tensors, record: dict[str, Any]) -> None:
        write_tensors(self.path(updates), FORMAT, tensors, record)

    def prune(self, newest: int, also: Collection[int]) -> None:
        """That many of the newest stay, and `also` those of some updates."""
        for old in set(self.updates()[newest:]) - set(also):
            self.path(old).unlink()


def read_checkpoint(path: Path, run: dict[str, Any]) -> tuple[Tensors, dict[str, Any]]:
    """A checkpoint of the run that has this run.json, in today's form."""
    tensors, record = read_tensors(path, FORMAT)
    extra = record["extra"]
    if not isinstance(extra, dict) or "state" not in extra:
        raise UserError(f"{path} was not written by a training command.")
    tensors, record["extra"] = upgrade_progress(path, run, tensors, extra)
    return tensors, record


def checkpoint_weights(path: Path, run: dict[str, Any]) -> Tensors:
    tensors = read_checkpoint(path, run)[0].items()
    return {k.removeprefix("weights/"): values for k, values in tensors if k.startswith("weights/")}


class Averaging(NamedTuple):
    """Which of the validated checkpoints a run keeps, and averages at its end."""

    checkpoints: int = 1
    best: bool = False  # Else the last.

    def choose(self, validations: Sequence[list[float]]) -> list[int]:
        """Their updates. Each validation is an update and then its scores, higher being better."""
        if self.checkpoints < 2:
            return []
        trained = [entry for entry in validations if entry[0]]
        ranked = sorted(trained, key=lambda entry: entry[1:]) if self.best else trained
        return sorted(int(entry[0]) for entry in ranked[-self.checkpoints :])


def mean_weights(each: Iterable[Tensors]) -> Tensors:
    """Holds one model and the sums at a time."""
    sums: Tensors = {}
    count = 0
    for weights in each:
        count += 1
        for name, values in weights.items():
            sums[name] = sums.get(name, 0) + values.astype(np.float64)
    return {name: (total / count).astype(np.float32) for name, total in sums.items()}
