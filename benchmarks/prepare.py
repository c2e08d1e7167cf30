"""Writes each workload. Each function returns the FLOP of its dense layers, per real token."""

import numpy as np

from gluon_mp import BucketSampler
from gluon_mp.data.corpus import Sequences
from gluon_mp.data.text import read_lines
from gluon_mp.encoders.source import read_definition
from gluon_mp.encoders.tokenizer import Tokenizer
from gluon_mp.tasks.classification import glue
from gluon_mp.tasks.translation.vocabulary import Words, learn_words

from workload import PRETRAINED, UNITS, UNMASKED

FLOP_PER_WEIGHT = 6  # A multiplication and an addition, forward and twice backward.
BERT_WORDS, ROW, MASKED = 30522, 128, 0.15


def gnmt(path, data):
    tokens, words = _translation(path, data, batch_size=128)
    weights = [29 * UNITS**2, 24 * UNITS**2 + UNITS * words]
    return FLOP_PER_WEIGHT * np.average(weights, weights=tokens)


def transformer(path, data):
    tokens, words = _translation(path, data, batch_size=96)
    weights = [30 * UNITS**2, 30 * UNITS**2 + UNITS * words]
    return FLOP_PER_WEIGHT * np.average(weights, weights=tokens)


def minilm(path, data):
    rows = sentence_pairs(data)
    encoded = _tokenizer("minilm").encode(rows.texts)
    _save(path, encoded.ids, encoded.types, 32, [BERT_WORDS], list(map(int, rows.labels)))
    return FLOP_PER_WEIGHT * (5 * 12 + 2) * 384**2  # The last layer has one query for each row.


def masked_lm(path, data):
    tokenizer, lines = _tokenizer("masked_lm"), list(read_lines(data / "wikitext2/valid.txt"))
    ids = np.array([piece for pieces, _ in tokenizer.spans(lines) for piece in pieces])
    rows = ids[: len(ids) // ROW * ROW].reshape(-1, ROW)
    chosen = np.random.default_rng(0).random(rows.shape) < MASKED
    masked = np.where(chosen, tokenizer.special("mask"), rows)
    _save(path, masked.tolist(), np.where(chosen, rows, UNMASKED).tolist(), 32, [BERT_WORDS])
    return FLOP_PER_WEIGHT * (2 * 12 * 128**2 + MASKED * 128 * (128 + BERT_WORDS))


def sentence_pairs(data):
    return glue.read_split(glue.find_task("MRPC"), data / "glue/MRPC/train.tsv")


def _tokenizer(name):
    definition = read_definition(PRETRAINED[name])
    return Tokenizer(definition.tokenizer, ROW, definition.tokenizer_config)


def _translation(path, data, batch_size):
    """Returns each side's number of tokens, and the number of target words."""
    texts = [list(read_lines(data / f"multi30k/tok/train.{language}")) for language in ("de", "en")]
    source, target = (Words(learn_words(lines, min_freq=2)) for lines in texts)
    sources = [[*ids, source.eos] for ids in source.encode(texts[0])]
    targets = [[target.bos, *ids, target.eos] for ids in target.encode(texts[1])]
    lengths = _save(path, sources, targets, batch_size, [source.size, target.size])
    return (lengths - [0, 1]).sum(axis=0), target.size


def _save(path, first, second, batch_size, words, labels=()):
    rows = np.arange(len(first))
    ids, lengths = zip(*(Sequences.of(side).padded(rows) for side in (first, second)))
    lengths = np.column_stack(lengths)
    batches = BucketSampler(lengths, batch_size, last_batch="discard").batches(0)
    arrays = {"first": ids[0], "second": ids[1], "labels": np.array(labels, np.int32)}
    np.savez(path, name=path.stem, words=words, lengths=lengths, batches=batches, **arrays)
    return lengths
