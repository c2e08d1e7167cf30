"""Starting the toy job, and checking it against one context."""

import json
import os
import socket
from pathlib import Path

import mxnet as mx
import numpy as np

from support.commands import PROGRAMS, start
from support.models import assert_close, plain_loop, sgd, tagged, tagger, weights


def start_toy(line, **settings):
    return start(line, [PROGRAMS / "toy_job.py"], **settings)


def assert_one_contexts_updates(output, workers, contexts, sizes=(13, 1, 3, 8)):
    net, loss_fn = tagger(mx.cpu())
    expected = plain_loop(net, loss_fn, [tagged(rows, rows) for rows in sizes], sgd(), 0.5)
    everyones = json.loads(output[output.index("[{") :])
    assert [len(worker["replicas"]) for worker in everyones] == [contexts] * workers
    for worker in everyones:
        applied = [(loss, norm) for loss, _, norm, applied in worker["results"] if applied]
        np.testing.assert_allclose(applied, expected, rtol=1e-5)
        assert worker["replicas"] == [everyones[0]["replicas"][0]] * contexts
    assert_close(everyones[0]["replicas"][0], weights(net))


def listeners(*pids):
    """The addresses and ports at which these processes listen for TCP."""
    found = []
    for pid in pids:
        own = {os.path.realpath(link) for link in Path(f"/proc/{pid}/fd").iterdir()}
        for table in Path(f"/proc/{pid}/net").glob("tcp*"):
            for row in map(str.split, table.read_text().splitlines()):
                if row[3] == "0A" and f"/proc/{pid}/fd/socket:[{row[9]}]" in own:
                    address, port = row[1].split(":")
                    found.append((".".join(map(str, bytes.fromhex(address)[::-1])), int(port, 16)))
    return found


def shared_modes(*pids):
    """Of the memory that these processes share. Only root may look at what /dev/shm holds."""
    segments = map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines()[1:])
    modes = {int(row[2], 8) & 0o777 for row in segments if int(row[4]) in pids}
    if os.geteuid():
        return modes
    for pid in pids:
        for row in map(str.split, Path(f"/proc/{pid}/maps").read_text().splitlines()):
            if row[1] == "rw-s" and row[5].startswith("/dev/shm/"):
                modes.add(os.stat(f"/proc/{pid}/map_files/{row[0]}").st_mode & 0o777)
    return modes


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
