"""The same two models in PyTorch: all cores, fused optimizers, our length-sorted batches."""

import sys

import torch
from torch import nn

from turns import serve
from workload import DROPOUT, MINILM, SMOOTHING, UNITS, Workload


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


def main(path):
    workload = Workload(path)
    if workload.is_gnmt:
        loss = net = GNMT(*workload.words)
        optimizer = torch.optim.Adam(net.parameters(), 1e-3, fused=True)
    else:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        net = transformers.AutoModelForSequenceClassification.from_pretrained(MINILM).train()
        optimizer = torch.optim.AdamW(net.parameters(), 3e-5, fused=True)

        def loss(ids, types, lengths, labels):
            mask = torch.arange(ids.shape[1]) < lengths[:, None]
            return net(ids, attention_mask=mask, token_type_ids=types, labels=labels).loss

    def update(*arrays):
        loss(*(torch.from_numpy(array).long() for array in arrays)).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    serve(workload.work(update))


if __name__ == "__main__":
    main(*sys.argv[1:])
