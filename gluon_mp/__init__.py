"""Data-parallel training on MXNet in which the hardware never changes the result."""

from gluon_mp.base import environment as _environment  # noqa: F401  Before MXNet is imported.
from gluon_mp.core.clipping import clip_grad_global_norm
from gluon_mp.core.initialization import initialize
from gluon_mp.core.rescaler import LossRescaler
from gluon_mp.core.sampler import BucketSampler
from gluon_mp.core.sharding import split_batch
from gluon_mp.core.step import TrainStep
from gluon_mp.core.update import StepResult

__all__ = [
    "BucketSampler",
    "LossRescaler",
    "StepResult",
    "TrainStep",
    "clip_grad_global_norm",
    "initialize",
    "split_batch",
]
