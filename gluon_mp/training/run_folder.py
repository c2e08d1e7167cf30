"""The run folder. Only the first worker touches it; the others need no shared file system."""

import contextlib
import itertools
import json
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import (
    PARTIAL,
    DamagedFile,
    Tensors,
    read_tensors,
    write_bytes,
    write_tensors,
)
from gluon_mp.comm.workers import Workers
from gluon_mp.core.step import TrainStep
from gluon_mp.core.step_state import FORMAT as CHECKPOINT
from gluon_mp.training.history import METRICS_FILE, History
from gluon_mp.training.saved_model import MODEL_FILE, MODEL_FORMAT, RUN_FILE, RUN_FORMAT, read_run
from gluon_mp.training.task import Description, Files

T = TypeVar("T")
KEPT_CHECKPOINTS = 3


class RunFolder:
    """A context manager, which holds the folder's lock."""

    def __init__(self, path: Path, workers: Workers, *, resume: bool, nest: bool = False) -> None:
        """With `nest`, a folder that holds a run gets a new one inside it, and is not refused."""
        self._workers, self._resume, self._writes = workers, resume, workers.rank == 0
        self._stack = contextlib.ExitStack()
        self.path = Path(workers.decide(lambda: str(self._claim(path, nest))))
        self._checkpoints = self.path / "checkpoints"
        self._history: History | None = None

    def __enter__(self) -> "RunFolder":
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.close()

    def saved(self, name: str) -> bytes | None:
        """A file of the run that is being resumed, for the first worker."""
        path = self.path / name
        return path.read_bytes() if self._resume and self._saved() and path.exists() else None

    def last_checkpoint(self) -> dict[str, Any] | None:
        """The name and record of the newest checkpoint that is whole."""
        return self._workers.decide(self._find_checkpoint)

    def load_checkpoint(self, name: str, step: TrainStep) -> None:
        self._read(self._checkpoints / name, step.load)

    def begin(self, command: str, description: Description, events: int) -> None:
        """Start writing, with the history cut back to its first `events` events."""
        if not self._writes:
            return
        self._checkpoints.mkdir(exist_ok=True)
        if (self.path / RUN_FILE).exists():  # Before that, such files are the user's.
            # What a killed writer leaves: ours, and safetensors'.
            for folder, pattern in itertools.product(
                (self.path, self._checkpoints), (f"*{PARTIAL}", ".tmp??????")
            ):
                for stale in folder.glob(pattern):
                    stale.unlink()
        record = {"format": RUN_FORMAT.name, "version": RUN_FORMAT.version, "command": command}
        record |= {"model": description.model, "settings": description.settings}
        self.write({RUN_FILE: json.dumps(record, indent=1).encode(), **description.files})
        self._history = History(self.path, events, description.score)
        self._stack.callback(self._history.close)
        handler = logging.FileHandler(self.path / description.log_file, encoding="utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        log.addHandler(handler)
        self._stack.callback(handler.close)
        self._stack.callback(log.removeHandler, handler)

    def write(self, files: Files) -> None:
        for name, content in files.items() if self._writes else []:
            if callable(content):
                content(self.path / name)
            else:
                write_bytes(self.path / name, content)

    def record(self, event: dict[str, Any]) -> None:
        if self._history:
            self._history.add(event)

    def save_checkpoint(self, step: TrainStep, record: dict[str, Any]) -> None:
        if not self._history:
            return
        self._history.sync()
        path = self._checkpoints / f"update-{step.updates:08d}.safetensors"
        step.save(path, record)
        # Only now, so that a full disk never costs the last good one.
        for old in self._saved()[KEPT_CHECKPOINTS:]:
            old.unlink()

    def draw_curves(self) -> None:
        if self._history:
            self._history.draw()

    def save_model(self, weights: Callable[[], Tensors], record: dict[str, Any]) -> None:
        self.write({MODEL_FILE: lambda path: write_tensors(path, MODEL_FORMAT, weights(), record)})

    def load_model(self) -> tuple[Tensors, dict[str, Any]]:
        return self._read(self.path / MODEL_FILE, lambda path: read_tensors(path, MODEL_FORMAT))

    def _claim(self, path: Path, nest: bool) -> Path:
        if nest and not self._resume and _holds_run(path):
            numbered = (path / f"run-{number}" for number in itertools.count(2))
            path = next(inner for inner in numbered if not inner.exists())
        path.mkdir(parents=True, exist_ok=True)
        try:
            self._stack.enter_context(FileLock(path / ".lock").acquire(timeout=0))
        except Timeout:
            raise UserError(f"Another run is using {path}. Choose another --save_dir.") from None
        try:
            if _holds_run(path) and not self._resume:
                raise UserError(
                    f"{path} already holds a run. Add --resume to go on with it, or choose "
                    "another --save_dir."
                )
            if _holds_run(path):
                read_run(path)
        except UserError:
            self._stack.close()
            raise
        return path

    def _saved(self) -> list[Path]:
        return sorted(self._checkpoints.glob("update-*.safetensors"), reverse=True)

    def _find_checkpoint(self) -> dict[str, Any] | None:
        damaged: list[Path] = []
        for path in self._saved():
            try:
                extra = read_tensors(path, CHECKPOINT)[1]["extra"]
            except DamagedFile as error:
                log.warning(f"{error} Trying the checkpoint before it.")
                damaged.append(path)
            else:
                for other in damaged:
                    other.rename(other.with_suffix(".damaged"))
                return {"name": path.name, **extra}
        if damaged:
            raise UserError(
                f"Every checkpoint in {self._checkpoints} is damaged. Restore one from a backup, "
                "or start again in another --save_dir."
            )
        if (self.path / MODEL_FILE).exists():
            raise UserError(
                f"{self.path} has a model and no checkpoint, so it cannot be resumed. To train "
                "again, choose another --save_dir."
            )
        if self._resume:
            log.info(f"{self.path} has no checkpoint, so the run starts from the beginning.")
        return None

    def _read(self, path: Path, read: Callable[[Path], T]) -> T:
        with self._on_every_worker(path) as local:
            return read(local)

    @contextlib.contextmanager
    def _on_every_worker(self, path: Path) -> Iterator[Path]:
        data = self._workers.broadcast(path.read_bytes) if self._workers.size > 1 else b""
        if self._writes:
            yield path
            return
        with tempfile.NamedTemporaryFile(suffix=path.name) as copy:
            copy.write(data)
            copy.flush()
            yield Path(copy.name)


def _holds_run(path: Path) -> bool:
    """Ours, or GluonNLP's."""
    names = (RUN_FILE, METRICS_FILE, MODEL_FILE, "valid_best.params", "model_bert_*.params")
    return any(any(path.glob(name)) for name in (*names, os.path.join("checkpoints", "update-*")))
