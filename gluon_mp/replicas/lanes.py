"""Several shards or batches at once on one CPU context, each with some of its threads.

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
    params = mxnet_private.named_parameters(net).values()
    # None is cpu(0). Every wait for an array goes through its worker, behind all its work.
    lanes = _contexts(context.device_id + 1, math.gcd(shards, _MOST))
    return {lane: {p: mxnet_private.twin_on(p, lane) for p in params} for lane in lanes}


def lanes_for_inference(context: mx.Context) -> list[mx.Context]:
    """Others than training's, whose shares of the threads must stay. See `shared_weight`."""
    return _contexts(context.device_id + 1 + _MOST, _MOST)


def shared_weight(param: Parameter, context: mx.Context) -> mx.nd.NDArray:
    """The parameter's array on one of its contexts, or the same memory on a lane."""
    is_lane = context.device_type == "cpu" and context not in param.list_ctx()
    return mxnet_private.alias_on(param.list_data()[0], context) if is_lane else param.data(context)


def _contexts(first: int, most: int) -> list[mx.Context]:
    """Each has an equal share of the threads. One would be no lane."""
    openmp = ctypes.CDLL("libgomp.so.1")
    threads = openmp.omp_get_max_threads()
    count = math.gcd(threads, most)
    lanes = [mx.cpu(first + at) for at in range(count) if count > 1]
    for lane in lanes:
        mxnet_private.in_worker_of(lane, lambda: openmp.omp_set_num_threads(threads // count))
    return lanes
