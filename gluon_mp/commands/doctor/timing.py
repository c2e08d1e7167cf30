"""Timing an update on one device and on all, naming what limits it, and trying the cures."""

import gc
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import mxnet as mx
import numpy as np

from gluon_mp.cluster.job import Job
from gluon_mp.comm.kvstores import LOCAL_STORES
from gluon_mp.commands.doctor.test_models import Labeller, training
from gluon_mp.commands.doctor.trial import MODELS, TIMED, WARM_UP, Outcome, Trial, attempt
from gluon_mp.models.weights import weight_shapes
from gluon_mp.optimizers.choice import create_optimizer

_BYTES_FOR_BASE = 9e9  # GluonNLP's takes about seven.
_ROWS = 32  # finetune_bert's default.
_WORTH_A_FLAG = 1.05
_LIMITS = {
    "host": "the host, whose Python cannot keep the devices busy",
    "links": "the links, over which gradients are summed",
    "devices": "the devices, as it should be",
}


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
    devices, name = job.count_devices(), _model_for(job)
    rows, shape = np.arange(max(_ROWS, devices)), MODELS[name]

    def measure(on: Job) -> tuple[Cost, Cost, float]:
        model = Labeller(on, len(rows), shape)
        megabytes = 4 * sum(map(np.prod, weight_shapes(model.net).values())) / 1e6
        with training(model, on, create_optimizer("bertadam"), max_norm=1.0) as run:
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
    limit = max(_LIMITS, key=shares._asdict().__getitem__)
    yield f"Limit: {_LIMITS[limit]}."
    if job.contexts[0].device_type == "gpu":
        gc.collect()
        for context in job.contexts:
            context.empty_cache()
        trial = Trial(name, len(rows), shape.positions)
        yield from job.workers.decide(lambda: list(beside_gluonnlp(trial)))
        if job.workers.size == 1:
            given = trial._replace(gpus=devices, kvstore=job.kvstore)
            yield from other_flags(given, limit, update.elapsed)


def beside_gluonnlp(trial: Trial) -> Iterator[str]:
    for dtype in ("float32", "float16"):
        ours, stock = (attempt(trial._replace(dtype=dtype, stock=is_it)) for is_it in (False, True))
        yield (
            f"One GPU with --dtype {dtype}: {_speed(ours, trial.rows)}. GluonNLP's "
            f"{trial.model}: {_speed(stock, trial.rows)}."
        )


def other_flags(given: Trial, limit: str, seconds: float) -> Iterator[str]:
    """What may lift the limit of one process's GPUs is timed, and advised only if it does."""
    trials = {}
    if limit == "host" and given.gpus > 1:
        trials[f"--processes {given.gpus}"] = given._replace(processes=given.gpus, kvstore="device")
    if limit == "links":
        others = [name for name in LOCAL_STORES if name != given.kvstore]
        trials = {f"--kvstore {name}": given._replace(kvstore=name) for name in others}
    outcomes = {flag: attempt(trial) for flag, trial in trials.items()}
    for flag, outcome in outcomes.items():
        yield f"With {flag}: {_speed(outcome, given.rows)}."
    times = {flag: one.seconds for flag, one in outcomes.items() if isinstance(one, Outcome)}
    best = min(times, key=times.__getitem__, default=None)
    if best and seconds / times[best] > _WORTH_A_FLAG:
        yield f"Advice: {best}, which is {seconds / times[best]:.1f} times as fast."
    elif trials:
        yield "Advice: keep your flags."


def _speed(outcome: Outcome | str, rows: int) -> str:
    if isinstance(outcome, str):
        return f"failed ({outcome})"
    seconds, peak = outcome
    return f"{_ms(seconds)}, {rows / seconds:,.0f} rows/s, peak {peak / 1e9:.2f} GB"


def _model_for(job: Job) -> str:
    roomy = all(
        context.device_type == "gpu"
        and mx.context.gpu_memory_info(context.device_id)[0] > _BYTES_FOR_BASE
        for context in job.contexts
    )
    return "BERT-base" if all(job.workers.gather(roomy)) else "BERT-Tiny"


def _cost(work: Callable[[], object]) -> Cost:
    costs = []
    for _ in range(WARM_UP + TIMED):
        started, before = time.perf_counter(), _thread_seconds()
        work()
        mx.nd.waitall()
        spent = {thread: now - before.get(thread, 0) for thread, now in _thread_seconds().items()}
        own = spent.pop(threading.current_thread())
        costs.append(Cost(time.perf_counter() - started, own + max(spent.values(), default=0)))
    return Cost(*map(statistics.median, zip(*costs[WARM_UP:])))


def _thread_seconds() -> dict[threading.Thread, float]:
    """Of this thread and of those that feed the devices."""
    return {
        thread: time.clock_gettime(time.pthread_getcpuclockid(thread.ident or 0))
        for thread in threading.enumerate()
        if thread is threading.current_thread() or thread.name.startswith("device")
    }


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:,.0f} ms"
