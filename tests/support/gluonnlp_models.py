"""GluonNLP's own models at tiny sizes, each with a loss function and random batches."""

import gluonnlp as nlp
import mxnet as mx
import numpy as np
from gluonnlp.model.transformer import get_transformer_encoder_decoder
from mxnet import nd

from gluon_mp import initialize

VOCABULARY = nlp.Vocab({f"word{number}": 1 for number in range(8)})
WORDS, TIME, UNITS = len(VOCABULARY), 6, 8
INIT = {"init": mx.init.Normal(0.3), "seed": 0}


def cross_entropy(logits, labels):
    return -nd.pick(logits.log_softmax(), labels)


def padded(rows, seed):
    """Words, their lengths, and the mask of those."""
    random = np.random.default_rng(seed)
    lengths = random.integers(2, TIME + 1, rows).astype("float32")
    words = random.integers(WORDS, size=(rows, TIME)).astype("float32")
    return words, lengths, (np.arange(TIME) < lengths[:, None]).astype("float32")


def transformer(contexts, dropout=0.0, **hybridize):
    parts = get_transformer_encoder_decoder(
        num_layers=1, num_heads=2, units=UNITS, hidden_size=16, dropout=dropout
    )
    net = nlp.model.translation.NMTModel(
        VOCABULARY, VOCABULARY, *parts, embed_size=UNITS, embed_dropout=dropout,
        share_embed=True, tie_weights=True, embed_initializer=None,
    )  # fmt: skip
    source, source_lengths, target, target_lengths, _ = sentence_pairs(1)
    initialize(net, contexts, **INIT, sample=(source, target, source_lengths, target_lengths))
    net.hybridize(**hybridize)

    def loss_fn(source, source_lengths, target, target_lengths, mask):
        logits, _ = net(source, target[:, :-1], source_lengths, target_lengths - 1)
        return cross_entropy(logits, target[:, 1:]), mask[:, 1:]

    return net, loss_fn


def sentence_pairs(rows, seed=0):
    return *padded(rows, seed)[:2], *padded(rows, seed + 100)


def bert(contexts, layers=1, **heads):
    encoder = nlp.model.BERTEncoder(
        num_layers=layers, units=UNITS, hidden_size=16, max_length=TIME, num_heads=2
    )
    net = nlp.model.BERTModel(encoder, WORDS, 2, UNITS, UNITS, **heads)
    words, lengths, places, *_ = masked_rows(1)
    initialize(net, contexts, **INIT, sample=(words, words * 0, lengths, places))
    return net


def pretraining_bert(contexts, layers=1):
    net = bert(contexts, layers)
    net.hybridize()

    def loss_fn(words, lengths, places, hidden_words, mask, is_next):
        *_, next_logits, word_logits = net(words, words * 0, lengths, places)
        return {
            "mlm": (cross_entropy(word_logits, hidden_words), mask),
            "nsp": (cross_entropy(next_logits, is_next), nd.ones_like(is_next)),
        }

    return net, loss_fn


def masked_rows(rows, seed=0):
    """Some rows have no masked word."""
    random = np.random.default_rng(seed)
    places, hidden_words = random.integers(TIME, size=(2, rows, 3)).astype("float32")
    mask = (np.arange(3) < random.integers(4, size=(rows, 1))).astype("float32")
    mask[0, 0] = 1
    is_next = random.integers(2, size=rows).astype("float32")
    return *padded(rows, seed)[:2], places, hidden_words, mask, is_next


def language_model(contexts):
    """Time-major. The state is two arrays of (1, rows, UNITS)."""
    net = nlp.model.StandardRNN("lstm", WORDS, UNITS, UNITS, 1, dropout=0, tie_weights=True)
    state = [np.zeros((1, 1, UNITS), "float32")] * 2
    initialize(net, contexts, **INIT, sample=(np.zeros((TIME, 1), "float32"), state))
    return net
