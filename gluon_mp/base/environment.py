"""Imports MXNet, after setting what it reads only once, as it loads."""

import importlib
import math
import os
import sys
import warnings
from pathlib import Path

import numpy as np


def usable_cores() -> int:
    """The cores that this process may use, given its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0))
    limit = Path("/sys/fs/cgroup/cpu.max")
    if limit.exists():
        quota, period = limit.read_text().split()
        if quota != "max":
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def _import_mxnet() -> None:
    if "bool" not in vars(np):
        vars(np)["bool"] = bool  # MXNet's import needs this alias, which NumPy 1.24 removed.
    if "mxnet" in sys.modules:
        if "OMP_NUM_THREADS" not in os.environ and usable_cores() > 1:
            warnings.warn(
                "MXNet was imported before gluon_mp, so on CPUs it uses half the cores. "
                "Import gluon_mp first, or set OMP_NUM_THREADS.",
                stacklevel=2,
            )
        return
    neighbours = int(os.environ.get("HOROVOD_LOCAL_SIZE", 1))
    defaults = {"OMP_NUM_THREADS": str(max(1, usable_cores() // neighbours))}
    if "OMP_WAIT_POLICY" not in os.environ:
        # Idle threads would spin for milliseconds after every operator. If another program takes
        # a core, they then hold up the thread they wait for, and training all but stops.
        defaults["GOMP_SPINCOUNT"] = "1000"
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        importlib.import_module("mxnet")
    except OSError as error:
        raise ImportError(
            f"MXNet's library did not load: {error}. A CUDA build needs the CUDA 11, cuDNN 8 and "
            "NCCL 2 libraries; the CPU build needs libgomp and libquadmath. See docs/install.md."
        ) from error
    finally:
        for name in added:  # Child processes choose for themselves.
            del os.environ[name]


_import_mxnet()
