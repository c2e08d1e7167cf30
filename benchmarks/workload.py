"""The tokenised rows and batches that every contender trains on. `prepare.py` writes them."""

import numpy as np

UPDATES_PER_TURN = 3
PRETRAINED = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "masked_lm": "google/bert_uncased_L-2_H-128_A-2",
}
SCORER = "cross-encoder/ms-marco-MiniLM-L6-v2"  # MiniLM with a trained head.
UNITS, DROPOUT, SMOOTHING = 256, 0.2, 0.1  # Of GNMT.
UNMASKED = -100  # Transformers' label for a token that has no loss.


class Workload:
    """Its two sequences are source and target, ids and token types, or masked ids and labels."""

    def __init__(self, path):
        stored = np.load(path)
        self.name, self.words = str(stored["name"]), stored["words"].tolist()
        self.ids, self.labels = [stored["first"], stored["second"]], stored["labels"]
        self.lengths, self.batches = stored["lengths"], stored["batches"]
        self.translates = self.name not in PRETRAINED

    def collate(self, rows):
        """Each sequence's padded ids and its lengths."""
        pairs = zip(self.ids, self.lengths[rows].T)
        return [part for ids, lengths in pairs for part in (ids[rows, : lengths.max()], lengths)]

    def tokens(self, rows):
        lengths = self.lengths[rows]
        return lengths.sum() - len(rows) if self.translates else lengths[:, 0].sum()

    def work(self, update, wait=lambda: None, batches=None):
        """What `turns.serve` takes, from a function that trains on some rows."""
        batches = self.batches if batches is None else batches

        def work(turn):
            numbers = range(turn * UPDATES_PER_TURN, (turn + 1) * UPDATES_PER_TURN)
            own = [np.array(batches[number % len(batches)]) for number in numbers]
            for rows in own:
                update(rows)
            wait()
            return sum(map(self.tokens, own))

        return work
