"""Our Transformer in PyTorch, and the eight-epoch run that `train_transformer` is timed against.

    PEER_PYTHON benchmarks/torch_transformer.py DATA/multi30k/tok > translations.txt

The run has words seen twice, and batches of similar length. To be a strict yardstick it validates
by loss alone, and searches only the test set. sacreBLEU can score what it prints.
"""

import math
import random
import sys
import time
from collections import Counter
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

EPOCHS, BATCH, RATE, WARM_UP, BEAMS = 8, 96, 0.002, 300, 4
UNKNOWN, BOS, EOS = range(3)


class Attention(nn.Module):
    def __init__(self, units, heads):
        super().__init__()
        self.query, self.key, self.value, self.mix = (nn.Linear(units, units) for _ in range(4))
        self.heads = heads

    def forward(self, tokens, memory, visible=None):
        """Without `visible`, it is causal."""
        parts = self.query(tokens), self.key(memory), self.value(memory)
        by_head = [part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts]
        mixed = functional.scaled_dot_product_attention(
            *by_head, attn_mask=visible, is_causal=visible is None
        )
        return self.mix(mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    """nn.Transformer's layers would also drop attention weights and hidden units, which is slow."""

    def __init__(self, units, hidden, heads, dropout, decodes):
        super().__init__()
        self.attention = Attention(units, heads)
        self.source_attention = Attention(units, heads) if decodes else None
        self.feed_forward = nn.Sequential(
            nn.Linear(units, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, units)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(units) for _ in range(2 + decodes))
        self.drop = nn.Dropout(dropout)

    def forward(self, tokens, visible, memory=None):
        inputs = self.norms[0](tokens)
        own = visible if memory is None else None
        tokens = tokens + self.drop(self.attention(inputs, inputs, own))
        if memory is not None:
            inputs = self.norms[1](tokens)
            tokens = tokens + self.drop(self.source_attention(inputs, memory, visible))
        return tokens + self.drop(self.feed_forward(self.norms[-1](tokens)))


class Transformer(nn.Module):
    """Pre-norm, with the output tied to the target's embedding. Calling it gives the mean loss."""

    def __init__(
        self, source_words, target_words, units=256, hidden=512, layers=3, heads=4, dropout=0.15
    ):
        super().__init__()
        self.source, self.target = (nn.Embedding(n, units) for n in (source_words, target_words))
        for table in (self.source, self.target):
            nn.init.normal_(table.weight, std=units**-0.5)
        self.encoder, self.decoder = (
            nn.ModuleList(Layer(units, hidden, heads, dropout, decodes) for _ in range(layers))
            for decodes in (False, True)
        )
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(units), nn.LayerNorm(units)
        self.output, self.drop = nn.Linear(units, target_words), nn.Dropout(dropout)
        self.output.weight = self.target.weight
        angles = torch.arange(1024)[:, None] * 10000 ** (-torch.arange(0, units, 2) / units)
        self.places = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)

    def embed(self, table, words):
        return self.drop(table(words) * table.embedding_dim**0.5 + self.places[: words.shape[1]])

    def encode(self, source, lengths):
        visible = torch.arange(source.shape[1]) < lengths[:, None, None, None]
        tokens = self.embed(self.source, source)
        for layer in self.encoder:
            tokens = layer(tokens, visible)
        return self.encoder_norm(tokens), visible

    def decode(self, words, memory, visible):
        tokens = self.embed(self.target, words)
        for layer in self.decoder:
            tokens = layer(tokens, visible, memory)
        return self.decoder_norm(tokens)

    def forward(self, source, source_lengths, target, target_lengths, smoothing=0.1):
        top = self.decode(target[:, :-1], *self.encode(source, source_lengths))
        real = torch.arange(top.shape[1]) < target_lengths[:, None] - 1
        logits = self.output(top[real])
        return functional.cross_entropy(logits, target[:, 1:][real], label_smoothing=smoothing)


