import json
import os
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from gluon_mp.interop.hub import hub_name
from gluon_mp.tasks.classification.columns import Columns
from gluon_mp.tasks.classification.data import TableReader
from gluon_mp.tasks.classification.decision import Decision
from gluon_mp.tasks.classification.examples import Examples
from gluon_mp.tasks.classification.flags import DataFlags
from gluon_mp.tasks.classification.metrics import score
from gluon_mp.training.splits import SplitRule, hold_out

from support.commands import EXACT, assert_same_run, events, finish, start
from support.corpora import labelled
from support.models import assert_close
from support.pretrained import random_weights, write_model
from support.server import serving


def write_table(name, rows, header="text\tlabel"):
    Path(name).write_text("".join(f"{line}\n" for line in [header, *map("\t".join, rows)]))


def predictions(outcome):
    return [line.split("\t") for line in outcome.out.splitlines()[1:]]


def test_four_contexts_with_accumulation_equal_one(run, off_cpu_0, reviews):
    run.train("bert", f"{EXACT} --batch_size 16 --epochs 2 --save_dir one")
    cut = "--batch_size 8 --accumulate 2 --cpu_contexts 4 --epochs 2"
    assert "updates per epoch: 3" in run.train("bert", f"{EXACT} {cut}").err  # 16, 16 and 3 rows.
    assert_same_run("run", "one")
    predict = f"predict --model run --input {reviews}/valid.tsv --batch_size 2"
    assert run(predict).out == run(f"{predict} --cpu_contexts 4").out


@pytest.mark.parametrize(("rows", "accuracy"), [(5, 0.2), (8, 0.125)])
def test_each_row_is_scored_once_and_in_order(run, rows, accuracy):
    run.train("bert", "--max_updates 1 --save_dir first")
    texts = [text for text, _ in labelled(rows, 7)]
    alone = []
    for text in texts:
        write_table("one.tsv", [[text]], header="text")
        alone += predictions(run("predict --model first --input one.tsv"))
    other = {"good": "bad", "bad": "good"}
    write_table("dev.tsv", zip(texts, [alone[0][1], *(other[row[1]] for row in alone[1:])]))
    run.train("bert", "--bert_model first --max_updates 0 --valid dev.tsv --cpu_contexts 4")
    assert events("run")[0]["accuracy"] == accuracy
    together = predictions(
        run("predict --model run --input dev.tsv --cpu_contexts 4 --batch_size 2")
    )
    assert [row[:2] for row in together] == [[str(at), row[1]] for at, row in enumerate(alone)]
    chances = [[float(row[2]) for row in table] for table in (together, alone)]
    np.testing.assert_allclose(*chances, atol=2e-6)


def test_metrics_by_their_definitions():
    found = score(np.eye(2)[[1, 1, 0, 1]], np.array([1, 1, 1, 0]), Decision(positive=1))
    assert (found["accuracy"], found["f1"], found["mcc"]) == pytest.approx((0.5, 2 / 3, -1 / 3))
    found = score(np.array([[1.0], [2], [4]]), np.array([1.0, 3, 2]))
    assert found == pytest.approx(
        {
            "loss": 5 / 3,
            "pearson": (3 / 28) ** 0.5,
            "spearman": 0.5,
            "rmse": (5 / 3) ** 0.5,
            "mae": 1,
        }
    )
    assert score(np.ones((3, 1)), np.arange(3.0))["pearson"] == 0


def test_it_learns_with_a_linear_schedule_and_tests_the_best_model(run, reviews):
    write_table("many.tsv", labelled(1600, 0))
    flags = f"--train many.tsv --test {reviews}/test.tsv --warmup_ratio 0.2 --lr 0.01 --dropout 0"
    run.train("bert", f"{flags} --batch_size 32")
    rates = [event["lr"] for event in events("run", "train")]
    np.testing.assert_allclose(rates, [*np.arange(1, 11) / 1000, *np.arange(40, 0, -1) / 4000])
    assert events("run", "test")[0]["accuracy"] == 1
    predicted = run(f"predict --model run --input {reviews}/test.tsv --batch_size 2").out
    assert predicted == Path("run/test_predictions.tsv").read_text()


