"""Exports for GluonNLP and for ONNX Runtime, each run by its own library."""

import functools
import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file

from gluon_mp.encoders.source import open_stored

from support.encoders import (
    HEADS,
    MODEL_TYPES,
    assert_same_logits,
    our_results,
    write_headed,
    write_json,
)

slow = functools.partial(pytest.param, marks=pytest.mark.slow)
BATCHES = [
    [["the cat"]],
    [["the red dog sleeps", "not very good"], ["a"], ["film " * 500]],
    [["Bad", "fìlm"]] * 2,
]
ROWS = list(itertools.chain(*BATCHES))
QUICK = [("roberta", "classes"), ("mpnet", "tags")]
OTHERS = [
    pytest.param(*pair, marks=[pytest.mark.slow] * (pair not in QUICK))
    for pair in itertools.product(MODEL_TYPES[1:], HEADS)
]
each_model = pytest.mark.parametrize(
    ("model_type", "head"), [*(("bert", h) for h in HEADS), *OTHERS]
)


def follow_the_readme(folder, monkeypatch):
    names = {}
    with monkeypatch.context() as patch:
        patch.chdir(folder)
        exec(re.search(r"```python\n(.*?)```", Path("README.md").read_text(), re.S)[1], names)
    return names


def by_the_readme(folder, monkeypatch, batches=BATCHES):
    """The logits of each row's own tokens."""
    names, found = follow_the_readme(folder, monkeypatch), []
    for batch in ([tuple(row) if row[1:] else row[0] for row in batch] for batch in batches):
        for logits, row in zip(names["outputs"](batch), names["tokenizer"].encode_batch(batch)):
            found.append(logits[: sum(row.attention_mask)] if logits.ndim == 2 else logits)
    return found


@each_model
def test_gluonnlp_runs_the_readmes_lines_and_the_folder_opens_again(
    run, monkeypatch, model_type, head
):
    write_headed(Path("model"), model_type, head)
    line = "export_bert --model model --format gluonnlp --output out"
    if model_type == "mpnet":
        assert "--format mxnet" in run(line, 2).err
        return
    said = run(line).err
    assert ("other ids" in said) == ("roberta" in model_type)
    readme, expected = follow_the_readme("out", monkeypatch), our_results("model", ROWS)[1]
    assert_same_logits([readme["logits"](*row).asnumpy()[0] for row in ROWS], expected, 2e-5)
    assert readme.get("labels") == open_stored("model").config.classes
    assert_same_logits(our_results("out", ROWS)[1], expected, 0)


def test_a_model_that_keeps_accents_is_not_given_gluonnlps_tokenizer(run, monkeypatch):
    write_json(write_headed(Path("model")) / "tokenizer_config.json", {"do_lower_case": False})
    assert "strip accents" in run("export_bert --model model --format gluonnlp --output out").err
    found = follow_the_readme("out", monkeypatch)["logits"]("é").asnumpy()
    assert_same_logits(found, our_results("model", [["é"]])[1], 2e-5)


@each_model
def test_onnx_runtime_gives_our_logits_at_any_shape(run, monkeypatch, model_type, head):
    write_headed(Path("model"), model_type, head)
    run("export_bert --model model --format onnx --output out")
    onnx.checker.check_model("out/model.onnx", full_check=True)
    found = by_the_readme("out", monkeypatch)
    assert_same_logits(found, our_results("model", ROWS)[1])


@pytest.mark.parametrize("form", ["onnx", "mxnet"])
def test_a_pad_in_robertas_text_takes_no_position(run, monkeypatch, form):
    write_headed(Path("model"), "roberta", "tags")
    run(f"export_bert --model model --format {form} --output out")
    rows = [["the<pad> cat"], ["the cat sleeps not"]]
    assert_same_logits(by_the_readme("out", monkeypatch, [rows]), our_results("model", rows)[1])


@pytest.mark.hub
def test_the_readmes_program_runs_with_the_next_tokenizers(run):
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", "next"]
    subprocess.run([*pip, "tokenizers>=1,<2"], check=True)
    run(f"export_bert --model {write_headed(Path('model'))} --format onnx --output out")
    program = Path("out/README.md").read_text().split("```")[3].removeprefix("python")
    rows = [tuple(row) if row[1:] else row[0] for row in ROWS]
    program = f"import sys; sys.path.insert(0, '../next'){program}print(outputs({rows}).tolist())"
    found = subprocess.check_output([sys.executable, "-c", program], cwd="out")
    assert_same_logits(json.loads(found), our_results("model", ROWS)[1])


def test_onnx_without_its_package_names_the_cure(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "gluon_mp.interop.bert_onnx", raising=False)
    line = f"export_bert --model {write_headed(Path('model'))} --format onnx --output out"
    assert "pip install '.[onnx]'" in run(line, 2).err


@pytest.mark.parametrize("form", ["gluonnlp", *map(slow, ["transformers", "mxnet"])])
def test_an_export_remembers_that_its_head_is_random(run, reviews, form):
    source = run.reference("bert", "--max_updates 0")
    run(f"export_bert --model {source} --format {form} --output first")
    assert "head is random" in run("export_bert --model first --output second").err
    for command in ("evaluate --model first", "predict --model second"):
        out, err = run(f"{command} --input {reviews}/valid.tsv", 2)
        assert "no trained head" in err and not out


def test_a_random_head_that_was_trained_elsewhere_is_scored(run, reviews):
    run(f"export_bert --model {run.reference('bert', '--max_updates 0')} --output out")
    weights = load_file("out/model.safetensors")
    weights["classifier.bias"] += np.float32([1, 0])
    save_file(weights, "out/model.safetensors")
    assert "accuracy" in json.loads(run(f"evaluate --model out --input {reviews}/valid.tsv").out)
