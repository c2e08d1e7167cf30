"""The hardware never changes the result: every task, with its default dropout."""

import signal

import numpy as np
import pytest
from programs.emulated_amp import emulate

from gluon_mp.training import loop

from support.commands import EXACT, TASKS, assert_same_run, events, finish, start

pytestmark = pytest.mark.parametrize("task", TASKS)


def curve(folder):
    return [(event["loss"], event["grad_norm"]) for event in events(folder, "train")]


@pytest.mark.parametrize(
    "cut", ["--cpu_contexts 3", "--batch_size 4 --accumulate 2", "--kernels plain --cpu_contexts 2"]
)
def test_any_cut_gives_one_devices_run(run, off_cpu_0, task, cut):
    run.train(task, f"{EXACT} {cut}")
    assert_same_run("run", run.reference(task, EXACT))


def test_dropout_is_on_in_those_runs(run, task):
    run.train(task, f"{EXACT} --dropout 0 --max_updates 1")
    assert curve("run")[0] != pytest.approx(curve(run.reference(task, EXACT))[0], rel=1e-4)


def test_a_run_resumes_on_other_devices_and_kernels(run, after_update, task):
    after_update(1, lambda: signal.raise_signal(signal.SIGTERM))
    run.train(task, f"{EXACT} --cpu_contexts 2 --kernels plain", status=143)
    run.train(task, f"{EXACT} --batch_size 2 --accumulate 4 --resume")
    assert_same_run("run", run.reference(task, EXACT))


@pytest.mark.slow
def test_two_processes_give_one_devices_run(run, task):
    finish(start(run.line(task, f"{EXACT} --processes 2")))
    assert_same_run("run", run.reference(task, EXACT))


def test_float16_loses_no_rows_to_an_overflow(run, monkeypatch, task):
    full = curve(run.reference(task, EXACT))
    emulate(monkeypatch.setattr, monkeypatch.setenv)
    monkeypatch.setattr(loop, "FIRST_LOSS_SCALE", 2.0**18)
    run.train(task, f"{EXACT} --dtype float16 --cpu_contexts 2")
    assert not events("run", "skip")
    np.testing.assert_allclose(curve("run"), full, rtol=0.02)
    assert not np.allclose(curve("run"), full, rtol=1e-5)
