"""What a training command does around the loop: join the job, hold the folder, stop cleanly."""

import contextlib
import os
import shlex
import signal
import sys
from collections.abc import Callable, Iterator, Sequence

from gluon_mp.base.console import log
from gluon_mp.base.errors import RunStopped, UserError
from gluon_mp.cluster.job import Job, run_job
from gluon_mp.cluster.launcher import STOP_SIGNALS
from gluon_mp.ops.kernels import HALF, Kernels
from gluon_mp.training.flags import TrainingFlags
from gluon_mp.training.health import advice_if_out_of_memory
from gluon_mp.training.loop import Loop
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.task import Task

PROGRAM_VARIABLE = "GLUON_MP_PROGRAM"  # How the user started the command; workers inherit it.


def run_training(
    command: str,
    argv: Sequence[str],
    flags: TrainingFlags,
    make_task: Callable[[Job, RunFolder], Task],
    *,
    first_line: str | None = None,
    nest: bool = False,
) -> None:
    def work(job: Job) -> None:
        if first_line:
            log.info(first_line)
        if flags.update.dtype == "float16":
            job = job._replace(kernels=_half_kernels(job))
        with (
            RunFolder(
                flags.run.save_dir, job.workers, resume=flags.run.resume, nest=nest
            ) as folder,
            advice_if_out_of_memory(flags.update),
        ):
            loop = Loop(command, make_task(job, folder), job, folder, flags)
            with _noting_signals() as signals:
                ended = loop.train(lambda: bool(signals))
            if not ended:
                again = [*argv] if flags.run.resume else [*argv, "--resume"]
                if folder.path != flags.run.save_dir:
                    again += ["--save_dir", str(folder.path)]
                program = os.environ.get(PROGRAM_VARIABLE, f"gluon-mp {command}")
                raise RunStopped(
                    f"Stopped and saved. To go on:\n{program} {shlex.join(again)}",
                    status=128 + (signals or [signal.SIGTERM])[0],
                )
            loop.conclude()

    run_job(flags.devices, [sys.executable, "-m", "gluon_mp", command, *argv], work)


def _half_kernels(job: Job) -> Kernels:
    if job.contexts[0].device_type != "gpu":
        raise UserError(
            "--dtype float16 needs --gpus: MXNet has no float16 matrix product on CPUs."
        )
    return HALF


@contextlib.contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """An exception inside an update would leave some replicas updated and others not."""
    noted: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in noted:  # The second Ctrl-C does not wait.
            raise KeyboardInterrupt
        noted.append(number)

    handlers = {number: signal.signal(number, note) for number in STOP_SIGNALS}
    try:
        yield noted
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
