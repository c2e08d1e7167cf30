"""pytest -m cluster, as root. Everything stays in network namespaces made here."""

import contextlib
import os
import re
import secrets
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from gluon_mp.base.environment import usable_cores

from support.commands import (
    EXACT,
    PROGRAMS,
    ROOT,
    TASKS,
    assert_same_run,
    descendants,
    events,
    finish,
    is_running,
    start,
    wait_until,
    without,
)
from support.jobs import assert_one_contexts_updates, listeners, shared_modes, start_toy

pytestmark = pytest.mark.cluster
ADDRESSES = ["192.0.2.1", "192.0.2.2"]
PROGRAMS_OF_ENVIRONMENT = Path(sys.executable).parent


def needs(*programs):
    if missing := [str(name) for name in programs if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)}")


def ip(line):
    subprocess.run(["ip", *line.split()], check=True)


@pytest.fixture
def machines(run):
    """What starts a command on each of two machines. They have a second link, not to be used."""
    needs("ip")
    names = [f"gmp{secrets.token_hex(3)}" for _ in ADDRESSES]
    with contextlib.ExitStack() as stack:
        for name in names:
            if subprocess.run(["ip", "netns", "add", name]).returncode:
                pytest.skip("needs root and network namespaces")
            stack.callback(ip, f"netns delete {name}")
        for link in ("decoy", "wire"):
            ip(f"-n {names[0]} link add {link} type veth peer name {link} netns {names[1]}")
        for rank, name in enumerate(names):
            ip(f"-n {name} address add 198.51.100.1/24 dev decoy")  # As docker0, the same on all.
            ip(f"-n {name} address add {ADDRESSES[rank]}/24 dev wire")
            for link in ("lo", "decoy", "wire"):
                ip(f"-n {name} link set {link} up")
        yield [["ip", "netns", "exec", name] for name in names]


def cut(machines, state="down"):
    ip(f"-n {machines[1][-1]} link set wire {state}")


def on_both(machines, line, own=("", ""), **settings):
    """Each in a folder of its own, with a cache of its own."""
    started = []
    for rank, inside in enumerate(machines):
        Path(f"node{rank}").mkdir(exist_ok=True)
        place = f"--nodes 2 --coordinator {ADDRESSES[0]} --node_rank {rank} {own[rank]}"
        command, dashes, program = line.partition(" -- ")
        where = {"cwd": f"node{rank}", "env": os.environ | {"GLUON_MP_CACHE": "cache"}}
        whole = f"{command} {place}{dashes}{program}"
        started.append(start(whole, before=inside, **where, **settings))
    return started


@pytest.mark.parametrize("kvstore", ["device", "dist_sync"])
def test_two_machines_of_unequal_size(machines, kvstore):
    toy = {"program": [PROGRAMS / "toy_job.py"], "own": ("--processes 2", "")}
    first, second = map(finish, on_both(machines, f"updates --kvstore {kvstore}", **toy))
    assert_one_contexts_updates(first.out, workers=3, contexts=1)
    assert second.out == ""


@pytest.mark.parametrize("kvstore", ["mpi", "dist_sync"])
def test_a_users_loop_on_two_machines(machines, kvstore):
    program = f"{sys.executable} {PROGRAMS}/own_loop.py {kvstore} lives"
    for node in on_both(machines, f"launch -- {program}"):
        finish(node)
    everyones = [Path(f"node{rank}/rank{rank}of2").read_text() for rank in (0, 1)]
    assert_one_contexts_updates(f"[{','.join(everyones)}]", workers=2, contexts=1)


