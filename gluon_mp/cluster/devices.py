"""From flags to contexts that are known to work."""

import ctypes
import os
import re

import mxnet as mx

from gluon_mp.base import cuda_build
from gluon_mp.base.environment import has_cuda
from gluon_mp.base.errors import UserError
from gluon_mp.base.slices import even_slices
from gluon_mp.cluster import visible_gpus
from gluon_mp.cluster.flags import DeviceFlags

_TRY_CPUS = "To run the same code without GPUs, use --cpu_contexts 4."


def gpu_ids(flags: DeviceFlags) -> list[int]:
    if flags.gpus is not None and flags.cpu_contexts is not None:
        raise UserError("Give only one of --gpus and --cpu_contexts.")
    if flags.cpu_contexts is not None and flags.cpu_contexts < 1:
        raise UserError("--cpu_contexts must be at least 1.")
    if (text := flags.gpus) is None:
        return []
    ids = [int(n) for n in text.split(",")] if re.fullmatch(r" *\d+( *, *\d+)* *", text) else []
    if not ids or len(set(ids)) < len(ids):
        raise UserError(f"--gpus takes different GPU numbers, as in 0,1,2,3, not {text!r}.")
    _check_build()
    visible_gpus.number_as_nvidia_smi_does()
    return ids


def own_gpus(ids: list[int], index: int, sharers: int) -> list[int]:
    """Those of worker `index` of the `sharers` that divide them."""
    if len(ids) < sharers:
        raise UserError(f"{sharers} processes cannot share {len(ids)} GPUs. Each needs its own.")
    return ids[even_slices(len(ids), sharers)[index]]


def choose_contexts(flags: DeviceFlags, index: int = 0, sharers: int = 1) -> list[mx.Context]:
    """The devices of worker `index` of the `sharers` that divide those in the flags."""
    ids = gpu_ids(flags)
    if not ids:
        if has_cuda():
            visible_gpus.show_only([])
        everyones = [mx.cpu(i) for i in range(max(flags.cpu_contexts or 1, sharers))]
        return everyones[even_slices(len(everyones), sharers)[index]]
    ids = own_gpus(ids, index, sharers)
    visible_gpus.show_only(ids)
    # While it fuses the body of GNMT's loop, MXNet at times reads a freed node and crashes.
    os.environ.setdefault("MXNET_USE_FUSION", "0")
    _check_gpus(ids)
    contexts = [mx.gpu(i) for i in range(len(ids))]
    for context in contexts:
        _try_kernel(context)
    return contexts


def name_of(context: mx.Context) -> str:
    """A GPU has the number by which nvidia-smi knows it."""
    if context.device_type != "gpu" or visible_gpus.VISIBLE_VARIABLE not in os.environ:
        return str(context)
    return f"gpu({os.environ[visible_gpus.VISIBLE_VARIABLE].split(',')[context.device_id]})"


def reuse_freed_memory() -> None:
    """Keep freed CPU arrays in glibc's heap. Call it before MXNet starts its threads.

    MXNet has no pool for them, so each large array would be mapped and faulted in anew.
    """
    trim_threshold, mmap_max, arena_max = -1, -4, -8
    for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
        ctypes.CDLL(None).mallopt(option, value)


def _check_build() -> None:
    if has_cuda():
        return
    if not cuda_build.is_installed():
        cause = "--gpus needs a CUDA build of MXNet. Install it with: gluon-mp install_cuda."
    elif not cuda_build.driver():
        cause = (
            "This machine has no NVIDIA driver (libcuda.so.1). Run --gpus where nvidia-smi works."
        )
    else:
        cause = "MXNet was imported before gluon_mp, so it is the CPU build."
    raise UserError(f"{cause} {_TRY_CPUS}")


def _check_gpus(ids: list[int]) -> None:
    try:
        count = mx.context.num_gpus()
    except mx.MXNetError as error:
        raise UserError(
            f"CUDA did not start: {_cause(error)}. Check the driver with nvidia-smi. {_TRY_CPUS}"
        ) from error
    if count < len(ids):  # CUDA reads the list of visible GPUs up to the first that it lacks.
        raise UserError(
            f"There is no GPU {ids[count]}. They are numbered from 0; check nvidia-smi and "
            f"{visible_gpus.VISIBLE_VARIABLE}. {_TRY_CPUS}"
        )


def _try_kernel(context: mx.Context) -> None:
    try:
        (mx.nd.ones(1, context) + 1).wait_to_read()
    except mx.MXNetError as error:
        advice = (
            "Its CUDA builds have code for compute capabilities 5.0 to 8.9, so not for an H100."
        )
        if re.search("memory|busy|ALLOC_FAILED", str(error)):
            advice = "Another program may hold that GPU; see nvidia-smi."
        raise UserError(
            f"MXNet cannot run on {name_of(context)}: {_cause(error)}. {advice} {_TRY_CPUS}"
        ) from error


def _cause(error: mx.MXNetError) -> str:
    return str(error).strip().splitlines()[-1]
