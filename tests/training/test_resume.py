import json
import random
import shlex
import shutil
import signal
import struct
import time
from pathlib import Path

import pytest
from safetensors import safe_open
from tensorboardX.proto.event_pb2 import Event

from gluon_mp.tasks.translation.task import TranslationTask

from support.commands import (
    EXACT,
    assert_same_run,
    checkpoints,
    events,
    finish,
    start,
    wait_until,
    without,
)
from support.corpora import pairs, write_pairs

both_tasks = pytest.mark.parametrize("task", ["gnmt", "bert"])
BOARD = "--reports tensorboard"


class Crash(Exception):
    pass


def crash():
    raise Crash


def state(folder):
    with safe_open(checkpoints(folder)[-1], "numpy") as file:
        found = json.loads(file.metadata()["record"])["content"]["extra"]["state"]
    return found | {"sums": found["sums"] | {"seconds": 0}}


def board(folder):
    """The points that TensorBoard shows."""
    data = b"".join(path.read_bytes() for path in sorted(Path(folder, "tensorboard").iterdir()))
    points = []
    while data:  # A length, its checksum, an event, its checksum.
        (size,) = struct.unpack("<Q", data[:8])
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        if event.session_log.status == event.session_log.START:
            points = [point for point in points if point[1] < event.step]
        points += [(v.tag, event.step, v.simple_value) for v in event.summary.value]
    return [point for point in points if not point[0].endswith("seconds")]


@both_tasks
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_the_printed_command_resumes_bit_for_bit_with_dropout(run, after_update, task, number):
    flags = "--epochs 2 --dropout 0.3 --cpu_contexts 2 --log_interval 2 --early_stop 3"
    run.train(task, f"{flags} --save_dir whole")
    after_update(7, lambda: signal.raise_signal(number))
    program, *again = shlex.split(run.train(task, flags, 128 + number).err.splitlines()[-1])
    assert (program, checkpoints("run")[-1].stem) == ("gluon-mp", "update-00000008")
    assert "Resuming after update 8" in run(shlex.join(again)).err
    assert_same_run("run", "whole", 0)
    assert state("run") == state("whole")


@both_tasks
def test_a_crashed_run_resumes_on_other_devices_as_one_history(run, after_update, off_cpu_0, task):
    flags = f"{EXACT} {BOARD}"
    run.train(task, f"{flags} --save_dir whole")
    after_update(3, crash)
    with pytest.raises(Crash):
        run.train(task, f"{flags} --cpu_contexts 4 --checkpoint_interval 2")
    assert [event["update"] for event in events("run")] == [1, 2, 3]
    (being_read,) = Path("run/tensorboard").iterdir()
    run.train(task, f"{flags} --cpu_contexts 2 --batch_size 4 --accumulate 2 --resume")
    assert being_read.exists()
    assert_same_run("run", "whole")
    assert [point[:2] for point in board("run")] == [point[:2] for point in board("whole")]
    losses = [value for tag, _, value in board("run") if tag == "train/loss"]
    assert losses == pytest.approx([event["loss"] for event in events("run", "train")])


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:-1] + b"\x55"])
def test_a_damaged_checkpoint_gives_a_warning_and_the_one_before(run, after_update, damage):
    after_update(4, crash)
    with pytest.raises(Crash):
        run.train("gnmt", "--checkpoint_interval 1")
    shutil.copytree("run", "ruined")
    for path in [checkpoints("run")[-1], *checkpoints("ruined")]:
        path.write_bytes(damage(path.read_bytes()))
    said = run.train("gnmt", "--resume").err
    assert "Warning: run/checkpoints/update-00000003" in said and "after update 2" in said
    assert_same_run("run", run.reference("gnmt"), 0)
    assert "Every checkpoint" in run.train("gnmt", "--resume --save_dir ruined", 2).err
    assert len(checkpoints("ruined")) == 3


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_run_of_no_updates_stores_no_optimizer_state(run):
    run.train("bert", "--max_updates 0")
    with safe_open(checkpoints("run")[-1], "np") as file:
        assert {name.split("/")[0] for name in list(file.keys())} == {"weights"}


