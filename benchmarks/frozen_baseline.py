"""Linear models of scikit-learn on a frozen encoder: what `few_rows.py` has to beat."""

import functools
import warnings

import gluon_mp  # noqa: F401  It must come before MXNet.

# isort: split
import mxnet as mx
import numpy as np
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, RidgeCV
from sklearn.metrics import f1_score

from gluon_mp.encoders.source import open_stored
from gluon_mp.encoders.tokenizer import Tokenizer
from gluon_mp.interop.bert_config import architecture
from gluon_mp.models.bert import Dropout, Encoder
from gluon_mp.models.weights import place_weights
from gluon_mp.ops.choice import choose_kernels
from gluon_mp.tasks.answers.review import squad_scores
from gluon_mp.tasks.tagging.entities import TagTally


class Frozen:
    def __init__(self, name):
        _, (config, definition, settings), _, weights = open_stored(name)
        self._encoder = Encoder(choose_kernels("auto", mx.cpu()), architecture(config), Dropout())
        own = {key.removeprefix("encoder."): values for key, values in weights.items()}
        place_weights(self._encoder, own, [mx.cpu()])
        self._encoder.hybridize()
        self.tokenizer = Tokenizer(definition, 384, settings)
        self.tokens = functools.cache(self._tokens)

    def _tokens(self, ids, types):
        inputs = (mx.nd.array([part], dtype="int32") for part in (ids, types, len(ids)))
        return self._encoder(*inputs).asnumpy()[0]

    def means(self, rows):
        texts = [[row[key] for key in ("text", "text_pair") if key in row] for row in rows]
        ids, types, _ = self.tokenizer.encode(texts)
        return unit([self.tokens(tuple(a), tuple(b)).mean(0) for a, b in zip(ids, types)])

    def words(self, row):
        """Each word's first token."""
        [pieces] = self.tokenizer.pieces([row["tokens"]])
        pieces = [ids or [self.tokenizer.special("unk")] for ids in pieces]
        tokens = self.tokens(*map(tuple, self.tokenizer.wrap(sum(pieces, []))))
        return unit(tokens[np.cumsum([1, *map(len, pieces[:-1])])])

    def context(self, row):
        """Its tokens after the question, and their first and last characters."""
        (question, _), (ids, offsets) = self.tokenizer.spans([row["question"], row["context"]])
        tokens = self.tokens(*map(tuple, self.tokenizer.wrap(question, ids)))
        return unit(tokens[-1 - len(ids) : -1]), np.array(offsets)


def unit(vectors):
    return np.array(vectors) / np.linalg.norm(vectors, axis=1, keepdims=True)


def logistic(features, targets, tunes=True):
    """On thousands of tokens, the penalty is not tuned, as that would take longer than training."""
    model = LogisticRegression(C=100, max_iter=300)
    if tunes:
        model = LogisticRegressionCV(Cs=[1, 10, 100, 1000], scoring="neg_log_loss", max_iter=300)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return model.fit(features, targets)


def labels_of(rows):
    return np.array([row["label"] for row in rows])


def classes(frozen, train, test):
    model = logistic(frozen.means(train), labels_of(train))
    return np.mean(model.predict(frozen.means(test)) == labels_of(test))


def labels(frozen, train, test):
    names = sorted({name for row in train for name in row["label"]})
    known, true = ([[name in row["label"] for row in x] for name in names] for x in (train, test))
    features, unseen = frozen.means(train), frozen.means(test)
    given = [logistic(features, has, sum(has) >= 5).predict(unseen) for has in known]
    return f1_score(np.ravel(true), np.ravel(given))


def scores(frozen, train, test):
    model = RidgeCV(np.logspace(-3, 1, 9)).fit(frozen.means(train), labels_of(train))
    return np.corrcoef(model.predict(frozen.means(test)), labels_of(test))[0, 1]


def tags(frozen, train, test):
    known = [tag for row in train for tag in row["tags"]]
    model, tally = logistic(np.vstack(list(map(frozen.words, train))), known, False), TagTally(True)
    for row in test:
        tally.add(row["tags"], model.predict(frozen.words(row)).tolist())
    return tally.metrics()["f1"]


def answers(frozen, train, test):
    features, starts, ends, found = [], [], [], []
    for row in train:
        (tokens, offsets), answer = frozen.context(row), row["answers"][0]
        first, last = answer["answer_start"], answer["answer_start"] + len(answer["text"]) - 1
        features.append(tokens)
        starts.extend((offsets[:, 0] <= first) & (first < offsets[:, 1]))
        ends.extend((offsets[:, 0] <= last) & (last < offsets[:, 1]))
    models = [logistic(np.vstack(features), marks, False) for marks in (starts, ends)]
    for row in test:
        tokens, offsets = frozen.context(row)
        sums = np.add.outer(*(model.decision_function(tokens) for model in models))
        allowed = np.triu(np.tril(np.ones_like(sums), 29))  # At most 30 tokens, as in training.
        first, last = divmod(np.where(allowed, sums, -np.inf).argmax(), len(tokens))
        found.append(row["context"][offsets[first, 0] : offsets[last, 1]])
    return squad_scores([[one["text"] for one in row["answers"]] for row in test], found)["f1"]
