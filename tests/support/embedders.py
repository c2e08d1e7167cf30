"""Tiny embedding models in the layout of sentence-transformers, and data for them."""

import json
import random

import numpy as np
from safetensors.numpy import save_file

from support.corpora import WORDS
from support.encoders import write_json
from support.pretrained import UNITS, write_model


def write_embedder(folder, modes=("mean",), dense=None, normalize=True, encoder=None, **settings):
    """`dense` names that layer's activation. Other settings are the model's, or Pooling's."""
    write_model(folder)
    kinds = ["Transformer", "Pooling", *["Dense"] * bool(dense), *["Normalize"] * normalize]
    paths = [f"{at}_{kind}" if at else "" for at, kind in enumerate(kinds)]
    listed = [
        {"path": p, "type": f"sentence_transformers.models.{k}"} for p, k in zip(paths, kinds)
    ]
    write_json(folder / "modules.json", [{"name": str(at)} | x for at, x in enumerate(listed)])
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 20} | (encoder or {}))
    pooling = {"pooling_mode": modes, "include_prompt": settings.pop("include_prompt", True)}
    (folder / paths[1]).mkdir()
    write_json(folder / paths[1] / "config.json", {"embedding_dimension": UNITS} | pooling)
    write_json(folder / "config_sentence_transformers.json", settings)
    if dense:
        (own := folder / paths[2]).mkdir()
        sizes = {"in_features": UNITS * len(modes), "out_features": 5}
        write_json(own / "config.json", sizes | {"activation_function": f"torch.nn.{dense}"})
        values = np.random.default_rng(0).normal(0, 0.3, (5, 1 + UNITS * len(modes))).astype("f4")
        layer = {"linear.weight": values[:, 1:].copy(), "linear.bias": values[:, 0].copy()}
        save_file(layer, own / "model.safetensors")
    return folder


def distinct_texts(count, seed):
    draw, found = random.Random(seed), {}
    while len(found) < count:
        found[" ".join(draw.choices(WORDS, k=draw.randint(2, 9)))] = None
    return list(found)


def write_rows(path, header, rows):
    path.write_text("".join(json.dumps(dict(zip(header, row))) + "\n" for row in rows))
    return path
