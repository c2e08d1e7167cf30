"""Dealing an update's micro-batches to this worker's contexts or lanes, and running them."""

import contextlib
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import TypeVar

import mxnet as mx

from gluon_mp.base.slices import branches
from gluon_mp.replicas.random_numbers import draw_seed, seed_mxnet

T = TypeVar("T")


class Devices:
    def __init__(self, devices: list[mx.Context], rank: int, threads: bool, in_order: bool) -> None:
        """`in_order` gives each device a branch of the tree of sums, and else they take turns."""
        self._devices, self._rank, self._in_order = devices, rank, in_order
        self._threads = _Threads(len(devices), rank) if threads else None
        self.seed: tuple[int, ...] | None = None  # For MXNet's generators, at each `run`.

    def count_passes(self, micro_batches: int) -> dict[mx.Context, int]:
        return dict(zip(self._devices, map(len, self._deal(range(micro_batches)))))

    def run(
        self,
        work: Callable[[mx.Context, T], None],
        micro_batches: Sequence[T],
        wait_for: Callable[[mx.Context], None],
    ) -> None:
        """Without `wait_for` between a device's micro-batches, the engine would start the next
        beside the last, and accumulation would save no memory.
        """
        dealt = self._deal(micro_batches)

        def take_turns(devices: Sequence[int], *stream: int) -> None:
            if self.seed is not None:
                seed_mxnet(*self.seed, self._rank, *stream)
            turns = [(turn, at) for at in devices for turn in range(len(dealt[at]))]
            for turn, at in sorted(turns):
                if turn:
                    wait_for(self._devices[at])
                work(self._devices[at], dealt[at][turn])

        busy = [at for at, own in enumerate(dealt) if own]
        if self._threads:
            self._threads.run(lambda at: take_turns([at], at + 1), busy)
        else:
            take_turns(busy)

    def _deal(self, items: Sequence[T]) -> list[Sequence[T]]:
        count = len(self._devices)
        in_turn = [slice(at, None, count) for at in range(count)]
        return [items[own] for own in (branches(len(items), count) if self._in_order else in_turn)]


def clear_errors() -> None:
    """An operator's error sticks to the arrays that it wrote, until a wait has raised it."""
    with contextlib.suppress(mx.MXNetError):
        mx.nd.waitall()


class _Threads:
    """A thread for each device, so that one device's calls do not wait for another's.

    They last, because MXNet keeps its generators and its scratch memory per thread.
    """

    def __init__(self, count: int, rank: int) -> None:
        drawn = draw_seed()  # Unseeded, every thread would draw the same numbers.
        self._threads = [
            futures.ThreadPoolExecutor(1, f"device{index}", seed_mxnet, (drawn, rank, index))
            for index in range(count)
        ]
        self._warm: set[int] = set()

    def run(self, work: Callable[[int], None], indices: Sequence[int]) -> None:
        """Call `work(index)` in these threads. All have ended before this raises."""
        started = []
        try:
            for index in indices:
                started.append(self._threads[index].submit(work, index))
                if index not in self._warm:  # A block builds its graph at first, unguarded.
                    futures.wait(started)
                    started[-1].result()
                    self._warm.add(index)
        finally:
            futures.wait(started)
        for future in started:
            future.result()
