"""What the loop needs from a task."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

Metrics = dict[str, float]
# Files for the run folder, by name: their bytes, or a function that writes them.
Files = dict[str, bytes | Callable[[Path], None]]


class Position(NamedTuple):
    """Where a schedule is. Both count from 0."""

    update: int
    updates: int
    epoch: int
    epochs: int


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


@dataclass
class Report:
    """What an evaluation adds to the run folder, the log and standard output."""

    metrics: dict[str, Metrics] = field(default_factory=dict)  # By event: "valid" or "test".
    files: Files = field(default_factory=dict)
    files_if_best: Files = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)


@dataclass
class Description:
    model: dict[str, Any]  # With `files`, all that a later command needs besides the weights.
    files: Files
    settings: dict[str, Any]  # By flag. They must be equal on all workers, and on a resume.
    data: dict[str, str]  # Digests, by flag. So must these.
    notes: list[str]  # For the plan.
    log_file: str
    score: str  # The validation metric that chooses the best model.


class Task(Protocol):
    """Every worker makes the same calls, so a method may exchange values with the others."""

    net: mx.gluon.Block
    optimizer: mx.optimizer.Optimizer
    lengths: np.ndarray  # One length or one pair for each training row.
    description: Description

    def collate(self, rows: np.ndarray) -> tuple[np.ndarray, ...]: ...

    def loss(self, *shard: NDArray) -> tuple[NDArray, Any]: ...

    def tokens(self, rows: np.ndarray) -> int: ...

    def rate(self, position: Position) -> float: ...

    def log_line(self, interval: Interval) -> str: ...

    def validate(self, epoch: int) -> Report: ...

    def conclude(self, epoch: int, valid: Metrics) -> Report:
        """Test the best model, which is loaded, and is of this epoch and these metrics."""
