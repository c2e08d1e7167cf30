"""The commands on MXNet's CUDA build, with four GPUs that compute nothing."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from gluon_mp.commands.doctor.trial import Outcome, Trial, attempt

from standin import machine
from support.commands import EXACT, TASKS, events, finish, start

pytestmark = pytest.mark.slow

FOUR = "--gpus 0,1,2,3"
STORES = ["device", "local", "nccl", "tree"]
TYPES = ["float32", "float16"]
USES = {"train_gnmt": "translate", "train_transformer": "translate", "pretrain_bert": "evaluate"}


def dispatch(lines, standin):
    """For each line, what the meter found and the stand-in's events."""
    found = machine.meter(list(lines.values()), standin | {"STANDIN_LOG": "log"}, ".")
    for line, one in zip(lines.values(), found, strict=True):
        assert one["status"] == 0, f"{line}\n{one['err']}"
    logs = (machine.read_log(f"log{number}") for number in itertools.count())
    return dict(zip(lines, zip(found, logs)))


def assert_well_formed(log, dtype, case):
    assert not log["bad_launch"] and not log["fused"], case
    assert not log["half_sums"] and not log["tf32"], case
    assert bool(log["half"]) == (dtype == "float16"), case
    # Only a head's few outputs are not padded.
    assert not [width for _, *widths in log["half"] for width in widths if width > 8 and width % 8]


def test_every_training_command_dispatches_in_both_types_with_each_store(run, standin):
    lines = {}
    for case in itertools.product(TASKS, TYPES, STORES):
        task, dtype, store = case
        flags = f"--dtype {dtype} --kvstore {store} --max_updates 3 --save_dir {'-'.join(case)}"
        lines[case] = run.line(task, f"{FOUR} {flags}")
    for case, (found, log) in dispatch(lines, standin).items():
        _, dtype, store = case
        assert_well_formed(log, dtype, case)
        first, second, third = (update["calls"] for update in found["updates"])
        assert 0 < second - first <= 200 and 0 < third - second <= 200, case
        assert bool(log["nccl"]) == (store == "nccl"), case
        # Only a store that builds a tree asks how good the links are.
        askers = {process for process, *_ in log["link"]}
        assert (found["process"] in askers) == (store == "tree"), case


def test_links_that_hold_no_tree_lead_to_the_device_store(run, standin):
    """In a tree's three rounds, the hub of a star can hear from only three of five others."""
    line = run.line("gnmt", "--gpus 0,1,2,3,4,5 --kvstore tree --max_updates 2")
    star = standin | {"STANDIN_GPUS": "6", "STANDIN_HUB": "0"}
    found, log = dispatch({"star": line}, star)["star"]
    assert re.search("No valid binary tree found.* Using device", found["err"])
    assert len(found["updates"]) == 2 and len({process for process, *_ in log["link"]}) == 1


def test_lamb_updates_as_many_tensors_as_bert_base_has_in_few_calls(run, standin, corpus):
    line = f"pretrain_bert --train {corpus}/train.txt --from_scratch --num_layers 12 --num_units 8"
    line += f" --max_len 16 --optimizer lamb --max_updates 3 --reports {FOUR}"
    found, log = dispatch({"lamb": line}, standin)["lamb"]
    calls = [update["calls"] for update in found["updates"]]
    assert 0 < calls[2] - calls[1] <= 200 and not log["bad_launch"]


def test_translate_and_predict_dispatch(run, standin):
    lines = {}
    for task, dtype in itertools.product(TASKS, TYPES):
        command = USES.get(run.lines[task].split()[0], "predict")
        rows = re.search(r"--valid (\S+)", run.lines[task])[1] + ".en" * (command == "translate")
        flags = f"--input {rows} --batch_size 2 --dtype {dtype} {FOUR}"
        flags += " --text_columns query" * (task == "embedder")
        lines[task, dtype] = f"{command} --model {run.reference(task, EXACT)} {flags}"
    for (task, dtype), (found, log) in dispatch(lines, standin).items():
        assert_well_formed(log, dtype, task)
        assert found["out"], task
    assert sorted(card for _, card in machine.read_log("log0")["open"]) == [0, 1, 2, 3]


@pytest.mark.parametrize("flags", ["--kvstore dist_sync", "--kvstore mpi --dtype float16"])
def test_processes_open_only_their_own_cards(run, standin, flags):
    line = run.line("gnmt", f"{FOUR} --processes 2 --max_updates 3 {flags}")
    said = finish(start(line, env=standin | {"STANDIN_LOG": "log"})).err
    assert "rank 0: gpu(0), gpu(1); rank 1: gpu(2), gpu(3)" in said
    assert "MXNET_SAFE_ACCUMULATION" not in said  # MXNet names it when it adds in float16.
    assert sorted(card for _, card in machine.read_log("log")["open"]) == [0, 1, 2, 3]


