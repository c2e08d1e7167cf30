"""The same models in PyTorch: all cores, fused optimizers, our length-sorted batches."""

import json
import sys
from pathlib import Path

import torch
from torch import nn

from torch_transformer import Transformer
from turns import serve
from workload import DROPOUT, PRETRAINED, SCORER, SMOOTHING, UNITS, UNMASKED, Workload


class GNMT(nn.Module):
    """The encoder reads padding as text: packing it would leave PyTorch's fast LSTM."""

    def __init__(self, source_words, target_words):
        super().__init__()
        self.source, self.target = (nn.Embedding(n, UNITS) for n in (source_words, target_words))
        self.both_ways = nn.LSTM(UNITS, UNITS, bidirectional=True)
        self.encoder, self.decoder = nn.LSTM(2 * UNITS, UNITS), nn.LSTM(2 * UNITS, UNITS)
        self.cell = nn.LSTMCell(2 * UNITS, UNITS)
        self.query = nn.Linear(UNITS, UNITS, bias=False)
        self.output, self.drop = nn.Linear(UNITS, target_words), nn.Dropout(DROPOUT)

    def forward(self, source, source_lengths, target, target_lengths):
        below, (hidden, cell) = self.both_ways(self.drop(self.source(source.T)))
        memory, top_state = self.encoder(self.drop(below))
        memory = self.drop(memory).transpose(0, 1).contiguous()
        keys = self.query(memory).transpose(1, 2) / UNITS**0.5
        blocked = (torch.arange(source.shape[1]) >= source_lengths[:, None, None]) * -1e4
        state, attention, steps = (hidden[1], cell[1]), torch.zeros_like(hidden[1]), []
        for word in self.drop(self.target(target.T[:-1])):
            state = self.cell(torch.cat([word, attention], 1), state)
            weights = torch.baddbmm(blocked, state[0][:, None], keys).softmax(2)
            attention = torch.bmm(weights, memory)[:, 0]
            steps.append(torch.cat([state[0], attention], 1))
        joined = torch.stack(steps)
        top = self.drop(self.decoder(joined, top_state)[0]) + sum(joined.chunk(2, 2))
        real = torch.arange(len(top))[:, None] < target_lengths - 1
        logits = self.output(top[real])
        return nn.functional.cross_entropy(logits, target.T[1:][real], label_smoothing=SMOOTHING)


def quiet_transformers():
    """Imported late, so that it does not count in the other models' memory."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def model_and_loss(workload, variant):
    if workload.translates:
        net = (GNMT if workload.name == "gnmt" else Transformer)(*workload.words)
        return net, lambda rows, *arrays: net(*arrays)
    transformers, name = quiet_transformers(), PRETRAINED[workload.name]

    def classify(rows, ids, lengths, types, _):
        mask = torch.arange(ids.shape[1]) < lengths[:, None]
        labels = torch.from_numpy(workload.labels[rows]).long()
        return net(ids, attention_mask=mask, token_type_ids=types, labels=labels).loss

    def fill_in(rows, ids, lengths, labels, _):
        if variant != "masked_only":
            return net(ids, labels=labels).loss
        masked = labels != UNMASKED
        return nn.functional.cross_entropy(net.cls(net.bert(ids)[0][masked]), labels[masked])

    if workload.name == "minilm":
        net = transformers.AutoModelForSequenceClassification.from_pretrained(name)
        return net.train(), classify
    net = transformers.BertForMaskedLM.from_pretrained(name)
    return net.train(), fill_in


def train(path, variant=None):
    workload = Workload(path)
    net, loss = model_and_loss(workload, variant)
    kind, rate = (torch.optim.Adam, 1e-3) if workload.translates else (torch.optim.AdamW, 3e-5)
    optimizer = kind(net.parameters(), rate, fused=True)

    def update(rows):
        with torch.autocast("cpu", torch.bfloat16, enabled=variant == "bfloat16"):
            mean = loss(rows, *(torch.from_numpy(part).long() for part in workload.collate(rows)))
        mean.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    return workload.work(update)


def predict(path):
    """From pairs of texts to scores, in batches of 32 that are sorted by their tokens."""
    transformers, turns = quiet_transformers(), json.loads(Path(path).read_text())
    tokenizer = transformers.AutoTokenizer.from_pretrained(SCORER)
    net = transformers.AutoModelForSequenceClassification.from_pretrained(SCORER).eval()

    @torch.inference_mode()
    def work(turn):
        pairs, scores = turns[turn % len(turns)], {}
        encoded = tokenizer(*map(list, zip(*pairs)), truncation=True)
        order = sorted(range(len(pairs)), key=lambda row: len(encoded["input_ids"][row]))
        for rows in (order[start : start + 32] for start in range(0, len(order), 32)):
            batch = {key: [values[row] for row in rows] for key, values in encoded.items()}
            scores |= zip(rows, net(**tokenizer.pad(batch, return_tensors="pt")).logits.tolist())
        return len(scores)

    return work


if __name__ == "__main__":
    serve({"train": train, "predict": predict}[sys.argv[1]](*sys.argv[2:]))
