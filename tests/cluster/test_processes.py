"""Real workers, servers and schedulers, on loopback."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gluon_mp.base.launched import own_python

from support.commands import (
    EXACT,
    ROOT,
    assert_same_run,
    descendants,
    events,
    finish,
    is_running,
    start,
    wait_until,
)
from support.corpora import pairs, write_pairs
from support.jobs import assert_one_contexts_updates, free_port, listeners, shared_modes, start_toy


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kvstore", ["device", pytest.param("dist_sync", marks=pytest.mark.slow)])
def test_two_workers_of_two_contexts_equal_one_context(kvstore):
    out, err = finish(start_toy(f"updates --processes 2 --cpu_contexts 4 --kvstore {kvstore}"))
    assert_one_contexts_updates(out, workers=2, contexts=2)
    assert err == ""


def test_an_inf_on_one_worker_skips_the_update_on_all():
    out, _ = finish(start_toy("infinite --processes 2"))
    assert_one_contexts_updates(out, workers=2, contexts=1, sizes=(13, 1, 8))


def test_early_stopping_is_decided_once_on_the_whole_set():
    out, _ = finish(start_toy("patience --processes 2"))
    assert sorted(out.splitlines()) == ["rank 0 keeps epoch 0", "rank 1 keeps epoch 0"]
    assert [event["accuracy"] for event in events("run")] == pytest.approx([0.5, 0.4])


def test_a_child_has_its_parents_package_and_nothing_from_the_working_folder(tmp_path):
    """The parent's is neither the installed one nor that of the working folder."""
    package = tmp_path / "elsewhere/gluon_mp"
    (package / "base").mkdir(parents=True)
    (package / "__init__.py").touch()
    shutil.copy(ROOT / "gluon_mp/base/launched.py", package / "base")
    (package / "child.py").write_text("import json, sys; print(__name__, *sys.argv, *sys.path)")
    (package.parent / "parent.py").write_text(
        "import subprocess; from gluon_mp.base.launched import own_python\n"
        "subprocess.run([*own_python('gluon_mp.child'), '--flag'], check=True)"
    )
    Path("gluon_mp").mkdir()
    for name in ("gluon_mp/__init__.py", "json.py", "runpy.py"):
        Path(name).write_text("raise SystemExit('The working folder was imported.')")
    said = subprocess.check_output([sys.executable, "elsewhere/parent.py"], text=True).split()
    assert said[:3] == ["__main__", str(package / "child.py"), "--flag"]
    assert not {str(tmp_path), str(package.parent)} & set(said[3:])


def test_other_modules_start_in_the_same_way():
    assert (
        subprocess.check_output([*own_python("json.tool"), "--compact"], input=b"[ 1 ]") == b"[1]\n"
    )


@pytest.mark.slow
def test_children_start_while_another_thread_computes():
    program = """if True:
        import os, threading
        from gluon_mp.cluster.launcher import spawn
        from mxnet import nd
        def compute():
            while True:
                nd.ones((50, 50)).sum().asnumpy()
        threading.Thread(target=compute, daemon=True).start()
        os._exit(sum(spawn(["true"], dict(os.environ)).wait() for _ in range(30)))"""
    finish(start("", ["-c", program]), seconds=100)


