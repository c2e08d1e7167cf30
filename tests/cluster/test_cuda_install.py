"""Installing MXNet's CUDA build, choosing it, and the cards that a command then opens."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gluon_mp.commands import install_cuda

from standin import machine
from support.commands import ROOT, finish, start
from support.jobs import free_port

slow = pytest.mark.slow


@pytest.fixture
def offline_install(tmp_path, monkeypatch):
    """pip finds one empty wheel, which takes the place of all."""
    with zipfile.ZipFile(tmp_path / "part-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("part/__init__.py", "")
        wheel.writestr("part-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: part\nVersion: 1")
        wheel.writestr("part-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("part-1.dist-info/RECORD", "")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("GLUON_MP_CUDA", "cuda")
    monkeypatch.setattr(install_cuda, "_NEEDED_GB", 0)
    monkeypatch.setattr(install_cuda, "WHEELS", {"libraries": ["part"], "build": ["part"]})


@slow
def test_a_failed_install_leaves_nothing_and_a_second_one_does_nothing(run, offline_install):
    install_cuda.WHEELS["build"] = ["part==2"]
    assert "nothing was installed" in run("install_cuda", status=1).err
    assert os.listdir("cuda") == []
    install_cuda.WHEELS["build"] = ["part==1"]
    assert str(Path("cuda").absolute()) in run("install_cuda").out
    assert sorted(map(str, Path("cuda").glob("*/part"))) == [
        "cuda/build/part",
        "cuda/libraries/part",
    ]
    assert "Downloading" not in run("install_cuda").err


def test_an_install_that_cannot_work_says_why(run, offline_install, monkeypatch):
    monkeypatch.setattr(install_cuda, "_NEEDED_GB", 1e9)
    assert "GB free and needs" in run("install_cuda", status=2).err
    monkeypatch.setenv("GLUON_MP_CUDA", "part-1-py3-none-any.whl/cuda")
    assert "Set GLUON_MP_CUDA to another folder" in run("install_cuda", status=2).err


def python(program, environment):
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@slow
def test_a_login_node_with_no_driver_runs_the_cpu_build(run, standin):
    run.train("bert")
    Path("rows.txt").write_text("good film\n")
    lines = ["predict --model run --input rows.txt", "export_bert --model run --output exported"]
    login = {name: value for name, value in standin.items() if name != "LD_LIBRARY_PATH"}
    predicted, exported, refused = machine.meter([*lines, "doctor --gpus 0"], login, ".")
    assert predicted["out"] == run(lines[0]).out and exported["status"] == 0
    assert refused["status"] == 2 and "has no NVIDIA driver" in refused["err"]


@slow
def test_importing_mxnet_first_gets_the_cuda_build_too(standin, tmp_path):
    shutil.copy(ROOT / "gluon_mp/gluon_mp.pth", tmp_path)
    (tmp_path / "gluon_mp").symlink_to(ROOT / "gluon_mp")
    program = f"import site; site.addsitedir({str(tmp_path)!r}); import mxnet as mx"
    assert python(f"{program}; print(mx.context.num_gpus())", standin) == "4"


HYBRIDIZED = """
import gluon_mp, mxnet as mx, os
class Net(mx.gluon.HybridBlock):
    def hybrid_forward(self, F, x):
        return F.tanh(x * x + 1) - x
net = Net()
net.hybridize()
net(mx.nd.ones(8, mx.gpu(0))).wait_to_read()
print(os.environ["MXNET_GPU_MEM_POOL_TYPE"])
"""


@slow
@pytest.mark.parametrize(
    ("nvrtc", "own", "fuses"),
    [
        (install_cuda.NVRTC, {"MXNET_GPU_MEM_POOL_TYPE": "Naive"}, True),
        (install_cuda.NVRTC, {"STANDIN_DRIVER": "11040"}, False),
        ("nvidia-cuda-nvrtc-cu11==11.7.99", {}, False),
    ],
)
def test_a_users_hybridized_model_runs_on_an_l4(standin, tmp_path, nvrtc, own, fuses):
    card = {"STANDIN_CAPABILITY": "89", "STANDIN_LOG": str(tmp_path / "log")}
    pool = python(HYBRIDIZED, standin | machine.variables(nvrtc) | card | own)
    assert pool == own.get("MXNET_GPU_MEM_POOL_TYPE", "Round")
    assert bool(machine.read_log(tmp_path / "log")["fused"]) == fuses


@slow
@pytest.mark.parametrize(
    ("flags", "own", "opened"),
    [
        ("--gpus 2,3", {}, [2, 3]),
        ("--gpus 1,2 --kvstore nccl", {"CUDA_VISIBLE_DEVICES": "0,3,1"}, [1, 3]),
        ("--cpu_contexts 2", {}, []),
    ],
)
def test_only_the_named_cards_are_opened(run, standin, flags, own, opened):
    line = run.line("gnmt", f"--max_updates 2 {flags}")
    (found,) = machine.meter([line], standin | own | {"STANDIN_LOG": "log"}, ".")
    assert found["status"] == 0, found["err"]
    assert sorted(card for _, card in machine.read_log("log0")["open"]) == opened
    assert all(f"gpu({card})" in found["err"] for card in opened)


@slow
def test_a_missing_card_is_named(standin):
    for flags in ("--gpus 1,7,2", "--gpus 1,7,2 --processes 3"):
        assert "no GPU 7" in finish(start(f"doctor {flags}", env=standin), status=2).err


SEES = "import os; print(os.environ['GLUON_MP_RANK'], os.environ['CUDA_VISIBLE_DEVICES'])"


@slow
@pytest.mark.parametrize(
    ("visible", "gpus", "seen", "warns"),
    [
        (["0,1", "2,3"], "0,1", ["0 0,1", "1 2,3"], False),  # srun --gpus-per-task=2
        (["0,1,2,3"] * 2, "0,1,2,3", ["0 0,1", "1 2,3"], False),
        (["0,1,2,3"] * 2, "0", ["0 0", "1 0"], True),
    ],
)
def test_slurms_tasks_divide_the_cards_that_they_share(standin, visible, gpus, seen, warns):
    step = {"JOB_ID": 7, "STEP_ID": 0, "STEP_NUM_TASKS": 2, "STEP_TASKS_PER_NODE": 2}
    step |= {"STEP_NODELIST": "here", "NODEID": 0}
    line = f"launch --gpus {gpus} --coordinator 127.0.0.1:{free_port()} -- {sys.executable} -c "
    tasks = []
    for task, cards in enumerate(visible):
        slurm = {
            f"SLURM_{k}": str(v) for k, v in (step | {"PROCID": task, "LOCALID": task}).items()
        }
        environment = standin | slurm | {"CUDA_VISIBLE_DEVICES": cards}
        tasks.append(start(line + json.dumps(SEES), env=environment))
    outcomes = [finish(task) for task in tasks]
    assert [outcome.out.strip() for outcome in outcomes] == seen
    assert ("Warning: Nodes 0 and 1 share one GPU" in outcomes[0].err) == warns
