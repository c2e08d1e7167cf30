"""Which form of the operators a run uses."""

import functools
from typing import Literal

import mxnet as mx

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.ops.kernels import HALF, PLAIN, Kernels
from gluon_mp.ops.native import library
from gluon_mp.ops.native.operators import BFLOAT16, NATIVE

DType = Literal["float32", "float16", "tf32", "bfloat16"]
_CURE = "To get them, install g++ and then gluon_mp again"


def choose_kernels(name: str, context: mx.Context, dtype: DType = "float32") -> Kernels:
    """The operators for this device and type. `name` is auto, native or plain."""
    return _for_gpus(name, dtype) if context.device_type == "gpu" else _for_cpus(name, dtype)


def _for_gpus(name: str, dtype: DType) -> Kernels:
    if name == "native":
        raise UserError("--kernels native is for CPUs. On GPUs, leave the flag out.")
    if dtype == "bfloat16":
        raise UserError("MXNet has no bfloat16 on GPUs. Use --dtype float16 or tf32.")
    return HALF if dtype == "float16" else PLAIN


def _for_cpus(name: str, dtype: DType) -> Kernels:
    if dtype in ("float16", "tf32"):
        raise UserError(f"--dtype {dtype} needs --gpus: MXNet has no such matrix product on CPUs.")
    if dtype == "bfloat16":
        return _in_bfloat16(name)
    if name == "plain":
        return PLAIN
    if (reason := library.load()) is None:
        return NATIVE
    if name == "native":
        raise UserError(f"--kernels native cannot be used: {reason}. {_CURE}, or use plain.")
    _warn_once(reason)
    return PLAIN


def _in_bfloat16(name: str) -> Kernels:
    if name == "plain":
        raise UserError("--dtype bfloat16 needs the native kernels. Drop --kernels plain.")
    if reason := library.load():
        raise UserError(f"--dtype bfloat16 needs the native kernels, and {reason}. {_CURE}.")
    if not library.has_bfloat16():
        raise UserError(
            "--dtype bfloat16 needs a CPU with the AVX512-BF16 instructions, such as AMD's Zen 4 "
            "or Intel's Sapphire Rapids, and kernels built by g++ 10 or later. Use --dtype float32."
        )
    return BFLOAT16


@functools.cache
def _warn_once(reason: str) -> None:
    log.warning(f"The run is slower without the native kernels: {reason}. {_CURE}.")
