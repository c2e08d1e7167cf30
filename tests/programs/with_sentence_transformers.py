"""Runs in the library's own environment: a JSON list of requests in, their results out."""

import json
import sys

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import losses, modules


def encode(model, texts, prompt=None):
    return SentenceTransformer(model, device="cpu").encode(texts, prompt=prompt).tolist()


def create(model, encoder, texts, pooling, dense=(), normalize=False, **settings):
    """Saves a model as the library does today."""
    torch.manual_seed(0)
    parts = [modules.Transformer(encoder, max_seq_length=20), modules.Pooling(8, **pooling)]
    for outputs, activation, bias in dense:
        inputs = parts[-1].get_embedding_dimension()
        parts.append(modules.Dense(inputs, outputs, bias, getattr(torch.nn, activation)()))
    parts += [modules.Normalize()] * normalize
    SentenceTransformer(modules=parts, device="cpu", **settings).save(
        model, create_model_card=False
    )
    return encode(model, texts)


def rerank(model, pairs):
    return CrossEncoder(model, device="cpu").predict(pairs).tolist()


def step(model, columns, scores, lr, texts):
    """The loss of one batch without dropout, and some vectors after a step of SGD."""
    net = SentenceTransformer(model, device="cpu").eval()
    kind = losses.CoSENTLoss if scores else losses.MultipleNegativesRankingLoss
    loss = kind(net)(list(map(net.preprocess, columns)), scores and torch.tensor(scores))
    loss.backward()
    torch.optim.SGD(net.parameters(), lr).step()
    return loss.item(), net.encode(texts).tolist()


requests = json.load(sys.stdin)
json.dump([globals()[request.pop("do")](**request) for request in requests], sys.stdout)
