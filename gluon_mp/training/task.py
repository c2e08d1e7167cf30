"""What the loop and the evaluator need from a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import mxnet as mx
import numpy as np

from gluon_mp.base.storage import Tensors
from gluon_mp.data.account import Account
from gluon_mp.models.weights import get_weights, set_weights
from gluon_mp.ops.arrays import Array
from gluon_mp.training.checkpoints import Averaging
from gluon_mp.training.intervals import Metrics as Metrics
from gluon_mp.training.intervals import RowScores
from gluon_mp.training.schedules import Schedule
from gluon_mp.training.splits import Splits

# Files for the run folder, by name: their bytes, or a function that writes them.
Files = dict[str, bytes | Callable[[Path], None]]
# From an update's rows and its epoch: what `collate` takes in place of rows, and the lengths of
# those, which ascend.
Items = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]


class Batch(NamedTuple):
    """Some rows of an update, for one device."""

    inputs: dict[str, np.ndarray]  # The objective's arguments.
    masks: dict[str, np.ndarray]  # For each loss term: float32, with 1 for each real loss.


def real_places(real: np.ndarray, multiple: int) -> tuple[np.ndarray, np.ndarray]:
    """`row x time + step` of the true cells, filled up to a multiple, and the mask of those."""
    places = np.flatnonzero(real).astype(np.int32)
    extra = -len(places) % multiple if len(places) else multiple
    return np.pad(places, (0, extra)), np.pad(np.ones(len(places), np.float32), (0, extra))


class Interval(NamedTuple):
    """The updates since the last log line."""

    epoch: int
    batch: int
    batches: int
    loss: float
    grad_norm: float
    lr: float
    tokens: int
    seconds: float
    update: int
    updates: int  # Of the whole run.
    terms: Metrics  # Each loss term's mean.
    outputs: dict[str, np.ndarray]  # The objective's other results, from all devices.


class Scored(NamedTuple):
    metrics: Metrics  # Empty for rows with no labels.
    predictions: Callable[[], bytes] = bytes  # As a file.
    lines: Sequence[str] = ()  # For the log.
    by_row: RowScores | None = None  # For the intervals.


@dataclass
class Review:
    """Where the best model errs."""

    files: Files = field(default_factory=dict)
    plots: Files = field(default_factory=dict)  # Slow to draw, so --reports may leave them out.
    weaknesses: Sequence[str] = ()
    samples: Sequence[str] = ()  # Of its answers, which a demonstration shows.


@dataclass
class Description:
    model: dict[str, Any]  # With `files`, all that a later command needs besides the weights.
    files: Files
    settings: dict[str, Any]  # What some flags came to. A resume compares them, and the others.
    notes: list[str]  # For the plan, with the first example as it was understood.
    score: str  # The validation metric that chooses the best model.
    lower_is_better: bool = False
    digests: dict[str, str] = field(default_factory=dict)  # Of other files than the splits'.
    log_file: str | None = None  # Default: the command's name.
    scores_start: bool = False  # Validate before training too, so that a worse model is not best.
    always_tests: bool = False  # At each validation.
    averaging: Averaging = Averaging()
    pinned: dict[str, str] = field(default_factory=dict)  # Flags as a repeat of the run needs them.
    chosen: dict[str, Any] = field(default_factory=dict)  # The flags that were left to the task.


class Learner(Protocol):
    """The part of a task that makes updates."""

    @property
    def net(self) -> mx.gluon.Block: ...

    lengths: np.ndarray  # For each training row: the most tokens it can have, or a pair of those.

    def collate(self, rows: np.ndarray, epoch: int) -> Batch:
        """It runs ahead of the update in another thread, so it exchanges and changes nothing."""

    @property
    def objective(self) -> Callable[..., dict[str, Array]]:
        """`objective(noise, **inputs)`: the unreduced losses of each term that has a mask.

        Any other result goes to `log_line`, joined along axis 0. It is traced once, on Symbols.
        """


class Task(ABC):
    """A `Learner` with data. Every worker makes the same calls, so they may exchange values."""

    net: Any
    lengths: np.ndarray
    optimizer: mx.optimizer.Optimizer
    schedule: Schedule
    splits: Splits
    sizes: Sequence[int]  # How many of the training rows, in turn, are from each --train.
    description: Description
    # For a loss over the whole update: `update_loss(rows, epoch, outputs)` gives its terms from
    # the objective's results for all micro-batches, joined. `collate` then returns no masks.
    update_loss: Callable[..., Any] | None = None
    items: Items | None = None  # Such as the distinct texts of the rows, for that loss.
    scoring_account: Account  # What `score` has cut, or has not known.
    # What `review`, `epoch_files` and `best_files` may write, as names or regular expressions. A
    # user's file under such a name stops the run before it begins.
    outputs: Sequence[str] = ()

    @abstractmethod
    def score(self, rows: Any) -> Scored:
        """Of a validation or test set, as the task's `Reader` gave it."""

    def cross_validate(self) -> Scored | None:
        """An estimate from the training rows, if none are held out. `lines` say how it was made."""
        return None

    def review(self, valid: Any, metrics: Metrics) -> Review:
        """The best model is loaded, and has these metrics on that set."""
        return Review()

    def weights_to_save(self) -> Tensors:
        return get_weights(self.net)

    def take_saved(self, weights: Tensors) -> None:
        """Training is over, and these weights are scored from now on."""
        set_weights(self.net, weights)

    def epoch_files(self, part: str, epoch: int, scored: Scored) -> Files:
        return {}

    def best_files(self, valid: Scored) -> Files:
        return {}

    def tokens(self, rows: np.ndarray) -> int:
        return int(self.lengths[rows].sum())

    def log_line(self, interval: Interval) -> str:
        return (
            f"[Epoch {interval.epoch + 1} Batch {interval.batch}/{interval.batches}] "
            f"loss={interval.loss:.4f}, lr={interval.lr:.7f}"
        )

    def epoch_line(self, part: str, epoch: int, metrics: Metrics) -> str:
        """`part` is valid or test."""
        return f"Epoch {epoch + 1}, validation: {in_words(metrics)}"

    def gluonnlp_line(self, part: str, epoch: int, metrics: Metrics) -> str | None:
        """For programs that read the log file of GluonNLP's script. `part` may also be best."""
        return None

    def result_line(self, part: str, epoch: int, metrics: Metrics) -> str:
        start = "Test" if part == "test" else f"Best model, of epoch {epoch + 1}. Validation"
        return f"{start}: {in_words(metrics)}"


def in_words(metrics: Metrics) -> str:
    """
    >>> in_words({"f1": 0.5, "exact_match": 0.25})
    'F1 0.5000, exact match 0.2500'
    """
    listed = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
    return listed.replace("_", " ").replace("f1", "F1").replace("mcc", "MCC")
