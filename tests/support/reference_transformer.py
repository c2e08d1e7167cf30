"""The Transformer as its paper states it, in NumPy and float64, a sentence and a head at a time."""

import numpy as np


def log_probabilities(weights, shape, source, target):
    """Of every word, after each of the target's."""

    def dense(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(name, x):
        scaled = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def attention(name, x, memory=None, causal=False):
        memory = x if memory is None else memory
        parts = zip(("query", "key", "value"), (x, memory, memory))
        heads = []
        for q, k, v in zip(*(np.hsplit(dense(f"{name}.{p}", of), shape.heads) for p, of in parts)):
            scores = np.exp(q @ k.T / np.sqrt(q.shape[1]))
            scores = np.tril(scores) if causal else scores
            heads.append(scores / scores.sum(1, keepdims=True) @ v)
        return dense(f"{name}.mix", np.hstack(heads))

    def feed_forward(name, x):
        return dense(f"{name}.contract", np.maximum(dense(f"{name}.expand", x), 0))

    def sublayer(function, name, x, **more):
        if shape.pre_norm:
            return x + function(name, norm(f"{name}_norm", x), **more)
        return norm(f"{name}_norm", x + function(name, x, **more))

    def embed(table, ids):
        x = table[ids] * np.sqrt(shape.units)
        angles = np.arange(len(ids))[:, None] / 10000 ** (
            np.arange(0, shape.units, 2) / shape.units
        )
        x[:, 0::2] += np.sin(angles)
        x[:, 1::2] += np.cos(angles)
        return x

    words = weights["target_embedding.weight"]
    x = embed(words if shape.shared else weights["source_embedding.weight"], source)
    for layer in range(shape.layers):
        x = sublayer(attention, f"encoder.{layer}.attention", x)
        x = sublayer(feed_forward, f"encoder.{layer}.feed_forward", x)
    memory = norm("encoder_norm", x) if shape.pre_norm else x
    y = embed(words, target)
    for layer in range(shape.layers):
        y = sublayer(attention, f"decoder.{layer}.attention", y, causal=True)
        y = sublayer(attention, f"decoder.{layer}.source_attention", y, memory=memory)
        y = sublayer(feed_forward, f"decoder.{layer}.feed_forward", y)
    logits = (norm("decoder_norm", y) if shape.pre_norm else y) @ words.T + weights["output.bias"]
    return logits - np.log(np.exp(logits).sum(1, keepdims=True))


def losses(weights, shape, pairs, smoothing):
    found = []
    for source, target in pairs:
        for log_p, word in zip(log_probabilities(weights, shape, source, target[:-1]), target[1:]):
            found.append(-(1 - smoothing) * log_p[word] - smoothing * log_p.mean())
    return np.array(found)
