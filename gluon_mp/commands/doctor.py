"""The `doctor` command: on this hardware, do N devices give one device's update?"""

import importlib.metadata
import platform
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np

from gluon_mp.base.console import print_result
from gluon_mp.base.environment import usable_cores
from gluon_mp.base.errors import RunStopped
from gluon_mp.base.storage import Tensors, checksum
from gluon_mp.cluster.devices import mxnet_builds
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.cluster.job import Job, run_job
from gluon_mp.comm.workers import Workers
from gluon_mp.core.initialization import initialize
from gluon_mp.core.reduction import Reduction
from gluon_mp.core.sharding import to_context
from gluon_mp.core.step import TrainStep
from gluon_mp.interop.gnmt_params import draw
from gluon_mp.models import bert, gnmt
from gluon_mp.models.bert_heads import Classifier, cross_entropy
from gluon_mp.models.weights import get_weights, place_weights, weight_shapes
from gluon_mp.ops.dropout import Noise, noise_keys
from gluon_mp.training.flags import parse

# Of the weights' change. A wrong count or a stale gradient is off by a tenth or more. cuDNN
# rounds float32 products to 10 bits on Ampere cards.
TOLERANCE = {"cpu": 1e-4, "gpu": 1e-2}
_WORDS, _LENGTH, _UNITS = 30, 8, 32
_FIT_UPDATES = 60
_DROPOUT = 0.1


@dataclass(frozen=True)
class Flags:
    """Check the devices, and prove that together they give one device's update."""

    devices: DeviceFlags = DeviceFlags()


class Patient(NamedTuple):
    """A small model, always with the same weights."""

    net: mx.gluon.Block
    loss: Callable[..., Any]
    batch: Callable[[np.random.Generator, int], tuple[np.ndarray, ...]]


def main(argv: Sequence[str]) -> None:
    flags = parse("doctor", argv, Flags)
    run_job(flags.devices, [sys.executable, "-m", "gluon_mp", "doctor", *argv], _examine)


def _examine(job: Job) -> None:
    for line in _facts(job):
        print_result(line)
    failed = 0
    for name, build in (("GNMT", _gnmt), ("BERT", _bert)):
        for check in (_same_update, _fits_one_batch):
            verdicts = job.workers.gather(check(job, build))
            passed, finding = min(verdicts)  # A failure on any worker comes first.
            print_result(f"{'ok' if passed else 'FAILED':7}{name} {finding}")
            failed += not passed
    if failed:
        job.workers.gather("printed")
        raise RunStopped(
            f"{failed} checks failed, so do not train on these devices. Try --kvstore local, and "
            "then each device alone, to find the part at fault."
        )


def _facts(job: Job) -> Iterator[str]:
    names = ["gluon-mp", *mxnet_builds(), "gluonnlp", "numpy"]
    versions = [f"{name} {importlib.metadata.version(name)}" for name in names]
    features = mx.runtime.Features()
    built = [name for name in ("CUDA", "CUDNN", "NCCL", "MKLDNN") if features.is_enabled(name)]
    machine = (
        f"Python {platform.python_version()}, {', '.join(versions)}; MXNet is built with "
        f"{', '.join(built) or 'neither CUDA nor MKLDNN'}; {usable_cores()} cores"
    )
    yield from (f"Versions: {line}" for line in dict.fromkeys(job.workers.gather(machine)))
    yield f"Devices, each of which ran an operator: {job.describe()}"
    yield f"Reduction: {_reduction_speed(job) if _count(job) > 1 else 'none, with one device'}"


def _count(job: Job) -> int:
    return int(job.workers.total([len(job.contexts)])[0])


def _reduction_speed(job: Job) -> str:
    net = mx.gluon.nn.Sequential()
    net.add(*(mx.gluon.nn.Dense(1024, in_units=1024, use_bias=False) for _ in range(8)))
    initialize(net, job.contexts, init=mx.init.Zero())
    store = job.new_store()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", kvstore=store, update_on_kvstore=False)
    reduction, seconds = Reduction(trainer), []
    for _ in range(5):
        started = time.perf_counter()
        with job.workers.waiting():
            reduction.begin(1)
            reduction.reduce()
            mx.nd.waitall()
        seconds.append(time.perf_counter() - started)
    megabytes, median = 8 * 4 * 1024**2 / 1e6, statistics.median(seconds[1:])
    return f"{megabytes:.0f} MB in {median * 1000:.0f} ms, or {megabytes / median:,.0f} MB/s"