def test_pairs_with_a_score_and_truncation(run):
    rows = [
        {"a": text, "b": "cat " * at, "y": at / 2} for at, (text, _) in enumerate(labelled(20, 0))
    ]
    rows[0]["a"] = "dog " * 200_000
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = "--train rows.jsonl --valid rows.jsonl --text_columns a,b --label_column y --max_len 20"
    long = sum(len(f"{row['a']} {row['b']}".split()) + 3 > 20 for row in rows)
    assert (
        f"Training data: {long} of 20 rows (45%) are truncated to 20"
        in run.train("bert", flags).err
    )
    scores = [float(row[1]) for row in predictions(run("predict --model run --input rows.jsonl"))]
    pearson = np.corrcoef(scores, range(20))[0, 1]
    assert events("run", "valid")[0]["pearson"] == pytest.approx(pearson, abs=1e-3)


def test_the_held_out_part_is_seeded_and_stratified():
    labels = ["a"] * 70 + ["b"] * 29 + ["c"]
    texts, reader = [(str(n),) for n in range(100)], TableReader(DataFlags())
    rows = Examples(Path(), Columns(labels=("label",)), list(range(100)), texts, labels)
    reader.learn_from([rows])
    rules = [SplitRule(seed, must_validate=True) for seed in (1, 1, 2)]
    ([train], held), (_, again), (_, other) = (hold_out(reader, [rows], rule) for rule in rules)
    assert Counter(held.labels) == {"a": 7, "b": 3}
    assert sorted(train.lines + held.lines) == rows.lines
    assert held.lines == again.lines != other.lines


def test_the_export_holds_the_weights_labels_and_tokenizer(run):
    run.train("bert", "--max_updates 0")
    run("export_bert --model run --output exported")
    exported = load_file("exported/model.safetensors")
    assert exported.pop("classifier.weight").shape[0] == len(exported.pop("classifier.bias")) == 2
    assert_close(exported, random_weights(), 0)
    config = json.loads(Path("exported/config.json").read_text())
    assert config["id2label"] == {"0": "bad", "1": "good"}
    assert {"tokenizer.json", "tokenizer_config.json"} < set(os.listdir("exported"))
    assert "not empty" in run("export_bert --model run --output exported", 2).err
    assert "needs one of train_gnmt" in run("translate --model run", 2).err


def test_older_names_and_no_pooler(run):
    def old(name):
        return name[5:].replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    encoder = {name: values for name, values in random_weights().items() if "pooler" not in name}
    write_model(Path("old"), {old(name): values for name, values in encoder.items()})
    assert "has no pooler" in run.train("bert", "--bert_model old --max_updates 0").err
    run("export_bert --model run --output exported")
    exported = load_file("exported/model.safetensors")
    assert_close({name: exported[name] for name in encoder}, encoder, 0)


@pytest.mark.parametrize(
    ("change", "flags", "named"),
    [
        ({"model_type": "gpt2"}, "", "model_type gpt2"),
        ({"hidden_act": "relu"}, "", "hidden_act relu"),
        ({"num_hidden_layers": 3}, "", "lacks the weight encoder.layer.2"),
        ({"intermediate_size": 5}, "", r"intermediate.dense.weight has the shape \(16, 8\)"),
        ({}, "--max_len 131", "--max_len 131 is past the model's 130 positions"),
        ({}, "--deploy", "export_bert"),
        ({}, "--calib-mode=naive", "export_bert"),
        ({}, "--bert_model bert_24_1024_16 --bert_dataset wiki_cn_cased", "no bert_24_1024_16"),
    ],
)
def test_unusable_models_are_named(run, change, flags, named):
    write_model(Path("model"), **change)
    assert re.search(named, run.train("bert", f"--bert_model model {flags}", status=2).err)


def test_no_network_is_named(run, tmp_path):
    with serving(tmp_path) as hub:
        offline = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
        line = run.line("bert", "--bert_model some/model")
        error = finish(start(line, env=os.environ | offline), status=2).err
    assert "config.json of some/model is not cached" in error and "Traceback" not in error


def test_gluonnlps_names():
    assert hub_name("bert_12_768_12", None) == "google-bert/bert-base-uncased"
    assert hub_name("bert_12_768_12", "book_corpus_wiki_en_cased") == "google-bert/bert-base-cased"
    assert hub_name("roberta_12_768_12", None) == "FacebookAI/roberta-base"
