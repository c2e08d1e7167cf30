"""A run in a process of its own: a worker's, a restart's, or one that `gluon_mp.train` starts.

In the caller's process, a run would share MXNet's front end with other threads, could not choose
its GPUs a second time, and could not start again when one is full.
"""

import json
import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from gluon_mp.base.errors import RunStopped, UserError
from gluon_mp.cli import exit_status
from gluon_mp.cluster.launcher import spawn
from gluon_mp.comm.mpi_start import started_by_mpiexec
from gluon_mp.config.given import from_mapping
from gluon_mp.data.in_memory import as_files
from gluon_mp.tasks.all import TRAINING
from gluon_mp.training.command import run_training, shared_file, worker_command
from gluon_mp.training.config import Config, resolve
from gluon_mp.training.evaluator import Result
from gluon_mp.training.history import Event

_TAKE_ROWS = {"train", "valid", "test"}


def train(name: str, on_event: Callable[[Event], Any] | None, flags: dict[str, Any]) -> Result:
    if name not in TRAINING:
        raise UserError(f"{name} is no training command. They are {', '.join(TRAINING)}.")
    flags = flags | {key: as_files(key, flags[key]) for key in flags.keys() & _TAKE_ROWS}
    config = resolve(TRAINING[name], from_mapping(name, TRAINING[name].schema, flags))
    told: dict[str, Any] = {}
    socket = started_by_mpiexec() and os.environ.get("PMI_FD")  # The run joins MPI through it.
    with (
        shared_file() as listener,
        open(listener, "rb") as messages,
        worker_command(replace(config, listener=listener)) as command,
        spawn(command, dict(os.environ), inherited=[int(socket)] if socket else []) as process,
    ):
        try:
            running, unread = True, b""
            while running:
                time.sleep(0.05)
                running = process.poll() is None
                *lines, unread = (unread + messages.read()).split(b"\n")
                for kind, told[kind] in map(json.loads, lines):
                    if kind == "event" and on_event:
                        on_event(told[kind])
        finally:  # After an interrupt, or an exception of `on_event`, the run saves and stops.
            process.send_signal(signal.SIGTERM)
            process.wait()
    if process.returncode:
        unknown = f"The run ended with status {process.returncode}. See standard error."
        raise (UserError if process.returncode == 2 else RunStopped)(told.get("error", unknown))
    return Result(Path(told["result"][0]), *told["result"][1:])


if __name__ == "__main__":
    own = Config.from_json(Path(sys.argv[1]).read_bytes(), TRAINING)
    tell = (lambda error: own.tell("error", str(error))) if own.listener else None
    sys.exit(exit_status(lambda: run_training(own), tell))
