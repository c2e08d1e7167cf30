"""`evaluate`, `gluon_mp.load` and the export for MXNet."""

import itertools
import json
import math
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest

import gluon_mp

from support.commands import PROGRAMS, ROOT, events, finish, start
from support.corpora import labelled
from support.encoders import HEADS, MODEL_TYPES, assert_same_logits, our_results, write_headed


def files_under(*folders):
    return {path: path.stat().st_mtime_ns for folder in folders for path in folder.rglob("*")}


def test_evaluate_gives_the_runs_validation_and_stores_nothing(run, reviews):
    trained = run.reference("bert")
    run(f"export_bert --model {trained} --output exported")
    before, (valid,) = files_under(trained, Path()), events(trained, "valid")
    expected = {k: v for k, v in valid.items() if k not in ("event", "update", "epoch")}
    for model in (trained, "exported --cpu_contexts 3 --batch_size 2"):
        printed = run(f"evaluate --input {reviews}/valid.tsv --model {model}").out
        found = json.loads(printed)
        assert found.pop("intervals").keys() == found.keys()
        assert found == pytest.approx(expected, abs=1e-6)
    assert files_under(trained, Path()) == before


def test_evaluate_reads_numbers_as_the_classes_of_a_model_from_elsewhere(run):
    write_headed(Path("model"), classes=["NEGATIVE", "POSITIVE"])
    texts = [text for text, _ in labelled(5, 0)]
    rows = "".join(f"{text}\t{at % 2}\n" for at, text in enumerate(texts))
    Path("dev.tsv").write_text(f"text\tlabel\n{rows}")
    out, err = run("evaluate --model model --input dev.tsv")
    logits = np.array(our_results("model", [[text] for text in texts])[1])
    losses = np.log(np.exp(logits).sum(1)) - logits[range(5), [0, 1, 0, 1, 0]]
    assert json.loads(out)["loss"] == pytest.approx(losses.mean(), abs=1e-5)
    assert "0 is its NEGATIVE, 1 is its POSITIVE" in err
    ours = run.reference("bert")  # Its classes are in no order that a data set could know.
    assert "'0' is not one of the model's" in run(f"evaluate --model {ours} --input dev.tsv", 2).err


def test_a_model_without_a_trained_head_is_not_scored(run, reviews, tiny_bert):
    shutil.copytree(ROOT / "tests/stored/bert-1/run", "stored")
    assert "accuracy" in run(f"evaluate --model stored --input {reviews}/valid.tsv").out
    for command in ("evaluate", "predict"):
        out, err = run(f"{command} --model {tiny_bert} --input {reviews}/valid.tsv", 2)
        assert "has no trained head" in err and not out


def test_load_gives_what_predict_writes(run, reviews, strict_contexts, capfd):
    trained = run.reference("bert")
    written = run(f"predict --model {trained} --input {reviews}/test.tsv --keep_columns text").out
    _, labels, chances, texts = zip(*(line.split("\t") for line in written.splitlines()[1:]))
    model = gluon_mp.load(trained, [mx.cpu(1), mx.cpu(2)])
    answers = model.predict(iter(texts))
    assert tuple(answer.label for answer in answers) == labels
    assert [a.probability for a in answers] == pytest.approx(list(map(float, chances)), abs=1e-5)
    assert model.predict([]) == [] and capfd.readouterr() == ("", "")


def test_scores_and_several_labels_are_loaded(tmp_path):
    rows = [("the cat", "runs")]
    score, multi = (write_headed(tmp_path / head, head=head) for head in ("score", "multi"))
    assert gluon_mp.load(score).predict(rows)[0].score == pytest.approx(
        our_results(score, rows)[1][0][0], abs=1e-5
    )
    logits = dict(zip("abc", our_results(multi, rows)[1][0]))
    expected = {label: 1 / (1 + math.exp(-logit)) for label, logit in logits.items() if logit > 0}
    (answer,) = gluon_mp.load(multi).predict(rows)
    assert expected and dict(zip(answer.labels, answer.probabilities)) == pytest.approx(
        expected, abs=1e-5
    )


def test_a_wrong_call_names_the_right_one(run):
    model = gluon_mp.load(run.reference("bert"))
    for call, rows, named in [
        (model.predict, "one text", r"predict\(\[text\]\)"),
        (model.predict, ["fine", None], r"texts\[1\] must be a string"),
        (model.predict, [("a", "pair")], r"texts\[0\] must be a string"),
        (model.predict, {"id": [1], "text": ["fine"]}, "not a table"),
        (model.translate, ["a line"], "Call predict"),
    ]:
        with pytest.raises(TypeError, match=named):
            call(rows)
    with pytest.raises(ValueError, match="no run.json or config.json"):
        gluon_mp.load(".")


def test_threads_load_and_predict_at_once(tmp_path):
    folders = [write_headed(tmp_path / kind, kind) for kind in ("bert", "roberta")]
    batches = [[text for text, _ in labelled(1 + seed % 7, seed)] for seed in range(40)]
    with ThreadPoolExecutor(8) as pool:
        models = list(pool.map(gluon_mp.load, folders * 2))
        calls = list(zip(itertools.cycle(models), batches))
        together = list(pool.map(lambda call: call[0].predict(call[1]), calls))
    assert together == [model.predict(texts) for model, texts in calls]


def test_mxnet_alone_runs_every_head_at_any_shape(run):
    kinds = zip(itertools.cycle(MODEL_TYPES), HEADS)
    folders = [write_headed(Path(head), model_type, head) for model_type, head in kinds]
    batches = [
        [["the cat"]],
        [["the red dog sleeps", "not very good"], [""], ["film " * 500]],
        [["bad", "film"]] * 2,
    ]
    for folder in folders:
        run(f"export_bert --model {folder} --format mxnet --output {folder}.out")
    server = start(
        " ".join(f"{folder}.out" for folder in folders),
        [PROGRAMS / "serve_with_mxnet.py"],
        stdin=subprocess.PIPE,
    )
    served = json.loads(finish(server, text=json.dumps(batches)).out)
    for folder, logits in zip(folders, served, strict=True):
        assert_same_logits(logits, our_results(folder, [*itertools.chain(*batches)])[1])


def test_the_manuals_example_gives_our_labels(run):
    run(f"export_bert --model {run.reference('bert')} --format onnx --output onnx")
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.S)[1], names)
    answers = gluon_mp.load(run.reference("bert")).predict(
        ["Arrived broken.", "Works as described."]
    )
    assert names["labels"] == [answer.label for answer in answers]
