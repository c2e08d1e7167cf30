"""The scale on which scores are learnt."""

from typing import NamedTuple

import numpy as np

from gluon_mp.base.storage import Tensors


class Scale(NamedTuple):
    """Scores are learnt as (score - mean) / spread. Fine-tuning cannot move a head far."""

    mean: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, scores: np.ndarray) -> "Scale":
        """Those that are near 1 already, as STS-B's are, stay as other trainers take them."""
        mean, spread = float(scores.mean(dtype=float)), float(scores.std(dtype=float))
        return cls() if abs(mean) <= 5 and 0.2 <= spread <= 2.5 else cls(mean, spread or 1.0)

    @property
    def inverse(self) -> "Scale":
        return Scale(-self.mean / self.spread, 1 / self.spread)

    def apply(self, values: np.ndarray) -> np.ndarray:
        return values if self == Scale() else values.astype(float) * self.spread + self.mean

    def fold(self, weights: Tensors) -> Tensors:
        """Weights whose head gives what `apply` would make of these weights' output."""
        head = {
            "head.weight": weights["head.weight"] * self.spread,
            "head.bias": self.apply(weights["head.bias"]),
        }
        return weights | {name: values.astype(np.float32) for name, values in head.items()}

    def note(self) -> str:
        return (
            f"The training loss is that of (score - {self.mean:g}) / {self.spread:g}. Predictions "
            "and validation are on the scores' own scale."
        )
