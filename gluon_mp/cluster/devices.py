"""From flags to contexts that are known to work."""

import ctypes
import importlib.metadata
import re

import mxnet as mx

from gluon_mp.base.errors import UserError
from gluon_mp.base.slices import even_slices
from gluon_mp.cluster.flags import DeviceFlags

_TRY_CPUS = "To run the same code without GPUs, use --cpu_contexts 4."


def gpu_ids(flags: DeviceFlags) -> list[int]:
    chosen = [name for name in ("gpus", "gpu", "cpu_contexts") if getattr(flags, name) is not None]
    if len(chosen) > 1:
        raise UserError(f"Give only one of --{' and --'.join(chosen)}.")
    if flags.cpu_contexts is not None and flags.cpu_contexts < 1:
        raise UserError("--cpu_contexts must be at least 1.")
    if flags.gpus is None and flags.gpu is None:
        return []
    text = str(flags.gpu) if flags.gpus is None else flags.gpus
    ids = [int(n) for n in text.split(",")] if re.fullmatch(r" *\d+( *, *\d+)* *", text) else []
    if not ids or len(set(ids)) < len(ids):
        raise UserError(f"--gpus takes different GPU numbers, as in 0,1,2,3, not {text!r}.")
    _check_gpus(ids)
    return ids


def choose_contexts(flags: DeviceFlags, index: int = 0, sharers: int = 1) -> list[mx.Context]:
    """The devices of worker `index` of the `sharers` that divide those in the flags."""
    ids = gpu_ids(flags)
    if not ids:
        everyones = [mx.cpu(i) for i in range(max(flags.cpu_contexts or 1, sharers))]
        return everyones[even_slices(len(everyones), sharers)[index]]
    if len(ids) < sharers:
        raise UserError(f"{sharers} processes cannot share {len(ids)} GPUs. Each needs its own.")
    contexts = [mx.gpu(i) for i in ids[even_slices(len(ids), sharers)[index]]]
    for context in contexts:
        _try_kernel(context)
    return contexts


def mxnet_builds() -> list[str]:
    """The installed distributions of MXNet. They all write to one folder, so the last one wins."""
    names = {(found.name or "").lower() for found in importlib.metadata.distributions()}
    return sorted(name for name in names if re.fullmatch(r"mxnet([-_]cu\d+.*)?", name))


def has_cuda() -> bool:
    return bool(mx.runtime.Features().is_enabled("CUDA"))


def reuse_freed_memory() -> None:
    """Keep freed CPU arrays in glibc's heap. Call it before MXNet starts its threads.

    MXNet has no pool for them, so each large array would be mapped and faulted in anew.
    """
    trim_threshold, mmap_max, arena_max = -1, -4, -8
    for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
        ctypes.CDLL(None).mallopt(option, value)


def _check_gpus(ids: list[int]) -> None:
    if not has_cuda():
        if overwritten := [name for name in mxnet_builds() if name != "mxnet"]:
            raise UserError(
                f"The CPU build of MXNet has overwritten {overwritten[0]}. Run: pip uninstall -y "
                f"mxnet && pip install --force-reinstall --no-deps {overwritten[0]}. {_TRY_CPUS}"
            )
        raise UserError(
            "--gpus needs a CUDA build of MXNet, and this is the CPU build. Run: pip uninstall -y "
            f"mxnet && pip install mxnet-cu117==1.9.1 (see docs/install.md). {_TRY_CPUS}"
        )
    try:
        count = mx.context.num_gpus()
    except mx.MXNetError as error:
        raise UserError(f"CUDA did not start: {error}. Check the driver. {_TRY_CPUS}") from error
    if max(ids) >= count:
        raise UserError(
            f"There is no GPU {max(ids)}: CUDA sees {count}, numbered from 0. Check nvidia-smi "
            f"and CUDA_VISIBLE_DEVICES. {_TRY_CPUS}"
        )


def _try_kernel(context: mx.Context) -> None:
    try:
        (mx.nd.ones(1, context) + 1).wait_to_read()
    except mx.MXNetError as error:
        cause = str(error).strip().splitlines()[-1]
        raise UserError(
            f"MXNet cannot run on {context}: {cause}. Its CUDA builds have code for compute "
            f"capabilities 5.0 to 8.6, so not for an H100. {_TRY_CPUS}"
        ) from error
