"""The confusion matrix, as a picture."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gluon_mp.data.text import excerpt

_MOST = 30  # Classes. Of more, those with the most errors are drawn.


def draw_confusion(
    classes: Sequence[str], true: np.ndarray, predicted: np.ndarray, path: Path
) -> None:
    from matplotlib.figure import Figure  # Slow to import.

    wrong = true != predicted
    errors = np.bincount([*true[wrong], *predicted[wrong]], minlength=len(classes))
    shown = np.sort(np.argsort(-errors, kind="stable")[:_MOST])
    counts = (true == shown[:, None]).astype(int) @ (predicted[:, None] == shown).astype(int)
    shares = counts / np.maximum(np.bincount(true, minlength=len(classes))[shown], 1)[:, None]

    side = 4 + 0.25 * len(shown)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="Share of the true class", shrink=0.7)
    names, places = [excerpt(classes[at], 28) for at in shown], range(len(shown))
    axes.set_xticks(places, names, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(places, names, parse_math=False)
    part = f": the {len(shown)} most confused of {len(classes):,} classes"
    title = "Validation rows" + part * (len(shown) < len(classes))
    axes.set(xlabel="Predicted", ylabel="True", title=title)
    for row, column in zip(*np.nonzero(counts)):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=8)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # Of a script it lacks.
        figure.savefig(path, format="png")
