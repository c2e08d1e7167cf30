"""Imports MXNet, after setting what it reads only once, as it loads."""

import importlib
import math
import os
import sys
import warnings
from pathlib import Path
from typing import Any

from gluon_mp.base import cuda_build, launched, local_ranks


def usable_cores() -> int:
    """The cores that this process may use, given its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0))
    limit = Path("/sys/fs/cgroup/cpu.max")
    if limit.exists():
        quota, period = limit.read_text().split()
        if quota != "max":
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def has_cuda() -> bool:
    return bool(sys.modules["mxnet"].runtime.Features().is_enabled("CUDA"))


def _import_mxnet() -> None:
    if "OMP_NUM_THREADS" not in os.environ:  # First, as a thread keeps the cores it began with.
        local_ranks.undo_default_binding()
    import numpy as np

    if "bool" not in vars(np):
        vars(np)["bool"] = bool  # MXNet's import needs this alias, which NumPy 1.24 removed.
    if "mxnet" in sys.modules:
        if "OMP_NUM_THREADS" not in os.environ and usable_cores() > 1:
            warnings.warn(
                "MXNet was imported before gluon_mp, so on CPUs it uses half the cores. "
                "Import gluon_mp first, or set OMP_NUM_THREADS.",
                stacklevel=2,
            )
        if cuda_build.is_installed() and cuda_build.driver() and not has_cuda():
            warnings.warn(
                "MXNet was imported before gluon_mp, so it is the CPU build. Import gluon_mp "
                "first to get the CUDA build.",
                stacklevel=2,
            )
        return
    defaults = {"OMP_NUM_THREADS": str(local_ranks.own_threads(usable_cores()))}
    if "OMP_WAIT_POLICY" not in os.environ:
        # Idle threads would spin for milliseconds after every operator. If another program takes
        # a core, they then hold up the thread they wait for, and training all but stops. With a
        # tenth of this, they fall asleep between the operators of a single row.
        defaults["GOMP_SPINCOUNT"] = "10000"
    if cuda_build.driver():
        # A GPU stands idle at the end of each bulk of operators, and MXNet's have 15. It reads this
        # as it loads, and there is no other way to reach the body of a loop.
        defaults[cuda_build.BULK_VARIABLE] = "256"
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        cuda_build.prefer()
        importlib.import_module("mxnet")
    except OSError as error:
        raise ImportError(
            f"MXNet's library did not load: {error}. Both builds need libgomp and libquadmath. "
            f"If the CUDA build is damaged, delete {cuda_build.folder()} and run gluon-mp "
            "install_cuda. See docs/install.md."
        ) from error
    finally:
        for name in added:  # Child processes choose for themselves.
            del os.environ[name]


def _without_traceback(interrupt: KeyboardInterrupt) -> None:
    """The import takes seconds, and comes before any command can catch a Ctrl-C."""
    usual = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        if error is interrupt:
            print("Interrupted.", file=sys.stderr)
            sys.exit(130)
        usual(kind, error, trace)

    sys.excepthook = report


try:
    _import_mxnet()
except KeyboardInterrupt as interrupt:
    _without_traceback(interrupt)
    raise
if has_cuda():
    cuda_build.choose_defaults()
if launched.workers():
    launched.leave_without_waiting()
