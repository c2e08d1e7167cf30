"""Which form of the operators a run uses."""

import functools

import mxnet as mx

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.ops.kernels import HALF, PLAIN, Kernels
from gluon_mp.ops.native import library
from gluon_mp.ops.native.operators import NATIVE

_CURE = "To get them, install g++ and then gluon_mp again"


def choose_kernels(asked: str, context: mx.Context) -> Kernels:
    """`asked` is auto, native or plain."""
    on_gpu = context.device_type == "gpu"
    if asked == "native" and on_gpu:
        raise UserError("--kernels native is for CPUs. On GPUs, leave the flag out.")
    if asked == "plain" or on_gpu:
        return PLAIN
    if (reason := library.load()) is None:
        return NATIVE
    if asked == "native":
        raise UserError(f"--kernels native cannot be used: {reason}. {_CURE}, or use plain.")
    _warn_once(reason)
    return PLAIN


def half_kernels(context: mx.Context) -> Kernels:
    if context.device_type != "gpu":
        raise UserError(
            "--dtype float16 needs --gpus: MXNet has no float16 matrix product on CPUs."
        )
    return HALF


@functools.cache
def _warn_once(reason: str) -> None:
    log.warning(f"The run is slower without the native kernels: {reason}. {_CURE}.")
