"""Several shards or batches at once on one CPU context, each with some of its threads.

A shard is too small to keep all threads busy. MXNet gives each context one worker, so in training
a lane is another context, which shares the model's weights and has gradients of its own.
"""

import ctypes
import math

import mxnet as mx
from mxnet.gluon import Parameter

from gluon_mp.base import mxnet_private

Lanes = dict[mx.Context, dict[Parameter, Parameter]]  # Each parameter's twin on each lane.
_MOST = 4  # Each but the first costs a copy of the gradients.
_OPENMP = ctypes.CDLL("libgomp.so.1")


def make_lanes(net: mx.gluon.Block, context: mx.Context, shards: int) -> Lanes:
    """As many as divide both the threads and the `shards` that may be in memory together."""
    params = mxnet_private.named_parameters(net).values()
    count = lane_count(shards)
    share = own_threads() // count
    # None is cpu(0). Every wait for an array goes through its worker, behind all its work.
    lanes = [mx.cpu(context.device_id + 1 + at) for at in range(count) if count > 1]
    for lane in lanes:
        mxnet_private.in_worker_of(lane, lambda: use_threads(share))
    return {lane: {p: mxnet_private.twin_on(p, lane) for p in params} for lane in lanes}


def lane_count(shards: int = _MOST) -> int:
    return math.gcd(own_threads(), shards, _MOST)


def own_threads() -> int:
    """Those among which the kernels divide a call from this thread."""
    return _OPENMP.omp_get_max_threads()


def use_threads(count: int) -> None:
    _OPENMP.omp_set_num_threads(count)
