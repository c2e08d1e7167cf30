"""The model that a run starts from.

Only a new run opens it, and only the first worker needs its weights. The run folder keeps all that
was taken from it, so a resume works whatever has become of that model.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from gluon_mp.base.storage import Tensors
from gluon_mp.cluster.job import Job
from gluon_mp.models.weights import place_weights, set_weights
from gluon_mp.training.run_folder import RunFolder


class Start:
    def __init__(self, job: Job, folder: RunFolder, sources: dict[str, Path | str | None]) -> None:
        """`sources` are the flags that name a model, with their values."""
        self._job, self._folder = job, folder
        self.resumed = folder.resumed()  # Its run.json describes the model.
        # A resume compares them by name alone, as a folder or file may have moved, or be gone.
        self.settings: dict[str, Any] = {
            flag: None if source is None else Path(source).name for flag, source in sources.items()
        }

    def place_weights(self, net: Any, first_weights: Callable[[], Tensors]) -> None:
        """On the job's devices. On a resume, the checkpoint's weights follow.

        The first update's store sends the first worker's weights to the others.
        """
        place_weights(net, None, self._job.contexts)
        if not self.resumed:
            self._job.workers.decide(lambda: set_weights(net, first_weights()))
