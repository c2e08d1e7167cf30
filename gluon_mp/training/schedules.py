"""Learning rates. A schedule is a plain function, and the product of a few such."""

import math
from collections.abc import Callable
from typing import NamedTuple

from gluon_mp.base import portable


class Position(NamedTuple):
    """Where a run is. Both count from 0."""

    update: int
    updates: int
    epoch: int
    epochs: int


Schedule = Callable[[Position], float]
Length = Callable[[int], float]  # A number of updates, from that of the whole run.


def scaled(peak: float, *factors: Schedule) -> Schedule:
    return lambda at: peak * math.prod(factor(at) for factor in factors)


def warm_up(length: Length) -> Schedule:
    """Rises to 1 at the last of these updates."""
    return lambda at: min(1, (at.update + 1) / max(length(at.updates), 1))


def linear_fall(after: Length) -> Schedule:
    """From 1 after these updates, to 0 after the run's last."""

    def factor(at: Position) -> float:
        start = after(at.updates)
        return 1 if at.update <= start else (at.updates - at.update) / (at.updates - start)

    return factor


def inverse_square_root(after: Length) -> Schedule:
    """The Transformer paper's: 1 until these updates, then as 1 / sqrt(updates made)."""
    return lambda at: min(1, math.sqrt(max(after(at.updates), 1) / (at.update + 1)))


def lower_for_long_epochs(batches: int | None) -> Schedule:
    """An epoch of more than these batches moves the weights no further, down to a tenth."""
    return lambda at: min(1, max(0.1, batches * at.epochs / at.updates)) if batches else 1


def fall_by_epoch(factor: float) -> Schedule:
    """GluonNLP's: by a factor after each epoch of the last third."""
    return lambda at: portable.power(factor, max(0, at.epoch + 1 - max(1, 2 * at.epochs // 3)))
