"""The `install_cuda` command: MXNet's CUDA build and NVIDIA's libraries, beside the CPU build."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gluon_mp.base import cuda_build
from gluon_mp.base.console import log, print_result
from gluon_mp.base.errors import RunStopped, UserError
from gluon_mp.base.launched import own_python
from gluon_mp.config.given import parse

MXNET = "mxnet-cu117==1.9.1"
NVRTC = "nvidia-cuda-nvrtc-cu11==11.8.89"  # The first that knows the L4, L40 and RTX 4090.
WHEELS = {
    cuda_build.LIBRARIES: [
        NVRTC,
        "nvidia-cublas-cu11==11.11.3.6",
        "nvidia-cuda-runtime-cu11==11.8.89",
        "nvidia-cudnn-cu11==8.5.0.96",  # MXNet warns of any but the one that it was built with.
        "nvidia-cufft-cu11==10.9.0.58",
        "nvidia-curand-cu11==10.3.0.86",
        "nvidia-cusolver-cu11==11.4.1.48",
        "nvidia-cusparse-cu11==11.7.5.86",
        "nvidia-nccl-cu11==2.21.5",
        "nvidia-nvtx-cu11==11.8.86",
    ],
    cuda_build.BUILD: [MXNET],  # Last: once it is there, the install counts as whole.
}
_NEEDED_GB = 7  # For the wheels and what they hold.


@dataclass(frozen=True)
class Flags:
    """Install MXNet's CUDA build and its libraries from PyPI. A GPU then needs only its driver."""


def main(argv: Sequence[str]) -> None:
    parse("install_cuda", argv, Flags)
    folder = cuda_build.folder()
    if folder is None:
        raise UserError(f"{cuda_build.FOLDER_VARIABLE} is empty. Unset it, or name a folder.")
    if not cuda_build.is_installed():
        _install(folder)
    print_result(f"The CUDA build is in {folder}.")
    if not cuda_build.driver():
        log.info("This machine has no NVIDIA driver, so it keeps to the CPU build.")
    log.info("On a machine with GPUs, check them with: gluon-mp doctor --gpus 0,1,2,3")


def _install(folder: Path) -> None:
    if not importlib.util.find_spec("pip"):
        raise UserError(f"This environment has no pip. Run: {sys.executable} -m ensurepip")
    elsewhere = f"Set {cuda_build.FOLDER_VARIABLE} to another folder, now and when you train."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        staging = tempfile.TemporaryDirectory(prefix="unfinished", dir=folder)
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}. {elsewhere}") from error
    with staging:
        if (folder / cuda_build.LIBRARIES).exists():
            raise UserError(f"{folder} holds something else, or half an install. Empty it.")
        if (free := shutil.disk_usage(folder).free / 1e9) < _NEEDED_GB:
            raise UserError(f"{folder} has {free:.1f} GB free and needs {_NEEDED_GB}. {elsewhere}")
        log.info(f"Downloading 2.2 GB into {folder}.")
        for part, wheels in WHEELS.items():
            pip_install(wheels, Path(staging.name, part))
        for part in WHEELS:
            Path(staging.name, part).rename(folder / part)


def pip_install(wheels: Sequence[str], target: Path) -> None:
    command = [*own_python("pip"), "install", "--no-deps", "--only-binary", ":all:"]
    done = subprocess.run(
        [*command, "--disable-pip-version-check", "--target", str(target), *wheels],
        stdout=sys.stderr,
        env=os.environ | {"TMPDIR": str(target.parent)},  # A cluster's /tmp is often small.
    )
    if done.returncode:
        raise RunStopped("pip failed, as it says above, and nothing was installed.")
