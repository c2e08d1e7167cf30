"""With a user's files and no flags: the probe, the chosen flags and the temperature."""

import json
import shlex
import signal
from pathlib import Path

import numpy as np
import pytest
import tomlkit
from safetensors.numpy import load_file

import gluon_mp
from gluon_mp.encoders import finetuning
from gluon_mp.encoders.defaults import spread_of, temperature
from gluon_mp.encoders.source import open_stored
from gluon_mp.tasks.classification import task as classification
from gluon_mp.tasks.tagging.task import TaggingTask
from gluon_mp.training.saved_model import read_run

from support import corpora
from support.commands import checkpoints, events, finish, start
from support.encoders import our_results, write_headed

slow = pytest.mark.slow
TEXTS = [[text] for text, _ in corpora.labelled(35, 0)]


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    for task in (finetuning.FineTuningTask, TaggingTask):
        monkeypatch.setattr(task, "least_updates", 8)


def line(run, task="bert", flags="", folder="run"):
    """The usual line of that task, without its --lr."""
    usual = run.lines[task].replace("--lr 0.01", "")
    return f"{usual} --reports --save_dir {folder} {flags}"


def flags_of(folder):
    return tomlkit.parse(Path(folder, "config.toml").read_text()).unwrap()


def assert_same_model(found, expected):
    assert events(found, "valid") == events(expected, "valid") != []
    np.testing.assert_equal(*(load_file(f"{one}/model.safetensors") for one in (found, expected)))


@pytest.mark.parametrize("task", ["bert", "tagger", pytest.param("squad", marks=slow)])
def test_the_run_repeats_and_resumes_on_other_hardware(run, after_update, threads, task):
    said = run(line(run, task, folder="whole")).err
    chosen = flags_of("whole")
    assert f"Chosen for this data and model: --lr {chosen['lr']}" in said
    assert chosen["linear_probe"] and events("whole", "valid")[0]["update"] == 0
    threads(2)
    after_update(3, lambda: signal.raise_signal(signal.SIGTERM))
    again = "--cpu_contexts 3 --config whole/config.toml --save_dir run"
    run(f"{shlex.split(line(run, task))[0]} {again}", 143)
    run(line(run, task, "--resume"))
    assert_same_model("run", "whole")


@slow
def test_processes_fit_the_same_probe(run):
    run(line(run, flags="--max_updates 4", folder="one"))
    finish(start(line(run, flags="--max_updates 4 --processes 2")))
    assert_same_model("run", "one")


@pytest.mark.parametrize(
    ("flags", "probes", "expected"),
    [
        ("--lr 0.002", True, {"lr": 0.002, "max_updates": 8}),
        ("--epochs 1", True, {"epochs": 1, "max_updates": None}),
        ("--lr 0.002 --epochs 1", False, {"lr": 0.002, "max_updates": None}),
        ("--lr 0.002 --epochs 1 --linear_probe", True, {"lr": 0.002}),
        ("--linear_probe false --batch_size 12", False, {"lr": 2.4e-4, "max_updates": None}),
    ],
)
def test_a_flag_wins(run, flags, probes, expected):
    run(line(run, flags=flags))
    assert {name: flags_of("run").get(name) for name in expected} == expected
    assert flags_of("run")["linear_probe"] == probes
    assert ("mean_norm.weight" in open_stored("run").weights) == probes


def test_the_log_claims_no_choice_of_a_length_that_was_given(run, reviews, tiny_bert):
    flags = f"--train {reviews}/train.tsv --bert_model {tiny_bert} --max_updates 1 --reports"
    said = run(f"finetune_bert {flags}").err
    assert f"Chosen for this data and model: --lr {flags_of('output_dir')['lr']}\n" in said


