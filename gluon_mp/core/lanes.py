"""Several shards at once on one CPU context, each with some of its threads.

A shard is too small to keep all threads busy. MXNet gives each context one worker, so a lane is
another context, which shares the model's weights and has gradients of its own.
"""

import ctypes
import math

import mxnet as mx
from mxnet.gluon import Parameter

from gluon_mp.base import mxnet_private

Lanes = dict[mx.Context, dict[Parameter, Parameter]]  # Each parameter's twin on each lane.
_MOST = 4  # Each but the first costs a copy of the gradients.


def make_lanes(net: mx.gluon.Block, context: mx.Context, shards: int) -> Lanes:
    """As many as divide both the threads and the `shards` that may be in memory together."""
    openmp = ctypes.CDLL("libgomp.so.1")
    threads = openmp.omp_get_max_threads()
    count = math.gcd(threads, shards, _MOST)
    params, lanes = mxnet_private.named_parameters(net).values(), {}
    # None is cpu(0). Every wait for an array goes through its worker, behind all its work.
    for lane in [mx.cpu(context.device_id + 1 + at) for at in range(count) if count > 1]:
        mxnet_private.in_worker_of(lane, lambda: openmp.omp_set_num_threads(threads // count))
        lanes[lane] = {param: mxnet_private.twin_on(param, lane) for param in params}
    return lanes
