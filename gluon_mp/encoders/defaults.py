"""The learning rate, the length and the temperature that follow from the data and the model.

`benchmarks/few_rows.py` measures them.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gluon_mp.base import portable
from gluon_mp.config.schema import Values, defaults_of
from gluon_mp.encoders.probe import FOLDS
from gluon_mp.training.plan import Plan
from gluon_mp.training.task import Metrics

FEW_ROWS = 1000  # With more, a random head learns what a probe cannot see, as how two texts relate.
MOST_PROBED_OUTPUTS = 500  # A probe's sample would have under four rows for each of more.
_USUAL_UNITS = 384  # The usual learning rates suit encoders of this width and more.
_MANY_ROWS = 5000  # From here on, fine-tuning overfits too little to need a lower learning rate.
_HALF_TRUSTED_ROWS = 400


@dataclass(frozen=True)
class Defaults:
    """What a run found out before its first update. Its settings hold this, for a resume."""

    lr_factor: float = 1.0  # Of the task's usual learning rate.
    least_updates: int = 0
    estimate: Metrics = field(default_factory=dict)  # The probe's, in cross-validation.
    interval: str | None = None  # The estimate's, in words.
    spread: float = 0.0  # The trusted part of the probe's, if the model is to have a temperature.
    with_shares: bool = False  # Whether that counts what all rows share. Stored runs may lack it.

    def for_flags(self, flags: Any, lengths: np.ndarray, validates: bool) -> Values:
        """The values of those flags that were left open."""
        usual, run, chosen = defaults_of(type(flags)), flags.run, Values()
        if flags.update.lr is None:
            chosen["lr"] = float(f"{usual['lr'] * self.lr_factor:.2g}")
        if run.epochs is None:
            chosen["epochs"] = usual["epochs"]
        if run.epochs is None and run.max_updates is None and self.least_updates:
            by_epochs = Plan(lengths, flags.update, replace(run, epochs=usual["epochs"])).updates
            if by_epochs < self.least_updates:
                chosen["max_updates"] = self.least_updates
                if validates and not run.valid_interval:  # An epoch may be one update.
                    chosen["valid_interval"] = self.least_updates // 4
        return chosen


def lr_factor(units: int, rows: int, unexplained: float) -> float:
    """A narrow model needs larger steps. Few rows add little to a good probe, and may spoil it.

    `unexplained` is the probe's cross-validated loss, as a share of a constant prediction's.

    >>> lr_factor(768, 100, 0.25), lr_factor(768, 9000, 0.25), lr_factor(96, 100, 1.0)
    (0.25, 1.0, 8.0)
    """
    narrowness = min(max(_USUAL_UNITS / units, 1), 4)
    return narrowness * math.sqrt(narrowness) * min(max(unexplained, rows / _MANY_ROWS), 1)


def spread_of(logits: np.ndarray, factor: float = 1.0, with_shares: bool = True) -> float:
    """How far apart a row's are, if `factor` scales only what differs from row to row.

    What all rows share is how common each class is, and a few rows already tell that.

    >>> spread_of(np.array([[4.0, -4.0], [2.0, -2.0]]), 0)
    3.0
    """
    shared = logits.mean(0, float)
    scaled = shared * with_shares + (logits - shared) * factor
    return float((scaled - scaled.mean(1, keepdims=True)).std())


def trust(gain: float, classes: int) -> float:
    """The factor for a probe's logits, if it beat a constant by this many nats in all.

    Between two classes, one of the penalties often gains a nat or two by luck, and among more
    seldom. A clear gain earns over 1, as the penalty was chosen for a fold's fewer rows.

    >>> [round(trust(*given), 2) for given in [(0, 2), (1, 2), (1, 8), (300, 2)]]
    [0.11, 0.36, 1.06, 1.11]
    """
    luck = 3 / (classes - 1) ** 2
    return math.sqrt(FOLDS / (FOLDS - 1)) * (gain + luck / 10) / (gain + luck)


def temperature(growth: float, rows: int) -> float:
    """The divisor of a model's logits, whose spread has grown by this factor since its probe.

    The probe's probabilities are cross-validated. Fine-tuning on a few rows makes the model surer
    of new rows as it learns its own by heart, but it needs more rows to become as much better.

    >>> temperature(4.0, 400), temperature(0.5, 400)
    (2.0, 1.0)
    """
    return portable.power(max(growth, 1), _HALF_TRUSTED_ROWS / (_HALF_TRUSTED_ROWS + rows))
