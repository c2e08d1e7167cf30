"""The mean of several checkpoints' weights, which often validates better than any of them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gluon_mp.base.formats import Tensors


class Averaging(NamedTuple):
    """Which of the validated checkpoints a run keeps, and averages at its end."""

    checkpoints: int = 1
    best: bool = False  # Else the last.

    def choose(self, validations: Sequence[list[float]]) -> list[int]:
        """Their updates. Each validation is an update and then its scores, higher being better."""
        if self.checkpoints < 2:
            return []
        trained = [entry for entry in validations if entry[0]]
        ranked = sorted(trained, key=lambda entry: entry[1:]) if self.best else trained
        return sorted(int(entry[0]) for entry in ranked[-self.checkpoints :])


def mean_weights(each: Iterable[Tensors]) -> Tensors:
    """Holds one model and the sums at a time."""
    sums: Tensors = {}
    count = 0
    for weights in each:
        count += 1
        for name, values in weights.items():
            sums[name] = sums.get(name, 0) + values.astype(np.float64)
    return {name: (total / count).astype(np.float32) for name, total in sums.items()}
