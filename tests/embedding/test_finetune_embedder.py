"""The losses and metrics against NumPy, scikit-learn and SciPy, on the vectors that users get."""

import json
import random
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import spearmanr
from sklearn.metrics import ndcg_score

import gluon_mp

from support.commands import events
from support.embedders import distinct_texts, write_embedder, write_rows
from support.encoders import write_json


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_embedder(tmp_path_factory.mktemp("embedder") / "model")


@pytest.fixture(scope="module")
def cosines(model):
    encode = gluon_mp.load(model).encode
    return lambda first, second: encode(first).astype(float) @ encode(second).T


def first_loss(run, model, header, rows, flags=""):
    table = write_rows(Path("train.jsonl"), header, rows)
    run(
        f"finetune_embedder --train {table} --bert_model {model} --reports --dropout 0 "
        f"--batch_size {len(rows)} --epochs 1 --log_interval 1 {flags}"
    )
    return events("output_dir", "train")[0]["loss"]


def evaluated(run, model, header, rows):
    table = write_rows(Path("valid.jsonl"), header, rows)
    return json.loads(run(f"evaluate --model {model} --input {table}").out)


def with_repeats(seed):
    """Queries have several passages, and share some. A hard negative may be another's answer."""
    draw, texts = random.Random(seed), distinct_texts(30, seed)
    queries, passages = texts[:10], texts[8:]
    rows = [(draw.choice(queries), draw.choice(passages)) for _ in range(21)]
    return [(q, p, draw.sample(passages, draw.randint(0, 3))) for q, p in rows if q != p]


@pytest.mark.parametrize(("seed", "flags"), [(0, ""), (1, "--cpu_contexts 3 --pieces 2")])
def test_the_negatives_are_the_updates_passages_but_for_answers(run, model, cosines, seed, flags):
    rows, losses = with_repeats(seed), []
    every = {text for _, positive, negatives in rows for text in (positive, *negatives)}
    for query, positive, _ in rows:
        negatives = every - {passage for other, passage, _ in rows if other == query} - {query}
        logits = 20 * cosines([query], [positive, *negatives])[0]
        losses.append(logsumexp(logits) - logits[0])
    found = first_loss(run, model, ["query", "positive", "negatives"], rows, flags)
    assert found == pytest.approx(np.mean(losses), rel=1e-5)


def test_an_answer_from_another_update_is_no_negative(run, model):
    query, first, second, *others = distinct_texts(5, 0)
    rows = [(query, first, second), (query, second, first), (*others, others[1])]
    first_loss(run, model, ["query", "positive", "negative"], rows, "--max_tokens 40")
    assert [event["loss"] for event in events("output_dir", "train")] == [0, 0, 0]


def test_a_text_is_drawn_to_its_class(run, model, cosines):
    texts = distinct_texts(10, 0)
    logits = 20 * cosines(texts, texts) - 1e9 * np.eye(10)
    expected = np.mean(logsumexp(logits, axis=1) - logits[range(10), np.arange(10) ^ 1])
    rows = [(text, f"class {at // 2}") for at, text in enumerate(texts)]
    assert first_loss(run, model, ["text", "label"], rows) == pytest.approx(expected, rel=1e-5)


def test_scores_count_by_their_order(run, model, cosines):
    first, second, scores = distinct_texts(12, 0), distinct_texts(12, 1), [0, 2.5, 70] * 4
    own = cosines(first, second).diagonal()
    terms = [20 * (b - a) for a, x in zip(own, scores) for b, y in zip(own, scores) if x > y]
    header, rows = ["sentence1", "sentence2", "score"], list(zip(first, second, scores))
    assert first_loss(run, model, header, rows) == pytest.approx(logsumexp([0, *terms]), rel=1e-5)
    found = evaluated(run, model, header, rows)
    assert found["spearman"] == pytest.approx(spearmanr(own, scores)[0])
    excess = 20 * (own - own[:, None]) * np.sign(np.subtract.outer(scores, scores))
    each = np.log1p((np.exp(excess) * np.not_equal.outer(scores, scores)).sum(axis=1))
    assert found["loss"] == pytest.approx(each.mean(), rel=1e-4)


