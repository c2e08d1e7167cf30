"""The run folder. Only the first worker touches it; the others need no shared file system."""

import contextlib
import fcntl
import functools
import itertools
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from gluon_mp.base.console import log, logging_to
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import (
    DamagedFile,
    Tensors,
    read_tensors,
    remove_unfinished,
    set_aside,
    write_tensors,
)
from gluon_mp.comm.workers import Workers
from gluon_mp.core.update import Updater
from gluon_mp.training.checkpoints import Checkpoints, checkpoint_weights, read_checkpoint
from gluon_mp.training.formats import RUN, model_format, progress_format
from gluon_mp.training.history import BOARD_FOLDER, CURVES_FILE, METRICS_FILE, Event, History
from gluon_mp.training.own_files import OwnFiles
from gluon_mp.training.saved_model import MODEL_FILE, RUN_FILE, read_run
from gluon_mp.training.task import Files, Task

T = TypeVar("T")
_ELSEWHERE = "Choose another --save_dir."
_LOCK_FILE = ".lock"
# Of ours, or of GluonNLP's.
_OF_A_RUN = (RUN_FILE, METRICS_FILE, MODEL_FILE, "valid_best.params", "model_bert_*.params")
# Other libraries' weights. Loaders would take a run's model.safetensors in their place.
_OTHER_MODELS = (
    "model.safetensors.index.json",
    "pytorch_model.bin*",
    "model.params",
    "model-0000.params",
    "model.onnx",
)


class RunFolder:
    """A context manager, which holds the folder's lock."""

    def __init__(
        self,
        command: str,
        path: Path,
        workers: Workers,
        *,
        resume: bool,
        inputs: Sequence[Path] = (),
    ) -> None:
        self._command, self._workers, self._resume = command, workers, resume
        self._writes, self._stack = workers.rank == 0, contextlib.ExitStack()
        claimed, self._run, self._goes_on = workers.decide(lambda: self._claim(path))
        self.path = Path(claimed)
        self._checkpoints = Checkpoints(self.path)
        self._history: History | None = None
        self._files = OwnFiles(self.path, self._run if self._writes else {}, inputs)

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

    def begin(self, task: Task, config: Files, events: int, reports: Sequence[str]) -> None:
        """Start writing, with the history cut back to its first `events` events.

        If the run could ever replace a file of the user's, it is refused here.
        """
        described, goes_on = task.description, bool(self._run)
        self._run = RUN.stamp() | {
            "command": self._command,
            "model": described.model,
            "settings": described.settings,
        }
        if not self._writes:
            return
        log_file = described.log_file or f"{self._command}.log"
        growing = [METRICS_FILE, log_file]
        later = [*growing, *config, MODEL_FILE, *task.splits.test]
        if "plots" in reports:
            later.append(CURVES_FILE)
        else:
            self._files.outdate(CURVES_FILE)
        folders = [self._checkpoints.folder.name] + [BOARD_FOLDER] * ("tensorboard" in reports)
        later += [name for name in folders if not (self.path / name).is_dir()]
        self._files.begin(self._run, described.files, [*map(re.escape, later), *task.outputs])
        self._checkpoints.folder.mkdir(exist_ok=True)
        if goes_on:
            remove_unfinished(self.path)
            remove_unfinished(self._checkpoints.folder)
        self._files.write(described.files | config)
        self._files.claim(*growing, *config)  # A user may edit the config for the next resume.
        self._history = History(self._files, events, reports, described.score)
        self._stack.callback(self._history.close)
        self._stack.enter_context(logging_to(self.path / log_file))

    def finish(self) -> None:
        if self._history:
            self._history.finish()

    def write(self, files: Files, *, derived: bool = False) -> None:
        """`derived` files describe the best model, and are removed when another takes its place."""
        if self._writes:
            self._files.write(files, derived=derived)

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

    def epoch_at(self, updates: int) -> int:
        read = functools.partial(read_checkpoint, self._checkpoints.path(updates), self._run)
        return self._workers.decide(lambda: read()[1]["extra"]["state"]["epoch"])

    def weights_at(self, updates: int) -> Tensors:
        read = functools.partial(checkpoint_weights, run=self._run)
        return self._read(self._checkpoints.path(updates), read)

    def save_model(
        self, weights: Callable[[], Tensors], record: dict[str, Any], *, is_new: bool = True
    ) -> None:
        """One that is not new takes the place of a damaged file."""
        if self._writes:
            self._files.claim(MODEL_FILE)
            if is_new:
                self._files.remove_derived()
            elif (self.path / MODEL_FILE).exists():
                set_aside(self.path / MODEL_FILE)
            write_tensors(self.path / MODEL_FILE, model_format(self._run), weights(), record)

    def model_fault(self) -> str | None:
        """What is wrong with the file of the best model, if anything."""

        def fault() -> str | None:
            try:
                read_tensors(self.path / MODEL_FILE, model_format(self._run))
            except DamagedFile as error:
                return str(error)
            except FileNotFoundError:
                return f"{self.path / MODEL_FILE} is missing."
            return None

        return self._workers.decide(fault)

    def has_model(self) -> bool:
        return self._workers.decide((self.path / MODEL_FILE).exists)

    def load_model(self) -> tuple[Tensors, dict[str, Any]]:
        kind = model_format(self._run)
        return self._read(self.path / MODEL_FILE, lambda path: read_tensors(path, kind))

    def _claim(self, path: Path) -> tuple[str, dict[str, Any], bool]:
        path.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as held:
            held.enter_context(_locking(path))
            if not (path / RUN_FILE).exists() and (model := _first_of(path, _OTHER_MODELS)):
                raise UserError(
                    f"{path} holds a model, in {model.name}, which the run's own would hide. "
                    + _ELSEWHERE
                )
            if not (path / RUN_FILE).exists() and _holds_run(path):
                found = _first_of(path, _OF_A_RUN) or Checkpoints(path).paths()[0]
                raise UserError(
                    f"The run would replace {found}, and with no {RUN_FILE} there, nothing can be "
                    f"resumed. {_ELSEWHERE}"
                )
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


@contextlib.contextmanager
def _locking(folder: Path) -> Iterator[None]:
    """The lock's file is never written, and is left only in a folder that has become a run's."""
    path = folder / _LOCK_FILE
    is_new = not path.exists()
    with path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"Another run is using {folder}. {_ELSEWHERE}") from None
        except OSError as error:
            log.warning(f"{folder} cannot be locked ({error.strerror}). Start no other run in it.")
        try:
            yield
        finally:
            is_a_runs = Checkpoints(folder).folder.is_dir() and (folder / RUN_FILE).exists()
            if is_new and not is_a_runs:
                path.unlink(missing_ok=True)


def _first_of(folder: Path, patterns: Sequence[str]) -> Path | None:
    return next((path for pattern in patterns for path in folder.glob(pattern)), None)


def has_begun(path: Path, command: str) -> bool:
    """Whether the folder holds a run of that command which can be resumed."""
    return bool(Checkpoints(path).paths()) and read_run(path)["command"] == command


def beside_any_run(path: Path) -> Path:
    """The folder, or a new one inside it if it holds a run."""
    numbered = (path / f"run-{number}" for number in itertools.count(2))
    return next(inner for inner in numbered if not inner.exists()) if _holds_run(path) else path


def _holds_run(path: Path) -> bool:
    return bool(_first_of(path, _OF_A_RUN) or Checkpoints(path).paths())
