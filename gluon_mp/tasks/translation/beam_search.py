"""Batched beam search with GluonNLP's scores. A hypothesis leaves the batch as it ends."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import mxnet as mx
import numpy as np

from gluon_mp.base import portable
from gluon_mp.config.schema import at_least, at_most
from gluon_mp.models.seq2seq import Stepper
from gluon_mp.ops.arrays import on_host

WIDEST_BEAM = 1000
SENTENCES_AT_ONCE = 128  # By default. A step of fewer spends too much of its time on the host.


@dataclass(frozen=True)
class Search:
    beam_size: int
    lp_alpha: float
    lp_k: float
    # A translation has at most length_ratio x source length + extra_length tokens.
    length_ratio: int
    extra_length: int

    def penalty(self, length: int) -> float:
        return portable.power((self.lp_k + length) / (self.lp_k + 1), self.lp_alpha)


class Hypothesis(NamedTuple):
    ids: list[int]  # Without bos and eos.
    score: float  # The log-probability, with that of eos, over the length penalty.
    cut: bool = False  # At the limit of length. Its score then lacks eos.


def check_search(flags: object) -> None:
    at_least(flags, 1, "beam_size")
    at_least(flags, 0, "lp_alpha", "lp_k")
    at_most(flags, WIDEST_BEAM, "beam_size")
    at_most(flags, 10, "lp_alpha")


def beam_search(
    model: Stepper,
    source: np.ndarray,
    lengths: np.ndarray,
    context: mx.Context,
    search: Search,
    bos: int,
    eos: int,
    never: Sequence[int] = (),  # Words that are not written.
    count: int | None = None,  # Of each sentence's hypotheses, if not all are wanted.
) -> Generator[None, None, list[list[Hypothesis]]]:
    """Returns each sentence's hypotheses, the best first. Yields before each wait."""
    beams, limits = search.beam_size, search.length_ratio * lengths + search.extra_length
    count, shortest_limit = min(count or beams, beams), int(limits.min())
    largest_penalties = np.array([search.penalty(limit) for limit in limits.tolist()])
    decoding = model.start(source, lengths, context)
    found: list[list[Hypothesis]] = [[] for _ in limits]

    # By (unfinished sentence, beam). A sentence starts with one beam. A finished one has no total.
    sentences = np.arange(len(limits))
    totals = scores = np.zeros((len(limits), 1))
    alive = np.ones((len(limits), 1), bool)
    history = np.full((len(limits), 1, 1), bos, np.int32)
    while True:
        step = history.shape[2]
        *top, decoding = model.advance(decoding, history[alive, -1], beams + len(never), context)
        yield
        rows_of = alive.cumsum().reshape(alive.shape) - 1  # The model has the living beams alone.
        top_p, words = (on_host(part).take(rows_of, 0) for part in top)

        # The candidates are each living beam's extensions, and each finished beam itself.
        candidates = (totals[:, :, None] + top_p) / (penalty := search.penalty(step))
        for word in never:
            candidates[words == word] = -np.inf
        ended = ~alive
        candidates[ended, 0], words[ended] = scores[ended], eos
        chosen = (-candidates).reshape(len(sentences), -1).argsort(kind="stable")[:, :beams]
        rows, (parents, picks) = np.arange(len(sentences))[:, None], divmod(chosen, top_p.shape[2])
        scores, added = candidates[rows, parents, picks], words[rows, parents, picks]
        alive = (added != eos) & np.isfinite(scores)
        totals = np.where(alive, scores * penalty, -np.inf)
        history = np.concatenate([history[rows, parents], added[:, :, None]], axis=2)
        rows_of = rows_of[rows, parents]

        going = alive[:, :count].any(axis=1)
        if step < shortest_limit and going.all():
            decoding = model.select(decoding, rows_of[alive])
            continue
        # A total only falls, so a living beam scores at most its total over the largest penalty.
        going |= totals.max(axis=1) / largest_penalties[sentences] > scores[:, :count][:, -1]
        going &= step < limits[sentences]
        for row in np.flatnonzero(~going):
            # A beam wider than the vocabulary has empty places.
            filled = max(1, np.isfinite(scores[row, :count]).sum())
            found[sentences[row]] = [
                Hypothesis([word for word in ids if word != eos], score, ids[-1] != eos)
                for ids, score in zip(history[row, :filled, 1:].tolist(), scores[row].tolist())
            ]
        if not going.any():
            return found
        decoding = model.select(decoding, rows_of[alive & going[:, None]])
        sentences, totals, scores = sentences[going], totals[going], scores[going]
        alive, history = alive[going], history[going]
