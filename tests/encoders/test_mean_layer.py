"""Exports of a classifier that reads the mean of its tokens, each run by its own library."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from gluon_mp.encoders.source import open_stored

from support import corpora
from support.commands import PROGRAMS
from support.encoders import MODEL_TYPES, assert_same_logits, our_results, write_headed

TEXTS = [[text] for text, _ in corpora.labelled(6, 0)]
# DistilBERT's pooler is shifted past its ReLU's bend, and the head rounds as it takes that off.
SHIFTED = {"distilbert": 5e-4}


def trained_on_the_mean(run, reviews, model_type):
    model = write_headed(Path(model_type), model_type, "words")
    flags = f"--bert_model {model} --linear_probe --max_updates 2 --lr 0.01 --reports"
    run(f"finetune_bert --train {reviews}/train.tsv {flags} --save_dir {model_type}.run")
    return f"{model_type}.run"


@pytest.mark.parametrize("model_type", ["distilbert", pytest.param("bert", marks=pytest.mark.slow)])
def test_an_export_opens_without_its_added_layer_unless_that_was_trained(run, reviews, model_type):
    folder = trained_on_the_mean(run, reviews, model_type)
    run(f"export_bert --model {folder} --output out")
    expected = our_results(folder, TEXTS)[1]
    assert open_stored("out").weights.keys() == open_stored(folder).weights.keys()
    assert_same_logits(our_results("out", TEXTS)[1], expected)
    said = run(f"finetune_bert --train {reviews}/train.tsv --bert_model out --epochs 0").err
    assert "is kept" in said
    assert_same_logits(our_results("output_dir", TEXTS)[1], expected)

    weights = load_file("out/model.safetensors")
    query = next(
        name for name in weights if ".2." in name and name.endswith(("query.bias", "q_lin.bias"))
    )
    save_file(weights | {query: weights[query] + 1}, "out/model.safetensors")
    assert open_stored("out").config.shape.layers == 3
    assert_same_logits(our_results("out", TEXTS)[1], expected, 1e-3)


def ask(python, program, request, *arguments):
    command = [python, PROGRAMS / program, *arguments]
    child = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return json.loads(child.stdout)


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ["bert", "distilbert", "roberta"])
def test_onnx_runtime_mxnet_and_gluonnlp(run, reviews, monkeypatch, model_type):
    folder = trained_on_the_mean(run, reviews, model_type)
    expected = our_results(folder, TEXTS)[1]
    for form in ("onnx", "mxnet", "gluonnlp"):
        run(f"export_bert --model {folder} --format {form} --output {form}")
    rows = Tokenizer.from_file("onnx/tokenizer.json").encode_batch([text for (text,) in TEXTS])
    parts = np.array([(row.ids, row.attention_mask, row.type_ids) for row in rows]).swapaxes(0, 1)
    inputs = dict(zip(("input_ids", "attention_mask", "token_type_ids"), parts))
    assert_same_logits(
        onnxruntime.InferenceSession("onnx/model.onnx").run(None, inputs)[0], expected
    )
    assert_same_logits(ask(sys.executable, "serve_with_mxnet.py", [TEXTS], "mxnet")[0], expected)
    monkeypatch.chdir("gluonnlp")
    exec(re.search(r"```python\n(.*?)```", Path("README.md").read_text(), re.S)[1], config := {})
    found = [config["logits"](*row).asnumpy()[0] for row in TEXTS]
    assert_same_logits(found, expected, SHIFTED.get(model_type, 1e-4))


@pytest.mark.hub
def test_transformers(run, reviews):
    if not (python := os.environ.get("GLUON_MP_PEER_PYTHON")):
        pytest.skip("GLUON_MP_PEER_PYTHON is not set")
    folders = [trained_on_the_mean(run, reviews, model_type) for model_type in MODEL_TYPES]
    for folder in folders:
        run(f"export_bert --model {folder} --output {folder}.out")
    shared = {"do": "logits", "kind": "SequenceClassification", "rows": TEXTS, "max_len": 128}
    requests = [shared | {"model": f"{folder}.out"} for folder in folders]
    for folder, theirs in zip(folders, ask(python, "with_transformers.py", requests), strict=True):
        assert theirs["missing"] == theirs["unexpected"] == []
        tolerance = SHIFTED.get(folder.removesuffix(".run"), 1e-4)
        assert_same_logits(theirs["logits"], our_results(folder, TEXTS)[1], tolerance)
