"""Around the loop: join the job, hold the folder, stop cleanly, and start again if memory is short.

A run that is too large for a GPU cannot go on in the same process. MXNet frees an operator's
scratch space before it asks for a larger one and, if that fails, keeps the old pointer. CUDA's
error also stays with the engine's thread, and fails kernels that have nothing wrong.
"""

import contextlib
import os
import shlex
import signal
import sys
import tempfile
from collections.abc import Iterator

from gluon_mp.base.console import log
from gluon_mp.base.errors import RunStopped, is_out_of_memory
from gluon_mp.base.launched import own_python
from gluon_mp.cluster import visible_gpus
from gluon_mp.cluster.job import Job, run_job
from gluon_mp.cluster.signals import noting_signals
from gluon_mp.config.given import as_words
from gluon_mp.config.schema import at_least
from gluon_mp.data.cache import watching_sources
from gluon_mp.training.config import Config
from gluon_mp.training.loop import Loop, UpdateTooLarge
from gluon_mp.training.resuming import with_inherited_flags
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.shards import Shards

_MORE_PIECES_WOULD_HELP = 76  # The exit status by which a worker tells every node's launcher.


def run_training(config: Config) -> None:
    devices = config.flags.devices
    at_least(devices, 1, "pieces")
    try:
        with worker_command(config) as command:
            dtype, identity = config.flags.update.dtype, config.identity()
            run_job(devices, command, lambda job: _work(config, job), dtype, identity)
    except RunStopped as error:
        if error.status != _MORE_PIECES_WOULD_HELP:
            raise
        again = config.but(pieces=2 * devices.pieces, resume=True)
        log.warning(
            f"{error} Starting again from the last checkpoint with --pieces {2 * devices.pieces}, "
            "which gives the same result."
        )
        sys.stdout.flush()
        with worker_command(again) as command:
            os.execve(command[0], command, visible_gpus.as_given())


@contextlib.contextmanager
def worker_command(config: Config) -> Iterator[list[str]]:
    """Leads to `run_training` with this config, in another process."""
    with shared_file(config.as_json()) as path:
        yield [*own_python("gluon_mp.worker"), path]


@contextlib.contextmanager
def shared_file(content: bytes = b"") -> Iterator[str]:
    """Its path. It lasts through an exec, and not even a kill leaves it behind."""
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(content)
        os.set_inheritable(file.fileno(), True)
        yield f"/proc/{os.getpid()}/fd/{file.fileno()}"


def _work(config: Config, job: Job) -> None:
    run = config.flags.run
    if config.flags.data.is_demo:
        log.info(config.command.demo_line)
    name, inputs = config.command.name, config.inputs()
    with RunFolder(name, run.save_dir, job.workers, resume=run.resume, inputs=inputs) as folder:
        config = with_inherited_flags(config, job, folder)
        with _advice_if_out_of_memory(config, Shards.of(config, job)):
            with watching_sources():
                loop = Loop(config, job, folder)
            with noting_signals() as signals:
                ended = loop.train(lambda: bool(signals))
            result = loop.conclude() if ended else None
        folder.finish()
    if result is None:
        status = 128 + (signals or [signal.SIGTERM])[0]
        raise RunStopped(f"Stopped and saved. To go on:\n{_resuming(config)}", status)
    config.tell("result", result)


def _resuming(config: Config) -> str:
    return f"{config.program} {shlex.join(as_words(config.given | {'resume': True}))}"


@contextlib.contextmanager
def _advice_if_out_of_memory(config: Config, shards: Shards | None) -> Iterator[None]:
    try:
        yield
    except UpdateTooLarge as error:
        raise _update_too_large(config, shards, *error.args) from error
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise RunStopped(
            "A device ran out of memory, and not in an update. If it was in validation, go on "
            "with --resume and a lower --test_batch_size or --dev_batch_size. If not, the model is "
            "too large for it."
        ) from error


def _update_too_large(
    config: Config, shards: Shards | None, number: int, rows: int, at_once: int
) -> RunStopped:
    """A full GPU's run starts again by itself. A host that is full needs its owner."""
    start = f"A device ran out of memory in update {number}"
    if shards and at_once > 1 and shards.pieces_in_turn() > config.flags.devices.pieces:
        again = config.but(pieces=shards.pieces_in_turn(), resume=True)
        return RunStopped(
            f"{start}, with {at_once} micro-batches of {rows} rows at a time. To go on with one "
            f"at a time, and the same bits:\n{_resuming(again)}"
        )
    if rows <= 1:
        return RunStopped(
            f"{start}, with one row at a time. Use a smaller model or shorter rows, and see "
            "whether another program holds the memory. On GPUs, --dtype float16 needs less."
        )
    if not shards:
        return RunStopped(f"{start}, with {rows} rows at a time.", _MORE_PIECES_WOULD_HELP)
    again = config.but(pieces=shards.pieces_to_halve(), resume=True)
    return RunStopped(
        f"{start}, with {rows} rows at a time. Half as many give the same updates to rounding, "
        f"but not the same bits. To go on with those:\n{_resuming(again)}"
    )
