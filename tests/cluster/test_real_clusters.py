"""Opt-in, as root: pytest -m cluster. Everything stays on loopback or in namespaces made here."""

import contextlib
import os
import re
import secrets
import socket
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from support.commands import (
    EXACT,
    ROOT,
    TASKS,
    assert_same_run,
    descendants,
    events,
    finish,
    is_running,
    start,
    wait_until,
)
from support.jobs import assert_one_contexts_updates, free_port, start_toy

pytestmark = pytest.mark.cluster


def ip(line):
    subprocess.run(["ip", *line.split()], check=True)


@contextlib.contextmanager
def namespace():
    name = f"gmp{secrets.token_hex(3)}"
    ip(f"netns add {name}")
    try:
        ip(f"-n {name} link set lo up")
        yield name
    finally:
        ip(f"netns delete {name}")


@pytest.mark.parametrize("task", ["gnmt", "bert"])
def test_horovod(run, task):
    horovodrun = Path(sys.executable).with_name("horovodrun")
    with namespace() as name:  # Its rendezvous server listens on every interface.
        before = [
            "ip",
            "netns",
            "exec",
            name,
            horovodrun,
            "--gloo",
            "-np",
            "2",
            "-H",
            "localhost:2",
        ]
        flags = "--kvstore horovod --cpu_contexts 4"
        out, _ = finish(start_toy(f"updates {flags}", before=before))
        assert_one_contexts_updates(out.replace("[0]<stdout>:", ""), workers=2, contexts=2)
        finish(start(run.line(task, f"{EXACT} {flags}"), before=before))
        job = start_toy("forever --kvstore horovod", before=before)
        wait_until(Path("running1").exists, job)
        Path("raise").touch()
        assert "KeyError: 'planted'" in finish(job, status=1, seconds=30).err
    run.train(task, f"{EXACT} --save_dir one")
    assert_same_run("run", "one")