def padded(rows):
    ids = nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
    return ids, torch.tensor(list(map(len, rows)))


def batches(pairs):
    ordered = sorted(pairs, key=lambda pair: (max(map(len, pair)), len(pair[0]) - len(pair[1])))
    return [ordered[at : at + BATCH] for at in range(0, len(ordered), BATCH)]


def loss_on(net, pairs, **settings):
    sources, targets = zip(*pairs)
    return net(*padded(sources), *padded(targets), **settings)


def search(net, sources):
    """Beam search with the length penalty (5 + length) / 6."""
    count = len(sources)
    encoded = [part.repeat_interleave(BEAMS, 0) for part in net.encode(*padded(sources))]
    words = torch.full((count * BEAMS, 1), BOS)
    totals = torch.tensor([0.0] + [-math.inf] * (BEAMS - 1)).repeat(count)
    for _ in range(2 * max(map(len, sources)) + 10):
        alive = words[:, -1] != EOS
        if not alive.any():
            break
        log_p = torch.full((len(words), net.output.out_features), -math.inf)
        log_p[:, EOS] = 0
        top = net.decode(words[alive], *(part[alive] for part in encoded))[:, -1]
        log_p[alive] = net.output(top).log_softmax(1)
        extended = totals[:, None] + log_p
        scores = extended / ((5 + (words != EOS).sum(1, keepdim=True)) / 6)
        chosen = scores.view(count, -1).topk(BEAMS).indices
        parents = (chosen // log_p.shape[1] + BEAMS * torch.arange(count)[:, None]).flatten()
        added = (chosen % log_p.shape[1]).flatten()
        words, totals = torch.cat([words[parents], added[:, None]], 1), extended[parents, added]
    return [[word for word in row[1:] if word != EOS] for row in words[::BEAMS].tolist()]


def read(folder):
    """The pairs of train, val and test2016, and the two vocabularies."""
    sides, vocabularies = [], []
    for language, start in (("de", []), ("en", [BOS])):
        paths = [Path(folder, f"{split}.{language}") for split in ("train", "val", "test2016")]
        texts = [[line.split() for line in p.read_text("utf-8").splitlines()] for p in paths]
        counts = Counter(word for line in texts[0] for word in line)
        vocabularies.append(["<unk>", "<bos>", "<eos>", *(w for w in counts if counts[w] > 1)])
        find = {word: number for number, word in enumerate(vocabularies[-1])}.get
        sides.append([[[*start, *(find(w, UNKNOWN) for w in s), EOS] for s in t] for t in texts])
    return [list(zip(*split)) for split in zip(*sides)], vocabularies


def main(folder):
    started = time.perf_counter()
    random.seed(0)
    torch.manual_seed(0)
    (train, valid, test), vocabularies = read(folder)
    net, updates = Transformer(*map(len, vocabularies)), EPOCHS * len(batches(train))
    optimizer = torch.optim.Adam(net.parameters(), RATE, (0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda at: min((at + 1) / WARM_UP, (updates - at) / (updates - WARM_UP))
    )
    for epoch in range(EPOCHS):
        net.train()
        shuffled = batches(random.sample(train, len(train)))
        for pairs in random.sample(shuffled, len(shuffled)):
            loss_on(net, pairs).backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        net.eval()
        with torch.no_grad():
            losses = [loss_on(net, pairs, smoothing=0.0).item() for pairs in batches(valid)]
        seconds, loss = time.perf_counter() - started, sum(losses) / len(losses)
        print(f"Epoch {epoch}: validation loss {loss:.3f}, {seconds:.0f} s", file=sys.stderr)
    found = {}
    with torch.no_grad():
        for pairs in batches(test):
            sources = [tuple(source) for source, _ in pairs]
            found |= zip(sources, search(net, sources))
    for source, _ in test:
        print(*(vocabularies[1][word] for word in found[tuple(source)]))
    print(f"The whole run: {time.perf_counter() - started:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
