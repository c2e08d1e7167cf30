"""digests.py [RUN ..|--write]: the digests of each command's short run, and of its answers.

They are printed as JSON. --write stores them in tests/training/digests.json, for a change that is
meant to move them. Sizes are no multiples of 16, so that every sum has whole lines and a rest.
"""

import contextlib
import functools
import hashlib
import io
import json
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import gluon_mp
from gluon_mp.base.storage import checksum
from gluon_mp.cli import main

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import corpora, spans

STORED = Path(__file__).resolve().parents[1] / "training" / "digests.json"
RECIPE = "--reports --batch_size 16 --epochs 2 --lr 0.003 --clip 0.5 --dropout 0.1 --seed 2"
PAIRS = "--train train --valid valid --beam_size 3 --lp_alpha 0.7"
TUNING = "--bert_model pretrain --optimizer adamw --linear_probe false"
EMBEDDING = "--bert_model pretrain --optimizer adamw"
TABLE = f"finetune_bert {TUNING} --train {{0}}.tsv --valid {{0}}.tsv"
LINES = [source for source, _ in corpora.pairs(4, 9)] + [" ".join(corpora.WORDS * 2)]
QUESTIONS = [(record["question"], record["context"]) for record in spans.questions(3, 9, 20)]
# Each run's command, and the call that its model answers.
RUNS = {
    "gnmt": (f"train_gnmt {PAIRS} --subwords 0 --num_hidden 36", "translate"),
    "transformer": (
        f"train_transformer {PAIRS} --subwords 45 --num_units 40 --hidden_size 52 --num_heads 2 "
        "--num_layers 1",
        "translate",
    ),
    "pretrain": (
        "pretrain_bert --train train.txt --valid valid.txt --from_scratch --num_layers 1 "
        "--num_units 40 --num_heads 2 --objective mlm+nsp --max_len 48 --optimizer lamb",
        None,
    ),
    "classes": (f"{TABLE.format('classes')} --class_weights balanced", "predict"),
    "labels": (f"{TABLE.format('labels')} --label_type multi", "predict"),
    "scores": (TABLE.format("scores"), "predict"),
    "probe": ("finetune_bert --bert_model pretrain --train classes.tsv --linear_probe", "predict"),
    "tagger": (f"finetune_tagger {TUNING} --train train.conll --valid valid.conll", "predict"),
    "squad": (f"finetune_squad {TUNING} --train train.json --valid valid.json", "predict"),
    "embedder": (f"finetune_embedder {EMBEDDING} --train train.tsv --valid valid.tsv", "encode"),
}


def write_data(folder):
    corpora.write_parallel(folder)
    spans.write_sets(folder)
    texts = [source for source, _ in corpora.pairs(24, 0)]
    labels = {
        "classes": [corpora.WORDS[len(text) % 3] for text in texts],
        "labels": [",".join(sorted({*text.split()[:2]})) for text in texts],
        "scores": [len(text) / 7 for text in texts],
    }
    for name, column in labels.items():
        rows = [("text", "label"), *zip(texts, column)]
        (folder / f"{name}.tsv").write_text("".join(f"{text}\t{label}\n" for text, label in rows))


def answers(name, batches):
    model, method = gluon_mp.load(name), RUNS[name][1]
    call = functools.partial(
        getattr(model, method), **{"nbest": 2} if method == "translate" else {}
    )
    return [x.tolist() if isinstance(x, np.ndarray) else x for rows in batches for x in call(rows)]


def rows_for(name):
    return QUESTIONS if name == "squad" else LINES


def train(name):
    """Returns the digest that the command printed."""
    with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.redirect_stdout(said):
        status = main(shlex.split(f"{RUNS[name][0]} {RECIPE} --save_dir {name}"))
    assert status == 0, said.getvalue()
    return re.search(r"Digest of the model's weights: (\w+)", said.getvalue())[1]


def digests(names):
    """It works in the current folder. Fine-tuning needs "pretrain" before it."""
    write_data(Path())
    found = {}
    for name in names:
        found[name] = {"model": train(name)}
        # The best model may be an early one, and the optimizer's state shows every last bit.
        last = max(Path(name, "checkpoints").glob("*.safetensors"))
        found[name]["last checkpoint"] = checksum(load_file(last))[:16]
        if method := RUNS[name][1]:
            text = json.dumps(answers(name, [rows_for(name)]))
            found[name][method] = hashlib.sha256(text.encode()).hexdigest()[:16]
    return found


if __name__ == "__main__":
    writes = sys.argv[1:] == ["--write"]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["GLUON_MP_CACHE"] = str(Path(folder, "cache"))
        text = json.dumps(digests(RUNS if writes else sys.argv[1:] or RUNS), indent=1) + "\n"
    print(text, end="")
    if writes:
        STORED.write_text(text)
