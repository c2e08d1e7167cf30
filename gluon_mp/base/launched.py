"""How a user's program ends when `gluon-mp launch` has started it.

MXNet's dist_sync store waits for all other workers as it closes. A worker that failed would never
exit, so nobody would learn of it. The launcher ends the servers, and nothing needs closing.
"""

import atexit
import contextlib
import ctypes
import functools
import os
import sys
import traceback
from pathlib import Path
from types import TracebackType

LAUNCHED_VARIABLE = "GLUON_MP_LAUNCHED"
SIZE_VARIABLE = "GLUON_MP_WORKERS"
ERROR_VARIABLE = "GLUON_MP_ERROR_FILE"  # The launcher shows the first error of the job, once.


@functools.cache
def workers() -> int:
    """How many `launch` has started with this process; 0 if it has not, as in its children."""
    return int(os.environ[SIZE_VARIABLE]) if os.environ.pop(LAUNCHED_VARIABLE, None) else 0


def leave_without_waiting() -> None:
    import mxnet as mx

    mx.kvstore.KVStore.__del__ = lambda _: None
    # Once Python has ended in its usual way, C's exit calls the last handler first: _exit(status),
    # and so never the destructors of the store's threads.
    libc = ctypes.CDLL(None)
    atexit.register(libc.on_exit, libc["_exit"], None)
    sys.excepthook = _report


def _report(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
    with contextlib.suppress(OSError):
        report = "".join(traceback.format_exception(error)).rstrip()
        Path(os.environ[ERROR_VARIABLE]).write_text(report, "utf-8")
        sys.stdout.flush()
    os._exit(130 if kind is KeyboardInterrupt else 1)  # Python would wait for pending sums.
