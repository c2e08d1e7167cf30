import contextlib
import fcntl
import functools
import os
import pty
import re
import resource
import signal
import struct
import termios
from pathlib import Path

import matplotlib.image
import mxnet as mx
import numpy as np
import pytest

from gluon_mp.base import console
from gluon_mp.tasks.translation.task import TranslationTask
from gluon_mp.training import health
from gluon_mp.training.micro_batches import MicroBatches
from gluon_mp.training.run_folder import RunFolder

from support.commands import EXACT, assert_same_run, checkpoints, events, finish, start


@pytest.fixture
def on_second_device(monkeypatch):
    """Passes the losses of cpu(1) through `change(losses, update)`."""

    def arrange(change):
        take = MicroBatches.take

        def changed(update, shard, context):
            terms = shard(context)
            if context != mx.cpu(1):
                return terms
            return {name: (change(losses, update), mask) for name, (losses, mask) in terms.items()}

        def taken(self, update):
            shards, counts = take(self, update)
            return [functools.partial(changed, update + 1, shard) for shard in shards], counts

        monkeypatch.setattr(MicroBatches, "take", taken)

    return arrange


def test_a_non_finite_update_is_skipped_and_logged(run, on_second_device):
    on_second_device(lambda losses, update: losses * np.inf if update == 2 else losses)
    assert "Warning: Update 2 was skipped" in run.train("gnmt", "--cpu_contexts 2").err
    assert [event["update"] for event in events("run", "skip")] == [2]
    assert [event["loss"] is None for event in events("run", "train")] == [0, 1, 0, 0, 0]
    assert np.isfinite(events("run", "valid")[0]["loss"])


def test_several_in_a_row_end_the_run(run, on_second_device):
    on_second_device(lambda losses, _: losses * np.inf)
    assert "Lower --lr" in run.train("gnmt", "--cpu_contexts 2 --epochs 3", status=1).err
    assert len(events("run", "skip")) == health.MAX_SKIPS


def test_the_advice_on_running_out_of_memory_gives_the_same_run(run, on_second_device):
    failures = [3]

    def too_large(losses, update):
        if update in failures:
            failures.clear()
            raise mx.MXNetError("cudaMalloc retry failed: out of memory")
        return losses

    run.train("gnmt", f"{EXACT} --save_dir whole")
    on_second_device(too_large)
    flags = f"{EXACT} --cpu_contexts 2 --checkpoint_interval 2"
    said = run.train("gnmt", flags, status=1).err
    advice = re.search(r"memory in update 3, with 2 rows at a time\. .*\ngluon-mp (.*)", said)[1]
    assert advice.endswith("--pieces 4 --resume") and "not the same bits" in said
    assert "(--shards): 8" in run(advice).err
    assert_same_run("run", "whole")


def test_micro_batches_that_ran_at_once_are_first_advised_to_take_turns(
    run, on_second_device, threads
):
    failures = [mx.MXNetError("Failed to allocate CPU Memory")]

    def too_large(losses, update):
        if update == 3 and failures:
            raise failures.pop()
        return losses

    whole = run.reference("gnmt")
    threads(2)
    on_second_device(too_large)  # The first of two lanes.
    said = run.train("gnmt", "--checkpoint_interval 2", status=1).err
    advice = re.search(r"2 micro-batches .* and the same bits:\ngluon-mp (.*)", said)[1]
    assert advice.endswith("--pieces 4 --resume")
    run(advice)
    assert_same_run("run", whole, 0)


def test_replicas_that_differ_stop_the_run_unsaved(run, monkeypatch):
    tokens = TranslationTask.tokens

    def drifting(self, rows):
        self.net.query.weight.data(mx.cpu(1))[0, 0] += 1e-3
        return tokens(self, rows)

    monkeypatch.setattr(TranslationTask, "tokens", drifting)
    assert "cpu(1) of rank 0 differ" in run.train("gnmt", "--cpu_contexts 2", status=1).err
    assert not checkpoints("run") and not Path("run/model.safetensors").exists()


