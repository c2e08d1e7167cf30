"""The peer of embeddings.py: the library's model, losses and evaluators, in a bare loop.

That is faster than its Trainer. Batches have no duplicates, as its manual advises.
"""

import csv
import json
import random
import sys
from collections import defaultdict

import torch
import transformers
from embeddings import serve_encoding
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import evaluation, losses

from turns import serve


def read(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.reader(file))[1:]


def batches_of(rows, size, seed):
    waiting = random.Random(seed).sample(rows, len(rows))
    while waiting:
        batch, seen, left = [], set(), []
        for row in waiting:
            is_scored = len(row) == 3
            fits = len(batch) < size and (is_scored or seen.isdisjoint(row))
            (batch if fits else left).append(row)
            seen.update(row if fits else ())
        waiting = left
        yield batch


def updates(model, recipe):
    """Yields the rows of each update, once it is made."""
    rows = read(recipe["train"])
    batches = list(batches_of(rows, recipe["batch_size"], recipe["seed"]))
    is_scored = len(rows[0]) == 3
    loss = (losses.CoSENTLoss if is_scored else losses.MultipleNegativesRankingLoss)(model)
    groups = [
        {
            "params": [p for p in model.parameters() if (p.ndim > 1) == decays],
            "weight_decay": 0.01 * decays,
        }
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, lr=recipe["lr"], eps=1e-6, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(
        optimizer, len(batches) // 10, len(batches)
    )
    model.train()
    for batch in batches:
        first, second, *scores = map(list, zip(*batch))
        labels = torch.tensor(list(map(float, scores[0]))) if is_scored else None
        loss([model.preprocess(first), model.preprocess(second)], labels).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        yield len(batch)


def start(recipe):
    torch.manual_seed(recipe["seed"])
    model = SentenceTransformer(recipe["bert_model"], device="cpu")
    model.max_seq_length = recipe["max_len"]
    return model


def score(recipe):
    model, rows = start(recipe), read(recipe["valid"])
    sum(updates(model, recipe))
    if len(rows[0]) == 3:
        first, second, scores = map(list, zip(*rows))
        evaluator = evaluation.EmbeddingSimilarityEvaluator(first, second, list(map(float, scores)))
        return evaluator(model)["spearman_cosine"]
    relevant = defaultdict(set)
    for query, passage in rows:
        relevant[query].add(passage)
    queries, passages = ({text: text for text in column} for column in zip(*rows))
    return evaluation.InformationRetrievalEvaluator(queries, passages, relevant)(model)[
        "cosine_ndcg@10"
    ]


def training(recipe, count):
    made = updates(start(recipe), recipe)
    serve(lambda turn: sum(next(made) for _ in range(count)))


def encoding(model, path, one_by_one):
    serve_encoding(SentenceTransformer(model, device="cpu").encode, path, one_by_one)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    request = json.loads(sys.argv[2])
    if sys.argv[1] == "quality":
        print(json.dumps(list(map(score, request))))
    else:
        {"training": training, "encoding": encoding}[request[0]](*request[1:])
