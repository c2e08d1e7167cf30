"""Ends all that a user's program has started, even if the launcher is killed.

The kernel ends only the launcher's own children. This file is run by its path, so that it starts at
once and imports no MXNet.
"""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def watchdog() -> Iterator[Callable[[int], object]]:
    """Gives a function that names a session. Its processes end when this block or process does."""
    command = [sys.executable, "-I", "-S", __file__]
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, start_new_session=True) as process:
        pipe = process.stdin
        assert pipe
        yield lambda session: pipe.write(b"%d\n" % session)


def _watch() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # Slurm signals every process.
        signal.signal(number, signal.SIG_IGN)
    sessions = set(map(int, sys.stdin))  # The pipe ends with the launcher.
    killed: set[int] = set()
    while left := set(_members(sessions)) - killed:  # One may have started another meanwhile.
        for pid in left:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed |= left


def _members(sessions: set[int]) -> Iterator[int]:
    """A process group would miss some: `timeout`, for one, makes its own."""
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            if os.getsid(pid) in sessions:
                yield pid


if __name__ == "__main__":
    _watch()
