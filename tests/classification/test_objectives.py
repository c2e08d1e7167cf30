"""Several labels, class weights and scores on any scale, and what a run says of its model."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from mxnet import nd
from safetensors.numpy import load_file
from sklearn import metrics as reference

from gluon_mp.ops.kernels import PLAIN
from gluon_mp.tasks.classification import losses
from gluon_mp.tasks.classification.decision import Decision
from gluon_mp.tasks.classification.labels import Labels
from gluon_mp.tasks.classification.metrics import score, tally_of

from support.commands import EXACT, assert_same_run, events
from support.files import as_csv

LEARNS = "--optimizer adamw --lr 0.02 --dropout 0 --batch_size 16 --epochs 2 --log_interval 99"
RANDOM = np.random.default_rng(0)
LOGITS, CLASSES = RANDOM.normal(size=(40, 4)) - [0, 0, 0, 9], RANDOM.integers(0, 3, 40)
MARKS = (RANDOM.random((40, 4)) < [0.5, 0.2, 0.1, 0]).astype(np.int8)


def table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines(), delimiter="\t"))


def test_metrics_equal_scikit_learns():
    found, predicted = score(LOGITS, CLASSES), LOGITS.argmax(axis=1)
    assert found["f1"] == pytest.approx(reference.f1_score(CLASSES, predicted, average="macro"))
    assert found["mcc"] == pytest.approx(reference.matthews_corrcoef(CLASSES, predicted))
    expected = reference.precision_recall_fscore_support(
        CLASSES, predicted, labels=range(4), zero_division=0
    )
    tally = tally_of(LOGITS, CLASSES)
    by_class = [(*tally.scores(kind), tally.true[kind]) for kind in range(4)]
    np.testing.assert_allclose(np.transpose(by_class), expected)
    assert score(LOGITS, CLASSES, Decision(positive=2))["f1"] == pytest.approx(expected[2][2])
    for kind in ("micro", "macro"):
        expected = reference.f1_score(MARKS, LOGITS > 0, average=kind, zero_division=0)
        assert score(LOGITS, MARKS)[f"{kind}_f1"] == pytest.approx(expected)


def test_weighted_losses_by_their_definitions():
    def found(labels, targets, given):
        weights = losses.row_weights(losses.class_weights(given, labels, targets), targets)
        return losses.row_losses(
            PLAIN, labels, *map(nd.array, (LOGITS, targets, weights))
        ).asnumpy()

    chances = np.exp(LOGITS) / np.exp(LOGITS).sum(axis=1, keepdims=True)
    plain, one = -np.log(chances[range(40), CLASSES]), Labels(list("abcd"))
    np.testing.assert_allclose(found(one, CLASSES, "b=3"), plain * (1 + 2 * (CLASSES == 1)), 1e-5)
    balanced = 40 / 4 / np.bincount(CLASSES)[CLASSES]
    np.testing.assert_allclose(found(one, CLASSES, "balanced"), plain * balanced, 1e-5)
    chances = 1 / (1 + np.exp(-LOGITS))
    terms = [1, 3, 1, 1] * MARKS * np.log(chances) + (1 - MARKS) * np.log(1 - chances)
    several = Labels(list("abcd"), multi=True)
    np.testing.assert_allclose(found(several, MARKS, "b=3"), -terms.mean(axis=1), 1e-5)


def test_class_weights_do_not_depend_on_the_cut(run):
    run.train("bert", f"{EXACT} --class_weights good=9 --save_dir one")
    cut = "--cpu_contexts 3 --batch_size 4 --accumulate 2"
    run.train("bert", f"{EXACT} --class_weights good=9 {cut}")
    assert_same_run("run", "one")
    assert events("run")[0]["loss"] > 2 * events(run.reference("bert", EXACT))[0]["loss"]


def test_several_labels_are_learnt_and_predicted(run, save):
    rows = {"cat dog": ["cat", "dog"], "cat red": ["cat"], "red dog": ["dog"], "red blue": []}
    lines = "".join(json.dumps({"text": a, "labels": b}) + "\n" for a, b in rows.items())
    save("train.jsonl", lines * 200), save("valid.jsonl", lines)
    flags = f"--train train.jsonl --valid valid.jsonl {LEARNS}"
    said = run.train("bert", flags).err
    assert "Labels (column labels): cat, dog" in said and "cat (400), dog (400)" in said
    assert events("run", "valid")[-1]["micro_f1"] == events("run", "valid")[-1]["macro_f1"] == 1
    out = run("predict --model run --input valid.jsonl --output_format jsonl").out
    assert [sorted(json.loads(line)["labels"]) for line in out.splitlines()] == list(rows.values())


def test_scores_come_back_on_their_own_scale(run, save):
    prices = {"good": 480.5, "bad": 120.5}
    save("train.csv", as_csv([("text", "price"), *list(prices.items()) * 400]))
    save("valid.csv", as_csv([("text", "price"), *prices.items()]))
    flags = f"--train train.csv --valid valid.csv --metric rmse {LEARNS}"
    run.train("bert", flags)
    run("predict --model run --input valid.csv --output out.tsv")
    predicted = np.array([float(row["score"]) for row in table("out.tsv")])
    np.testing.assert_allclose(predicted, [480.5, 120.5], atol=10)
    error = np.sqrt(np.mean((predicted - [480.5, 120.5]) ** 2))
    assert min(e["rmse"] for e in events("run", "valid")) == pytest.approx(error, abs=1e-3)
    run("export_bert --model run --output exported")
    assert load_file("exported/model.safetensors")["classifier.bias"] == pytest.approx(300, abs=90)


def test_a_model_that_always_says_the_majority_is_called_out(run, save):
    rows = [("the cat", "$fraud^$" if at % 10 == 3 else "ok") for at in range(40)]
    save("rows.csv", as_csv([("text", "label"), *rows]))
    save("test.csv", "text,label\ncat,-1\n\ndog,-1\n")
    flags = "--train rows.csv --valid rows.csv --test test.csv --lr 0.05 --reports plots"
    outcome = run.train("bert", f"{flags} --positive_label $fraud^$ --metric f1")
    for said in (
        "Text (column text): the cat",
        "$fraud^$ (4), ok (36)",
        "accuracy 0.9000, F1 of '$fraud^$' 0.0000, MCC 0.0000, macro F1 0.4737",
        "predicts one class, 'ok'",
        "does not beat always predicting '$fraud^$' (0.1818)",
    ):
        assert said in outcome.err
    assert "Test metrics" not in outcome.out
    assert [row["label"] for row in table("run/test_predictions.tsv")] == ["ok", "", "ok"]
    assert [row["recall"] for row in table("run/valid_classes.tsv")] == ["0.000000", "1.000000"]
    found = [(r["text"], r["true_label"], r["label"]) for r in table("run/valid_predictions.tsv")]
    assert found == [(*row, "ok") for row in rows]
    assert Path("run/confusion.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--only_inference", "gluon-mp evaluate"),
        ("--metric rmse", "not one of accuracy, f1"),
        ("--positive_label fine", "not one of bad, good"),
        ("--class_weights fine=2", "as in bad=5"),
        ("--class_weights good=nan", "as in bad=5"),
    ],
)
def test_flags_that_do_not_fit_are_named(run, flags, named):
    assert named in run.train("bert", flags, 2).err
