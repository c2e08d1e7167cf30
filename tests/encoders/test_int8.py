"""`export_bert --quantize int8`, and what it says about the answers that change."""

import functools
import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from tokenizers import Tokenizer

import gluon_mp
from gluon_mp.interop import bert_onnx

from support.encoders import HEADS, our_results, write_headed

slow = functools.partial(pytest.param, marks=pytest.mark.slow)
EXPORT = "export_bert --format onnx --quantize int8 --output out --model"


def exported_logits(texts):
    rows = Tokenizer.from_file("out/tokenizer.json").encode_batch(texts)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    inputs = {name: [getattr(row, field) for row in rows] for name, field in fields.items()}
    return onnxruntime.InferenceSession("out/model.onnx").run(None, inputs)[0]


def reported(said):
    return tuple(map(int, re.search(r"(\d+) of (\d+) validation rows get another", said).groups()))


@pytest.mark.parametrize("head", ["classes", *(slow(h) for h in HEADS if h != "classes")])
def test_the_encoders_matrices_are_in_int8_and_the_logits_stay_close(run, head):
    said = run(f"{EXPORT} {write_headed(Path('model'), 'bert', head)}")
    assert (said.out, said.err) == ("Wrote out\n", "")
    assert all(path.is_file() for path in Path("out").iterdir())
    weights = onnx.load("out/model.onnx").graph.initializer
    matrices = [w for w in weights if len(w.dims) == 2 and w.name.startswith("encoder.")]
    assert {w.data_type for w in matrices} == {onnx.TensorProto.INT8, onnx.TensorProto.UINT8}
    (expected,) = our_results("model", [["the red dog sleeps"]])[1]
    error = abs(exported_logits(["the red dog sleeps"])[0] - expected).max()
    assert 0 < error < 0.1 * max(1, abs(np.array(expected)).max())


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ["bert", "distilbert"])
def test_a_classifier_that_reads_the_mean(run, reviews, model_type):
    model, texts = (
        write_headed(Path("model"), model_type, "words"),
        ["a good film", "not very good"],
    )
    flags = f"--bert_model {model} --linear_probe --max_updates 1 --reports --save_dir run"
    run(f"finetune_bert --train {reviews}/train.tsv {flags}")
    run(f"{EXPORT} run")
    expected = np.array(our_results("run", [[text] for text in texts])[1])
    assert abs(exported_logits(texts) - expected).max() < 0.25 * abs(expected).max()


@pytest.mark.parametrize("sign", [1, -1])
def test_it_counts_the_answers_that_change(run, monkeypatch, reviews, sign):
    """With its head turned round, the export differs in most."""

    def turned(path, weights, *rest, write=bert_onnx.write_onnx):
        write(path, weights | {k: sign * weights[k] for k in ("head.weight", "head.bias")}, *rest)

    monkeypatch.setattr(bert_onnx, "write_onnx", turned)
    said = run(f"{EXPORT} {run.reference('bert')}").out
    texts = [line.split("\t")[0] for line in (reviews / "valid.tsv").read_text().splitlines()[1:]]
    names = json.loads(Path("out/config.json").read_text())["id2label"]
    pairs = zip(gluon_mp.load(run.reference("bert")).predict(texts), exported_logits(texts))
    changed = sum(ours.label != names[str(logits.argmax())] for ours, logits in pairs)
    assert reported(said) == (changed, len(texts)) and (changed > len(texts) / 2) == (sign < 0)


@pytest.mark.parametrize(
    ("task", "name", "mark"),
    [("tagger", "valid.conll", "\n\n"), ("squad", "valid.json", '"question"')],
)
def test_it_reads_each_tasks_validation_rows(run, span_sets, task, name, mark):
    changed, rows = reported(run(f"{EXPORT} {run.reference(task)}").out)
    assert changed < rows == (span_sets / name).read_text().count(mark)


def test_without_validation_rows_it_says_so(run):
    assert "not checked" in run(f"{EXPORT} {run.reference('pretrain')}").out


def test_only_onnx_is_quantized(run):
    assert "--format onnx" in run("export_bert --model x --output out --quantize int8", 2).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("label", "flags", "said"),
    [
        (lambda row: row / 7, "", r"the scores of 12 validation rows move by (0\.0|.*e-0)"),
        (lambda row: "ab"[row % 2] + ",c", "--label_type multi", r"\b\d of 12 validation rows"),
    ],
)
def test_pairs_with_scores_or_several_labels(run, tiny_bert, label, flags, said):
    rows = (f"{'good ' * row}film\tthe cat\t{label(row)}\n" for row in range(12))
    Path("rows.tsv").write_text("sentence1\tsentence2\tlabel\n" + "".join(rows))
    data = f"--train rows.tsv --valid rows.tsv {flags} --save_dir run --reports"
    run(f"finetune_bert --bert_model {tiny_bert} --max_updates 1 --lr 0.01 {data}")
    assert re.search(said, run(f"{EXPORT} run").out)
