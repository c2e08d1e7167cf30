"""Data-parallel training on MXNet in which the hardware never changes the result."""

from gluon_mp import _environment  # noqa: F401  It must run before anything imports MXNet.
from gluon_mp.clipping import clip_grad_global_norm
from gluon_mp.initialization import initialize
from gluon_mp.rescaler import LossRescaler
from gluon_mp.sampler import BucketSampler
from gluon_mp.sharding import split_batch
from gluon_mp.step import StepResult, TrainStep

__all__ = [
    "BucketSampler",
    "LossRescaler",
    "StepResult",
    "TrainStep",
    "clip_grad_global_norm",
    "initialize",
    "split_batch",
]