def test_the_doctor_runs_to_its_end_and_fails_cards_that_compute_nothing(run, standin):
    out = finish(start("doctor --gpus 0,1", env=standin | {"STANDIN_GB": "2"}), status=1).out
    assert "FAILED GNMT on gpu(0) against" in out and "an update of BERT-Tiny" in out
    speed = r"\d+ ms, [\d,]+ rows/s, peak 0\.\d*[1-9]\d* GB"
    for dtype in TYPES:
        assert re.search(rf"--dtype {dtype}: {speed}\. GluonNLP's BERT-Tiny: {speed}", out), out
    assert "Limit: the" in out


def test_the_doctor_can_time_several_processes(standin, monkeypatch):
    for name, value in standin.items():
        monkeypatch.setenv(name, value)
    outcome = attempt(Trial("BERT-Tiny", 4, 8, gpus=2, processes=2))
    assert isinstance(outcome, Outcome) and outcome.peak > 0, outcome


def test_tf32_is_allowed_when_it_is_asked_for(run, standin):
    line = run.line("bert", "--gpus 0 --dtype tf32 --max_updates 1")
    assert dispatch({"tf32": line}, standin)["tf32"][1]["tf32"]


def test_mpi_gets_gradients_in_pinned_memory_that_is_used_again(run, standin):
    line = run.line("bert", "--gpus 0,1 --processes 2 --kvstore mpi --batch_size 4 --max_updates 3")
    finish(start(line, env=standin | {"STANDIN_LOG": "log"}))
    weights = sum(array.nbytes for array in load_file("run/model.safetensors").values())
    large = [process for process, size in machine.read_log("log")["pinned"] if size >= weights]
    assert len(large) == len(set(large)) == 2


@pytest.mark.parametrize("dtype", TYPES)
def test_bert_base_costs_less_than_gluonnlps(standin, tmp_path, dtype):
    ours = Trial("BERT-base", 32, 384, dtype)
    stock = ours._replace(stock=True)
    found = machine.cost(ours, standin, tmp_path)
    theirs = machine.cost(stock, stock.environment(standin), tmp_path)
    assert found["peak"] <= 0.9 * theirs["peak"]
    assert found["launches"] <= theirs["launches"] and found["syncs"] <= 30


@pytest.mark.parametrize("command", ["train_gnmt", "train_transformer"])
def test_float16_saves_a_translators_memory_at_few_more_launches(standin, tmp_path, command):
    words = np.random.default_rng(0).integers(8000, size=(2, 2000, 15))
    for language, lines in zip(("de", "en"), words):
        np.savetxt(tmp_path / f"text.{language}", lines, "w%d")
    line = f"{command} --train text --valid text --src_lang de --tgt_lang en --gpus 0"
    full, half = (
        machine.cost(
            f"{line} --dtype {dtype} --save_dir {dtype}", standin | machine.UNPOOLED, tmp_path
        )
        for dtype in TYPES
    )
    assert half["peak"] - half["held"] <= 0.7 * (full["peak"] - full["held"])
    assert half["launches"] <= 1.15 * full["launches"]
    assert max(half["syncs"], full["syncs"]) <= 30


LOGITS = """
import gluon_mp, mxnet as mx
from gluon_mp.base.errors import is_out_of_memory
from gluon_mp.models import graph, layers, weights
from gluon_mp.ops.kernels import PLAIN
weights.place_weights(net := layers.WordOutput(PLAIN, 8, 250_002), None, [mx.gpu()])
best = graph.Graph(net, lambda hidden: {"log_p": net.best(hidden, 1)[0]})
try:
    best(mx.gpu(), hidden=mx.nd.zeros((9000, 8), mx.gpu()))["log_p"].wait_to_read()
except mx.MXNetError as error:
    print(is_out_of_memory(error))
"""


def test_too_many_logits_outside_an_update_are_taken_for_a_full_gpu_too(standin):
    said = subprocess.check_output(
        [sys.executable, "-c", LOGITS], env=standin | {"STANDIN_GB": "80"}
    )
    assert said.strip() == b"True"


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


@pytest.mark.parametrize(
    ("devices", "rows"), [("--gpus 3", 512), ("--gpus 2,3 --processes 2", 1024)]
)
def test_a_run_that_is_too_large_goes_on_in_more_pieces(run, standin, devices, rows):
    Path("rows.tsv").write_text("text\tlabel\n" + f"{'good ' * 120}\ta\n{'bad ' * 120}\tb\n" * rows)
    flags = f"--train rows.tsv --valid rows.tsv --batch_size {rows} --dev_batch_size 128 {devices}"
    line = run.line("bert", flags)
    said = finish(start(line, env=standin | {"STANDIN_GB": "0.25", "STANDIN_LOG": "log"})).err
    pieces = re.findall(r"out of memory in update 1.* Starting again .* --pieces (\d+)", said)
    assert pieces == ["2", "4", "8"][: len(pieces)] and f"in {pieces[-1]} micro-batches" in said
    assert [event["update"] for event in events("run", "train")] == [1, 2]
    assert {card for _, card in machine.read_log("log")["open"]} <= {2, 3}