def assert_all_end(pids):
    deadline = time.monotonic() + 30
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, pids))


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ("raise", ["Rank 1: Traceback", "KeyError: 'planted'"]),
        pytest.param("SIGKILL", ["Rank 1 was killed by SIGKILL"], marks=pytest.mark.slow),
        pytest.param("SIGSTOP", ["Rank 1 did not answer for 20 s"], marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize(
    ("kvstore", "processes"), [("mpi", 2), pytest.param("dist_sync", 4, marks=pytest.mark.slow)]
)
def test_a_failed_worker_ends_the_whole_job(fault, named, kvstore, processes):
    timeout = 20 if fault == "SIGSTOP" else 600
    job = start_toy(f"forever --processes 2 --kvstore {kvstore} --timeout {timeout}")
    wait_until(Path("running1").exists, job)
    children = descendants(job.pid)
    if kvstore == "mpi":
        assert listeners(job.pid, *children) == [] and shared_modes(*children) <= {0o600}
    else:
        assert {address for address, _ in listeners(job.pid, *children)} == {"127.0.0.1"}
    Path(fault).touch()
    error = finish(job, status=1, seconds=30).err
    assert all(part in error for part in named)
    assert len(children) == processes and not any(map(is_running, children))


@pytest.mark.slow
def test_nothing_outlives_a_killed_launcher():
    job = start_toy("forever --processes 2")
    wait_until(Path("running1").exists, job)
    children = descendants(job.pid)
    job.kill()
    finish(job, status=-signal.SIGKILL)
    assert_all_end(children)


@pytest.mark.slow
def test_no_child_of_a_users_script_outlives_a_killed_launcher():
    Path("job.sh").write_text("timeout 60 sh -c 'touch $GLUON_MP_RANK; sleep 60'; true")
    job = start("launch --processes 2 -- bash job.sh")
    wait_until(lambda: Path("0").exists() and Path("1").exists(), job)
    children = descendants(job.pid)
    job.kill()
    finish(job, status=-signal.SIGKILL, seconds=30)
    assert_all_end(children)


def test_ctrl_c_while_the_workers_start_gives_one_line(run):
    job = start(run.line("gnmt", "--processes 2"))
    wait_until(lambda: len(descendants(job.pid)) == 2, job)
    children = descendants(job.pid)
    job.send_signal(signal.SIGINT)
    assert finish(job, status=130).err == "Interrupted.\n"
    assert not any(map(is_running, children))


def test_ctrl_c_during_the_import_gives_one_line():
    job = start("doctor")
    wait_until(lambda: "libmxnet" in Path(f"/proc/{job.pid}/maps").read_text(), job)
    job.send_signal(signal.SIGINT)
    assert finish(job, status=130).err == "Interrupted.\n"


@pytest.mark.slow
@pytest.mark.parametrize("devices", ["", "--processes 2"])
def test_a_run_whose_terminal_closes_saves(run, devices):
    screen, terminal = os.openpty()
    job = start(run.line("gnmt", f"--epochs 999 {devices}"), stdout=terminal, stderr=terminal)
    os.close(terminal)
    os.set_blocking(screen, False)

    def is_training():
        with contextlib.suppress(BlockingIOError):
            os.read(screen, 2**16)
        return events("run")

    wait_until(is_training, job)
    os.close(screen)
    job.send_signal(signal.SIGHUP)
    finish(job, status=129)
    last = events("run", "train")[-1]["update"]
    assert (
        f"Resuming after update {last}." in run.train("gnmt", f"--resume --max_updates {last}").err
    )


def on_two_nodes(lines, program=("-m", "gluon_mp")):
    """Each in a folder of its own, with a cache of its own."""
    port, started = free_port(), []
    for rank, line in enumerate(lines):
        folder = Path(f"node{rank}").absolute()
        folder.mkdir(exist_ok=True)
        place = f"--nodes 2 --node_rank {rank} --coordinator 127.0.0.1:{port}"
        environment = os.environ | {"GLUON_MP_CACHE": str(folder / "cache")}
        started.append(start(f"{line} {place}", program, cwd=folder, env=environment))
    return started


@pytest.mark.slow
@pytest.mark.parametrize("task", ["gnmt", "bert"])
def test_a_run_moves_from_processes_to_machines_to_one_context(run, task):
    flags = f"{EXACT} --max_updates 24 --batch_size 17"  # An epoch's last batch has one row.
    flags += " --subwords 40" if task == "gnmt" else ""
    run.train(task, f"{flags} --save_dir whole")

    job = start(run.line(task, f"{flags} --processes 2 --cpu_contexts 4"))
    wait_until(lambda: events("run"), job)
    job.terminate()
    assert "Stopped and saved" in finish(job, status=143).err

    shutil.move("run", Path("node0/run"))
    reached = len(events("node0/run"))
    first, second = on_two_nodes([run.line(task, f"{flags} --resume")] * 2)
    wait_until(lambda: len(events("node0/run")) > reached + 1, first)
    second.terminate()
    assert "rank 0: cpu(0); rank 1: cpu(0)" in finish(first, status=143).err
    finish(second, status=143)
    assert os.listdir("node1") == ["cache"]

    assert len(events("node0/run")) < len(events("whole"))
    run.train(task, f"{flags} --resume --save_dir node0/run")
    assert_same_run("node0/run", "whole")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "first", "second", "named"),
    [
        ("gnmt", "", "--train ../train", "data of --train"),
        ("bert", "--test ../other.en", "--test ../other.vi", "data of --test"),
    ],
)
def test_a_mismatch_stops_every_node_by_name(run, task, first, second, named):
    for name in ("train", "other"):
        write_pairs(Path(name), pairs(35, 9))
    for node in on_two_nodes([run.line(task, first), run.line(task, second)]):
        assert named in finish(node, status=2).err


@pytest.mark.slow
def test_other_jobs_are_turned_away_and_the_job_goes_on(run, monkeypatch):
    key, place = os.environ["GLUON_MP_KEY"], f"--nodes 2 --coordinator 127.0.0.1:{free_port()}"
    first = start(run.line("gnmt", f"{place} --node_rank 0"))
    second = f"{place} --node_rank 1 --save_dir unused"
    assert "--lr is 0.003 on node 0 and 0.5" in run.train("gnmt", f"{second} --lr 0.5", 2).err
    assert "--train is" in run.train("gnmt", f"{second} --train other", 2).err
    assert "train_gnmt on node 0 and finetune_bert" in run.train("bert", second, 2).err
    with monkeypatch.context() as patch:
        patch.setenv("GLUON_MP_KEY", "another")
        assert "has another key" in run.train("gnmt", second, 2).err
    run.train("gnmt", f"{second} --batch_size 4 --accumulate 2")
    said = "".join(finish(first))
    assert said.count("turned away") == 4 and "rank 1: cpu(0)" in said and key not in said
    files = [path for path in Path("run").rglob("*") if path.is_file()]
    assert files and not any(key.encode() in path.read_bytes() for path in files)


@pytest.mark.slow
def test_ten_starts_in_a_row():
    for _ in range(10):
        out, _ = finish(start_toy("updates --processes 2 --kvstore dist_sync"), seconds=120)
        assert_one_contexts_updates(out, workers=2, contexts=1)


@pytest.mark.slow
def test_the_doctor_on_processes():
    out, _ = finish(start("doctor --processes 2 --cpu_contexts 4"))
    assert out.count("\nok ") == 7 and "rank 1: cpu(2), cpu(3)" in out
