"""Vectors, scores, losses and exports against the library, in an environment of its own."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import gluon_mp

from support.commands import PROGRAMS, events
from support.embedders import distinct_texts, write_embedder, write_rows
from support.encoders import write_headed, write_json

pytestmark = pytest.mark.hub
TEXTS = [
    "The red cat sleeps.",
    "  Héllo, wörld! 東京 is big 🙂 ",
    "",
    "Long passages are cut where the model's files say, and not before. " * 45,
]
PAIRS = [["the red cat", "a good film"], ["Who sleeps?", "The cat sleeps. " * 150]]
VARIANTS = {
    "cls": {"pooling": {"pooling_mode": "cls"}, "normalize": True, "truncate_dim": 5},
    "several": {
        "pooling": {"pooling_mode": ["mean_sqrt_len_tokens", "cls", "max"]},
        "dense": [[6, "Tanh", True], [7, "Identity", False], [4, "GELU", True]],
    },
    "prompted": {
        "pooling": {"pooling_mode": ["cls", "max", "mean"], "include_prompt": False},
        "prompts": {"query": "the dog: "},
        "default_prompt_name": "query",
    },
}


def ask(requests):
    """One process answers for all, as it is slow to start."""
    if not os.environ.get("GLUON_MP_PEER_PYTHON"):
        pytest.skip("GLUON_MP_PEER_PYTHON is not set")
    command = [os.environ["GLUON_MP_PEER_PYTHON"], PROGRAMS / "with_sentence_transformers.py"]
    asked = json.dumps([{"model": model} | request for model, request in requests.items()])
    child = subprocess.run(command, input=asked, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return dict(zip(requests, json.loads(child.stdout), strict=True))


def assert_same_vectors(name, expected, prompt=None):
    found = gluon_mp.load(name).encode(TEXTS, prompt=prompt)
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0, err_msg=str(name))


def scores_of(name):
    return [answer.score for answer in gluon_mp.load(name).predict(PAIRS)]


def test_models_come_in_and_go_out(run, tiny_bert):
    published = {
        "sentence-transformers/all-MiniLM-L6-v2": None,
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": None,
        "sentence-transformers/all-mpnet-base-v2": None,
        "intfloat/e5-small-v2": "query: ",
    }
    reranker, create = "cross-encoder/ms-marco-MiniLM-L6-v2", {"do": "create", "texts": TEXTS}
    requests = {name: create | {"encoder": str(tiny_bert)} | own for name, own in VARIANTS.items()}
    requests |= {k: {"do": "encode", "texts": TEXTS, "prompt": v} for k, v in published.items()}
    theirs = ask(requests | {reranker: {"do": "rerank", "pairs": PAIRS}})
    for name in requests:
        assert_same_vectors(name, theirs[name], published.get(name))
    assert scores_of(reranker) == pytest.approx(theirs[reranker], abs=1e-4)

    cased = write_embedder(Path("cased"), encoder={"do_lower_case": True})
    write_json(cased / "tokenizer_config.json", {"do_lower_case": False})
    run.train("embedder", "--query_prompt 'the ' --max_len 12 --save_dir trained")
    embedders = [*VARIANTS, "cased", "trained"]

    squashed = write_headed(Path("squashed"), head="score") / "config.json"
    stated = {"sbert_ce_default_activation_function": "torch.nn.modules.activation.Sigmoid"}
    write_json(squashed, json.loads(squashed.read_text()) | stated)
    rows = zip(distinct_texts(9, 0), distinct_texts(9, 1), np.linspace(0.1, 4.9, 9))
    scored = write_rows(Path("scored.jsonl"), ["sentence1", "sentence2", "score"], rows)
    run.train("bert", f"--train {scored} --valid {scored} --bert_model squashed --save_dir tuned")
    rerankers = ["squashed", "tuned"]
    rows = zip(distinct_texts(8, 0), distinct_texts(8, 1), [0, 1] * 4)
    judged = write_rows(Path("judged.jsonl"), ["query", "passage", "label"], rows)
    run.train("bert", f"--train {judged} --valid {judged} --save_dir binary")

    for name in [*embedders, *rerankers, "binary"]:
        run(f"export_bert --model {name} --output {name}.out")
    requests = {f"{name}.out": {"do": "encode", "texts": TEXTS} for name in embedders}
    requests |= {f"{name}.out": {"do": "rerank", "pairs": PAIRS} for name in [*rerankers, "binary"]}

    # One update, which no duplicate is left out of, is the library's too.
    write_embedder(Path("pairs"))
    write_embedder(Path("scores"), dense="Tanh")
    columns, steps = np.reshape(distinct_texts(48, 2), (4, 12)).tolist(), {}
    for name, scores in {"pairs": None, "scores": [at % 5 for at in range(12)]}.items():
        texts = columns[:2] if scores else columns
        header = ["text1", "text2", "score"] if scores else ["anchor", "pos", "neg_1", "neg_2"]
        table = write_rows(Path(f"{name}.jsonl"), header, zip(*texts, *[scores] * bool(scores)))
        run(
            f"finetune_embedder --train {table} --bert_model {name} --save_dir {name}.run "
            "--batch_size 4 --accumulate 3 --epochs 1 --log_interval 1 --optimizer sgd --lr 0.1 "
            "--clip 0 --weight_decay 0 --dropout 0 --reports"
        )
        steps[name] = {"do": "step", "columns": texts, "scores": scores, "lr": 0.1, "texts": TEXTS}

    theirs = ask(requests | steps)
    for name in embedders:
        assert_same_vectors(name, theirs[f"{name}.out"])
        assert_same_vectors(f"{name}.out", theirs[f"{name}.out"])
    for name in rerankers:
        assert scores_of(name) == pytest.approx(theirs[f"{name}.out"], abs=1e-5)
        assert scores_of(f"{name}.out") == pytest.approx(scores_of(name), abs=1e-5)
    ours = [dict(top) for top in gluon_mp.load("binary").predict(PAIRS, top_k=2)]
    assert [top["1"] for top in ours] == pytest.approx(softmax(theirs["binary.out"], 1)[:, 1], 1e-5)
    for name in steps:
        loss, vectors = theirs[name]
        assert events(f"{name}.run", "train")[0]["loss"] == pytest.approx(loss, rel=1e-5)
        assert_same_vectors(f"{name}.run", vectors)
        assert not np.allclose(gluon_mp.load(name).encode(TEXTS), vectors, atol=1e-3)


def test_the_demonstration_learns_the_nicknames(run):
    run("finetune_embedder --reports")
    first, *_, last = events("output_dir", "valid")
    assert first["recall@1"] < 0.5 and last["recall@1"] > 0.8
