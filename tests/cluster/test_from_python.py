"""Jobs that a program starts: whose code the workers run, and what the caller is left with."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gluon_mp.base.errors import RunStopped, UserError
from gluon_mp.base.launched import ERROR_VARIABLE, own_python
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.cluster.job import run_job
from gluon_mp.cluster.signals import STOP_SIGNALS, noting_signals

from support.commands import ROOT, is_running

TWO = DeviceFlags(processes=2)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shell(line):
    return ["sh", "-c", line]


def in_thread(function, *args, **keywords):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args, **keywords).result()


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


@pytest.mark.parametrize("call", [in_thread, lambda function, *a, **k: function(*a, **k)])
def test_jobs_in_a_row_leave_the_process_as_it_was(call, monkeypatch):
    monkeypatch.setenv("MXNET_KVSTORE_USETREE", "1")
    before, seen = (dict(os.environ), list(map(signal.getsignal, STOP_SIGNALS))), []

    def work(job):
        with noting_signals():
            seen.append(job.kvstore)

    def poll():
        seen.append(sorted(os.listdir()))

    for _ in range(2):
        call(run_job, TWO, shell("sleep 0.3; touch $GLUON_MP_RANK"), None, poll=poll)
    assert seen[0] == [] and seen[-1] == ["0", "1"]
    call(run_job, DeviceFlags(timeout=7), [], work)
    assert seen[-1] == "tree"
    assert (dict(os.environ), list(map(signal.getsignal, STOP_SIGNALS))) == before


@pytest.mark.parametrize(("status", "kind"), [(2, UserError), (1, RunStopped)])
def test_a_mistake_is_told_from_a_failure_and_polled_after(status, kind):
    seen, worker = [], shell(f"touch left; echo planted > ${ERROR_VARIABLE}; exit {status}")
    with pytest.raises(kind, match="planted"):
        in_thread(run_job, TWO, worker, None, poll=lambda: seen.append(os.listdir()))
    assert seen[-1] == ["left"]


def test_an_exception_from_poll_ends_the_workers():
    def poll():
        if len(os.listdir()) == 2:
            raise KeyError("planted")

    with pytest.raises(KeyError, match="planted"):
        in_thread(run_job, TWO, shell("touch $$; sleep 100"), None, poll=poll)
    assert not any(map(is_running, os.listdir()))
