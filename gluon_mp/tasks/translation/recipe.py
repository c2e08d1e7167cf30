"""What a command brings to the translation task."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mxnet as mx

from gluon_mp.base.storage import Tensors
from gluon_mp.ops.kernels import Kernels
from gluon_mp.tasks.translation.stored import Network
from gluon_mp.training.schedules import Schedule
from gluon_mp.training.task import Files


class Recipe(NamedTuple):
    command: str
    network: Callable[[Kernels, int, int], Network]  # For the sizes of the two vocabularies.
    draw: Callable[[Any, int], Tensors]  # That network's initial weights, for a seed.
    optimizer: mx.optimizer.Optimizer
    schedule: Schedule
    length_limit: tuple[int, int]  # Of a translation: times the source's length, and plus.
    cuts_long_pairs: bool = False
    files_if_best: Callable[[Any], Files] = lambda net: {}
    warnings: tuple[str, ...] = ()
