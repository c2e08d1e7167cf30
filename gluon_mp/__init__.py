"""Data-parallel training on MXNet in which the hardware never changes the result."""

import os as _os
import typing as _typing

from gluon_mp.base import environment as _environment  # noqa: F401  Before MXNet is imported.
from gluon_mp.core.clipping import clip_grad_global_norm
from gluon_mp.core.initialization import initialize
from gluon_mp.core.rescaler import LossRescaler
from gluon_mp.core.sampler import BucketSampler
from gluon_mp.core.sharding import split_batch
from gluon_mp.core.step import TrainStep
from gluon_mp.core.update import StepResult
from gluon_mp.core.verify import verify

if _typing.TYPE_CHECKING:
    from gluon_mp.loading import Loaded
    from gluon_mp.training.evaluator import Result

__all__ = [
    "BucketSampler",
    "LossRescaler",
    "StepResult",
    "TrainStep",
    "clip_grad_global_norm",
    "initialize",
    "load",
    "split_batch",
    "train",
    "verify",
]


def load(run_or_model: str | _os.PathLike[str], contexts: _typing.Any = None) -> "Loaded":
    """A run folder, exported folder or Hugging Face id, with `predict` or `translate`.

    It runs on `contexts`, or on the CPU, and may be called from several threads.
    """
    from gluon_mp.loading import Loaded  # Here, as it brings the tokenizers and every task.

    return Loaded(run_or_model, contexts)


def train(
    command: str,
    *,
    on_event: _typing.Callable[[dict[str, _typing.Any]], object] | None = None,
    **flags: _typing.Any,
) -> "Result":
    """Runs a training command, and returns its best model's `path`, `update`, `valid` and `test`.

    `train`, `valid` and `test` take files, or rows in memory: a list of dicts, or a DataFrame.
    `on_event` is called, in this thread, with each event of metrics.jsonl.
    """
    from gluon_mp import worker

    return worker.train(command, on_event, flags)
