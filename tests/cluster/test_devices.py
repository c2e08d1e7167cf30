import os
import subprocess
import sys

import pytest

from gluon_mp.base import local_ranks
from gluon_mp.base.errors import UserError
from gluon_mp.cluster import devices, link, topology, tree_probe, visible_gpus
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.cluster.topology import Topology, find_topology

from support.jobs import free_port
from support.models import cpus


@pytest.mark.parametrize(
    ("child", "cause"),
    [
        ("raise SystemExit('No valid tree')", "No valid tree"),
        ("import time; time.sleep(600)", None),
    ],
)
def test_a_failed_probe_leads_to_the_device_store(run, monkeypatch, child, cause):
    monkeypatch.setattr(tree_probe, "_command", lambda _: [sys.executable, "-c", child])
    monkeypatch.setattr(tree_probe.tree_or_device, "__defaults__", (60 if cause else 0.2,))
    said = run.train("gnmt", "--kvstore tree --cpu_contexts 2").err
    assert f"({cause or 'it found no tree in 0.2 s'}). Using device." in said


def test_processes_divide_the_devices():
    flags = DeviceFlags(cpu_contexts=5)
    assert [devices.choose_contexts(flags, at, 2) for at in (0, 1)] == [cpus(3, 0), cpus(2, 3)]


def test_gpus_on_the_cpu_build_get_the_cure(run, monkeypatch):
    monkeypatch.setattr(devices, "has_cuda", lambda: False)
    monkeypatch.setenv("GLUON_MP_CUDA", "nothing")
    assert "gluon-mp install_cuda" in run("doctor --gpus 0", status=2).err


def test_gpus_count_along_the_visible_ones(monkeypatch):
    monkeypatch.setattr(visible_gpus, "GIVEN", "5, GPU-8f,2")
    assert visible_gpus.entries([2, 1]) == ["2", "GPU-8f"]
    with pytest.raises(UserError, match="no GPU 3: .* CUDA_VISIBLE_DEVICES"):
        visible_gpus.entries([0, 3])


@pytest.mark.parametrize(
    ("named", "processes", "expected", "crowded"),
    [
        (["ab", "cd"], [1, 1], [(0, 1), (0, 1)], False),  # srun --gpus-per-task=2
        (["abcd", "abcd"], [1, 2], [(0, 3), (1, 3)], False),
        (["ab", "cd", "ab"], [1, 2, 1], [(0, 2), (0, 2), (1, 2)], False),
        (["a", "a"], [1, 1], [(0, 1), (0, 1)], True),
        (["ab", "bc"], [1, 1], [(0, 1), (0, 1)], True),
    ],
)
def test_nodes_divide_only_the_gpus_that_they_share(named, processes, expected, crowded):
    places = [
        Topology(count, node=node, neighbours=len(named), neighbour=node, gpus=tuple(letters))
        for node, (letters, count) in enumerate(zip(named, processes))
    ]
    assert topology.arrange(places) == expected
    assert ("Nodes 0 and 1 share" in (topology.crowding(places, expected) or "")) == crowded


@pytest.mark.parametrize(("listed", "order"), [(None, "PCI_BUS_ID"), ("1,0", None)])
def test_gpus_are_numbered_as_by_nvidia_smi_unless_a_list_is_given(monkeypatch, listed, order):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(visible_gpus, "GIVEN", listed)
    monkeypatch.setattr(devices, "has_cuda", lambda: True)
    devices.gpu_ids(DeviceFlags(gpus="1"))
    assert os.environ.get("CUDA_DEVICE_ORDER") == order


@pytest.mark.parametrize(
    ("ranks", "bound_to", "threads"), [(2, 32, 16), (4, 16, 8), (2, 16, 16), (8, 1, 1), (64, 32, 1)]
)
def test_mpichs_ranks_divide_the_cores_that_they_share(monkeypatch, ranks, bound_to, threads):
    monkeypatch.setenv("MPI_LOCALRANKID", "1")
    monkeypatch.setenv("MPI_LOCALNRANKS", str(ranks))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(32 if pid else bound_to)))
    assert (local_ranks.local_rank(), local_ranks.own_threads(bound_to)) == ((1, ranks), threads)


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


def test_a_command_typed_in_an_interactive_step_waits_for_nobody():
    def nodes(task):
        step = {"STEP_TASKS_PER_NODE": 2, "STEP_NODELIST": "gpu3", "NODEID": 0, "PROCID": 0}
        return find_topology(DeviceFlags(), slurm(**step, PTY_PORT=4, TASK_PID=task)).nodes

    screen, terminal = os.openpty()
    with (
        open(screen), open(terminal),
        subprocess.Popen(["sleep", "60"], stdin=terminal) as shell,
        subprocess.Popen(["sleep", "60"], stdin=subprocess.DEVNULL) as script_under_inner_srun,
    ):  # fmt: skip
        found = nodes(shell.pid), nodes(script_under_inner_srun.pid), nodes(os.getpid())
        shell.kill()
        script_under_inner_srun.kill()
    assert found == (1, 2, 2)


@pytest.mark.parametrize(
    ("rank", "waiting", "named"),
    [(0, "node 1, 2 of 3", "Node 1, 2 did not arrive"), (1, "node 0 at", "Node 0 did not answer")],
)
def test_a_wait_says_for_whom_and_ends(run, monkeypatch, rank, waiting, named):
    monkeypatch.setattr(link, "_FIRST_NOTICE_SECONDS", 0)
    place = f"--nodes 3 --node_rank {rank} --coordinator 127.0.0.1:{free_port()} --timeout 0.2"
    said = run(f"doctor {place}", status=1).err
    assert said.count(f"Waiting for {waiting}") == 1 and named in said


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
