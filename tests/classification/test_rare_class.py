"""The positive class, its threshold and its average precision, and the rows that are worst."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference

import gluon_mp
from gluon_mp.tasks.classification.decision import Decision, probabilities
from gluon_mp.tasks.classification.metrics import row_scores, score
from gluon_mp.training.intervals import differences

from support.corpora import labelled
from support.encoders import write_headed

RANDOM = np.random.default_rng(0)
LOGITS, CLASSES = RANDOM.integers(-2, 3, (80, 3)) + [0.1, 0.2, 0.3], RANDOM.integers(0, 3, 80)
WEIGHTS = RANDOM.integers(3, size=80)


def table(text):
    return list(csv.DictReader(text.splitlines(), delimiter="\t"))


def write_rows(save, rare="fraud", usual="ok"):
    rows = [f"{x}\t{usual if n % 8 else rare}\n" for n, (x, _) in enumerate(labelled(32, 0))]
    save("rows.tsv", "text\tlabel\n" + "".join(rows))
    return "--train rows.tsv --valid rows.tsv"


@pytest.mark.parametrize("threshold", [None, 0.1, 0.9])
def test_weighted_metrics_of_a_positive_class_equal_scikit_learns(threshold):
    chances = probabilities(LOGITS, multi=False)
    given = LOGITS.argmax(axis=1)
    if threshold:
        given = np.where(chances[:, 2] > threshold, 2, LOGITS[:, :2].argmax(axis=1))
    rows, measure, *_ = row_scores(LOGITS, CLASSES, Decision(2, threshold))
    weighted = {"sample_weight": WEIGHTS}
    each = reference.precision_recall_fscore_support(CLASSES, given, **weighted, zero_division=0)
    assert measure(rows)(WEIGHTS) == pytest.approx(
        {
            "loss": reference.log_loss(CLASSES, chances, **weighted),
            "accuracy": reference.accuracy_score(CLASSES, given, **weighted),
            "mcc": reference.matthews_corrcoef(CLASSES, given, **weighted),
            "macro_f1": each[2].mean(),
            "average_precision": reference.average_precision_score(
                CLASSES == 2, chances[:, 2], **weighted
            ),
        }
        | dict(zip(["precision", "recall", "f1"], (values[2] for values in each)))
    )


def test_several_labels_and_weighted_scores_equal_their_references():
    marks = (LOGITS + RANDOM.normal(size=LOGITS.shape) > 1).astype(np.int8)
    found = score(LOGITS, marks, Decision(threshold=0.8))
    given = probabilities(LOGITS, multi=True) > 0.8
    assert found["micro_f1"] == pytest.approx(reference.f1_score(marks, given, average="micro"))
    expected = reference.average_precision_score(marks, LOGITS)
    assert found["average_precision"] == pytest.approx(expected)


@pytest.mark.parametrize("labels", [5, 201])
def test_the_average_precision_of_several_labels_in_a_draw_of_the_rows(labels):
    random = np.random.default_rng(labels)
    marks, logits = random.random((30, labels)) < 0.1, random.normal(size=(30, labels))
    weights = random.integers(3, size=30)
    own, given = marks.repeat(weights, 0), logits.repeat(weights, 0)
    expected = reference.average_precision_score(own[:, own.any(0)], given[:, own.any(0)])
    assert score(given, own)["average_precision"] == pytest.approx(expected)
    scores = row_scores(logits, marks, Decision())
    found = scores.measure(scores.rows)(weights).get("average_precision")
    assert found == (pytest.approx(expected) if labels <= 200 else None)

    rows, measure, *_ = row_scores(LOGITS[:, :1], LOGITS.sum(axis=1), Decision())
    found, drawn = measure(rows)(WEIGHTS), np.repeat(rows, WEIGHTS, axis=0).T
    assert found["pearson"] == pytest.approx(stats.pearsonr(*drawn)[0])
    assert found["spearman"] == pytest.approx(stats.spearmanr(*drawn)[0])


def test_the_order_of_a_models_classes_makes_no_difference(monkeypatch):
    monkeypatch.setattr("gluon_mp.training.intervals.DRAWS", 20)
    first = row_scores(LOGITS, CLASSES, Decision(0), "abc")
    second = row_scores(LOGITS[:, ::-1], 2 - CLASSES, Decision(2), "cba")
    found = differences(first, second)
    assert found["macro_f1"] == found["f1"] == found["mcc"] == (0, None, 1)


@pytest.mark.parametrize(
    ("rare", "usual", "positive"), [("fraud", "ok", "fraud"), ("0", "1", "1"), ("z", "a", "z")]
)
def test_f1_is_that_of_the_rarer_class_unless_the_labels_are_0_and_1(
    run, save, rare, usual, positive
):
    said = run.train("bert", f"{write_rows(save, rare, usual)} --lr 0.1").err
    assert f"predicts one class, '{usual}'" in said and f"of the class '{positive}'" in said
    found = json.loads(run("evaluate --model run --input rows.tsv").out)
    assert found["f1"] == pytest.approx(56 / 60 if positive == usual else 0)


def test_a_run_that_named_no_class_keeps_the_second(run, save):
    flags = write_rows(save)
    run.train("bert", flags)
    record = json.loads(Path("run/run.json").read_text())
    record["model"]["positive_label"] = None
    Path("run/run.json").write_text(json.dumps(record))
    assert "of the class 'ok'" in run("evaluate --model run --input rows.tsv").err
    assert "of the class 'ok'" in run.train("bert", f"{flags} --resume --epochs 2").err


def test_a_warning_is_by_the_runs_metric_and_advises_nothing_that_was_given(run, save):
    flags = f"{write_rows(save)} --class_weights balanced --metric f1 --lr 0 --reports plots"
    said = run.train("bert", flags).err
    assert "does not beat always predicting 'fraud' (0.2222). Train with more --epochs" in said
    assert "--class_weights balanced" not in said and "model's accuracy" not in said
    assert "The model's f1 (" in run("evaluate --model run --input rows.tsv").err
    assert Path("run/precision_recall.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("head", ["classes", "multi"])
def test_a_threshold_means_the_same_in_predict_evaluate_and_load(run, save, head):
    model = write_headed(Path("model"), head=head, classes=["bad", "good"])
    rows = [{"text": text, "label": [x] if head == "multi" else x} for text, x in labelled(12, 0)]
    save("rows.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    texts, loaded = [row["text"] for row in rows], gluon_mp.load(model)
    chances = np.array([dict(top)["bad"] for top in loaded.predict(texts, top_k=2)])
    threshold, named = (
        float(np.median(chances)),
        {"positive_label": "bad"} if head == "classes" else {},
    )
    expected = list(chances > threshold)
    answers = loaded.predict(texts, threshold=threshold, **named)
    assert ["bad" in answer[0] for answer in answers] == expected and sum(expected) == 6

    flags = f"--model model --input rows.jsonl --threshold {threshold}"
    if named:
        assert "Give --positive_label" in run(f"predict {flags}", 2).err
        flags += " --positive_label bad"
    column = answers[0]._fields[0]
    assert ["bad" in row[column] for row in table(run(f"predict {flags}").out)] == expected
    run(f"evaluate {flags} --output worst.tsv" + " --plot curve.png" * (not named))
    worst = sorted(table(Path("worst.tsv").read_text()), key=lambda row: int(row["index"]))
    assert ["bad" in row[column] for row in worst] == expected
    assert named or Path("curve.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="from 0 to 1"):
        loaded.predict(texts, threshold=50, **named)
