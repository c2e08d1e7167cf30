"""GluonNLP's Transformer, with dropout on: python examples/fixed_shards.py [CONTEXTS]

It makes ten updates on a copying task, and prints the same losses for any number of contexts.
"""

import sys

import numpy as np

import gluon_mp

import gluonnlp  # isort: skip  After gluon_mp, which lets MXNet use all cores.
import mxnet as mx  # isort: skip

count = int(sys.argv[1]) if sys.argv[1:] else 4
contexts = [mx.cpu(i) for i in range(count)]  # Or mx.gpu(i).

vocabulary = gluonnlp.Vocab(dict.fromkeys("abcdefgh", 1))
parts = gluonnlp.model.transformer.get_transformer_encoder_decoder(
    num_layers=1, num_heads=2, units=16, hidden_size=32, dropout=0.1
)
net = gluonnlp.model.translation.NMTModel(vocabulary, vocabulary, *parts, embed_size=16)
batches = np.random.default_rng(0).integers(len(vocabulary), size=(10, 32, 5)).astype("float32")
gluon_mp.initialize(net, contexts, init=mx.init.Xavier(), seed=0, sample=(batches[0], batches[0]))
net.hybridize()


def loss_fn(words):
    lengths = mx.nd.ones_like(words).sum(axis=1)
    logits, _ = net(words, words[:, :-1], lengths, lengths - 1)
    losses = -mx.nd.pick(logits.log_softmax(), words[:, 1:])
    return losses, np.ones(losses.shape)


step = gluon_mp.TrainStep(net, mx.optimizer.Adam(0.01), loss_fn, seed=0, shards=4)
for batch in batches:
    loss = step(batch).loss
    print(f"update {step.updates}: loss {loss:.4f}")
