"""Timing an update on one device and on all, and naming what limits it."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import mxnet as mx
import numpy as np

from gluon_mp.cluster.job import Job
from gluon_mp.commands.doctor.patients import Labeller, training
from gluon_mp.core.optimizers import create_optimizer
from gluon_mp.models.bert import Architecture
from gluon_mp.models.weights import weight_shapes

MODELS = {
    "large": ("BERT-base", Architecture("bert", 30522, 64, 2, 768, 3072, 12, 12, 1e-12, 0)),
    "small": ("BERT-Tiny", Architecture("bert", 30522, 64, 2, 128, 512, 2, 2, 1e-12, 0)),
}
_BYTES_FOR_LARGE = 6e9
_ROWS = 32  # finetune_bert's default.
_WARM_UP, _TIMED = 2, 5


class Cost(NamedTuple):
    """Seconds."""

    elapsed: float
    python: float  # CPU time of the main thread, and of the busiest other, for which it waits.


class Shares(NamedTuple):
    """The seconds of an update."""

    host: float
    links: float
    devices: float


def report(job: Job) -> Iterator[str]:
    devices, (name, shape) = job.count_devices(), MODELS[_size_for(job)]
    rows = np.arange(max(_ROWS, devices))

    def measure(on: Job) -> tuple[Cost, Cost, float]:
        patient = Labeller(on, len(rows), shape)
        megabytes = 4 * sum(map(np.prod, weight_shapes(patient.net).values())) / 1e6
        with training(patient, on, create_optimizer("adam"), max_norm=1.0) as run:
            update = _cost(lambda: run.update(rows))
            # An update with no rows does nothing but reduce.
            return update, _cost(lambda: run.updater.apply([])), float(megabytes)

    alone = job.workers.decide(lambda: measure(job.alone())[0].elapsed) if devices > 1 else None
    update, reduction, megabytes = measure(job)
    timed = f"Timing: an update of {name} with {len(rows)} rows of {shape.positions} tokens takes"
    links = max(reduction.elapsed - reduction.python, 0) if alone else 0
    if alone:
        yield (
            f"Reduction: {megabytes:.0f} MB in {_ms(reduction.elapsed)}, or "
            f"{megabytes / reduction.elapsed:,.0f} MB/s"
        )
        yield (
            f"{timed} {_ms(alone)} on one device and {_ms(update.elapsed)} on {devices}, which is "
            f"{alone / update.elapsed:.1f} times as fast."
        )
    else:
        yield "Reduction: none, with one device"
        yield f"{timed} {_ms(update.elapsed)}."
    shares = Shares(update.python, links, max(update.elapsed - update.python - links, 0))
    yield "Of that: " + ", ".join(
        f"{part} {_ms(spent)}" for part, spent in shares._asdict().items()
    )
    yield f"Limit: {verdict(shares, job)}"


def verdict(shares: Shares, job: Job) -> str:
    on_gpus, own = job.contexts[0].device_type == "gpu", len(job.contexts)
    if shares.devices == max(shares):
        if on_gpus:
            return "the devices, as it should be. --dtype float16 gives them less to do."
        if own > 1:
            return "the devices. CPU contexts share the cores, so leave out --cpu_contexts."
        return "the devices, as it should be. --gpus would be faster."
    if shares.host == max(shares):
        cure = "A larger --batch_size gives each call more work."
        if own > 1:
            cure = f"--processes {job.workers.size * own} gives each device its own. {cure}"
        return f"the host, whose Python cannot keep the devices busy. {cure}"
    cure = "A larger --batch_size or --accumulate reduces less often."
    if job.workers.size > 1:
        cure = f"Between processes, compare the other engines of --kvstore. {cure}"
    elif on_gpus:
        others = [f"--kvstore {name}" for name in ("nccl", "tree", "device") if name != job.kvstore]
        cure = f"Compare {' and '.join(others[:2])}. {cure}"
    return f"the links, over which gradients are summed. {cure}"


def _size_for(job: Job) -> str:
    roomy = all(
        context.device_type == "gpu"
        and mx.context.gpu_memory_info(context.device_id)[0] > _BYTES_FOR_LARGE
        for context in job.contexts
    )
    return "large" if all(job.workers.gather(roomy)) else "small"


def _cost(work: Callable[[], object]) -> Cost:
    costs = []
    for _ in range(_WARM_UP + _TIMED):
        started, before = time.perf_counter(), _thread_seconds()
        work()
        mx.nd.waitall()
        spent = {thread: now - before.get(thread, 0) for thread, now in _thread_seconds().items()}
        own = spent.pop(threading.current_thread())
        costs.append(Cost(time.perf_counter() - started, own + max(spent.values(), default=0)))
    return Cost(*map(statistics.median, zip(*costs[_WARM_UP:])))


def _thread_seconds() -> dict[threading.Thread, float]:
    """Of this thread and of those that feed the devices."""
    return {
        thread: time.clock_gettime(time.pthread_getcpuclockid(thread.ident or 0))
        for thread in threading.enumerate()
        if thread is threading.current_thread() or thread.name.startswith("device")
    }


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:,.0f} ms"
