"""A model with its vocabularies: from text to translations and losses."""

import dataclasses
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np

from gluon_mp.base.console import log
from gluon_mp.cluster.job import Job
from gluon_mp.data.corpus import Sequences
from gluon_mp.models.gnmt import GNMT, Architecture
from gluon_mp.models.graph import Graph
from gluon_mp.models.seq2seq import Stepper
from gluon_mp.models.weights import place_weights
from gluon_mp.ops.dropout import NO_NOISE
from gluon_mp.tasks.translation.batches import collate, word_losses
from gluon_mp.tasks.translation.beam_search import Search, beam_search
from gluon_mp.tasks.translation.parallel import Pair
from gluon_mp.tasks.translation.vocabulary import Vocabulary, open_vocabulary
from gluon_mp.training.inference import Computation, infer
from gluon_mp.training.saved_model import read_model

MAX_TOKENS = 1000  # Of a sentence that is translated or scored. The rest is cut, with a warning.


def vocabulary_file(side: str, vocabulary: Vocabulary | type[Vocabulary]) -> str:
    return f"vocab.{side}.{vocabulary.suffix}"


@dataclass
class Translator:
    net: GNMT
    source: Vocabulary
    target: Vocabulary
    search: Search

    def __post_init__(self) -> None:
        self._stepper = Stepper(self.net)
        self._losses = Graph(self.net, functools.partial(word_losses, self.net, 0.0, NO_NOISE))

    @classmethod
    def load(cls, folder: Path, job: Job) -> "Translator":
        record, weights = read_model(folder, "train_gnmt")
        net = GNMT(job.kernels, Architecture(**record["architecture"]))
        place_weights(net, weights, job.contexts)
        paths = [folder / name for name in record["vocabularies"]]
        source, target = (open_vocabulary(path.read_bytes(), path) for path in paths)
        return cls(net, source, target, Search(**record["search"]))

    def describe(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """The record and the files that `load` reads."""
        sides = {"src": self.source, "tgt": self.target}
        files = {vocabulary_file(side, words): words.data for side, words in sides.items()}
        record = {
            "architecture": dataclasses.asdict(self.net.shape),
            "search": dataclasses.asdict(self.search),
            "vocabularies": list(files),
        }
        return record, files

    def translate(self, lines: list[str], job: Job, batch_size: int) -> list[str]:
        """One translation per line. A blank line stays blank."""
        ids = _cut(self.source.encode(lines))
        filled = [number for number, row in enumerate(ids) if row]
        sources = Sequences.of([[*ids[number], self.source.eos] for number in filled])

        def compute(rows: np.ndarray, context: mx.Context) -> Computation:
            ends = self.target.bos, self.target.eos
            return beam_search(self._stepper, *sources.padded(rows), context, self.search, *ends)

        found = dict(zip(filled, infer(job, sources.lengths, batch_size, compute, "Translating")))
        return [self.target.decode(found.get(number, [])) for number in range(len(lines))]

    def loss(self, pairs: list[Pair], job: Job, batch_size: int) -> float:
        """Cross-entropy per target token, without smoothing."""
        source_ids = self.source.encode([source for source, _ in pairs])
        target_ids = self.target.encode([target for _, target in pairs])
        sources = Sequences.of([[*ids[:MAX_TOKENS], self.source.eos] for ids in source_ids])
        targets = Sequences.of(
            [[self.target.bos, *ids[:MAX_TOKENS], self.target.eos] for ids in target_ids]
        )

        def compute(rows: np.ndarray, context: mx.Context) -> Computation:
            losses = self._losses(context, **collate(sources, targets, rows).inputs)["words"]
            yield
            counts = targets.lengths[rows] - 1
            return np.add.reduceat(
                losses.asnumpy().astype(float), counts.cumsum() - counts
            ).tolist()

        lengths = np.column_stack([sources.lengths, targets.lengths])
        return sum(infer(job, lengths, batch_size, compute, "Scoring")) / int(
            sum(targets.lengths - 1)
        )


def _cut(rows: list[list[int]]) -> list[list[int]]:
    if long := [number for number, row in enumerate(rows, 1) if len(row) > MAX_TOKENS]:
        log.warning(
            f"{len(long)} lines, first line {long[0]}, have over {MAX_TOKENS} tokens. Only those "
            "first tokens are translated; put one sentence on each line."
        )
    return [row[:MAX_TOKENS] for row in rows]
