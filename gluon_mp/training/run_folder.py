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
from gluon_mp.base.storage import (
    Tensors,
    read_tensors,
    remove_unfinished,
    write_bytes,
    write_tensors,
)
from gluon_mp.comm.workers import Workers
from gluon_mp.core.update import Updater
from gluon_mp.training.checkpoints import Checkpoints, checkpoint_weights, read_checkpoint
from gluon_mp.training.formats import RUN, model_format, progress_format
from gluon_mp.training.history import METRICS_FILE, Event, History
from gluon_mp.training.saved_model import MODEL_FILE, RUN_FILE, read_run
from gluon_mp.training.task import Description, Files

T = TypeVar("T")
_ELSEWHERE = "Choose another --save_dir."


class RunFolder:
    """A context manager, which holds the folder's lock."""

    def __init__(self, command: str, path: Path, workers: Workers, *, resume: bool) -> None:
        self._command, self._workers, self._resume = command, workers, resume
        self._writes, self._stack = workers.rank == 0, contextlib.ExitStack()
        claimed, self._run, self._goes_on = workers.decide(lambda: self._claim(path))
        self.path = Path(claimed)
        self._checkpoints = Checkpoints(self.path)
        self._history: History | None = None

    def __enter__(self) -> "RunFolder":
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.close()

    def resumed(self) -> dict[str, Any] | None:
        """The run.json of the run that is being resumed."""
        return self._run if self._goes_on else None

    def last_checkpoint(self) -> tuple[Tensors, dict[str, Any]] | None:
        """The newest that is whole, on every worker."""
        updates = self._workers.decide(self._find_checkpoint)
        read = functools.partial(read_checkpoint, run=self._run)
        return None if updates is None else self._read(self._checkpoints.path(updates), read)

    def begin(self, described: Description, events: int, reports: Sequence[str]) -> None:
        """Start writing, with the history cut back to its first `events` events."""
        earlier = [self.path, self._checkpoints.folder] if self._run else []
        self._run = RUN.stamp() | {
            "command": self._command,
            "model": described.model,
            "settings": described.settings,
        }
        if not self._writes:
            return
        self._checkpoints.folder.mkdir(exist_ok=True)
        for folder in earlier:
            remove_unfinished(folder)
        self.write({RUN_FILE: json.dumps(self._run, indent=1).encode(), **described.files})
        self._history = History(self.path, events, reports, described.score)
        self._stack.callback(self._history.close)
        log_file = self.path / (described.log_file or f"{self._command}.log")
        self._stack.enter_context(logging_to(log_file))

    def finish(self) -> None:
        if self._history:
            self._history.finish()

    def write(self, files: Files) -> None:
        for name, content in files.items() if self._writes else []:
            if callable(content):
                content(self.path / name)
            else:
                write_bytes(self.path / name, content)

    def record(self, event: Event, on_event: Callable[[Event], None]) -> None:
        if self._history:
            on_event(self._history.add(event))

    def save_checkpoint(self, updater: Updater, progress: dict[str, Any]) -> None:
        if self._history:
            self._history.sync()
            tensors, record = updater.capture()
            extra = progress_format(self._run).stamp() | progress
            self._checkpoints.write(updater.updates, tensors, record | {"extra": extra})

    def prune_checkpoints(self, newest: int, also: list[int]) -> None:
        if self._writes:
            self._checkpoints.prune(newest, also)

    def stored_updates(self) -> list[int]:
        return self._workers.decide(self._checkpoints.updates)

    def whole_ones(self, updates: list[int], otherwise: str) -> list[int]:
        is_whole = functools.partial(self._checkpoints.is_whole, otherwise=otherwise)
        return self._workers.decide(lambda: list(filter(is_whole, updates)))

    def weights_at(self, updates: int) -> Tensors:
        read = functools.partial(checkpoint_weights, run=self._run)
        return self._read(self._checkpoints.path(updates), read)

    def save_model(self, weights: Callable[[], Tensors], record: dict[str, Any]) -> None:
        kind = model_format(self._run)
        self.write({MODEL_FILE: lambda path: write_tensors(path, kind, weights(), record)})

    def load_model(self) -> tuple[Tensors, dict[str, Any]]:
        kind = model_format(self._run)
        return self._read(self.path / MODEL_FILE, lambda path: read_tensors(path, kind))

    def _claim(self, path: Path) -> tuple[str, dict[str, Any], bool]:
        path.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(FileLock(path / ".lock").acquire(timeout=0))
            except Timeout:
                raise UserError(f"Another run is using {path}. {_ELSEWHERE}") from None
            if _holds_run(path) and not self._resume:
                raise UserError(
                    f"{path} already holds a run. Add --resume to go on with it, or choose "
                    "another --save_dir."
                )
            run = read_run(path) if _holds_run(path) else {}
            if (goes_on := bool(Checkpoints(path).paths())) and run["command"] != self._command:
                raise UserError(
                    f"{path} holds a run whose command is {run['command']}, so {self._command} "
                    f"cannot resume it. {_ELSEWHERE}"
                )
            self._stack = held.pop_all()
        return str(path), run, goes_on

    def _find_checkpoint(self) -> int | None:
        if (updates := self._checkpoints.newest_whole()) is not None:
            return updates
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


def beside_any_run(path: Path) -> Path:
    """The folder, or a new one inside it if it holds a run."""
    numbered = (path / f"run-{number}" for number in itertools.count(2))
    return next(inner for inner in numbered if not inner.exists()) if _holds_run(path) else path


def _holds_run(path: Path) -> bool:
    """Ours, or GluonNLP's."""
    names = (RUN_FILE, METRICS_FILE, MODEL_FILE, "valid_best.params", "model_bert_*.params")
    return any(any(path.glob(name)) for name in names) or bool(Checkpoints(path).paths())
