"""On CPUs, the hardware changes no bit of a run: every task, with its default flags."""

import signal
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from gluon_mp.ops.native import library

from support.commands import TASKS, checkpoints, events, finish, start

# Large enough for every operator, ours and MXNet's, to use its threads.
WIDE = {
    "gnmt": "--num_hidden 200",
    "transformer": "--num_units 400 --hidden_size 400",
}


def assert_same_bits(found, expected):
    assert events(found) == events(expected) != []
    for name in (checkpoints(expected)[-1].relative_to(expected), "model.safetensors"):
        np.testing.assert_equal(load_file(Path(found, name)), load_file(Path(expected, name)))


@pytest.mark.parametrize("task", TASKS)
def test_a_run_that_moves_to_other_hardware(run, threads, after_update, task):
    expected = run.reference(task)
    after_update(1, lambda: signal.raise_signal(signal.SIGTERM))
    threads(2)
    run.train(task, "--cpu_contexts 3" if TASKS.index(task) % 2 else "--pieces 2", status=143)
    threads(4)
    run.train(task, "--resume")
    assert_same_bits("run", expected)


def test_hardware_that_needs_more_shards_says_which_runs_it_equals(run):
    said = run.train("gnmt", "--cpu_contexts 3 --pieces 2").err
    assert "on other hardware, pass --shards 6." in said
    assert_same_bits("run", run.reference("gnmt", "--shards 6"))
    with pytest.raises(AssertionError):
        assert_same_bits("run", run.reference("gnmt"))
    said = run.train("gnmt", "--cpu_contexts 3 --max_updates 0 --save_dir uneven").err
    assert "--shards 3 would be faster" in said


def test_bfloat16_is_another_run_and_the_same_on_any_hardware(run, monkeypatch, threads):
    monkeypatch.setattr(library, "has_bfloat16", lambda: True)  # Or the kernels imitate it.
    full, expected = (run.reference("transformer", flags) for flags in ("", "--dtype bfloat16"))
    losses = [[event["loss"] for event in events(folder, "train")] for folder in (expected, full)]
    assert losses[0] != pytest.approx(losses[1], 1e-6) and losses[0] == pytest.approx(
        losses[1], 0.01
    )
    threads(2)
    run.train("transformer", "--dtype bfloat16")
    assert_same_bits("run", expected)


@pytest.mark.slow
@pytest.mark.parametrize("task", WIDE)
def test_a_model_that_keeps_its_threads_busy(run, threads, task):
    flags = f"{WIDE[task]} --max_updates 2 --batch_size 32"
    expected = run.reference(task, flags)
    threads(3)
    run.train(task, flags)
    assert_same_bits("run", expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "flags"),
    [*((task, "--processes 2") for task in TASKS[1:]), ("gnmt", "--processes 4")],
)
def test_processes(run, task, flags):
    finish(start(run.line(task, flags)))
    assert_same_bits("run", run.reference(task))
