"""`curves.png`: the loss, the gradient norm and the validation score."""

import time
from pathlib import Path

from gluon_mp.base.storage import replacing
from gluon_mp.training.history import Event

_SECONDS_BETWEEN = 120  # Drawing takes about a second.


class Curves:
    def __init__(self, folder: Path, earlier: list[Event], score: str) -> None:
        self._path, self._events, self._score = folder / "curves.png", list(earlier), score
        self._drawn = time.monotonic()

    def add(self, event: Event) -> None:
        self._events.append(event)
        if time.monotonic() - self._drawn > _SECONDS_BETWEEN:
            self.finish()

    def finish(self) -> None:
        from matplotlib.figure import Figure  # Slow to import, and only one worker draws.

        titles = {self._score: self._score} | {"loss": "Loss", "grad_norm": "Gradient norm"}
        keys = list(dict.fromkeys(["loss", "grad_norm", self._score]))
        figure = Figure(figsize=(4 * len(keys), 3.6), layout="constrained")
        for axes, key in zip(figure.subplots(1, len(keys), sharex=True), keys):
            for name, style in (("train", "C0.-"), ("valid", "C1o-")):
                found = [e for e in self._events if e["event"] == name and e.get(key) is not None]
                if found:
                    updates, values = zip(*((e["update"], e[key]) for e in found))
                    axes.plot(updates, values, style, label=name, markersize=4)
                    axes.legend()
            axes.set(title=titles[key], xlabel="update")
            axes.grid(alpha=0.3)
        with replacing(self._path) as partial:
            figure.savefig(partial, format="png", dpi=100)
        self._drawn = time.monotonic()
