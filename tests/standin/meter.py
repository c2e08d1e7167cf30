"""Runs commands one after another in this process, and measures what each update costs.

Standard input is a JSON list of command lines. Standard output gets a JSON line for each. The
argument is the number of updates to time and then stop at, or 0 for whole commands. In the place
of a line, a list holds the fields of one of the doctor's trials.
"""

import collections
import contextlib
import ctypes
import functools
import io
import itertools
import json
import os
import shlex
import sys
import threading
import time
import traceback
from pathlib import Path

from gluon_mp.cli import main
from gluon_mp.commands.doctor import trial

import mxnet as mx  # isort: skip  After gluon_mp, which prepares its import.
import numpy as np  # isort: skip

OPERATOR_CALLS = ["MXImperativeInvokeEx", "MXInvokeCachedOpEx", "MXAutogradBackwardEx"]
OPERATOR_CALLS += ["MXKVStorePushPull", "MXKVStorePush", "MXKVStorePullWithSparse"]
calls, readings = itertools.count(), []


class Enough(BaseException):
    """Ends a command in which only the first updates are of interest."""


def counted(function):
    def call(*values):
        next(calls)
        return function(*values)

    return call


def thread_seconds():
    clocks = {t.native_id: time.pthread_getcpuclockid(t.ident) for t in threading.enumerate()}
    return {thread: time.clock_gettime(clock) for thread, clock in clocks.items()}


def first_card():
    """Its launches and syncs so far, and the bytes that it holds and has held at most."""
    mx.nd.waitall()
    driver, found = ctypes.CDLL("libcuda.so.1"), {}
    for name in ("launches", "syncs", "held", "peak"):
        counter = getattr(driver, f"standin_{name}")
        counter.restype = ctypes.c_long
        found[name] = counter(0)
    return found


def metered(update, limit):
    def call(*values, **settings):
        update(*values, **settings)
        threads = thread_seconds() if limit else {}
        log = os.environ.get("STANDIN_LOG")
        reading = {"calls": next(calls) - len(readings), "seconds": threads}
        reading |= first_card() if limit else {}
        readings.append(reading | {"logged": os.path.getsize(log) if log else 0})
        if len(readings) == limit:
            raise Enough

    return call


def give_integers_sense():
    """For code that reads its own lengths back: recent uploads return, and all else is 1."""
    upload, read, recent = mx.nd.array, mx.nd.NDArray.asnumpy, collections.deque(maxlen=32)

    def remembering(values, *more, **settings):
        array = upload(values, *more, **settings)
        if isinstance(values, np.ndarray) and values.dtype.kind == "i":
            recent.append((array, values))
        return array

    def recalling(array):
        values = read(array)
        if values.dtype.kind == "i" and array.context.device_type == "gpu":
            values[...] = next((kept for known, kept in list(recent) if known is array), 1)
        return values

    mx.nd.array, mx.nd.NDArray.asnumpy = remembering, recalling


def probe_for_a_tree_once():
    """Each probe is a new process, and all of them would find the same."""
    from gluon_mp.cluster import job

    probe = functools.cache(functools.partial(job.tree_or_device, seconds=600))
    job.tree_or_device = lambda contexts: probe(tuple(contexts))


def run(line):
    readings.clear()
    err = io.StringIO()
    with open("out", "w+") as out, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = (
                main(shlex.split(line)) if type(line) is str else trial.main(trial.Trial(*line))
            )
        except Enough:
            status = 0
        except BaseException:
            status = 1
            traceback.print_exc()
        out.seek(0)
        return {"status": status, "out": out.read(), "err": err.getvalue(), "updates": readings}


if __name__ == "__main__":
    for name in OPERATOR_CALLS:
        setattr(mx.base._LIB, name, counted(getattr(mx.base._LIB, name)))
    mx.gluon.Trainer.update = metered(mx.gluon.Trainer.update, int(sys.argv[1]))
    if "STANDIN_VALUE" in os.environ:
        give_integers_sense()
    if log := os.environ.get("STANDIN_LOG"):
        probe_for_a_tree_once()
    for number, line in enumerate(json.load(sys.stdin)):
        if log:
            os.environ["STANDIN_LOG"] = f"{log}{number}"
            Path(os.environ["STANDIN_LOG"]).touch()
        print(json.dumps(run(line) | {"process": os.getpid()}), flush=True)
