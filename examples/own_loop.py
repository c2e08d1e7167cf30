"""A Gluon loop of your own on several devices: python examples/own_loop.py [CONTEXTS]

It trains an LSTM to repeat the word before. The numbered lines are all that gluon_mp changes.
"""

import sys

import numpy as np

import gluon_mp

import gluonnlp  # isort: skip  After gluon_mp, which lets MXNet use all cores.
import mxnet as mx  # isort: skip

count = int(sys.argv[1]) if sys.argv[1:] else 4
contexts = [mx.cpu(i) for i in range(count)]  # Or mx.gpu(i).

random = np.random.default_rng(0)
# 195 rows in batches of 32 leave a last batch of 3: fewer rows than contexts.
sentences = [random.integers(1, 20, random.integers(2, 12), dtype="int32") for _ in range(195)]
pad = gluonnlp.data.batchify.Pad(pad_val=0, dtype="int32")

net = mx.gluon.nn.Sequential()
net.add(mx.gluon.nn.Embedding(20, 32), mx.gluon.rnn.LSTM(64, layout="NTC"))
net.add(mx.gluon.nn.Dense(20, flatten=False))
gluon_mp.initialize(net, contexts, init=mx.init.Xavier(), seed=0, sample=pad(sentences[:1]))  # 1

sampler = gluon_mp.BucketSampler([len(words) for words in sentences], batch_size=32)  # 2
loader = mx.gluon.data.DataLoader(sentences, batch_sampler=sampler, batchify_fn=pad)
params = net.collect_params()
trainer = mx.gluon.Trainer(params, "adam", {"learning_rate": 0.02}, update_on_kvstore=False)
rescaler = gluon_mp.LossRescaler(trainer)  # 3

for epoch in range(10):
    for batch in loader:
        for words in gluon_mp.split_batch(batch, contexts):  # 4
            with mx.autograd.record():
                losses = -mx.nd.pick(net(words)[:, 1:].log_softmax(), words[:, :-1])
            rescaler.backward(losses, mask=words[:, 1:] != 0)  # 5
        loss, tokens = rescaler.allreduce_grads()  # 6
        norm = gluon_mp.clip_grad_global_norm(params, 1.0)  # 7
        trainer.update(1)
    print(f"epoch {epoch}: loss {loss:.4f} over {tokens} tokens, gradient norm {norm:.4f}")
