"""Builds the stand-in. The wheels (1 GB) are kept between runs, in CACHE."""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from filelock import FileLock

from gluon_mp.base import cuda_build
from gluon_mp.commands.install_cuda import MXNET, NVRTC, pip_install

SOURCE = Path(__file__).with_name("cuda.c")
CACHE = Path(os.environ.get("GLUON_MP_STANDIN", Path.home() / ".cache/gluon_mp_standin"))
# Without a pool, the peak less what is held between updates is the activations' memory.
UNPOOLED = {"MXNET_GPU_MEM_POOL_TYPE": "Unpooled"}
# All that MXNet links to but NVRTC, which is real.
REPLACED = [
    "libcuda.so.1",
    "libcudart.so.11.0",
    "libcublas.so.11",
    "libcudnn.so.8",
    "libcufft.so.10",
    "libcurand.so.10",
    "libcusolver.so.11",
    "libcusparse.so.11",
    "libnccl.so.2",
    "libnvToolsExt.so.1",
]


def variables(nvrtc=NVRTC):
    """With these, a process finds a driver and an install, as `install_cuda` lays it out."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "lock"):
        build = _made(MXNET, lambda target: pip_install([MXNET], target))

        def lay_out(target):
            target.mkdir()
            pip_install([nvrtc], target / cuda_build.LIBRARIES)
            (target / cuda_build.BUILD).symlink_to(build)

        install = _made(nvrtc, lay_out)
        version = hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:12]
        driver = _made(f"driver-{version}", lambda target: _compile(build, target))
    return {cuda_build.FOLDER_VARIABLE: str(install), "LD_LIBRARY_PATH": str(driver)}


def meter(lines, environment, folder, updates=0):
    """What meter.py finds for each command line."""
    done = subprocess.run(
        [sys.executable, SOURCE.with_name("meter.py"), str(updates)],
        input=json.dumps(lines), env=environment, cwd=folder, capture_output=True, text=True,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def cost(line, environment, folder, warm_up=2, updates=4):
    """The first card's peak, and the means of what else an update costs. See meter.py."""
    # With no value, Adam's operator would read its factor as 0 and launch nothing.
    environment = environment | {"STANDIN_VALUE": "1", "STANDIN_GB": "80"}
    (found,) = meter([line], environment, folder, warm_up + updates)
    assert not found["status"], found["err"]
    first, last = found["updates"][warm_up - 1], found["updates"][-1]
    spent = [seconds - first["seconds"].get(name, 0) for name, seconds in last["seconds"].items()]
    totals = {name: last[name] - first[name] for name in ("launches", "syncs", "calls")}
    totals |= {"busiest": max(spent), "threads": sum(spent)}
    memory = {name: last[name] for name in ("peak", "held")}
    return {name: total / updates for name, total in totals.items()} | memory


def read_log(path, start=0, end=None):
    """For each kind of event in cuda.c, a tuple per event: the process, then its numbers."""
    events = defaultdict(list)
    for line in Path(path).read_text()[start:end].splitlines() if Path(path).exists() else []:
        process, kind, *numbers = line.split()
        events[kind].append((int(process), *map(int, numbers)))
    return events


def _made(name, make):
    if not (CACHE / name).exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as staging:
            make(Path(staging, "made"))
            Path(staging, "made").rename(CACHE / name)
    return CACHE / name


def _compile(build, target):
    """One library, under every name. The functions that cuda.c leaves out return success."""
    target.mkdir()
    wanted = subprocess.check_output(["nm", "-Du", build / "mxnet/libmxnet.so"], text=True)
    names = re.findall(r" U ((?:__cuda|cu|nccl|nvtx)\w+)", wanted)
    rest = [f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in names]
    (target / "rest.c").write_text("".join(rest))
    (target / "versions").write_text("".join(f"{name} {{}};\n" for name in REPLACED))
    command = ["cc", "-O2", "-shared", "-fPIC", "-Wl,--version-script=versions", "-pthread"]
    subprocess.run([*command, SOURCE, "rest.c", "-o", "standin.so"], cwd=target, check=True)
    for name in REPLACED:
        (target / name).symlink_to("standin.so")
