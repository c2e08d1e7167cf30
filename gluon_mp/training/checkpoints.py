"""A run's checkpoints. Files with other names are the user's, and are never read or deleted."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.base.formats import Tensors
from gluon_mp.base.storage import PARTIAL, DamagedFile, read_tensors, write_tensors
from gluon_mp.core.step_state import FORMAT
from gluon_mp.training.formats import progress_format

KEPT = 3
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

    def newest_whole(self) -> Path | None:
        damaged: list[Path] = []
        for path in self.paths():
            try:
                read_tensors(path, FORMAT)
            except DamagedFile as error:
                log.warning(f"{error} Trying the checkpoint before it.")
                damaged.append(path)
            else:
                for other in damaged:
                    other.rename(other.with_suffix(".damaged"))
                return path
        if damaged:
            raise UserError(
                f"Every checkpoint in {self.folder} is damaged. Restore one from a backup, "
                "or start again in another --save_dir."
            )
        return None

    def prepare(self) -> None:
        """Make the folder, and remove what a killed writer left: ours, and safetensors'."""
        self.folder.mkdir(exist_ok=True)
        for path in self.folder.iterdir():
            if re.fullmatch(rf"{_NAME}{re.escape(PARTIAL)}|\.tmp\w{{6}}", path.name):
                path.unlink()

    def write(
        self, updates: int, tensors: Tensors, record: dict[str, Any], keep: Collection[int] = ()
    ) -> None:
        """The newest few stay, and those of the updates in `keep`."""
        write_tensors(self.path(updates), FORMAT, tensors, record)
        # Only now, so that a full disk never costs the last good one.
        for old in set(self.paths()[KEPT:]) - set(map(self.path, keep)):
            old.unlink()


def read_checkpoint(path: Path, run: dict[str, Any]) -> tuple[Tensors, dict[str, Any]]:
    """A checkpoint of the run that has this run.json, in today's form."""
    tensors, record = read_tensors(path, FORMAT)
    kind, extra = progress_format(run), record["extra"]
    if not isinstance(extra, dict) or "state" not in extra:
        raise UserError(f"{path} was not written by a training command.")
    stamp = {"format": kind.name, "version": 1} | extra  # Version 1 had none.
    tensors, record["extra"] = kind.upgrade(path, stamp, tensors, extra)
    return tensors, record


def checkpoint_weights(path: Path, run: dict[str, Any]) -> Tensors:
    tensors = read_checkpoint(path, run)[0].items()
    return {k.removeprefix("weights/"): values for k, values in tensors if k.startswith("weights/")}
