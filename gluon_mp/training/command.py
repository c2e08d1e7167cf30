"""What a training command does around the loop: join the job, hold the folder, stop cleanly."""

import os
import shlex
import signal
from collections.abc import Callable, Sequence

from gluon_mp.base.console import PROGRAM_VARIABLE, log
from gluon_mp.base.errors import RunStopped
from gluon_mp.base.launched import own_python
from gluon_mp.cluster.job import Job, run_job
from gluon_mp.cluster.signals import noting_signals
from gluon_mp.training.flags import TrainingFlags, at_least
from gluon_mp.training.loop import Loop
from gluon_mp.training.memory import advice_if_out_of_memory, restarting_in_more_pieces
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.task import Task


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
        with RunFolder(
            flags.run.save_dir, job.workers, resume=flags.run.resume, nest=nest
        ) as folder:
            folder.check_command(command)
            resume = [] if flags.run.resume else ["--resume"]
            if folder.path != flags.run.save_dir:
                resume += ["--save_dir", str(folder.path)]
            with advice_if_out_of_memory(flags.devices.pieces, resume):
                loop = Loop(command, make_task(job, folder), job, folder, flags)
                with noting_signals() as signals:
                    ended = loop.train(lambda: bool(signals))
                if not ended:
                    program = os.environ.get(PROGRAM_VARIABLE, f"gluon-mp {command}")
                    raise RunStopped(
                        f"Stopped and saved. To go on:\n{program} {shlex.join([*argv, *resume])}",
                        status=128 + (signals or [signal.SIGTERM])[0],
                    )
                loop.conclude()

    at_least(flags.devices, 1, "pieces")
    whole = [*own_python("gluon_mp"), command, *argv]
    with restarting_in_more_pieces(whole, flags.devices):
        run_job(flags.devices, whole, work, flags.update.dtype)
