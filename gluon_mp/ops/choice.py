"""Which form of the operators a run uses."""

import mxnet as mx

from gluon_mp.ops.kernels import PLAIN, Kernels


def choose_kernels(asked: str, context: mx.Context) -> Kernels:
    """`asked` is auto, native or plain."""
    return PLAIN
