"""A tiny model with random weights, in the layout of the Hugging Face hub."""

import json
import string

import gluonnlp
import numpy as np
from mxnet import nd
from safetensors.numpy import save_file

from support.corpora import WORDS

UNITS, HIDDEN, LAYERS, HEADS, POSITIONS = 8, 16, 2, 2, 130
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *string.ascii_lowercase]


def random_weights():
    tables = {"word": len(TOKENS), "position": POSITIONS, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (n, UNITS) for name, n in tables.items()}
    layers = {"embeddings.LayerNorm": (UNITS,), "pooler.dense": (UNITS, UNITS)}
    for index in range(LAYERS):
        inner = dict.fromkeys(
            ["self.query", "self.key", "self.value", "output.dense"], (UNITS,) * 2
        )
        inner = {f"attention.{name}": shape for name, shape in inner.items()}
        inner |= {"intermediate.dense": (HIDDEN, UNITS), "output.dense": (UNITS, HIDDEN)}
        inner |= {"attention.output.LayerNorm": (UNITS,), "output.LayerNorm": (UNITS,)}
        layers |= {f"encoder.layer.{index}.{name}": shape for name, shape in inner.items()}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = np.random.default_rng(0)
    return {
        f"bert.{name}": random.normal("Norm.weight" in name, 0.3, shape).astype("float32")
        for name, shape in shapes.items()
    }


def write_model(folder, weights=None, **config):
    folder.mkdir()
    sizes = {"hidden_size": UNITS, "intermediate_size": HIDDEN, "num_hidden_layers": LAYERS}
    sizes |= {"num_attention_heads": HEADS, "max_position_embeddings": POSITIONS}
    config = {"model_type": "bert", "vocab_size": len(TOKENS), **sizes, **config}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "vocab.txt").write_text("".join(f"{token}\n" for token in TOKENS))
    save_file(weights or random_weights(), folder / "model.safetensors")
    return folder


def gluonnlp_classifier(family, outputs, seed=0):
    """The same shape, as GluonNLP's script builds it."""
    models, sizes = gluonnlp.model, {"units": UNITS, "embed_size": UNITS, "use_decoder": False}
    encoder = models.BERTEncoder(
        num_layers=LAYERS, units=UNITS, hidden_size=HIDDEN, max_length=POSITIONS, num_heads=HEADS
    )
    if family == "bert":
        bert = models.BERTModel(encoder, len(TOKENS), 2, **sizes, use_classifier=False)
        net = models.BERTClassifier(bert, outputs, dropout=0.1)
    else:
        net = models.RoBERTaClassifier(models.RoBERTaModel(encoder, len(TOKENS), **sizes), outputs)
    net.initialize()
    ids, lengths = nd.ones((1, 2)), nd.ones(1)
    net(*([ids, ids, lengths] if family == "bert" else [ids, lengths]))
    random = np.random.default_rng(seed)
    for name, param in net.collect_params().items():
        param.set_data(nd.array(random.normal("gamma" in name, 0.4, param.shape)))
    return net
