"""Tiny encoders of every family and head, and their logits."""

import json
import string

import mxnet as mx
import numpy as np
import tokenizers
from safetensors.numpy import save_file

from gluon_mp.cluster.job import Job
from gluon_mp.comm.workers import Workers
from gluon_mp.data.corpus import Sequences
from gluon_mp.encoders.model import encoder_inputs
from gluon_mp.encoders.model_config import HEADS as NAMED_HEADS
from gluon_mp.encoders.model_config import ModelConfig
from gluon_mp.encoders.source import open_stored
from gluon_mp.interop.bert_config import with_head
from gluon_mp.interop.bert_names import to_transformers
from gluon_mp.models.bert_heads import Pretrainer
from gluon_mp.models.weights import weight_shapes
from gluon_mp.ops.kernels import PLAIN

from support.corpora import WORDS
from support.pretrained import TOKENS

MODEL_TYPES = ["bert", "distilbert", "roberta", "xlm-roberta", "mpnet"]
CLASSES = {"classes": ["bad", "good"], "multi": ["a", "b", "c"], "tags": ["O", "B-X", "I-X"]}
HEADS = [*CLASSES, "score", "answers", "words"]
_ROBERTA_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def write_json(path, content):
    path.write_text(json.dumps(content))


def write_definition(folder, model_type, head="classes", classes=None, spare_words=0):
    """A config and the tokenizer's files. Returns the config."""
    folder.mkdir()
    words = _write_vocabulary(folder, model_type) + spare_words
    config = {"model_type": model_type, "vocab_size": words, "max_position_embeddings": 130}
    if model_type == "distilbert":
        config |= {"dim": 8, "hidden_dim": 16, "n_layers": 2, "n_heads": 2}
    else:
        config |= {"hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 2}
        config |= {"num_attention_heads": 2, "type_vocab_size": 1 + (model_type == "bert")}
    config = with_head(config, NAMED_HEADS[head], classes or CLASSES.get(head))
    write_json(folder / "config.json", config)
    return config


def write_headed(folder, model_type="bert", head="classes", classes=None):
    config = write_definition(folder, model_type, head, classes)
    model_config = ModelConfig(config, {}, NAMED_HEADS[head], classes or CLASSES.get(head), 128)
    random = np.random.default_rng(0)
    weights = {
        name: random.normal("norm.weight" in name, 0.5, shape).astype("float32")
        for name, shape in weight_shapes(model_config.network(PLAIN)).items()
    }
    save_file(
        to_transformers(weights, model_config.shape, model_config.head),
        folder / "model.safetensors",
    )
    return folder


def our_results(name, rows, max_len=None, kernels=PLAIN):
    """The ids and logits of each row, from one padded batch."""
    stored = open_stored(str(name))
    if max_len:
        stored = stored._replace(config=ModelConfig(**vars(stored.config) | {"max_len": max_len}))
    model = stored.place(Job(Workers(), [mx.cpu()], kernels=kernels), len(rows))
    encoded = model.tokenizer.encode(rows)
    ids, types = Sequences.of(encoded.ids), Sequences.of(encoded.types)
    if not isinstance(net := model.net, Pretrainer):
        return encoded.ids, model.logits(ids, types)
    inputs = encoder_inputs(ids, types, np.arange(len(rows))).values()
    tokens = net(*(mx.nd.array(part, dtype="int32") for part in inputs))
    logits = net.output(net.transform_norm(net.transform(tokens))).asnumpy()
    return encoded.ids, [row[:length] for row, length in zip(logits, ids.lengths)]


def assert_same_logits(found, expected, tolerance=1e-4):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=0)


def _write_vocabulary(folder, model_type):
    if model_type in ("bert", "distilbert", "mpnet"):
        tokens = [*TOKENS, *(f"##{letter}" for letter in string.ascii_lowercase), "é", "東", "##京"]
        tokens = _ROBERTA_SPECIALS + tokens if model_type == "mpnet" else tokens
        (folder / "vocab.txt").write_text("".join(f"{token}\n" for token in tokens), "utf-8")
        return len(tokens)
    if model_type == "roberta":
        trained = tokenizers.ByteLevelBPETokenizer()
        trained.train_from_iterator(
            [" ".join(WORDS)] * 2, special_tokens=_ROBERTA_SPECIALS, show_progress=False
        )
        trained.save_model(str(folder))
        return trained.get_vocab_size()
    pieces = [*_ROBERTA_SPECIALS, "▁", *(f"▁{word}" for word in WORDS), *string.ascii_lowercase]
    model = tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 3, False)
    tokenizers.Tokenizer(model).save(str(folder / "tokenizer.json"))
    return len(pieces)
