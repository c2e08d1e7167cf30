"""MXNet's CUDA build, which lies in a folder of its own and is used where there is a driver.

Both builds are a package named `mxnet`. Side by side, pip cannot put one over the other, and a
machine with no driver, where the CUDA build cannot even be imported, still has the CPU build.

gluon_mp.pth runs this file by its path, so it imports nothing of gluon_mp.
"""

import ctypes
import os
import sys
from pathlib import Path

FOLDER_VARIABLE = "GLUON_MP_CUDA"
BUILD, LIBRARIES = "build", "libraries"  # In the folder. PyTorch has a package `nvidia` too.
# Each comes after those that it needs. cuDNN finds its other parts beside itself.
_LOADING_ORDER = (
    "cudart nvToolsExt nvrtc-builtins nvrtc cublasLt cublas cufft curand cusparse cusolver nccl "
    "cudnn"
)
BULK_VARIABLE = "MXNET_EXEC_BULK_EXEC_MAX_NODE_TRAIN"
POOL_STEP_VARIABLE = "MXNET_GPU_MEM_POOL_ROUND_LINEAR_CUTOFF"
_TF32_VARIABLE = "NVIDIA_TF32_OVERRIDE"  # NVIDIA's libraries read it, and MXNet has no switch.
_NVRTC_FOR_ALL_CARDS = 11080  # Earlier ones refuse compute capability 8.9: L4, L40, RTX 4090.


def folder() -> Path | None:
    """None if the variable is empty, which asks for the CPU build."""
    chosen = os.environ.get(FOLDER_VARIABLE, os.path.join(sys.prefix, "gluon_mp_cuda"))
    return Path(chosen).absolute() if chosen else None


def is_installed() -> bool:
    found = folder()
    return found is not None and (found / BUILD).is_dir()


def driver() -> ctypes.CDLL | None:
    """Loading it does not start CUDA, so the visible GPUs can still be chosen."""
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def prefer() -> None:
    """Make the coming `import mxnet` load the CUDA build, if it is installed and can run."""
    found = folder()
    if found and is_installed() and str(found / BUILD) not in sys.path and driver():
        load_libraries(found)
        sys.path.insert(0, str(found / BUILD))


def load_libraries(found: Path) -> None:
    """They are on no library path, but the loader takes a library of that name that is loaded."""
    for name in _LOADING_ORDER.split():
        for path in (found / LIBRARIES).glob(f"nvidia/*/lib/lib{name}.so.*"):
            ctypes.CDLL(str(path))


def choose_defaults() -> None:
    """For a CUDA build that is loaded. MXNet reads these when it first needs them."""
    # The default pool reuses only equal sizes, and batches of text change shape all the time.
    os.environ.setdefault("MXNET_GPU_MEM_POOL_TYPE", "Round")
    os.environ.setdefault(_TF32_VARIABLE, "0")
    if not _fusion_works():
        os.environ.setdefault("MXNET_USE_FUSION", "0")


def prepare_for(dtype: str) -> None:
    """Call it before CUDA starts. MXNet itself asks for TF32 on every GPU that has it."""
    if not driver():
        return
    if dtype == "tf32":
        os.environ.pop(_TF32_VARIABLE, None)
    else:
        os.environ[_TF32_VARIABLE] = "0"
    if dtype == "float16":
        os.environ["MXNET_SAFE_ACCUMULATION"] = "1"  # Or LayerNorm and softmax add in float16.
        # The pool's usual steps of 16 MB would round much of the saving away. These are 4 MB.
        os.environ.setdefault(POOL_STEP_VARIABLE, "22")


def _fusion_works() -> bool:
    """NVRTC must know every GPU, and the driver must be new enough to read what NVRTC writes."""
    major, minor, supported = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    try:
        ctypes.CDLL("libnvrtc.so.11.2").nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(supported))
    except (OSError, AttributeError):  # A build for an older CUDA.
        return False
    return _NVRTC_FOR_ALL_CARDS <= major.value * 1000 + minor.value * 10 <= supported.value
