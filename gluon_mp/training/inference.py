"""Running a model over a whole set of rows, on all workers and contexts."""

from collections import deque
from collections.abc import Callable, Generator
from typing import Any

import mxnet as mx
import numpy as np

from gluon_mp.base.console import Progress
from gluon_mp.cluster.job import Job
from gluon_mp.core.sampler import BucketSampler

# Yields whenever it is about to wait for its device, and returns a JSON value for each row.
Computation = Generator[None, None, list[Any]]
_MAX_TOKENS = 16384  # So that a few very long rows do not exhaust a device.


def infer(
    job: Job,
    lengths: np.ndarray,
    batch_size: int,
    compute: Callable[[np.ndarray, mx.Context], Computation],
    label: str | None,  # Of the progress bar. None is for a caller that has its own.
) -> list[Any]:
    """Each row's value, in order, on every worker.

    Batches are dealt out whole, so the values do not depend on the number of devices.
    """
    if not len(lengths):
        return []
    limit = max(_MAX_TOKENS, int(lengths.max()))
    batches = BucketSampler(lengths, batch_size, max_tokens=limit, shuffle=False).batches(0)
    waiting = deque(batches[job.workers.rank :: job.workers.size])
    running: dict[mx.Context, tuple[list[int], Computation]] = {}
    done: list[tuple[int, Any]] = []
    with Progress(label, "rows", total=sum(map(len, waiting))) as progress:
        while waiting or running:
            for context in job.contexts:
                if context not in running and waiting:
                    rows = waiting.popleft()
                    running[context] = rows, compute(np.array(rows), context)
            for context, (rows, computation) in list(running.items()):
                try:
                    next(computation)
                except StopIteration as finished:
                    done += zip(rows, finished.value, strict=True)
                    del running[context]
                    progress.advance(len(rows))
    values = dict(pair for part in job.workers.gather(done) for pair in part)
    return [values[row] for row in range(len(lengths))]