def test_a_full_disk_costs_no_checkpoint(run, monkeypatch):
    save, limits = RunFolder.save_checkpoint, resource.getrlimit(resource.RLIMIT_FSIZE)

    def with_little_room(self, step, *rest):
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096 if step.updates == 4 else -1, limits[1]))
        try:
            save(self, step, *rest)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "save_checkpoint", with_little_room)
        assert "make room" in run.train("gnmt", "--checkpoint_interval 1", status=1).err
    assert len(os.listdir("run/checkpoints")) == len(checkpoints("run")) == 3
    assert "after update 3" in run.train("gnmt", "--resume").err
    assert_same_run("run", run.reference("gnmt"), 0)


@pytest.mark.parametrize(("rate", "warned"), [(0, True), (0.05, False)])
def test_a_loss_that_does_not_fall_gets_a_warning(run, monkeypatch, rate, warned):
    monkeypatch.setattr(health, "EARLY", range(1, 6))
    monkeypatch.setattr(health, "LATER", range(6, 11))
    said = run.train("gnmt", f"--lr {rate} --epochs 2 --dropout 0").err
    assert ("Warning: The loss has not fallen" in said) == warned


def test_early_stopping(run):
    assert "Stopping early" in run.train("bert", "--lr 0 --epochs 9 --early_stop 2").err
    assert [event["epoch"] for event in events("run", "valid")] == [0, 1, 2]


def test_the_plan_plain_progress_and_curves(run, monkeypatch):
    monkeypatch.setattr(console, "_PLAIN_SECONDS", 0)
    out, err = run.train("gnmt", "--cpu_contexts 3 --reports plots")
    assert "Devices: cpu(0), cpu(1), cpu(2)\nRows per update: up to 8; per device: 3\n" in err
    assert re.search(r"updates per epoch: 5; updates in all: 5; padding: \d+\.\d%", err)
    assert re.search(r"Training: 2 of 5 updates, loss [\d.]+, [\d,]+ tokens/s, [\d:]+ left", err)
    assert "Translating: " in err and "\r" not in err
    assert not re.search("Warning: (?!Validation data)", err)  # One of its sentences is a repeat.
    assert re.fullmatch(r"Best model valid .*\n", out)
    pixels = matplotlib.image.imread("run/curves.png")[..., :3]
    coloured = np.ptp(pixels, axis=2) > 0.3
    assert all(panel.sum() > 20 for panel in np.array_split(coloured, 3, axis=1))


@pytest.mark.slow
def test_a_terminal_gets_bars_and_ctrl_c_saves(run):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
    process, screen = start(run.line("gnmt", "--epochs 999"), stderr=theirs), b""
    os.close(theirs)
    while not re.search(rb"Training: +\d+%\|.*tokens/s", screen):
        screen += os.read(ours, 4096)
    process.send_signal(signal.SIGINT)
    with contextlib.suppress(OSError):
        while chunk := os.read(ours, 4096):
            screen += chunk
    finish(process, status=130)
    assert b"Stopped and saved" in screen and checkpoints("run")


@pytest.mark.parametrize("name", ["train_gnmt.log", "metrics.jsonl"])
def test_a_full_disk_under_a_growing_file_is_one_message(run, monkeypatch, name):
    real_open = Path.open

    def full(path, mode="r", **settings):
        file = real_open(path, mode, **settings)
        if path.name == name and mode == "ab":
            with open("/dev/full", "wb") as device:
                os.dup2(device.fileno(), file.fileno())
        return file

    monkeypatch.setattr(Path, "open", full)
    said = run.train("gnmt", status=1).err
    assert said.count("No space left") == 1 and f"run/{name}" in said and "Traceback" not in said


def test_a_billion_epochs_start_at_once(run):
    said = run.train("bert", "--lr 0 --epochs 1000000000 --early_stop 1").err
    assert "updates in all: 5,000,000,000" in said and "Stopping early" in said


def test_a_rate_that_float32_cannot_hold_is_refused(run):
    assert "--lr must be at most" in run.train("gnmt", "--lr 1e300", status=2).err
