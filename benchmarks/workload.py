"""The tokenised rows and batches that every contender trains on."""

import numpy as np

UPDATES_PER_TURN = 2
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
UNITS, DROPOUT, SMOOTHING = 256, 0.2, 0.1


class Workload:
    """GNMT's two sequences are source and target; BERT's are ids and token types."""

    def __init__(self, path):
        stored = np.load(path)
        self.ids = [stored["first"], stored["second"]]
        self.lengths, self.batches = stored["lengths"], stored["batches"]
        self.labels, self.words = stored["labels"], stored["words"].tolist()

    def turn(self, turn, batches=None):
        batches = self.batches if batches is None else batches
        numbers = range(turn * UPDATES_PER_TURN, (turn + 1) * UPDATES_PER_TURN)
        return [np.array(batches[number % len(batches)]) for number in numbers]

    def collate(self, rows):
        first, second = (
            (ids[rows, : lengths.max()], lengths)
            for ids, lengths in zip(self.ids, self.lengths[rows].T)
        )
        return (*first, *second) if self.is_gnmt else (first[0], *second, self.labels[rows])

    def tokens(self, rows):
        lengths = self.lengths[rows]
        return lengths.sum() - len(rows) if self.is_gnmt else lengths[:, 0].sum()

    @property
    def is_gnmt(self):
        return not len(self.labels)

    def work(self, update, wait=lambda: None, batches=None):
        """What `turns.serve` takes, from a function that trains on one batch."""

        def work(turn):
            for rows in self.turn(turn, batches):
                update(*self.collate(rows))
            wait()
            return sum(map(self.tokens, self.turn(turn, batches)))

        return work
