"""BERT under each head of GluonNLP's scripts, built and saved by GluonNLP in the working folder."""

import string
from pathlib import Path

import gluonnlp as nlp
import numpy as np
from mxnet import gluon, nd

from support.corpora import WORDS
from support.encoders import our_results

LETTERS = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
UNCASED = [*WORDS, *LETTERS, "chargeback"]
CASED = [*UNCASED, "The", "Cafe", "C", "A", "##A"]
TEXTS = ["The Café wants a chargeback", "the cat [SEP] sleeps", "A good film"]


class Theirs:
    """Of 3 layers and 12 units, under a head as GluonNLP's scripts name it."""

    def __init__(self, head, outputs=3, tokens=UNCASED, dropout=0.1, **saving):
        self.head, self.vocab = head, nlp.vocab.BERTVocab(dict.fromkeys(tokens, 1))
        self.tokenizer = nlp.data.BERTTokenizer(self.vocab, lower=tokens is not CASED)
        encoder = nlp.model.BERTEncoder(
            num_layers=3, units=12, hidden_size=20, max_length=400, num_heads=4
        )
        is_whole = head == "words"
        uses = {"use_decoder": is_whole, "use_classifier": is_whole}
        uses["use_pooler"] = head not in ("tags", "answers")
        self.net = self.bert = nlp.model.BERTModel(encoder, len(self.vocab), 2, 12, 12, **uses)
        if head == "classes":
            self.net = nlp.model.BERTClassifier(self.bert, outputs, dropout)
        elif not is_whole:
            self.net, self.last = gluon.Block(), gluon.nn.Dense(outputs, flatten=False)
            names = {"tags": "bert_model tag_classifier", "answers": "bert span_classifier"}
            for name, block in zip(names[head].split(), (self.bert, self.last)):
                setattr(self.net, name, block)
        self.net.initialize()
        self.logits(["a"])
        randomize(self.net)
        self.net.save_parameters("theirs.params", **saving)
        Path("gluonnlp.vocab").write_text(self.vocab.to_json())

    def logits(self, row):
        transform = nlp.data.BERTSentenceTransform(
            self.tokenizer, 128, pad=False, pair=len(row) > 1
        )
        ids, length, types = (nd.array([part]) for part in transform(row))
        if self.head == "words":
            return self.net(ids, types, length, nd.arange(ids.size).reshape(1, -1))[-1][0]
        if self.head == "classes":
            return self.net(ids, types, length)[0]
        return self.last(self.bert(ids, types, length))[0]

    def assert_is(self, model):
        rows = [*([text] for text in TEXTS), TEXTS[:2]]
        for row, ours in zip(rows, our_results(model, rows)[1]):
            ours, theirs = nd.array(ours), self.logits(row)
            if theirs.size > 1:
                axis = 0 if self.head == "answers" else -1
                ours, theirs = ours.softmax(axis=axis), theirs.softmax(axis=axis)
            np.testing.assert_allclose(ours.asnumpy(), theirs.asnumpy(), atol=1e-5, rtol=0)


def randomize(net):
    random = np.random.default_rng(0)
    for name, param in net.collect_params().items():
        param.set_data(nd.array(random.normal("gamma" in name, 0.4, param.shape)))