@pytest.fixture
def slurm(monkeypatch):
    """Debian's munge, slurmctld and slurmd, as a cluster of this one machine."""
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder, host = Path(name), socket.gethostname().split(".")[0]
        inside = ["ip", "netns", "exec", stack.enter_context(namespace())]
        # With only loopback, getaddrinfo finds no address at all.
        ip(f"-n {inside[-1]} address add 192.0.2.1/32 dev lo")
        folder.chmod(0o755)
        (folder / "key").write_bytes(secrets.token_bytes(64))
        (folder / "key").chmod(0o600)
        settings = f"""ClusterName=test SlurmctldHost={host}(127.0.0.1) SlurmUser=root
            SlurmctldPort={free_port()} SlurmdPort={free_port()} AuthInfo=socket={folder}/munge
            StateSaveLocation={folder} SlurmdSpoolDir={folder} SlurmctldPidFile={folder}/ctld.pid
            SlurmdPidFile={folder}/d.pid ProctrackType=proctrack/linuxproc TaskPlugin=task/none
            SelectType=select/cons_tres MpiDefault=none SlurmdParameters=config_overrides
            GresTypes=gpu""".split()
        settings += [f"NodeName={host} NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:4"]
        settings += ["PartitionName=all Nodes=ALL Default=YES State=UP"]
        (folder / "slurm.conf").write_text("\n".join(settings) + "\n")
        for card in range(4):
            os.mknod(folder / f"card{card}", stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/card[0-3]\n")
        # The namespace has no /sys/fs/cgroup, in which slurmd would look up the version.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        files = {"key-file": "key", "socket": "munge", "pid-file": "m.pid", "seed-file": "seed"}
        munged = ["munged", "-F", "-f", *(f"--{k}={folder / v}" for k, v in files.items())]
        for command in (munged, ["slurmctld", "-D"], ["slurmd", "-D"]):
            daemon = stack.enter_context(subprocess.Popen([*inside, *command]))
            stack.callback(daemon.terminate)
            time.sleep(1)
        yield inside


def test_srun(run, slurm):
    srun = [*slurm, "srun", "--immediate=30", "-n", "2"]
    out, _ = finish(start_toy("updates --cpu_contexts 4", before=srun))
    assert_one_contexts_updates(out, workers=2, contexts=2)
    job = start_toy("forever", before=srun)
    wait_until(Path("running1").exists, job)
    Path("raise").touch()
    assert "KeyError: 'planted'" in finish(job, status=1, seconds=30).err


@pytest.mark.parametrize("task", TASKS)
def test_two_slurm_tasks_give_one_devices_run(run, slurm, task):
    srun = [*slurm, "srun", "--immediate=30", "-n", "2"]
    assert "rank 1: cpu(1)" in finish(start(run.line(task, EXACT), before=srun)).err
    assert_same_run("run", run.reference(task, EXACT))


@pytest.mark.parametrize(
    ("asked", "gpus", "said"),
    [
        ("--gres=gpu:4", "0,1,2,3", "rank 0: gpu(0), gpu(1); rank 1: gpu(2), gpu(3)"),
        ("--gpus-per-task=2", "0,1", "rank 0: gpu(0), gpu(1); rank 1: gpu(2), gpu(3)"),
        ("--gres=gpu:4", "0", "Nodes 0 and 1 share one GPU"),
    ],
)
def test_srun_with_gpus(run, slurm, standin, asked, gpus, said):
    srun = [*slurm, "srun", "--immediate=30", "-n", "2", asked]
    environment = standin | {"SLURM_CONF": os.environ["SLURM_CONF"]}
    job = start(run.line("gnmt", f"--gpus {gpus} --epochs 999"), before=srun, env=environment)
    with job:
        found = next((line for line in job.stderr if said in line or "Run folder" in line), "")
        job.terminate()
    assert said in found


def test_an_interactive_shell_runs_alone_and_its_srun_does_not(run, slurm):
    toy = f"{sys.executable} {ROOT}/tests/programs/toy_job.py updates --timeout 30"
    typed = f"{toy} > alone; srun --overlap -n 2 bash -c '{toy}; true' > together; true"
    screen, terminal = os.openpty()
    with open(screen), open(terminal):
        shell = [*slurm, "srun", "--immediate=30", "-n", "2", "--pty", "bash", "-c", typed]
        subprocess.run(shell, stdin=terminal, stdout=terminal, timeout=200, check=True)
    assert_one_contexts_updates(Path("alone").read_text(), workers=1, contexts=1)
    assert_one_contexts_updates(Path("together").read_text(), workers=2, contexts=1)


def test_the_manuals_job_is_queued_again_at_its_time_limit(run, slurm):
    (script,) = re.findall(r"#!/bin/bash[^`]*", (ROOT / "docs/distributed.md").read_text())
    command = f"srun {sys.executable} -m gluon_mp {run.line('gnmt', '--epochs 9999 --resume')}"
    Path("job").write_text(re.sub(r"srun gluon-mp.*?--resume", command, script, flags=re.S))
    small = ["--nodes=1", "--cpus-per-task=1", "--time=5", "--output=log"]
    subprocess.run([*slurm, "sbatch", *small, "job"], check=True)
    deadline, state = time.monotonic() + 300, ""
    while "Restarts=1" not in state and time.monotonic() < deadline:
        time.sleep(2)
        state = subprocess.check_output([*slurm, "scontrol", "show", "job"], text=True)
    subprocess.run([*slurm, "scancel", "--name=job"], check=True)
    assert "Restarts=1" in state and "Stopped and saved" in Path("log").read_text()


def test_two_machines_whose_link_is_cut(run):
    flags = f"{EXACT} --max_updates 40 --checkpoint_interval 2 --subwords 40"
    with namespace() as first, namespace() as second:
        ip(f"-n {first} link add wire type veth peer name wire netns {second}")
        for rank, name in enumerate((first, second)):
            ip(f"-n {name} address add 192.0.2.{rank + 1}/24 dev wire")
            ip(f"-n {name} link set wire up")
            Path(f"node{rank}").mkdir()

        def start_both():
            place = "--resume --timeout 20 --nodes 2 --coordinator 192.0.2.1 --node_rank"
            return [
                start(
                    run.line("gnmt", f"{flags} {place} {rank}"),
                    before=["ip", "netns", "exec", name],
                    cwd=f"node{rank}",
                    env=os.environ | {"GLUON_MP_CACHE": "cache"},
                )
                for rank, name in enumerate((first, second))
            ]

        nodes = start_both()
        wait_until(lambda: len(events("node0/run")) > 3, nodes[0])
        children = [pid for node in nodes for pid in descendants(node.pid)]
        ip(f"-n {second} link set wire down")
        for node in nodes:
            assert "20 s (--timeout)" in finish(node, status=1, seconds=50).err
        assert len(children) == 5 and not any(map(is_running, children))
        ip(f"-n {second} link set wire up")
        assert "Resuming after" in [finish(node) for node in start_both()][0].err
    assert os.listdir("node1") == ["cache"]
    run.train("gnmt", flags)
    assert_same_run("node0/run", "run")