def test_gluonnlps_command_lines_keep_their_defaults(run, span_sets, tiny_bert):
    rows = "".join(f"{text}\t{at % 2}\n" for at, (text,) in enumerate(TEXTS[:6]))
    Path("glue/SST-2").mkdir(parents=True)
    for part in ("train", "dev"):
        Path(f"glue/SST-2/{part}.tsv").write_text(f"sentence\tlabel\n{rows}")
    for folder, given, expected in [
        ("a", "finetune_bert --task_name SST --data_dir glue", (3e-5, 3)),
        ("b", f"finetune_tagger --train-path {span_sets}/valid.conll", (5e-5, 4)),
    ]:
        said = run(f"{given} --bert_model {tiny_bert} --reports --save_dir {folder}").err
        chosen = flags_of(folder)
        assert (chosen["lr"], chosen["epochs"]) == expected and "max_updates" not in chosen
        assert not chosen["linear_probe"] and "Chosen" not in said


def test_a_kept_head_keeps_the_usual_defaults(run, reviews):
    model = write_headed(Path("model"))
    said = run(f"finetune_bert --train {reviews}/train.tsv --bert_model {model} --reports").err
    chosen = flags_of("output_dir")
    assert "is kept" in said and "max_updates" not in chosen
    assert (chosen["lr"], chosen["epochs"], chosen["linear_probe"]) == (3e-5, 3, False)


def test_with_nothing_held_out_there_is_an_estimate_and_a_temperature(run, reviews, monkeypatch):
    monkeypatch.setattr(classification, "trust", lambda gain, classes: 0.25)
    model = write_headed(Path("model"), head="words")
    flags = f"--train {reviews}/train.tsv --bert_model {model} --lr 0.001 --reports"
    out, err = run(f"finetune_bert {flags}")
    defaults = read_run(Path("output_dir"))["settings"]["defaults"]
    assert f"accuracy {defaults['estimate']['accuracy']:.4f}" in out
    assert "95% interval of its accuracy, on 35 rows" in err and "best model" not in err
    (trained,) = checkpoints("output_dir")
    raw = load_file(trained)["weights/head.weight"]
    divisor = raw / load_file("output_dir/model.safetensors")["head.weight"]
    logits = np.array(our_results("output_dir", TEXTS)[1]) * divisor.mean()
    expected = temperature(spread_of(logits) / defaults["spread"], 35)
    assert expected > 1.1 and divisor == pytest.approx(expected, rel=1e-3)


def test_where_the_texts_tell_nothing_a_rare_class_gets_its_share(run):
    texts = sorted({text for text, _ in corpora.pairs(200, 0)})[:100]
    labels = np.random.default_rng(0).permutation(["rare"] * 10 + ["usual"] * 90)
    rows = [json.dumps({"text": text, "label": label}) for text, label in zip(texts, labels)]
    Path("rows.jsonl").write_text("\n".join(rows))
    model = write_headed(Path("model"), head="words")
    run(f"finetune_bert --train rows.jsonl --bert_model {model} --reports")
    answers = gluon_mp.load("output_dir").predict(texts)
    assert np.mean([one.probability for one in answers]) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("kind", ["multi", "score"])
def test_the_probe_alone_fits_labels_that_the_features_hold(run, kind):
    """The labels are linear in the frozen model's normalised means, which NumPy works out."""
    model = write_headed(Path("model"), head="tags")
    weights, texts = (
        load_file("model/model.safetensors"),
        sorted({t for t, _ in corpora.pairs(200, 0)}),
    )
    logits = our_results("model", [[text] for text in texts])[1]
    scores = np.array([np.mean(row, axis=0) for row in logits]) - weights["classifier.bias"]
    scores = (scores - np.median(scores, axis=0)) / scores.std(0)
    labels = [
        [name for name, score in zip("abc", row) if score > 0]
        if kind == "multi"
        else 50 + 9 * row[0]
        for row in scores
    ]
    rows = [json.dumps({"text": text, "label": label}) for text, label in zip(texts, labels)]
    Path("train.jsonl").write_text("\n".join(rows[::2]))
    Path("valid.jsonl").write_text("\n".join(rows[1::2]))
    files = f"--train train.jsonl --valid valid.jsonl --bert_model {model} --label_type {kind}"
    run(f"finetune_bert {files} --linear_probe --max_updates 0 --reports")
    found = json.loads(run("evaluate --model output_dir --input valid.jsonl").out)
    assert found["micro_f1"] > 0.8 if kind == "multi" else found["rmse"] < 4