@pytest.mark.parametrize("kind", ["pairs", "classes"])
def test_retrieval_metrics(run, model, cosines, monkeypatch, kind):
    monkeypatch.setattr("gluon_mp.tasks.embedding.objectives._MOST_COSINES", 100)
    if kind == "pairs":
        header, rows = ["query", "positive", "negatives"], with_repeats(2)
        queries, passages = {row[0] for row in rows}, {x for r in rows for x in (r[1], *r[2])}
        answers = {(query, passage) for query, passage, _ in rows}
    else:
        header, rows = ["text", "label"], list(zip(distinct_texts(40, 0), "aaabbcdd" * 5))
        queries = passages = {text for text, _ in rows}
        answers = {(a, b) for a, x in rows for b, y in rows if x == y}
    expected = []
    for query in queries:
        others = sorted(passages - {query})
        scores, relevant = cosines([query], others)[0], [(query, x) in answers for x in others]
        ranked = np.array(relevant)[np.argsort(-scores)]
        recalls = [
            ranked[:k].sum() / ranked.sum() if kind == "pairs" else ranked[:k].any()
            for k in (1, 10)
        ]
        expected.append(
            [*recalls, 1 / (1 + ranked.argmax()), ndcg_score([relevant], [scores], k=10)]
        )
    found = evaluated(run, model, header, rows)
    names = ["recall@1", "recall@10", "mrr", "ndcg@10"]
    assert [found[name] for name in names] == pytest.approx(np.mean(expected, axis=0))


def test_equal_vectors_win_no_ties(run, model):
    rows = [(query, "cat" + " " * at + " dog") for at, query in enumerate(distinct_texts(4, 0))]
    found = evaluated(run, model, ["query", "passage"], rows)
    assert (found["recall@1"], found["mrr"]) == (0, 0.25)


@pytest.mark.slow
def test_validation_holds_no_matrix_of_all_rows(run, model):
    rows = np.reshape(distinct_texts(12000, 0), (-1, 2)).tolist()
    tracemalloc.start()
    evaluated(run, model, ["query", "passage"], rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * len(rows) ** 2  # Half of one in float32.


def test_the_start_is_kept_until_it_is_beaten(run, model):
    texts = distinct_texts(16, 0)
    valid = write_rows(Path("valid.jsonl"), ["query", "passage"], [(x, x.upper()) for x in texts])
    train = write_rows(Path("train.jsonl"), ["query", "passage"], zip(texts[:8], texts[8:]))
    flags = f"--train {train} --valid {valid} --bert_model {model} --optimizer sgd --lr 9 --clip 0"
    assert "No validation beat the starting model" in run.train("embedder", flags).err
    assert [event["update"] for event in events("run", "valid")] == [0, 1]
    assert (gluon_mp.load("run").encode(texts) == gluon_mp.load(model).encode(texts)).all()


def test_a_run_keeps_its_models_modules_and_its_own_prompts(run):
    start = write_embedder(Path("start"), ["cls", "max"], "Tanh", include_prompt=False)
    prompts = "--query_prompt 'red ' --passage_prompt 'not a '"
    said = run.train("embedder", f"--bert_model {start} {prompts}").err
    assert "5 dimensions, from the cls and max pooling of up to 20 tokens" in said
    assert "First example: query '" in said and "random" not in said
    valid = run.lines["embedder"].split("--valid ")[1].split()[0]
    found = json.loads(run(f"evaluate --model run --input {valid}").out)
    assert found["loss"] in [event["loss"] for event in events("run", "valid")]
    plain = f"evaluate --input {valid} --model"
    assert json.loads(run(f"{plain} {start} {prompts}").out)["loss"] == events("run")[0]["loss"]
    assert "'red ' for a query" in run(f"predict --model run --input {valid} --text_columns 0").err


def test_each_held_out_text_has_another_of_its_class(run, model):
    rows = [(text, at // 2) for at, text in enumerate(distinct_texts(60, 0))]
    table = write_rows(Path("train.jsonl"), ["text", "label"], rows)
    run(f"finetune_embedder --train {table} --bert_model {model} --max_updates 0 --reports")
    assert len(Path("output_dir/valid_errors.tsv").read_text().splitlines()) == 1 + 6


def test_an_update_of_one_pair_is_refused(run, save):
    table = save("rows.csv", "query,passage\ncat,dog\nred,blue\n")
    assert "--accumulate" in run.train("embedder", f"--train {table} --batch_size 1", 2).err


def test_a_classifier_may_start_from_an_embedder_whose_modules_we_lack(run):
    start = write_embedder(Path("start"))
    write_json(start / "1_Pooling/config.json", {"pooling_mode_lasttoken": True})
    assert "pooling lasttoken" in run.train("embedder", f"--bert_model {start}", 2).err
    run.train("bert", f"--bert_model {start} --max_updates 1")


@pytest.mark.parametrize(
    "content",
    [
        "query,passage\ncat,dog\nred,dog\n",
        "text,label\ncat,a\ndog,b\n",
        "text1,text2,score\na,b,1\nc,d,1\n",
    ],
)
def test_data_that_teaches_nothing_is_refused(run, save, content):
    said = run.train("embedder", f"--train {save('rows.csv', content)}", 2).err
    assert "nothing to tell apart" in said