def test_what_would_spoil_a_run_is_refused_by_name(run):
    write_pairs(Path("mine"), pairs(20, 0))
    assert "has no checkpoint" in run.train("gnmt", "--train mine --resume").err
    before = contents("run")
    for flags, named in {
        "": "Add --resume",
        "--resume --lr 0.5": "--lr is 0.003 in the checkpoint and 0.5 now",
        "--resume --accumulate 2": "--batch_size x --accumulate is 8",
        "--resume --num_hidden 9": "--num_hidden is 8",
        "--resume --seed 9": "--seed is 2",
        "--resume --max_updates 1": "has made 3 updates",
    }.items():
        assert named in run.train("gnmt", f"--train mine {flags}", 2).err
    assert "command is train_gnmt" in run.train("bert", "--resume", 2).err
    write_pairs(Path("mine"), pairs(20, 0)[::-1])
    assert "the data of --train is not" in run.train("gnmt", "--train mine --resume", 2).err
    assert contents("run") == before


@both_tasks
def test_a_finished_run_can_be_resumed_and_extended(run, corpus, reviews, task):
    test = f"--test {corpus / 'test' if task == 'gnmt' else reviews / 'test.tsv'}"
    run.train(task, test)
    finished = events("run")
    run.train(task, f"{test} --resume")
    assert events("run") == finished
    run.train(task, f"{test} --resume --epochs 2 --checkpoint_interval 1 --keep_checkpoints 3")
    assert [event["update"] for event in events("run", "train")] == list(range(1, 11))
    assert [event["update"] for event in events("run", "test")] == [10]
    assert [path.stem[-2:] for path in checkpoints("run")] == ["08", "09", "10"]


def test_a_model_without_checkpoints_is_not_overwritten(run):
    run.train("gnmt")
    shutil.rmtree("run/checkpoints")
    before = contents("run")
    assert "has a model and no checkpoint" in run.train("bert", "--resume", 2).err
    assert contents("run") == before


def test_a_crash_just_after_the_first_model_can_be_resumed(run, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Crash):
        saved = Path("run/model.safetensors")
        patch.setattr(TranslationTask, "best_files", lambda *_: crash() if saved.exists() else {})
        run.train("gnmt")
    run.train("gnmt", "--resume")
    assert_same_run("run", run.reference("gnmt"), 0)


def test_a_new_run_leaves_the_users_files(run):
    Path("run/tensorboard").mkdir(parents=True)
    theirs = [Path("run/tensorboard/events.out.tfevents.1.mine"), Path("run/download.partial")]
    for path in theirs:
        path.touch()
    run.train("gnmt")
    assert all(path.exists() for path in theirs)


def test_weights_that_give_nan_do_not_become_the_model(run):
    said = run.train("bert", "--optimizer sgd --lr 1e30 --max_updates 1", 1).err
    assert "validation loss is NaN" in said and not Path("run/model.safetensors").exists()


def test_two_runs_cannot_share_a_folder(run, after_update):
    said = []
    after_update(1, lambda: said.append(finish(start(run.line("gnmt", "--resume")), status=2).err))
    run.train("gnmt")
    assert said == ["Error: Another run is using run. Choose another --save_dir.\n"]


def test_bert_killed_before_its_first_checkpoint_starts_from_the_pretrained_weights(
    run, after_update
):
    after_update(2, crash)
    with pytest.raises(Crash):
        run.train("bert")
    run.train("bert", "--resume")
    assert_same_run("run", run.reference("bert"), 0)


def test_a_users_copies_of_checkpoints_are_never_read_or_deleted(run):
    run.train("gnmt", "--max_updates 2")
    theirs = [
        Path(f"run/checkpoints/update-{name}.safetensors") for name in ("best", "x", "9 copy")
    ]
    for path in theirs:
        shutil.copy(checkpoints("run")[0], path)
    run.train("gnmt", "--max_updates 4 --resume")
    assert "after update 4" in run.train("gnmt", "--resume --checkpoint_interval 1").err
    assert all(path.exists() for path in theirs)
    assert Path("run/checkpoints/update-00000005.safetensors").exists()


