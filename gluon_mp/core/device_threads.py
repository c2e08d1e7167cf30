"""A thread for each device, so that one device's calls do not wait for another's."""

from collections.abc import Callable
from concurrent import futures

import mxnet as mx

from gluon_mp.core.initialization import seed_mxnet


class DeviceThreads:
    """They last, because MXNet keeps its generators and its scratch memory per thread."""

    def __init__(self, count: int, rank: int) -> None:
        # Unseeded, every thread would draw the same numbers.
        drawn = int(mx.nd.random.randint(0, 2**31 - 1, ctx=mx.cpu()).asscalar())
        self._threads = [
            futures.ThreadPoolExecutor(1, f"device{index}", seed_mxnet, (drawn, rank, index))
            for index in range(count)
        ]
        self._warm = 0

    def run(self, work: Callable[[int], None], count: int) -> None:
        """Call `work(index)` in the first `count` threads. All have ended before this raises."""
        started = []
        try:
            for index in range(count):
                started.append(self._threads[index].submit(work, index))
                if index >= self._warm:  # A block builds its graph at its first call, unguarded.
                    futures.wait(started)
                    started[-1].result()
                    self._warm = index + 1
        finally:
            futures.wait(started)
        for future in started:
            future.result()
