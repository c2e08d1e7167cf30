"""Running a model over a whole set of rows, on all workers and contexts."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import mxnet as mx
import numpy as np

from gluon_mp.base.console import Progress
from gluon_mp.cluster.job import Job
from gluon_mp.core.sampler import BucketSampler
from gluon_mp.replicas.lanes import lane_count, own_threads, use_threads

# Yields whenever it is about to wait for its device, and returns a JSON value for each row.
Computation = Generator[None, None, list[Any]]
Compute = Callable[[np.ndarray, mx.Context], Computation]
_Results = Iterator[tuple[list[int], list[Any]]]  # Each batch's rows, and their values.
_MAX_TOKENS = 16384  # So that a few very long rows do not exhaust a device.
_TOKENS_IN_A_LANE = 768


def infer(
    job: Job,
    lengths: np.ndarray,
    batch_size: int,
    compute: Compute,
    label: str | None,  # Of the progress bar. None is for a caller that has its own.
    in_lanes: bool = False,  # Whether several threads may run `compute` at once.
    max_tokens: int = _MAX_TOKENS,
) -> list[Any]:
    """Each row's value, in order, on every worker.

    Batches are dealt out whole, so the values do not depend on the number of devices.
    """
    if not len(lengths):
        return []
    batches = [[0]]
    if len(lengths) > 1:  # Sorting one row would be a twentieth of its time.
        limit = max(max_tokens, int(lengths.max()))
        batches = BucketSampler(lengths, batch_size, max_tokens=limit, shuffle=False).batches(0)
    own = batches[job.workers.rank :: job.workers.size]
    may_split = in_lanes and job.kernels.exact and len(job.contexts) == 1
    if may_split and 1 < (lanes := lane_count()) <= len(own):
        results = _side_by_side(own, job.contexts[0], lanes, compute)
    else:
        results = _in_turns(own, job.contexts, compute)
    done: list[tuple[int, Any]] = []
    with Progress(label, "rows", total=sum(map(len, own))) as progress:
        for rows, found in results:
            done += zip(rows, found, strict=True)
            progress.advance(len(rows))
    values = dict(pair for part in job.workers.gather(done) for pair in part)
    return [values[row] for row in range(len(lengths))]


def infer_with_encoder(
    job: Job, lengths: np.ndarray, batch_size: int, compute: Compute, label: str | None
) -> list[Any]:
    """On a CPU, small batches are as fast. They have less padding, and fill the lanes evenly."""
    most = _TOKENS_IN_A_LANE if job.kernels.exact else _MAX_TOKENS
    return infer(job, lengths, batch_size, compute, label, True, most)


def _in_turns(batches: list[list[int]], contexts: list[mx.Context], compute: Compute) -> _Results:
    """One thread keeps all devices busy."""
    waiting = deque(batches)
    running: dict[mx.Context, tuple[list[int], Computation]] = {}
    while waiting or running:
        for context in contexts:
            if context not in running and waiting:
                rows = waiting.popleft()
                running[context] = rows, compute(np.array(rows), context)
        for context, (rows, computation) in list(running.items()):
            try:
                next(computation)
            except StopIteration as finished:
                del running[context]
                yield rows, finished.value


def _side_by_side(
    batches: list[list[int]], context: mx.Context, lanes: int, compute: Compute
) -> _Results:
    """A thread for each lane, so that none waits for another's step. The longest rows go first."""
    threads, finished = own_threads(), list[int]()

    def run(rows: list[int]) -> tuple[list[int], list[Any]]:
        computation = compute(np.array(rows), context)
        while True:  # The last batches take over the threads of lanes that have no more.
            use_threads(threads // min(lanes, len(batches) - len(finished)))
            try:
                next(computation)
            except StopIteration as end:
                finished.append(len(rows))
                return rows, end.value

    with ThreadPoolExecutor(lanes, "lane") as pool:
        yield from pool.map(run, batches[::-1])
