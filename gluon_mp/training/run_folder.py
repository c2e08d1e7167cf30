"""The run folder. Only the first worker touches it; the others need no shared file system."""

import contextlib
import functools
import itertools
import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from gluon_mp.base.console import log, logging_to
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors, read_tensors, write_bytes, write_tensors
from gluon_mp.comm.workers import Workers
from gluon_mp.core.update import Updater
from gluon_mp.training.board import Board
from gluon_mp.training.checkpoints import Checkpoints, checkpoint_weights, read_checkpoint
from gluon_mp.training.curves import Curves
from gluon_mp.training.formats import RUN, model_format, progress_format
from gluon_mp.training.history import METRICS_FILE, History
from gluon_mp.training.saved_model import MODEL_FILE, RUN_FILE, read_run
from gluon_mp.training.task import Description, Files

T = TypeVar("T")


class RunFolder:
    """A context manager, which holds the folder's lock."""

    def __init__(self, path: Path, workers: Workers, *, resume: bool, nest: bool = False) -> None:
        """With `nest`, a folder that holds a run gets a new one inside it, and is not refused."""
        self._workers, self._resume, self._writes = workers, resume, workers.rank == 0
        self._stack = contextlib.ExitStack()
        claimed, self._run = workers.decide(lambda: self._claim(path, nest))
        self.path = Path(claimed)
        self._checkpoints = Checkpoints(self.path)
        self._history: History | None = None

    def __enter__(self) -> "RunFolder":
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.close()

    def check_command(self, command: str) -> None:
        """Before a task reads the folder's files as its own."""
        earlier = self._workers.decide(lambda: (self.resumed() or {}).get("command", command))
        if earlier != command:
            raise UserError(
                f"{self.path} holds a run whose command is {earlier}, so {command} cannot resume "
                "it. Choose another --save_dir."
            )

    def resumed(self) -> dict[str, Any] | None:
        """The run.json of the run that is being resumed, for the first worker."""
        return self._run if self._resume and self._checkpoints.paths() else None

    def last_checkpoint(self) -> tuple[Tensors, dict[str, Any]] | None:
        """The newest that is whole, on every worker."""
        name = self._workers.decide(self._find_checkpoint)
        read = functools.partial(read_checkpoint, run=self._run)
        return self._read(self._checkpoints.folder / name, read) if name else None

    def begin(
        self, command: str, description: Description, events: int, reports: Sequence[str]
    ) -> None:
        """Start writing, with the history cut back to its first `events` events."""
        earlier = bool(self._run)
        self._run = RUN.stamp() | {
            "command": command,
            "model": description.model,
            "settings": description.settings,
        }
        if not self._writes:
            return
        self._checkpoints.prepare()
        for stale in self.path.glob(".tmp??????") if earlier else []:  # A killed safetensors'.
            stale.unlink()
        self.write({RUN_FILE: json.dumps(self._run, indent=1).encode(), **description.files})
        sinks: dict[str, Any] = {
            "tensorboard": Board,
            "plots": functools.partial(Curves, score=description.score),
        }
        self._history = History(self.path, events, [sinks[k] for k in sinks if k in reports])
        self._stack.callback(self._history.close)
        self._stack.enter_context(logging_to(self.path / description.log_file))

    def finish(self) -> None:
        if self._history:
            self._history.finish()

    def write(self, files: Files) -> None:
        for name, content in files.items() if self._writes else []:
            if callable(content):
                content(self.path / name)
            else:
                write_bytes(self.path / name, content)

    def record(self, event: dict[str, Any]) -> None:
        if self._history:
            self._history.add(event)

    def save_checkpoint(self, updater: Updater, progress: dict[str, Any], keep: list[int]) -> None:
        if self._history:
            self._history.sync()
            tensors, record = updater.capture()
            extra = progress_format(self._run).stamp() | progress
            self._checkpoints.write(updater.updates, tensors, record | {"extra": extra}, keep)

    def stored_updates(self) -> list[int]:
        return self._workers.decide(self._checkpoints.updates)

    def weights_at(self, updates: int) -> Tensors:
        read = functools.partial(checkpoint_weights, run=self._run)
        return self._read(self._checkpoints.path(updates), read)

    def save_model(self, weights: Callable[[], Tensors], record: dict[str, Any]) -> None:
        kind = model_format(self._run)
        self.write({MODEL_FILE: lambda path: write_tensors(path, kind, weights(), record)})

    def load_model(self) -> tuple[Tensors, dict[str, Any]]:
        kind = model_format(self._run)
        return self._read(self.path / MODEL_FILE, lambda path: read_tensors(path, kind))

    def _claim(self, path: Path, nest: bool) -> tuple[str, dict[str, Any]]:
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
            return str(path), read_run(path) if _holds_run(path) else {}
        except UserError:
            self._stack.close()
            raise

    def _find_checkpoint(self) -> str | None:
        if path := self._checkpoints.newest_whole():
            return path.name
        if (self.path / MODEL_FILE).exists():
            raise UserError(
                f"{self.path} has a model and no checkpoint, so it cannot be resumed. To train "
                "again, choose another --save_dir."
            )
        if self._resume:
            log.info(f"{self.path} has no checkpoint, so the run starts from the beginning.")
        return None

    def _read(self, path: Path, read: Callable[[Path], T]) -> T:
        """On every worker. The first reads first, so that an error names the real file."""
        own = read(path) if self._writes else None
        data = self._workers.broadcast(path.read_bytes) if self._workers.size > 1 else b""
        if own is not None:
            return own
        with tempfile.NamedTemporaryFile(suffix=path.name) as copy:
            copy.write(data)
            copy.flush()
            return read(Path(copy.name))


def _holds_run(path: Path) -> bool:
    """Ours, or GluonNLP's."""
    names = (RUN_FILE, METRICS_FILE, MODEL_FILE, "valid_best.params", "model_bert_*.params")
    return any(any(path.glob(name)) for name in names) or bool(Checkpoints(path).paths())
