import re
import sys

import mxnet as mx
import pytest

from gluon_mp import LossRescaler
from gluon_mp.base import mxnet_private
from gluon_mp.base.errors import UserError
from gluon_mp.cluster import devices, tree_probe
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.cluster.topology import find_topology

from support.models import cpus


def test_the_doctor_passes_good_devices(run, off_cpu_0):
    out = run("doctor --cpu_contexts 3").out
    assert "mxnet 1.9.1" in out and re.search(r"Reduction: 34 MB in \d+ ms", out)
    assert re.findall(r"\n(\w+) +(GNMT|BERT)", out) == [("ok", "GNMT")] * 2 + [("ok", "BERT")] * 2


def test_the_doctor_finds_a_stale_gradient(run, monkeypatch):
    complete = LossRescaler._complete

    def keeping_stale_gradients(self, param):
        for weight in param.list_data():
            mxnet_private.set_fresh(weight, True)
        return complete(self, param)

    monkeypatch.setattr(LossRescaler, "_complete", keeping_stale_gradients)
    out = run("doctor --cpu_contexts 3", status=1).out
    assert "FAILED GNMT on 3 devices" in out and "FAILED BERT on 3 devices" in out


@pytest.mark.parametrize(
    ("child", "cause"),
    [
        ("raise SystemExit('No valid tree')", "No valid tree"),
        ("import time; time.sleep(600)", None),
    ],
)
def test_tree_reduction_falls_back(run, monkeypatch, child, cause):
    monkeypatch.setattr(tree_probe, "_command", lambda _: [sys.executable, "-c", child])
    monkeypatch.setattr(tree_probe.tree_or_device, "__defaults__", (60 if cause else 0.2,))
    said = run.train("gnmt", "--kvstore tree --cpu_contexts 2").err
    assert f"({cause or 'it found no tree in 0.2 s'}). Using device." in said


def test_the_real_probe_accepts_a_store_that_sums_rightly():
    assert tree_probe.tree_or_device(cpus(2)) == "tree"


def test_processes_divide_the_devices():
    flags = DeviceFlags(cpu_contexts=5)
    assert [devices.choose_contexts(flags, at, 2) for at in (0, 1)] == [cpus(3, 0), cpus(2, 3)]


def test_an_overwritten_cuda_build_gets_its_cure(monkeypatch):
    monkeypatch.setattr(devices, "has_cuda", lambda: False)
    monkeypatch.setattr(devices, "mxnet_builds", lambda: ["mxnet", "mxnet-cu112"])
    with pytest.raises(UserError, match="--force-reinstall --no-deps mxnet-cu112"):
        devices.choose_contexts(DeviceFlags(gpus="0"))


def test_a_missing_gpu_is_named(monkeypatch):
    monkeypatch.setattr(devices, "has_cuda", lambda: True)
    monkeypatch.setattr(mx.context, "num_gpus", lambda: 2)
    with pytest.raises(UserError, match="no GPU 3: CUDA sees 2"):
        devices.choose_contexts(DeviceFlags(gpus="0,1,2,3"))


def slurm(**values):
    usual = {"JOB_ID": 7, "STEP_ID": 0, "STEP_NUM_TASKS": 2, "LOCALID": 0}
    return {f"SLURM_{name}": str(value) for name, value in (usual | values).items()}


def test_slurm_gives_the_place():
    several = slurm(
        STEP_TASKS_PER_NODE="2(x3),1", STEP_NODELIST="gpu[08-10,12]", NODEID=3, PROCID=6
    )
    place = find_topology(DeviceFlags(), several)
    assert (place.nodes, place.node, place.host, place.neighbours) == (7, 6, "gpu08", 1)
    one = slurm(STEP_TASKS_PER_NODE="2", STEP_NODELIST="gpu3", NODEID=0, PROCID=1, LOCALID=1)
    place = find_topology(DeviceFlags(), one)
    assert (place.nodes, place.host, place.neighbour, place.neighbours) == (2, "127.0.0.1", 1, 2)


def test_a_batch_script_without_srun_waits_for_nobody():
    assert find_topology(DeviceFlags(), {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4"}).nodes == 1


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--nodes 2", "--node_rank and --coordinator"),
        ("--nodes 2 --node_rank 2 --coordinator localhost", "--node_rank 2"),
        ("--kvstore horovod", "horovodrun"),
        ("--kvstore nccl", "only on GPUs"),
        ("--processes 0", "positive"),
    ],
)
def test_impossible_jobs_are_named(run, flags, named):
    assert named in run(f"doctor {flags}", status=2).err
