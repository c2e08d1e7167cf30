"""Starting the toy job, and checking it against one context."""

import json
import socket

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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
