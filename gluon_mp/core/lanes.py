"""Several shards at once on one CPU context, each with some of its threads.

A shard is too small to keep all threads busy. MXNet gives each context one worker, so a lane is
another context, which shares the first one's weights and has gradients of its own.
"""

import contextlib
import ctypes
import math
from collections.abc import Iterator

import mxnet as mx
from mxnet.gluon import Parameter
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private

_MOST = 4  # Each costs a copy of the gradients.


class Lanes:
    """As many as divide both the threads and the `shards` that may be in memory together."""

    def __init__(self, net: mx.gluon.Block, context: mx.Context, shards: int) -> None:
        self._openmp = ctypes.CDLL("libgomp.so.1")
        self._threads = self._openmp.omp_get_max_threads()
        count = math.gcd(self._threads, shards, _MOST)
        self.contexts = [mx.cpu(context.device_id + lane) for lane in range(count)]
        params = mxnet_private.named_parameters(net).values()
        self._twins = {
            lane: {param: mxnet_private.twin_on(param, lane) for param in params}
            for lane in self.contexts[1:]
        }

    @property
    def twins(self) -> list[list[Parameter]]:
        """The parameters of each lane but the first."""
        return [list(twins.values()) for twins in self._twins.values()]

    def weight(self, param: Parameter, context: mx.Context) -> NDArray:
        return self._twins.get(context, {}).get(param, param).data(context)

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        """Outside this, the first context has all threads, and may change the weights."""
        try:
            # This also waits, as it must: the engine does not know that lanes share weights.
            for context in self.contexts:
                self._give(context, self._threads // len(self.contexts))
            yield
        finally:
            self._give(self.contexts[0], self._threads)

    def _give(self, context: mx.Context, threads: int) -> None:
        mxnet_private.in_worker_of(context, lambda: self._openmp.omp_set_num_threads(threads))