@pytest.mark.parametrize(
    ("killed", "named"),
    [("worker", "Rank 1 was killed by SIGKILL"), ("node", "connection to node 1 was lost")],
)
def test_a_running_job_has_no_open_port_and_ends_with_a_killed_part(machines, killed, named):
    nodes = on_both(machines, "forever", program=[PROGRAMS / "toy_job.py"])
    wait_until(Path("node1/running1").exists, nodes[0])
    workers = [pid for node in nodes for pid in descendants(node.pid)]
    assert len(workers) == 2 and listeners(*workers, *(node.pid for node in nodes)) == []
    assert shared_modes(*workers) == {0o600}
    os.kill(workers[1] if killed == "worker" else nodes[1].pid, signal.SIGKILL)
    error = finish(nodes[0], status=1, seconds=30).err
    assert named in error and "Traceback" not in error
    finish(nodes[1], status=1 if killed == "worker" else -signal.SIGKILL)
    assert not any(map(is_running, workers))


def test_two_machines_whose_link_is_cut(run, machines):
    flags = f"{EXACT} --max_updates 40 --checkpoint_interval 2 --subwords 40"
    line = run.line("gnmt", f"{flags} --resume --timeout 20")
    nodes = on_both(machines, line)
    wait_until(lambda: len(events("node0/run")) > 3, nodes[0])
    children = [pid for node in nodes for pid in descendants(node.pid)]
    cut(machines)
    for node in nodes:
        assert "20 s (--timeout)" in finish(node, status=1, seconds=50).err
    assert len(children) == 2 and not any(map(is_running, children))
    cut(machines, "up")
    assert "Resuming after" in [finish(node) for node in on_both(machines, line)][0].err
    assert os.listdir("node1") == ["cache"]
    run.train("gnmt", flags)
    assert_same_run("node0/run", "run")


@pytest.mark.parametrize("launcher", ["horovodrun", "mpiexec", "mpirun.openmpi"])
def test_another_launcher(run, machines, launcher):
    program, options, flags = {
        "horovodrun": (PROGRAMS_OF_ENVIRONMENT / launcher, "--gloo -np 2", "--kvstore horovod"),
        "mpiexec": (PROGRAMS_OF_ENVIRONMENT / launcher, "-n 2 -hosts 127.0.0.1", ""),
        "mpirun.openmpi": (launcher, "--allow-run-as-root --oversubscribe -n 2", ""),
    }[launcher]
    needs(program)
    before = [*machines[0], program, *options.split()]
    said = finish(start(run.line("gnmt", f"{EXACT} {flags} --cpu_contexts 4"), before=before)).err
    assert "rank 1: cpu(2), cpu(3)" in said and "Kernels: native" in said
    assert_same_run("run", run.reference("gnmt", EXACT))
    job = start_toy(f"forever {flags}", before=before)
    wait_until(Path("running1").exists, job)
    assert shared_modes(*descendants(job.pid)) <= {0o600}
    Path("raise").touch()
    assert "KeyError: 'planted'" in job.communicate(timeout=30)[1] and job.returncode


@pytest.mark.parametrize("binding", ["", "--bind-to hwthread"])
def test_open_mpis_binding_is_undone_unless_it_was_asked_for(machines, binding):
    needs("mpirun.openmpi")
    program = (
        "import ctypes, os, gluon_mp; "
        "print(len(os.sched_getaffinity(0)), ctypes.CDLL('libgomp.so.1').omp_get_max_threads())"
    )
    mpirun = f"mpirun.openmpi --allow-run-as-root --use-hwthread-cpus -n 1 {binding}".split()
    before = [*machines[0], *mpirun, "sh", "-c", '"$@"; true', "sh"]
    out, _ = finish(start("", ["-c", program], before, env=without("OMP_NUM_THREADS")))
    expected = [1, 1] if binding else [len(os.sched_getaffinity(0)), usable_cores()]
    assert list(map(int, out.split())) == expected


