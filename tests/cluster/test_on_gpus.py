"""The commands on MXNet's CUDA build, with four GPUs that compute nothing."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import pytest

from standin import machine
from support.commands import TASKS, events, finish, start

pytestmark = pytest.mark.slow

FOUR = "--gpus 0,1,2,3"
STORES = ["device", "local", "nccl", "tree"]


def dispatch(lines, standin):
    """For each line, what the meter found and the stand-in's events."""
    found = machine.meter(list(lines.values()), standin | {"STANDIN_LOG": "log"}, ".")
    for line, one in zip(lines.values(), found, strict=True):
        assert one["status"] == 0, f"{line}\n{one['err']}"
    logs = (machine.read_log(f"log{number}") for number in itertools.count())
    return dict(zip(lines, zip(found, logs)))


def test_every_command_dispatches_in_both_types_with_each_store(run, standin, corpus):
    lines = {}
    for case in itertools.product(TASKS, ["float32", "float16"], STORES):
        task, dtype, store = case
        flags = f"--dtype {dtype} --kvstore {store} --max_updates 3 --save_dir {'-'.join(case)}"
        lines[case] = run.line(task, f"{FOUR} {flags}")
    for (task, dtype, store), (found, log) in dispatch(lines, standin).items():
        case = task, dtype, store
        calls = [update["calls"] for update in found["updates"]]
        assert len(calls) == 3 and 0 < calls[2] - calls[1] <= 200, case
        assert not log["bad_launch"] and "Using device" not in found["err"], case
        assert bool(log["nccl"]) == (store == "nccl"), case
        # Only a tree asks about links. It must do so in the probe's process, and in the run's.
        assert len({process for process, *_ in log["link"]}) == (2 if store == "tree" else 0), case
        assert bool(log["half"]) == (dtype == "float16"), case


def test_translate_and_predict_dispatch(run, standin, corpus):
    Path("rows.txt").write_text("good film\n" * 9)
    lines = {
        task: f"{command} --model {run.reference(task)} --input rows.txt --batch_size 2 {FOUR}"
        for task, command in {"gnmt": "translate", "bert": "predict"}.items()
    }
    found = dispatch(lines, standin)
    assert found["gnmt"][0]["out"].count("\n") == 9 and found["bert"][0]["out"].count("\n") == 10
    assert sorted(card for _, card in found["gnmt"][1]["open"]) == [0, 1, 2, 3]


def test_float16_products_suit_tensor_cores(run, standin):
    lines = [run.line(task, f"{FOUR} --dtype float16 --save_dir {task}") for task in TASKS]
    # Only the updates: a search keeps as many rows as it has hypotheses.
    found = machine.meter(lines, standin | {"STANDIN_LOG": "log"}, ".", updates=3)
    for number, task in enumerate(TASKS):
        sizes = {tuple(size) for _, *size in machine.read_log(f"log{number}")["half"]}
        assert found[number]["status"] == 0 and sizes, found[number]["err"]
        assert [size for size in sizes if any(length % 8 for length in size)] == [], task


@pytest.mark.parametrize("flags", ["--kvstore dist_sync", "--dtype float16"])
def test_processes_open_only_their_own_cards(run, standin, flags):
    line = run.line("gnmt", f"{FOUR} --processes 2 --max_updates 3 {flags}")
    said = finish(start(line, env=standin | {"STANDIN_LOG": "log"})).err
    assert "rank 0: gpu(0), gpu(1); rank 1: gpu(2), gpu(3)" in said
    assert sorted(card for _, card in machine.read_log("log")["open"]) == [0, 1, 2, 3]


def test_the_doctor_runs_to_its_end_and_fails_cards_that_compute_nothing(run, standin):
    out = finish(start("doctor --gpus 0,1", env=standin), status=1).out
    assert "FAILED GNMT on gpu(0) against" in out and "an update of BERT-base" in out
    assert "Limit: the" in out


SCRATCH = """
import contextlib, gluon_mp, mxnet as mx
values = mx.nd.ones(20_000_000, mx.gpu(0))
for count in (1000, 20_000_000, 100_000):
    with contextlib.suppress(mx.MXNetError):
        mx.nd.sort(values[:count]).wait_to_read()
"""


def test_mxnet_keeps_freed_memory_after_running_out(standin, tmp_path):
    """Why a run starts again in a new process."""
    machine_ = {"STANDIN_GB": "0.25", "STANDIN_LOG": str(tmp_path / "log")}
    subprocess.run([sys.executable, "-c", SCRATCH], env=standin | machine_, capture_output=True)
    assert machine.read_log(tmp_path / "log")["freed_twice"]


@pytest.mark.parametrize("devices", ["--gpus 3", "--gpus 2,3 --processes 2"])
def test_a_run_that_is_too_large_goes_on_in_more_pieces(run, standin, devices):
    Path("rows.tsv").write_text("text\tlabel\n" + f"{'good ' * 120}\ta\n{'bad ' * 120}\tb\n" * 512)
    line = run.line("bert", f"--train rows.tsv --valid rows.tsv --batch_size 512 {devices}")
    line += " --dev_batch_size 32"
    said = finish(start(line, env=standin | {"STANDIN_GB": "0.25", "STANDIN_LOG": "log"})).err
    pieces = re.findall(r"out of memory in update 1.* Starting again .* --pieces (\d+)", said)
    assert pieces == ["2", "4", "8"][: len(pieces)] and f"in {pieces[-1]} pieces" in said
    assert [event["update"] for event in events("run", "train")] == [1, 2]
    assert {card for _, card in machine.read_log("log")["open"]} <= {2, 3}
