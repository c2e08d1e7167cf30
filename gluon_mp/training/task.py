"""What the loop needs from a task."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import mxnet as mx
import numpy as np

from gluon_mp.base.formats import Tensors
from gluon_mp.ops.arrays import Array
from gluon_mp.training.averaging import Averaging
from gluon_mp.training.schedules import Schedule

Metrics = dict[str, float]
# Files for the run folder, by name: their bytes, or a function that writes them.
Files = dict[str, bytes | Callable[[Path], None]]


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


@dataclass
class Report:
    """What an evaluation adds to the run folder, the log and standard output."""

    metrics: dict[str, Metrics] = field(default_factory=dict)  # By event: "valid" or "test".
    files: Files = field(default_factory=dict)
    files_if_best: Files = field(default_factory=dict)
    plots: Files = field(default_factory=dict)  # Slow to draw, so --reports may leave them out.
    lines: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)


@dataclass
class Description:
    model: dict[str, Any]  # With `files`, all that a later command needs besides the weights.
    files: Files
    settings: dict[str, Any]  # What some flags came to. See `settings_of` for the others.
    data: dict[str, str]  # Digests, by flag. Like settings, they are equal on a resume.
    notes: list[str]  # For the plan, with the first example as it was understood.
    log_file: str
    score: str  # The validation metric that chooses the best model.
    lower_is_better: bool = False
    scores_start: bool = False  # Validate before training too, so that a worse model is not best.
    averaging: Averaging = Averaging()
    # From the weights as they are trained to those that model.safetensors holds.
    as_saved: Callable[[Tensors], Tensors] | None = None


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


class Task(Learner, Protocol):
    """Every worker makes the same calls, so a method may exchange values with the others."""

    optimizer: mx.optimizer.Optimizer
    schedule: Schedule
    description: Description

    def tokens(self, rows: np.ndarray) -> int: ...

    def log_line(self, interval: Interval) -> str: ...

    def validate(self, epoch: int) -> Report: ...

    def conclude(self, epoch: int, valid: Metrics) -> Report:
        """Test the best model, which is loaded, and is of this epoch and these metrics."""
