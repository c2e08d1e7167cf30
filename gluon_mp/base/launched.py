"""How our own processes start, and how a program ends that `gluon-mp launch` has started."""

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

# `python -m` would look in the working folder first, and -P, which stops that, needs Python 3.11.
_START = (
    "import sys; sys.path[:] = filter(None, sys.path); import importlib.machinery, runpy, types; "
    "sys.meta_path.insert(0, types.SimpleNamespace(find_spec=lambda name, *_: "
    "importlib.machinery.PathFinder.find_spec(name, [{!r}]) if name == 'gluon_mp' else None)); "
    "runpy.run_module({!r}, run_name='__main__', alter_sys=True)"
)


def own_python(module: str) -> list[str]:
    """`python -m module`, with this process's gluon_mp and nothing from the working folder."""
    return [sys.executable, "-c", _START.format(str(Path(__file__).parents[2]), module)]


@functools.cache
def workers() -> int:
    """How many `launch` has started with this process; 0 if it has not, as in its children."""
    return int(os.environ[SIZE_VARIABLE]) if os.environ.pop(LAUNCHED_VARIABLE, None) else 0


def leave_without_waiting() -> None:
    """MXNet's dist_sync store waits for all other workers as it closes.

    A worker that failed would never exit, so nobody would learn of it. The launcher ends the
    servers, and nothing needs closing.
    """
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