@pytest.mark.parametrize("task", ["gnmt", "bert"])
def test_a_damaged_model_is_made_again_from_its_checkpoint(run, task):
    shutil.copytree(run.reference(task), "run")
    whole = (model := Path("run/model.safetensors")).read_bytes()
    model.write_bytes(whole[:-9])
    assert "Warning: run/model.safetensors is damaged" in run.train(task, "--resume").err
    assert Path("run/model.damaged").read_bytes() == whole[:-9]
    assert_same_run("run", run.reference(task), 0)
    with safe_open(model, "np") as new, safe_open(run.reference(task) / model.name, "np") as old:
        assert new.metadata() == old.metadata()


def test_a_damaged_model_that_no_checkpoint_holds_is_named_before_any_training(run):
    run.train("bert", "--lr 0 --epochs 2")  # The first epoch's model stays the best.
    Path("run/model.safetensors").write_bytes(b"damaged")
    before, again = contents("run"), "--lr 0 --epochs 2 --resume"
    assert "or delete it" in run.train("bert", again, 2).err
    assert contents("run") == before
    Path("run/model.safetensors").unlink()
    assert "The model of update 10 is kept" in run.train("bert", again).err


@pytest.mark.parametrize("first", ["--shards 8", "--cpu_contexts 8"])
def test_a_resume_keeps_the_runs_shards(run, after_update, first):
    after_update(2, lambda: signal.raise_signal(signal.SIGTERM))
    run.train("gnmt", first, 143)
    run.train("gnmt", "--resume")
    assert_same_run("run", run.reference("gnmt", "--shards 8"), 0)
    assert "(--shards): 4" in run.train("gnmt", "--resume --shards 4").err


@pytest.mark.parametrize("task", ["gnmt", "transformer", "bert"])
@pytest.mark.parametrize("fate", ["deleted", pytest.param("trained", marks=pytest.mark.slow)])
def test_a_resume_needs_nothing_of_the_starting_model(run, after_update, task, fate):
    shutil.copytree(run.reference(task), "base")
    flags = "--bert_model base" if task == "bert" else "--init_from base"
    run.train(task, f"{flags} --save_dir whole")
    after_update(2, lambda: signal.raise_signal(signal.SIGTERM))
    run.train(task, flags, 143)
    if fate == "deleted":
        shutil.rmtree("base")
    else:
        run.train(task, "--save_dir base --resume --epochs 3")
    assert (
        "is base in the checkpoint and baseball" in run.train(task, f"{flags}ball --resume", 2).err
    )
    run.train(task, f"{flags} --resume")
    assert_same_run("run", "whole", 0)


def test_validation_by_updates_resumes_in_mid_epoch(run, after_update):
    flags = "--epochs 2 --valid_interval 4"
    after_update(6, lambda: signal.raise_signal(signal.SIGTERM))
    run.train("gnmt", flags, 143)
    run.train("gnmt", f"{flags} --resume")
    assert [(e["update"], e["epoch"]) for e in events("run", "valid")] == [(4, 0), (8, 1), (10, 1)]
    assert_same_run("run", run.reference("gnmt", flags), 0)


@pytest.mark.slow
def test_twenty_kills_change_nothing(run):
    flags = f"--epochs 14 --cpu_contexts 2 --checkpoint_interval 1 --resume {BOARD}"
    all_cores = without("OMP_NUM_THREADS")
    finish(start(run.line("gnmt", f"{flags} --save_dir whole"), env=all_cores))
    draw, during_saves = random.Random(0), 0

    def saving():
        return any(Path("run").glob("checkpoints/*.partial"))

    for kill in range(20):
        process, reached = start(run.line("gnmt", flags), env=all_cores), len(events("run"))
        wait_until(lambda: len(events("run")) > reached + 1, process, pause=0.001)  # noqa: B023
        if kill % 2:
            wait_until(saving, process, pause=0)
        else:
            time.sleep(draw.uniform(0, 0.04))
        process.kill()
        finish(process, status=-signal.SIGKILL)
        during_saves += saving()
    finish(start(run.line("gnmt", flags), env=all_cores))
    assert during_saves >= 3
    assert_same_run("run", "whole", 0)
    assert board("run") == board("whole")
    assert {p.name for p in Path("run").rglob("*") if "tfevents" not in p.name} == {
        p.name for p in Path("whole").rglob("*") if "tfevents" not in p.name
    }