def test_train_under_mpiexec_gives_each_rank_the_result(run, machines):
    first = run.reference("gnmt", EXACT)
    call = f"train('train_gnmt', config='{first}/config.toml', save_dir='run')"
    program = ["-c", f"import gluon_mp; print('<%s>' % gluon_mp.{call}.path)"]
    before = [*machines[0], PROGRAMS_OF_ENVIRONMENT / "mpiexec", "-n", "2", "-hosts", "127.0.0.1"]
    out, said = finish(start("", program, before))
    assert out.count("<run>") == 2 and "rank 1: cpu(1)" in said
    assert_same_run("run", first)


@pytest.fixture
def slurm(machines, monkeypatch):
    """Debian's munge, slurmctld and slurmd on the two machines, whose names are their addresses."""
    needs("munged", "slurmctld", "slurmd", "srun")
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder, host = Path(name), socket.gethostname().split(".")[0]
        folder.chmod(0o755)
        (folder / "key").write_bytes(secrets.token_bytes(64))
        (folder / "key").chmod(0o600)
        settings = f"""ClusterName=test SlurmctldHost={host}({ADDRESSES[0]}) SlurmUser=root
            AuthInfo=socket={folder}/munge StateSaveLocation={folder} SlurmdSpoolDir={folder}/%n
            SlurmctldPidFile={folder}/ctld.pid SlurmdPidFile={folder}/%n.pid TmpFS={folder}/%n
            ProctrackType=proctrack/linuxproc TaskPlugin=task/none SelectType=select/cons_tres
            MpiDefault=none SlurmdParameters=config_overrides GresTypes=gpu""".split()
        settings += [f"NodeName={node} CPUs=2 Gres=gpu:4" for node in ADDRESSES]
        settings += ["PartitionName=all Nodes=ALL Default=YES State=UP"]
        (folder / "slurm.conf").write_text("\n".join(settings) + "\n")
        for card in range(4):
            os.mknod(folder / f"card{card}", stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/card[0-3]\n")
        # The namespace has no /sys/fs/cgroup, in which slurmd would look up the version.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))

        def run_daemon(inside, *command):
            daemon = stack.enter_context(subprocess.Popen([*inside, *command]))
            stack.callback(daemon.terminate)
            return daemon

        def idle_nodes():
            return subprocess.run([*machines[0], "sinfo", "-Nh"], capture_output=True).stdout

        files = {"key-file": "key", "socket": "munge", "pid-file": "m.pid", "seed-file": "seed"}
        paths = [f"--{flag}={folder / file}" for flag, file in files.items()]
        wait_until((folder / "munge").exists, run_daemon(machines[0], "munged", "-F", "-f", *paths))
        controller = run_daemon(machines[0], "slurmctld", "-D")
        wait_until(lambda: listeners(controller.pid), controller)
        for inside, node in zip(machines, ADDRESSES):
            (folder / node).mkdir()
            run_daemon(inside, "slurmd", "-D", "-N", node)
        wait_until(lambda: idle_nodes().split().count(b"idle") == 2, controller, 60, pause=0.2)
        yield machines[0]


def srun(slurm, *options, machines=1):
    return [*slurm, "srun", "--immediate=30", "-n", "2", "-N", str(machines), *options]


@pytest.mark.parametrize(("mpi", "count"), [("none", 1), ("pmi2", 2), ("pmix", 2)])
def test_srun_with_any_mpi_plugin(slurm, mpi, count):
    before = srun(slurm, f"--mpi={mpi}", machines=count)
    out, _ = finish(start_toy("updates --kvstore mpi", before=before))
    assert_one_contexts_updates(out, workers=2, contexts=1)


@pytest.mark.parametrize("mpi", ["pmi2", "pmix"])
def test_a_users_loop_that_srun_starts_finds_its_mpi(slurm, mpi):
    needs("mpirun.openmpi")
    program = (
        "from gluon_mp.comm.engines import connect; print(*connect('mpi').gather('here'), sep='+')"
    )
    out, _ = finish(start("", ["-c", program], before=srun(slurm, f"--mpi={mpi}")), seconds=90)
    assert out.split() == ["here+here"] * 2


def test_a_killed_slurm_task_ends_the_job(slurm):
    job = start_toy("forever", before=srun(slurm, machines=2))
    wait_until(Path("running1").exists, job)
    Path("SIGKILL").touch()
    assert "Rank 1 was killed by SIGKILL" in finish(job, status=1, seconds=30).err


@pytest.mark.parametrize("task", TASKS)
def test_two_slurm_machines_give_one_devices_run(run, slurm, task):
    assert (
        "rank 1: cpu(0)" in finish(start(run.line(task, EXACT), before=srun(slurm, machines=2))).err
    )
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
    environment = standin | {"SLURM_CONF": os.environ["SLURM_CONF"]}
    job = start(
        run.line("gnmt", f"--gpus {gpus} --epochs 999"), before=srun(slurm, asked), env=environment
    )
    with job:
        found = next((line for line in job.stderr if said in line or "Run folder" in line), "")
        job.terminate()
    assert said in found


def test_an_interactive_shell_runs_alone_and_its_srun_does_not(run, slurm):
    toy = f"{sys.executable} {ROOT}/tests/programs/toy_job.py updates --timeout 30"
    typed = f"{toy} > alone; srun --overlap -n 2 bash -c '{toy}; true' > together; true"
    screen, terminal = os.openpty()
    with open(screen), open(terminal):
        shell = srun(slurm, "--pty", "bash", "-c", typed)
        subprocess.run(shell, stdin=terminal, stdout=terminal, timeout=200, check=True)
    assert_one_contexts_updates(Path("alone").read_text(), workers=1, contexts=1)
    assert_one_contexts_updates(Path("together").read_text(), workers=2, contexts=1)


def test_a_job_that_an_interactive_shell_submits_runs_alone_and_its_srun_does_not(run, slurm):
    toy = f"{sys.executable} {ROOT}/tests/programs/toy_job.py updates --timeout 30"
    Path("job").write_text(f"#!/bin/bash\n{toy} > alone\nsrun {toy} > together\ntouch done\n")
    screen, terminal = os.openpty()
    with open(screen), open(terminal):
        shell = srun(slurm, "--pty", "bash", "-c", "[ $SLURM_PROCID = 1 ] || sbatch -n 2 job")
        subprocess.run(shell, stdin=terminal, stdout=terminal, timeout=60, check=True)
    deadline = time.monotonic() + 200
    while not Path("done").exists() and time.monotonic() < deadline:
        time.sleep(0.2)
    assert_one_contexts_updates(Path("alone").read_text(), workers=1, contexts=1)
    assert_one_contexts_updates(Path("together").read_text(), workers=2, contexts=1)


def test_the_manuals_job_is_queued_again_at_its_time_limit(run, slurm):
    (script,) = re.findall(r"#!/bin/bash[^`]*", (ROOT / "docs/distributed.md").read_text())
    command = f"srun {sys.executable} -m gluon_mp {run.line('gnmt', '--epochs 9999 --resume')}"
    Path("job").write_text(re.sub(r"srun gluon-mp.*?--resume", command, script, flags=re.S))
    small = ["--nodes=1", "--cpus-per-task=1", "--time=10", "--output=log"]
    subprocess.run([*slurm, "sbatch", *small, "job"], check=True)
    deadline, state = time.monotonic() + 200, ""
    while not events("run") and time.monotonic() < deadline:
        time.sleep(0.2)
    subprocess.run([*slurm, "scontrol", "update", "JobName=job", "TimeLimit=2"], check=True)
    while "Restarts=1" not in state and time.monotonic() < deadline:
        time.sleep(1)
        state = subprocess.check_output([*slurm, "scontrol", "show", "job"], text=True)
    subprocess.run([*slurm, "scancel", "--name=job"], check=True)
    assert "Restarts=1" in state and "Stopped and saved" in Path("log").read_text()
