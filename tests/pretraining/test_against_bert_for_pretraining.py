"""One update of the command, against Transformers on the same masked batch."""

import json
import os
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file

from gluon_mp.encoders.source import open_stored
from gluon_mp.interop.bert_names import to_transformers
from gluon_mp.tasks.pretraining import task
from gluon_mp.tasks.pretraining.examples import collate

from support.commands import PROGRAMS, checkpoints, events
from support.models import assert_close

# After one such update, the weights have fallen by their gradient.
ONE_STEP = "--optimizer sgd --lr 1 --clip 0 --weight_decay 0 --dropout 0 --max_updates 1"


def as_transformers_batch(examples):
    inputs = collate(examples, pairs=True).inputs
    labels = np.full(inputs["ids"].shape, -100)
    for row, example in zip(labels, examples):
        row[example.chosen] = example.ids[example.chosen]
    batch = {"input_ids": inputs["ids"], "token_type_ids": inputs["types"], "labels": labels}
    batch["attention_mask"] = np.arange(labels.shape[1]) < inputs["lengths"][:, None]
    batch["next_sentence_label"] = inputs["is_random"]
    return json.dumps({key: values.astype(int).tolist() for key, values in batch.items()})


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("GLUON_MP_PEER_PYTHON"), reason="needs Transformers")
@pytest.mark.parametrize(
    "model", ["exported", pytest.param("google/bert_uncased_L-2_H-128_A-2", marks=pytest.mark.hub)]
)
def test_losses_and_gradients_are_transformers(run, monkeypatch, model):
    drawn = []
    origin = run.reference("pretrain") if model == "exported" else model
    run(f"export_bert --model {origin} --output exported")
    monkeypatch.setattr(task, "collate", lambda rows, *a: drawn.extend(rows) or collate(rows, *a))
    run.train("pretrain", f"{ONE_STEP} --bert_model {model} --batch_size 99 --cpu_contexts 3")
    program = [os.environ["GLUON_MP_PEER_PYTHON"], PROGRAMS / "pretrain_with_transformers.py"]
    printed = subprocess.check_output(
        [*program, model, "exported", "gradients"], input=as_transformers_batch(drawn), text=True
    )
    theirs, (ours,) = json.loads(printed), events("run", "train")
    assert theirs.pop("missing") == []
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, rel=1e-5)

    before, after = open_stored(model), load_file(checkpoints("run")[-1])
    fallen = {name: values - after[f"weights/{name}"] for name, values in before.weights.items()}
    found = to_transformers(fallen, before.config.shape, before.config.head)
    assert_close(found, load_file("gradients"), 2e-5)
    assert all(np.abs(v).max() > 2e-5 for name, v in found.items() if "key.bias" not in name)
