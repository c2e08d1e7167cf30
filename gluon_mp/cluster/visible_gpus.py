"""GPUs as the machine knows them, before CUDA starts in this process.

MXNet's kvstores pin their host memory through the first visible GPU, whichever GPUs they serve.
So a process sees only its own GPUs, and its contexts are always gpu(0) and up.
"""

import ctypes
import os
import socket
from collections.abc import Sequence

from gluon_mp.base import cuda_build
from gluon_mp.base.errors import UserError

VISIBLE_VARIABLE = "CUDA_VISIBLE_DEVICES"
# As the command was started. The numbers of --gpus count along this list.
GIVEN = os.environ.get(VISIBLE_VARIABLE)


def number_as_nvidia_smi_does() -> None:
    """CUDA puts the fastest GPU first. A list that was given keeps the order it was made for."""
    if GIVEN is None:
        os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")


def entries(ids: Sequence[int]) -> list[str]:
    """What CUDA_VISIBLE_DEVICES calls these GPUs."""
    if GIVEN is None:
        return [str(number) for number in ids]
    given = [entry.strip() for entry in GIVEN.split(",") if entry.strip()]
    if missing := [number for number in ids if number >= len(given)]:
        raise UserError(
            f"There is no GPU {missing[0]}: --gpus counts from 0 along {VISIBLE_VARIABLE}, which "
            f"is {GIVEN!r}. Under Slurm, it holds the GPUs that the job or task asked for."
        )
    return [given[number] for number in ids]


def show_only(ids: Sequence[int]) -> None:
    os.environ[VISIBLE_VARIABLE] = ",".join(entries(ids))


def as_given() -> dict[str, str]:
    """The environment for a command that reads --gpus anew."""
    environment = {name: value for name, value in os.environ.items() if name != VISIBLE_VARIABLE}
    return environment if GIVEN is None else environment | {VISIBLE_VARIABLE: GIVEN}


def identities(ids: Sequence[int]) -> tuple[str, ...]:
    """Names that two processes have in common only for the same GPU. It opens none.

    Numbers would not do: Slurm's tasks can each have a GPU 0 of their own.
    """
    listed = entries(ids)
    driver = cuda_build.driver() if ids else None
    if driver is None or not hasattr(driver, "cuDeviceGetUuid_v2"):  # It came with CUDA 11.4.
        task = os.environ.get("SLURM_PROCID") if "SLURM_GPUS_PER_TASK" in os.environ else ""
        return tuple(f"{socket.gethostname()} {task} {entry}" for entry in listed)
    driver.cuInit(0)
    found = []
    for number in ids:
        device, uuid = ctypes.c_int(), ctypes.create_string_buffer(16)
        if driver.cuDeviceGet(ctypes.byref(device), number):
            raise UserError(f"There is no GPU {number}. Check nvidia-smi and {VISIBLE_VARIABLE}.")
        driver.cuDeviceGetUuid_v2(uuid, device)
        found.append(uuid.raw.hex())
    return tuple(found)
