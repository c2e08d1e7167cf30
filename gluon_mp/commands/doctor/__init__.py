"""The `doctor` command: on this hardware, do N devices give one device's update, and how fast?"""

import importlib.metadata
import platform
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import mxnet as mx

from gluon_mp.base.console import print_result
from gluon_mp.base.environment import usable_cores
from gluon_mp.base.errors import RunStopped
from gluon_mp.base.launched import own_python
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.cluster.job import Job, run_job
from gluon_mp.commands.doctor import checks, timing
from gluon_mp.config.given import parse


@dataclass(frozen=True)
class Flags:
    """Prove that the devices together give one device's update, and find what limits them."""

    devices: DeviceFlags = DeviceFlags()


def main(argv: Sequence[str]) -> None:
    flags = parse("doctor", argv, Flags)
    command = [*own_python("gluon_mp"), "doctor", *argv]
    run_job(flags.devices, command, _examine, identity={"the command": "doctor"})


def _examine(job: Job) -> None:
    for line in _facts(job):
        print_result(line)
    failed = 0
    for verdict in checks.verdicts(job):
        passed, finding = min(job.workers.gather(verdict))  # A failure on any worker comes first.
        print_result(f"{'ok' if passed else 'FAILED':7}{finding}")
        failed += not passed
    for line in timing.report(job):
        print_result(line)
    if failed:
        job.workers.gather("printed")
        raise RunStopped(
            f"{failed} checks failed, so do not train on these devices. Try --kvstore local, and "
            "then each device alone, to find the part at fault."
        )


def _facts(job: Job) -> Iterator[str]:
    versions = [
        f"{name} {importlib.metadata.version(name)}" for name in ("gluon-mp", "gluonnlp", "numpy")
    ]
    features = mx.runtime.Features()
    built = [name for name in ("CUDA", "CUDNN", "NCCL", "MKLDNN") if features.is_enabled(name)]
    machine = (
        f"Python {platform.python_version()}, {', '.join(versions)}, mxnet {mx.__version__} built "
        f"with {', '.join(built) or 'neither CUDA nor MKLDNN'}; {usable_cores()} cores"
    )
    yield from (f"Versions: {line}" for line in dict.fromkeys(job.workers.gather(machine)))
    yield f"Devices, each of which ran an operator: {job.describe()}"
    yield f"Kernels: {job.kernels.name}"