def _same_update(job: Job, build: Callable[[Job], Patient]) -> tuple[bool, str]:
    devices = _count(job)
    sizes = [4 * devices + 1, max(devices - 1, 1), 1, 2 * devices]
    first = get_weights(build(job).net)

    def train(on: Job, accumulate: int) -> tuple[np.ndarray, mx.gluon.Block]:
        (net, loss, batch), random = build(on), np.random.default_rng(0)
        # SGD, because Adam would hide a gradient of the wrong scale.
        optimizer = mx.optimizer.SGD(learning_rate=0.1, momentum=0.9)
        step = TrainStep(net, optimizer, loss, accumulate=accumulate, kvstore=on.new_store())
        for rows in sizes:
            step(*batch(random, rows))
        return _flat(get_weights(net)) - _flat(first), net

    expected, _ = train(Job(Workers(), job.contexts[:1]), accumulate=1)
    found, net = train(job, accumulate=2)
    error = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
    own = [checksum(get_weights(net, replica)) for replica in range(len(job.contexts))]
    identical = len({value for values in job.workers.gather(own) for value in values}) == 1
    return identical and error <= TOLERANCE[job.contexts[0].device_type], (
        f"on {devices} devices against one, with batches of {', '.join(map(str, sizes))} rows: "
        f"the updates differ by {error:.1e}; the replicas {'are equal' if identical else 'differ'}"
    )


def _fits_one_batch(job: Job, build: Callable[[Job], Patient]) -> tuple[bool, str]:
    net, loss, batch = build(job)
    optimizer = mx.optimizer.Adam(learning_rate=0.01)
    step = TrainStep(net, optimizer, loss, max_norm=1.0, kvstore=job.new_store())
    arrays = batch(np.random.default_rng(0), 6)
    losses = [step(*arrays).loss]
    while len(losses) < _FIT_UPDATES and not losses[-1] < losses[0] / 10:
        losses.append(step(*arrays).loss)
    return losses[-1] < losses[0] / 10, (
        f"fits one batch: the loss goes from {losses[0]:.3f} to {losses[-1]:.3f} in "
        f"{len(losses)} updates"
    )


def _gnmt(job: Job) -> Patient:
    shape = gnmt.Architecture(_WORDS, _WORDS, _UNITS, 2, 1, residual=True)
    net = gnmt.GNMT(job.kernels, shape, _DROPOUT)
    place_weights(net, draw(net, seed=0), job.contexts)

    def loss(source: Any, lengths: Any, target: Any, labels: Any, *keys: Any) -> tuple[Any, Any]:
        places = to_context(np.arange(target.size, dtype=np.int32), target.context)
        hidden = net(source, lengths, target, places, Noise(*keys))
        return net.output.losses(hidden, labels.reshape(-1)), np.ones(target.size, np.float32)

    def batch(random: np.random.Generator, rows: int) -> tuple[np.ndarray, ...]:
        target = _text(random, rows)[0]
        return *_text(random, rows), target, np.roll(target, -1, axis=1), *_keys(random, rows)

    return Patient(net, loss, batch)


def _bert(job: Job) -> Patient:
    shape = bert.Architecture("bert", _WORDS, _LENGTH, 2, _UNITS, 64, 2, 2, 1e-12, 0)
    net = Classifier(job.kernels, shape, 3, bert.Dropout(_DROPOUT, _DROPOUT, _DROPOUT))
    random = np.random.default_rng(0)
    weights = {
        name: random.normal("norm.weight" in name, 0.1, size).astype(np.float32)
        for name, size in weight_shapes(net).items()
    }
    place_weights(net, weights, job.contexts)

    def loss(ids: Any, lengths: Any, labels: Any, *keys: Any) -> tuple[Any, Any]:
        logits = net(ids, ids % 2, lengths, Noise(*keys))
        return cross_entropy(logits, labels), np.ones(len(ids), np.float32)

    def batch(random: np.random.Generator, rows: int) -> tuple[np.ndarray, ...]:
        return *_text(random, rows), np.arange(rows, dtype=np.int32) % 3, *_keys(random, rows)

    return Patient(net, loss, batch)


def _keys(random: np.random.Generator, rows: int) -> tuple[np.ndarray, ...]:
    return noise_keys(0, int(random.integers(2**31)), np.arange(rows), _LENGTH)


def _text(random: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
    ids = random.integers(_WORDS, size=(rows, _LENGTH), dtype=np.int32)
    return ids, random.integers(2, _LENGTH + 1, size=rows, dtype=np.int32)


def _flat(weights: Tensors) -> np.ndarray:
    return np.concatenate([values.ravel() for values in weights.values()]).astype(float)
