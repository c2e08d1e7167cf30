"""A model with its vocabularies: from text to translations and losses."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import mxnet as mx
import numpy as np

from gluon_mp.base.console import log
from gluon_mp.cluster.job import Job
from gluon_mp.data.corpus import Sequences
from gluon_mp.models.graph import Graph
from gluon_mp.models.seq2seq import Stepper
from gluon_mp.models.weights import place_weights
from gluon_mp.ops.dropout import NO_NOISE
from gluon_mp.tasks.translation.batches import collate, word_losses
from gluon_mp.tasks.translation.beam_search import Search, beam_search
from gluon_mp.tasks.translation.parallel import Pair
from gluon_mp.tasks.translation.scores import Scorer
from gluon_mp.tasks.translation.stored import Network, StoredModel
from gluon_mp.tasks.translation.vocabulary import Vocabulary
from gluon_mp.training.inference import Computation, infer

MAX_TOKENS = 1000  # Of a sentence that is translated or scored. The rest is cut, with a warning.
_MOST_HYPOTHESES = 4096  # On a device at once, so that a wide beam needs no more memory.


class Translation(NamedTuple):
    text: str
    score: float  # The log-probability over the length penalty.


@dataclass
class Translator:
    """In its methods, `label` is that of a progress bar, and `first` the first line's number."""

    net: Network
    source: Vocabulary
    target: Vocabulary
    search: Search

    def __post_init__(self) -> None:
        self._stepper = Stepper(self.net)
        self._losses = Graph(self.net, functools.partial(word_losses, self.net, 0.0, NO_NOISE))

    @classmethod
    def load(cls, path: Path, job: Job, checkpoints: Sequence[str] = ()) -> "Translator":
        stored = StoredModel(path)
        net = stored.network(job.kernels)
        net.collect_params().setattr("grad_req", "null")  # Gradients would double the memory.
        place_weights(net, stored.weights(checkpoints), job.contexts)
        return cls(net, stored.vocabulary(0), stored.vocabulary(1), stored.search)

    def translate(
        self, lines: list[str], job: Job, batch_size: int, label: str | None = "Translating"
    ) -> list[str]:
        return [found[0].text for found in self.nbest(lines, job, batch_size, 1, label)]

    def nbest(
        self,
        lines: list[str],
        job: Job,
        batch_size: int,
        count: int,
        label: str | None = None,
        first: int = 1,
    ) -> list[list[Translation]]:
        """Up to `count` for each line, the best first. A blank line has one, which is blank."""
        ids = _cut(self.source.encode(lines), first)
        filled = [number for number, row in enumerate(ids) if row and lines[number].strip()]
        sources = Sequences.of([[*ids[number], self.source.eos] for number in filled])
        search, ends = self.search, (self.target.bos, self.target.eos)

        def compute(rows: np.ndarray, context: mx.Context) -> Computation:
            found = yield from beam_search(
                self._stepper, *sources.padded(rows), context, search, *ends
            )
            return [hypotheses[:count] for hypotheses in found]

        batch_size = min(batch_size, _MOST_HYPOTHESES // search.beam_size or 1)
        found = dict(zip(filled, infer(job, sources.lengths, batch_size, compute, label)))
        return [
            [
                Translation(self.target.decode(row), score)
                for row, score, _ in found.get(at, [([], 0.0, False)])
            ]
            for at in range(len(lines))
        ]

    def score(self, pairs: list[Pair], job: Job, batch_size: int, first: int = 1) -> list[float]:
        """What the search would give each target."""
        losses, lengths = self._sentence_losses(pairs, job, batch_size, None, first)
        return [-loss / self.search.penalty(length) for loss, length in zip(losses, lengths)]

    def evaluate(
        self, pairs: list[Pair], job: Job, batch_size: int, scorer: Scorer
    ) -> tuple[dict[str, float], list[str]]:
        """The metrics, and the translations. The loss is per target token, without smoothing.

        More references may follow a pair's target.
        """
        sources, *references = zip(*pairs)
        translations = self.translate(list(sources), job, batch_size)
        pairs = list(zip(sources, references[0]))
        losses, lengths = self._sentence_losses(pairs, job, batch_size, "Scoring", 1)
        scores = scorer.scores(translations, *references)
        return {"loss": sum(losses) / sum(lengths), **scores}, translations

    def _sentence_losses(
        self, pairs: list[Pair], job: Job, batch_size: int, label: str | None, first: int
    ) -> tuple[list[float], list[int]]:
        """Each target's cross-entropy, and the tokens that it is the sum over."""
        source_ids = _cut(self.source.encode([source for source, _ in pairs]), first)
        target_ids = _cut(self.target.encode([target for _, target in pairs]), first)
        sources = Sequences.of([[*ids, self.source.eos] for ids in source_ids])
        targets = Sequences.of([[self.target.bos, *ids, self.target.eos] for ids in target_ids])
        counts = targets.lengths - 1

        def compute(rows: np.ndarray, context: mx.Context) -> Computation:
            losses = self._losses(context, **collate(sources, targets, rows).inputs)["words"]
            yield
            starts = counts[rows].cumsum() - counts[rows]
            return np.add.reduceat(losses.asnumpy().astype(float), starts).tolist()

        lengths = np.column_stack([sources.lengths, targets.lengths])
        return infer(job, lengths, batch_size, compute, label), counts.tolist()


def _cut(rows: list[list[int]], first: int) -> list[list[int]]:
    if long := [number for number, row in enumerate(rows, first) if len(row) > MAX_TOKENS]:
        log.warning(
            f"{len(long)} lines, first line {long[0]}, have over {MAX_TOKENS} tokens. Only those "
            "first tokens are read; put one sentence on each line."
        )
    return [row[:MAX_TOKENS] for row in rows]
