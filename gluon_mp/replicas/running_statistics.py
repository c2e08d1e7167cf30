"""BatchNorm's running statistics, made independent of the devices that the shards ran on."""

from collections.abc import Sequence

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from gluon_mp.comm.workers import Workers


class RunningStatistics:
    """Every shard starts from the same values, and the update keeps the mean of their results.

    Left alone, each replica would follow only its own shards, once per shard.
    """

    def __init__(self, layers: Sequence[mx.gluon.Block]) -> None:
        self._params = [p for layer in layers for p in (layer.running_mean, layer.running_var)]

    def begin(self) -> None:
        self._before = [[array.copy() for array in param.list_data()] for param in self._params]
        self._changes: list[list[NDArray]] = []

    def collect(self, context: mx.Context) -> None:
        """After each pass. cuDNN moves the statistics in the forward one, CPUs in the backward."""
        changes = []
        with mx.autograd.pause():
            for param, replicas in zip(self._params, self._before):
                before = replicas[param.list_ctx().index(context)]
                changes.append(param.data(context) - before)
                before.copyto(param.data(context))
        self._changes.append(changes)

    def keep_mean(self, workers: Workers, shards: int) -> None:
        if not self._params:
            return
        ends = np.cumsum([replicas[0].size for replicas in self._before])
        own = np.zeros(ends[-1])
        for changes in self._changes:
            own += np.concatenate([change.asnumpy() for change in changes])
        means = np.split(workers.total(own.tolist()) / shards, ends[:-1])
        for param, replicas, mean in zip(self._params, self._before, means):
            param.set_data(replicas[0] + mx.nd.array(mean, replicas[0].context, replicas[0].dtype))
