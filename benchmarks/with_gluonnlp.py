"""Baselines from GluonNLP's stock parts. Its GNMT script is not in its package, so this is not it.

They use unrolled cells or its BERT, FixedBucketSampler, its clip, and MXNet's default threads.
"""

import sys
import warnings

import gluonnlp
import mxnet as mx
from mxnet import gluon, nd

from turns import serve
from workload import DROPOUT, UNITS, Workload


class GNMT(gluon.Block):
    def __init__(self, source_words, target_words):
        super().__init__()
        self.source = gluon.nn.Embedding(source_words, UNITS)
        self.target = gluon.nn.Embedding(target_words, UNITS)
        cells = [gluon.rnn.LSTMCell(UNITS) for _ in range(5)]
        self.both_ways = gluon.rnn.BidirectionalCell(*cells[:2])
        self.encoder, self.first, self.second = cells[2:]
        self.attention = gluonnlp.model.DotProductAttentionCell(
            units=UNITS, luong_style=True, scaled=True, use_bias=False
        )
        self.output, self.drop = (
            gluon.nn.Dense(target_words, flatten=False),
            gluon.nn.Dropout(DROPOUT),
        )
        self.loss = gluonnlp.loss.MaskedSoftmaxCELoss()

    def forward(self, source, source_lengths, target, target_lengths):
        steps, unrolled = source.shape[1], {"merge_outputs": True, "valid_length": source_lengths}
        below, both = self.both_ways.unroll(steps, self.source(source), **unrolled)
        memory, second = self.encoder.unroll(steps, self.drop(below), **unrolled)
        memory, first, tops = self.drop(memory), both[2:], []
        mask = nd.broadcast_lesser(
            nd.arange(steps).reshape(1, 1, -1), source_lengths.reshape(-1, 1, 1)
        )
        attention = nd.zeros_like(first[0])
        for word in nd.split(self.target(target[:, :-1]), target.shape[1] - 1, 1, True):
            below, first = self.first(nd.concat(word, attention, dim=1), first)
            attention = self.attention(below.expand_dims(1), memory, memory, mask)[0].reshape(0, -1)
            top, second = self.second(nd.concat(below, attention, dim=1), second)
            tops.append(self.drop(top))
        return self.loss(self.output(nd.stack(*tops, axis=1)), target[:, 1:], target_lengths - 1)


def minilm(words):
    encoder = gluonnlp.model.BERTEncoder(
        num_layers=6, units=384, hidden_size=1536, max_length=512, num_heads=12, dropout=0.1
    )
    sizes = {"token_type_vocab_size": 2, "units": 384, "embed_size": 384}
    bert = gluonnlp.model.BERTModel(
        encoder, words, **sizes, use_decoder=False, use_classifier=False
    )
    return gluonnlp.model.BERTClassifier(bert, dropout=0.1)


def main(path):
    workload, cross_entropy = Workload(path), gluon.loss.SoftmaxCELoss()
    net = GNMT(*workload.words) if workload.translates else minilm(workload.words[0])
    net.initialize(mx.init.Normal(0.02))
    net.hybridize(static_alloc=True)
    params = net.collect_params()
    trainer = gluon.Trainer(
        params, "adam" if workload.translates else "bertadam", {"learning_rate": 3e-5}
    )
    lengths = workload.lengths if workload.translates else workload.lengths[:, 0]
    size, buckets = workload.batches.shape[1], 5 if workload.translates else 10
    sampler = gluonnlp.data.FixedBucketSampler(lengths.tolist(), size, buckets, shuffle=True)

    def update(rows):
        first, lengths, second, second_lengths = map(nd.array, workload.collate(rows))
        with mx.autograd.record():
            if workload.translates:
                losses = net(first, lengths, second, second_lengths)
            else:
                losses = cross_entropy(net(first, second, lengths), nd.array(workload.labels[rows]))
            loss = losses.mean()
        loss.backward()
        trainer.allreduce_grads()
        gluonnlp.utils.clip_grad_global_norm(params.values(), 1.0)
        trainer.update(1)

    serve(workload.work(update, nd.waitall, list(sampler)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
