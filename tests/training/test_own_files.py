"""Nothing of a user's is lost, and no file in a run folder describes another model."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support.commands import ROOT, TASKS, checkpoints, contents, merged

MINE = b"The user's own.\n"


def with_every_file(run, task):
    """Flags with which a run writes all that it can."""
    words = run.lines[task].split()
    test = "" if task == "pretrain" else f"--test {words[words.index('--valid') + 1]}"
    return f"--max_updates 1 --reports tensorboard plots {test}"


def assert_each_name_is_refused(run, line):
    run(merged(f"{line} --save_dir whole"))
    names = set(os.listdir("whole")) - {".lock", "config.toml"}
    names |= {str(path.relative_to("whole")) for path in checkpoints("whole")}
    assert len(names) >= 8
    for number, name in enumerate(sorted(names)):
        (path := Path(f"out{number}", name)).parent.mkdir(parents=True)
        path.write_bytes(MINE)
        before = contents(f"out{number}")
        said = run(merged(f"{line} --save_dir out{number} --resume"), 2).err  # Not even then.
        assert name in said and contents(f"out{number}") == before


@pytest.mark.parametrize(
    "task", [t if t == "bert" else pytest.param(t, marks=pytest.mark.slow) for t in TASKS]
)
def test_a_users_file_under_any_name_of_a_run_stops_it_before_it_writes(run, task):
    assert_each_name_is_refused(run, run.line(task, with_every_file(run, task)))


@pytest.mark.slow
def test_the_same_holds_for_the_files_of_a_glue_task(run, tiny_bert):
    Path("data").mkdir()
    for name in ("train", "dev"):
        Path(f"data/{name}.tsv").write_text("sentence\tlabel\ngood film\t1\nbad film\t0\n")
    Path("data/test.tsv").write_text("index\tsentence\n0\tgood\n")
    line = f"finetune_bert --task_name SST --data_dir data --bert_model {tiny_bert} --epochs 1"
    assert_each_name_is_refused(run, line)


def test_files_that_a_run_can_do_without_keep_their_bytes(run):
    Path("run").mkdir()
    names = [".lock", "config.toml", "curves.png", "test_predictions.tsv"]
    for name in names:
        Path("run", name).write_bytes(MINE)
    run.train("bert", "--max_updates 1")
    run.train("bert", "--resume")
    assert {Path("run", name).read_bytes() for name in names} == {MINE}


def test_a_run_does_not_hide_the_model_that_it_starts_from(run, tiny_bert):
    shutil.copytree(tiny_bert, "hf")
    Path("hf/model.safetensors").rename("hf/model-00001-of-00001.safetensors")
    Path("hf/model.safetensors.index.json").write_text("{}")
    before = contents("hf")
    assert "would hide" in run.train("bert", "--bert_model hf --output_dir hf", 2).err
    assert contents("hf") == before


def test_its_own_file_is_not_replaced_once_it_is_edited_or_an_input(run):
    shutil.copytree(run.reference("bert"), "run")
    review, more = Path("run/valid_predictions.tsv"), "--resume --epochs 2"
    assert "it is an input" in run.train("bert", f"{more} --test {review}", 2).err
    review.write_bytes(review.read_bytes().replace(b"good", b"fine"))
    before = contents("run")
    assert "has been changed" in run.train("bert", more, 2).err
    assert contents("run") == before


@pytest.mark.parametrize("is_edited", [False, True])
def test_predictions_go_with_their_model_unless_the_user_has_edited_them(run, reviews, is_edited):
    run.train("bert", f"--max_updates 0 --test {reviews}/test.tsv")
    predictions = Path("run/test_predictions.tsv")
    if is_edited:
        predictions.write_bytes(MINE)
    run.train("bert", "--resume --max_updates 0")
    assert predictions.exists()
    assert "model of update 0" not in run.train("bert", "--resume --epochs 2").err
    assert predictions.read_bytes() == MINE if is_edited else not predictions.exists()


def test_a_released_runs_files_are_known_by_their_names(run):
    shutil.copytree(ROOT / "tests/stored/bert-3", ".", dirs_exist_ok=True)
    for name in ("test_predictions.tsv", "valid_predictions.tsv", "notes.tsv", "SST.tsv"):
        Path("run", name).write_bytes(MINE)
    line = json.loads(Path("commands.json").read_text())["train"]
    Path("run/model.safetensors").unlink()  # So that the next validation has the best model.
    run(merged(f"{line} --resume --reports"))
    left = {path.name for path, data in contents("run").items() if data == MINE}
    assert left == {"notes.tsv", "SST.tsv"}


def test_a_run_json_from_elsewhere_deletes_nothing_outside_its_folder(run):
    run.train("bert", "--max_updates 0")
    Path("mine").write_bytes(MINE)
    record = json.loads(Path("run/run.json").read_text())
    record["files"]["../mine"], record["derived"] = None, ["../mine"]
    Path("run/run.json").write_text(json.dumps(record))
    assert "model of update 0" not in run.train("bert", "--resume --epochs 2").err
    assert Path("mine").read_bytes() == MINE


def test_a_finished_run_keeps_the_checkpoints_that_are_asked_for(run):
    def kept():
        return [int(path.stem[-8:]) for path in checkpoints("run")]

    run.train("bert", "--checkpoint_interval 1 --keep_checkpoints 4")
    assert kept() == [2, 3, 4, 5]
    run.train("bert", "--resume")
    assert kept() == [2, 3, 4, 5]
    run.train("bert", "--resume --keep_checkpoints 1")
    assert kept() == [5]
    run.train("bert", "--resume --keep_checkpoints 0")
    assert kept() == [] and Path("run/model.safetensors").exists()
