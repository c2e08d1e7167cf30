"""MXNet's generators: seeding them, and giving each process its own dropout."""

import contextlib
import functools
import threading
from collections.abc import Iterator

import mxnet as mx
import numpy as np

from gluon_mp.base import mxnet_private


def seed_mxnet(*numbers: int, context: mx.Context | str = "all") -> None:
    """Seed this thread's generators. With "all", each GPU's also depends on its number.

    The seed is a hash, because MXNet's seed s + 1 gives the numbers of seed s, shifted.
    """
    hashed = np.random.SeedSequence([number % 2**64 for number in numbers]).generate_state(1)[0]
    mx.random.seed(int(hashed >> 1), context)


def draw_seed() -> int:
    with mx.autograd.pause():
        return int(mx.nd.random.randint(0, 2**31 - 1, ctx=mx.cpu()).asscalar())


class RankStreams:
    """Under `autograd.record()` each rank draws its own numbers, such as dropout's.

    Outside, ranks that were seeded alike stay alike, however many passes each has made. So they
    can draw one batch, or shuffle in one order.
    """

    def __init__(self, rank: int) -> None:
        self._rank, self._updates = rank, 0
        self._own = threading.local()  # As MXNet's generators are.

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        own = self._of_update()
        own.passes += 1
        seed_mxnet(own.seed, own.passes, 1 + self._rank)
        try:
            yield
        finally:
            seed_mxnet(own.seed, own.passes)

    def end_update(self) -> None:
        seed_mxnet(self._of_update().seed)
        self._updates += 1

    def _of_update(self) -> threading.local:
        own = self._own
        if getattr(own, "update", None) != self._updates:
            own.update, own.seed, own.passes = self._updates, draw_seed(), 0
        return own


@functools.cache
def separate_ranks(rank: int) -> RankStreams:
    """It holds for the rest of the process, as membership of a job does."""
    streams = RankStreams(rank)
    mxnet_private.around_recording(streams.recording)
    return streams
