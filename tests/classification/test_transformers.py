"""Real models from the hub, against Transformers in an environment of its own."""

import json
import os
import subprocess
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest

from gluon_mp.cluster.job import Job
from gluon_mp.comm.workers import Workers
from gluon_mp.interop.bert_names import head_names
from gluon_mp.models.weights import get_weights, set_weights
from gluon_mp.tasks.classification.predictor import Predictor

from support.commands import PROGRAMS, ROOT, events, finish, start

pytestmark = pytest.mark.hub
TINY = "google/bert_uncased_L-2_H-128_A-2"
PAIRS = [
    ("Héllo, wörld! It's 3.14 o'clock.", "東京 is big 🙂"),
    ("Short", "A [MASK] or <mask>  with   spaces"),
    ("Unbelievably long sentences get cut. " * 9, "So do their partners, somewhat. " * 4),
    ("word " * 5000, "tail"),
]


def transformers_on(model, rows):
    if not os.environ.get("GLUON_MP_PEER_PYTHON"):
        pytest.skip("GLUON_MP_PEER_PYTHON is not set")
    command = [os.environ["GLUON_MP_PEER_PYTHON"], PROGRAMS / "with_transformers.py", model]
    child = subprocess.run(command, input=json.dumps(rows), capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return json.loads(child.stdout)


def assert_agrees(predictor, theirs, rows):
    assert predictor.tokenizer.encode(rows).ids == theirs["ids"]
    logits, _ = predictor.outputs(rows, Job(Workers(), [mx.cpu()]), batch_size=8)
    np.testing.assert_allclose(logits, theirs["logits"], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("model", "texts"),
    [
        (TINY, 1),
        (TINY, 2),
        ("sentence-transformers/all-MiniLM-L6-v2", 2),
        ("google-bert/bert-base-uncased", 2),
        ("google-bert/bert-base-multilingual-cased", 2),
        ("FacebookAI/roberta-base", 2),
    ],
)
def test_ids_and_logits_before_training_and_after_export(run, model, texts):
    rows = [[text.strip() for text in pair[:texts]] for pair in PAIRS]
    records = [dict(zip("ab", row), label=label) for row, label in zip(rows, ["no", "yes"] * 2)]
    Path("rows.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    line = f"finetune_bert --train rows.jsonl --valid rows.jsonl --bert_model {model} --max_len 32"

    run(f"{line} --max_updates 0 --output_dir untrained")
    predictor, theirs = Predictor.load(Path("untrained"), [mx.cpu()]), transformers_on(model, rows)
    ours = {
        name.transformers: name.ours for part in head_names(predictor.net.shape) for name in part
    }
    drawn = {ours[name]: np.array(values, "float32") for name, values in theirs["drawn"].items()}
    set_weights(predictor.net, get_weights(predictor.net) | drawn)
    assert_agrees(predictor, theirs, rows)

    run(f"{line} --max_updates 1 --output_dir trained")
    run("export_bert --model trained --output exported")
    theirs = transformers_on("exported", rows)
    assert (theirs["unmatched"], theirs["labels"]) == ([], ["no", "yes"])
    assert_agrees(Predictor.load(Path("trained"), [mx.cpu()]), theirs, rows)
    for path in Path().glob("*/**/*.safetensors"):
        path.unlink()  # Gigabytes.


def test_the_demonstration(tmp_path):
    out, err = finish(start("", [ROOT / "scripts/finetune_bert.py"], cwd=tmp_path), seconds=900)
    assert "model-written, model-labelled" in err.splitlines()[0] and "Warning" not in err
    assert len(out.splitlines()) > 3
    assert events(tmp_path / "output_dir", "valid")[-1]["accuracy"] > 0.7
