"""Which model a run keeps: by metric, as an average, or the one that it started from."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from gluon_mp.tasks.translation.task import TranslationTask

from support.commands import ROOT, assert_same_run, checkpoints, events
from support.corpora import write_pairs
from support.models import assert_close

both_models = pytest.mark.parametrize("task", ["gnmt", "transformer"])
EVERY_UPDATE = "--valid_interval 1 --num_averages 2"


@pytest.fixture
def scores(monkeypatch):
    """Makes the validations have these metrics, in turn."""

    def arrange(**metrics):
        evaluate = TranslationTask.score

        def scripted(self, pairs):
            scored = evaluate(self, pairs)
            scored.metrics.update({name: left.pop(0) for name, left in metrics.items()})
            return scored

        monkeypatch.setattr(TranslationTask, "score", scripted)

    return arrange


def weights_at(update):
    tensors = load_file(f"run/checkpoints/update-{update:08d}.safetensors").items()
    return {k.removeprefix("weights/"): v for k, v in tensors if k.startswith("weights/")}


def assert_model_is_mean_of(*updates):
    each = list(map(weights_at, updates))
    expected = {name: np.mean([weights[name] for weights in each], axis=0) for name in each[0]}
    assert_close(load_file("run/model.safetensors"), expected, 1e-6)


@pytest.mark.parametrize(("metric", "best"), [("bleu", 1), ("chrf", 2), ("loss", 3)])
def test_the_metric_chooses_the_model(run, scores, metric, best):
    scores(bleu=[9, 1, 1], chrf=[1, 9, 1], loss=[3, 2, 1])
    run.train("gnmt", f"--metric {metric} --max_updates 3 --valid_interval 1")
    assert_model_is_mean_of(best)


@pytest.mark.parametrize(
    ("which", "of_average", "kept"), [("last", 10, [4, 5]), ("best", 10, [1, 4]), ("best", 8, [1])]
)
def test_an_average_is_kept_if_it_validates_better(run, scores, which, of_average, kept):
    scores(bleu=[9, 1, 2, 5, 3, of_average])
    run.train("gnmt", f"{EVERY_UPDATE} --average {which}")
    assert_model_is_mean_of(*kept)
    assert [event["bleu"] for event in events("run", "average")] == [of_average]
    assert len(checkpoints("run")) == 3 + (which == "best")


def test_a_longer_run_goes_on_from_the_trained_weights_and_must_beat_the_average(run, scores):
    constant = f"{EVERY_UPDATE} --recipe gluonnlp --lr_update_factor 1"
    scores(bleu=[1, 2, 9, 9, 5, 5, 9, *[0] * 4])  # A resume scores the kept model again.
    run.train("gnmt", f"{constant} --max_updates 2")
    run.train("gnmt", f"{constant} --max_updates 2 --resume")  # It has nothing left to do.
    run.train("gnmt", f"{constant} --max_updates 3 --resume")
    assert_model_is_mean_of(1, 2)
    run.train("gnmt", f"{constant} --max_updates 3 --save_dir whole")
    assert events("run", "train") == events("whole", "train")


def test_the_average_is_the_same_after_a_resume_and_in_evaluate(run, after_update, corpus):
    flags = "--valid_interval 1 --num_averages 4"
    after_update(3, lambda: signal.raise_signal(signal.SIGTERM))
    run.train("transformer", flags, status=143)
    run.train("transformer", f"{flags} --resume")
    assert_same_run("run", run.reference("transformer", flags), 0)
    found = json.loads(run(f"evaluate --model run --input {corpus}/valid --checkpoint 2 3 4 5").out)
    assert found["loss"] == pytest.approx(events("run", "average")[0]["loss"])


@both_models
def test_one_flag_continues_a_run_and_a_worse_model_is_not_best(run, corpus, task):
    first = run.reference(task)
    write_pairs(Path("new"), [("red unseen cat", "RED RED RED RED RED")] * 16)
    command = run.lines[task].split()[0]
    err = run(
        f"{command} --init_from {first} --train new --valid {corpus}/valid --metric loss "
        "--epochs 1 --batch_size 2 --lr 0.05 --save_dir run --reports --beam_size 1"
    ).err
    start, end = events("run", "valid")
    assert (start["update"], end["update"]) == (0, 8) and "No validation beat the starting" in err
    assert start["loss"] == pytest.approx(events(first, "valid")[0]["loss"])
    assert_close(load_file("run/model.safetensors"), load_file(first / "model.safetensors"), 0)


@pytest.mark.parametrize(
    "file",
    ["", "model.safetensors", "valid_best.params", "checkpoints/update-00000005.safetensors"],
)
def test_any_of_a_runs_weights_bring_its_vocabularies_and_languages(run, corpus, file):
    first = run.reference("gnmt", "--src_lang vi --tgt_lang en")
    run(f"train_gnmt --model_parameters {first / file} --valid {corpus}/valid --max_updates 0")
    assert events("out_dir")[0]["loss"] == pytest.approx(events(first, "valid")[0]["loss"])


def test_a_released_run_can_be_continued(run):
    stored = ROOT / "tests/stored/gnmt-1"
    data = f"--train {stored}/train --valid {stored}/valid --beam_size 2 --reports"
    run(f"train_gnmt --init_from {stored}/run {data} --epochs 0")
    expected = json.loads((stored / "commands.json").read_text())["output"]
    assert Path("out_dir/best_valid_out.txt").read_text() == expected


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("first --src_vocab first/vocab.tgt.json", "--src_vocab is not the vocabulary"),
        ("first --src_lang vi --tgt_lang en", "translates the other way"),
        (
            "alone.params --src_vocab first/vocab.tgt.json --tgt_vocab first/vocab.src.json",
            "Swap them",
        ),
        ("first --num_hidden 9", "is a model of --num_hidden 8, not 9"),
        ("alone.safetensors", "not a run folder"),
        ("missing", "does not exist"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(run, flags, named):
    shutil.copytree(run.reference("gnmt"), "first")
    shutil.copy("first/valid_best.params", "alone.params")
    shutil.copy("first/model.safetensors", "alone.safetensors")
    assert named in run.train("gnmt", f"--model_parameters {flags}", status=2).err


def test_one_model_does_not_continue_as_the_other(run):
    said = run.train("transformer", f"--init_from {run.reference('gnmt')}", status=2).err
    assert "is a model of train_gnmt" in said


@pytest.mark.parametrize("subwords", [0, 40])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_resume_names_a_truncated_vocabulary(run, subwords, kept):
    flags = f"--subwords {subwords} --epochs 0"
    shutil.copytree(run.reference("gnmt", flags), "run")
    (path,) = Path("run").glob("vocab.tgt.*")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert f"{path} is damaged" in run.train("gnmt", f"{flags} --epochs 1 --resume", 2).err
    assert not events("run", "train")


def test_only_a_better_score_restarts_early_stopping(run, scores):
    scores(bleu=[1, 2, 2, 2, 9], loss=[5, 4, 3, 2, 1])
    run.train("gnmt", "--valid_interval 1 --early_stop 2")
    assert len(events("run", "valid")) == 4
    assert_model_is_mean_of(4)


def test_a_damaged_checkpoint_is_left_out_of_the_average(run, scores, after_update):
    scores(bleu=[1, 1, 1, 1, 1, 9, 9])
    after_update(5, lambda: Path("run/checkpoints/update-00000003.safetensors").write_bytes(b"x"))
    said = run.train("gnmt", "--valid_interval 1 --num_averages 3").err
    assert "Warning: run/checkpoints/update-00000003" in said
    assert_model_is_mean_of(4, 5)
    assert (
        "The average" not in run.train("gnmt", "--valid_interval 1 --num_averages 3 --resume").err
    )
