"""Precision against recall over all thresholds: their average, and their picture."""

from pathlib import Path

import numpy as np

_MARKED = (0.1, 0.3, 0.5, 0.7, 0.9)


class Ranking:
    """Rows from the most probable down. Those of one probability pass a threshold together."""

    def __init__(self, probabilities: np.ndarray, is_true: np.ndarray) -> None:
        self._order = np.argsort(-probabilities, kind="stable")
        ordered, self._is_true = probabilities[self._order], is_true[self._order]
        self._ends = np.flatnonzero(np.append(np.diff(ordered), 1))
        self.probabilities = ordered[self._ends]

    def curve(self, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The precision and the recall of the rows down to each of `probabilities`."""
        counted = np.ones(len(self._order), int) if weights is None else weights[self._order]
        given, right = (x.cumsum()[self._ends] for x in (counted, counted * self._is_true))
        return right / np.maximum(given, 1), right / max(right[-1], 1)

    def average_precision(self, weights: np.ndarray | None = None) -> float:
        """
        >>> Ranking(np.array([0.9, 0.6, 0.6, 0.1]), np.array([0, 1, 0, 1])).average_precision()
        0.41666666666666663
        """
        precision, recall = self.curve(weights)
        return float((precision * np.diff(recall, prepend=0)).sum())

    def draw(self, title: str, path: Path) -> None:
        from matplotlib.figure import Figure  # Slow to import.

        precision, recall = self.curve()
        figure = Figure(figsize=(10, 4.2), layout="constrained")
        curve, by_threshold = figure.subplots(1, 2, sharey=True)
        curve.step([0, *recall], [precision[0], *precision], "C0", label="The model")
        curve.axhline(precision[-1], color="grey", linestyle=":", label="Chance")
        passing = {int(np.sum(self.probabilities > one)) - 1: one for one in _MARKED}
        for at in passing.keys() - {-1}:
            point = recall[at], precision[at]
            curve.plot(*point, "C0o")
            curve.annotate(f"{passing[at]}", point, (4, 4), textcoords="offset points")
        f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-30)
        for name, values in (("Precision", precision), ("Recall", recall), ("F1", f1)):
            by_threshold.step(self.probabilities, values, where="post", label=name)
        curve.set(xlabel="Recall", ylabel="Precision", title="With some thresholds marked")
        by_threshold.set(xlabel="--threshold", title=f"Best F1: {f1.max():.3f}")
        for axes in (curve, by_threshold):
            axes.set(xlim=(0, 1.02), ylim=(0, 1.05))
            axes.grid(alpha=0.3)
            axes.legend()
        figure.suptitle(title, parse_math=False)
        figure.savefig(path, format="png", dpi=100)
