"""The commands with --dtype float16, on CPUs, which have no float16 matrix product.

The graphs are a GPU's, and hold the same arrays in float16. The operators that add in float32 there
get float32 here, between two casts.
"""

import os
import sys

from gluon_mp import cli
from gluon_mp.cluster import job
from gluon_mp.ops.choice import choose_kernels

import mxnet as mx  # isort: skip  After gluon_mp, which prepares its import.

INTERLEAVED = ["selfatt_qk", "selfatt_valatt", "encdec_qk", "encdec_valatt"]
ADDING = [(mx.sym, name) for name in ("FullyConnected", "LayerNorm", "RNN")]
ADDING += [(mx.sym.contrib, f"interleaved_matmul_{name}") for name in INTERLEAVED]


def with_float32_sums(operator):
    def run(*inputs, **settings):
        given = [mx.sym.cast(x, "float32") for x in inputs]
        return mx.sym.Group([mx.sym.cast(y, "float16") for y in operator(*given, **settings)])

    return run


def emulate(setattr=setattr, setenv=os.environ.__setitem__):
    setenv("MXNET_SAFE_ACCUMULATION", "1")
    for module, name in ADDING:
        setattr(module, name, with_float32_sums(getattr(module, name)))
    setattr(job, "choose_kernels", lambda name, _, dtype: choose_kernels(name, mx.gpu(), dtype))


if __name__ == "__main__":
    emulate()
    sys.exit(cli.main())
