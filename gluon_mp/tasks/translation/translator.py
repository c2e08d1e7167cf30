"""A model with its vocabularies: from text to translations and losses."""

import functools
import heapq
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import mxnet as mx
import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.cluster.job import Job
from gluon_mp.data.account import Account
from gluon_mp.data.corpus import Sequences
from gluon_mp.models.graph import Graph
from gluon_mp.models.seq2seq import Stepper
from gluon_mp.models.weights import place_for_inference
from gluon_mp.ops.arrays import on_host
from gluon_mp.ops.dropout import NO_NOISE
from gluon_mp.tasks.translation.batches import collate, word_losses
from gluon_mp.tasks.translation.beam_search import Search, beam_search
from gluon_mp.tasks.translation.parallel import Pair
from gluon_mp.tasks.translation.scores import Scorer
from gluon_mp.tasks.translation.sentences import join, split
from gluon_mp.tasks.translation.spans import attempts
from gluon_mp.tasks.translation.stored import Network, Trained
from gluon_mp.tasks.translation.text_form import TextForm
from gluon_mp.tasks.translation.unknown import count_unknown
from gluon_mp.tasks.translation.vocabulary import Subwords, Vocabulary
from gluon_mp.training.inference import Computation, infer
from gluon_mp.training.intervals import RowScores

MAX_TOKENS = 1000  # Of a sentence that is translated or scored. The rest is cut, with a warning.
_MOST_HYPOTHESES = 4096  # On a device at once, so that a wide beam needs no more memory.
# Hypotheses x words. MXNet's topk takes 28 bytes for each, and counts those bytes in an int32.
_MOST_LOGITS = 2**26
_MOST_SCORED = 64  # Pairs at once. All their logits are in memory together.
_LONG = f"A sentence has over {MAX_TOKENS} tokens. Only those first tokens are read."
_CUT = "The translation is cut at the limit of length, and its score lacks the end mark."
_GUESSED = "The model lost a URL, a placeholder, an emoji or the like. It is put back; check where."
_UNKNOWN = "The model's vocabulary lacks a character, and reads all such characters alike."
_UNTAGGED = (
    "The model has several target languages. Name one with --tgt_lang, or begin each line with "
    "its tag, such as {}."
)


class Translation(NamedTuple):
    text: str
    score: float  # The log-probability over the length penalty; of several sentences, the sum.


class _Found(NamedTuple):
    text: str
    score: float
    doubts: frozenset[str]  # For warnings.


@dataclass
class Translator:
    """In its methods, `label` is that of a progress bar, and `first` the first line's number."""

    net: Network
    source: Vocabulary
    target: Vocabulary
    search: Search
    form: TextForm
    languages: Sequence[str]

    def __post_init__(self) -> None:
        self._stepper = Stepper(self.net)
        self.account = Account()  # Of the pairs that it has scored.
        self._needs_letters = self.form.reads_letters(self.source)
        self._losses = Graph(self.net, functools.partial(word_losses, self.net, 0.0, NO_NOISE))

    @classmethod
    def load(cls, stored: Trained, job: Job, checkpoints: Sequence[str] = ()) -> "Translator":
        net = stored.network(job.kernels)
        place_for_inference(net, stored.weights(checkpoints), job.contexts)
        source, target = map(stored.vocabulary, (0, 1))
        return cls(net, source, target, stored.search, stored.form, stored.languages or ("", ""))

    def translate(self, lines: list[str], job: Job, batch_size: int) -> list[str]:
        return [best.text for (best,) in self.nbest(lines, job, batch_size, 1)]

    def nbest(
        self, lines: list[str], job: Job, batch_size: int, count: int, first: int = 1
    ) -> list[list[Translation]]:
        """Up to `count` for each line, the best first. A blank line has one, which is blank."""
        found = self._lines(lines, job, batch_size, count, None)
        _warn([frozenset().union(*(each.doubts for each in some)) for some in found], first)
        return [[Translation(text, score) for text, score, _ in some] for some in found]

    def score(self, pairs: list[Pair], job: Job, batch_size: int, first: int = 1) -> list[float]:
        """What the search would give each target: by sentence, if both sides have as many."""
        sides = [(self._split(source, 0), self._split(target, 1)) for source, target in pairs]
        parts = [list(zip(a, b)) if len(a) == len(b) else [p] for (a, b), p in zip(sides, pairs)]
        found = zip(*self._losses_of(list(itertools.chain(*parts)), job, batch_size, None))
        by_line = [list(itertools.islice(found, len(some))) for some in parts]
        _warn([frozenset().union(*(doubts for *_, doubts in some)) for some in by_line], first)
        return [sum(-loss / self.search.penalty(n) for loss, n, _ in some) for some in by_line]

    def evaluate(
        self, pairs: list[Pair], job: Job, batch_size: int, scorer: Scorer
    ) -> tuple[RowScores, list[str]]:
        """The scores, and the translations. The loss is per target token, without smoothing.

        More references may follow a pair's target.
        """
        sources, *references = zip(*pairs)
        found = self._lines(list(sources), job, batch_size, 1, "Translating")
        translations, pairs = [best.text for (best,) in found], list(zip(sources, references[0]))
        losses, lengths, doubts = self._losses_of(pairs, job, batch_size, "Scoring")
        _warn([each - {_UNKNOWN} for each in doubts], 1)
        in_words = [list(map(self.form.in_words, lines)) for lines in references]
        return scorer.row_scores(translations, in_words, list(zip(losses, lengths))), translations

    def _split(self, line: str, side: int) -> list[str]:
        if isinstance((self.source, self.target)[side], Subwords):
            line = self.form.uncut(line)
        return split(line, self.languages[side]) if self.form.sentences else [line]

    def _lines(
        self, lines: list[str], job: Job, batch_size: int, count: int, label: str | None
    ) -> list[list[_Found]]:
        """A sentence is tried in one way after another, until its spans come through."""
        by_line = [self._split(line, 0) for line in lines]
        ways = {each: attempts(each, self._needs_letters) for each in itertools.chain(*by_line)}
        done: dict[str, list[_Found]] = {}
        while tried := {each: next(way) for each, way in ways.items() if each not in done}:
            texts = [attempt.text for attempt in tried.values()]
            for (sentence, attempt), found in zip(
                tried.items(), self._search(texts, job, batch_size, count, label)
            ):
                doubts = {_GUESSED} if attempt.guesses else set()
                restored = [(attempt.restored(each.text), each) for each in found]
                if restored[0][0] is not None:
                    done[sentence] = [
                        _Found(self.form.in_words(text), each.score, each.doubts | doubts)
                        for text, each in restored
                        if text is not None
                    ]
        in_turn = functools.partial(_in_turn, count)
        return [functools.reduce(in_turn, (done[each] for each in some)) for some in by_line]

    def _search(
        self, texts: list[str], job: Job, batch_size: int, count: int, label: str | None
    ) -> list[list[_Found]]:
        ids, doubts = self._encode(self.source, texts, is_source=True)
        filled = [number for number, row in enumerate(ids) if row and texts[number].strip()]
        sources = Sequences.of([[*ids[number], self.source.eos] for number in filled])
        search, target = self.search, self.target
        ends, never = (target.bos, target.eos), target.never

        def compute(rows: np.ndarray, context: mx.Context) -> Computation:
            source, lengths = sources.padded(rows)
            return beam_search(self._stepper, source, lengths, context, search, *ends, never, count)

        hypotheses = min(_MOST_HYPOTHESES, _MOST_LOGITS // target.size)
        if search.beam_size > hypotheses:
            raise UserError(
                f"With a target vocabulary of {target.size:,} tokens, --beam_size can be at most "
                f"{hypotheses}, not {search.beam_size}."
            )
        batch_size = min(batch_size, hypotheses // search.beam_size)
        found = dict(zip(filled, infer(job, sources.lengths, batch_size, compute, label, True)))
        return [
            [
                _Found(
                    self.form.in_words(self.target.decode(row)),
                    score,
                    doubts[at] | ({_CUT} if cut else set()),
                )
                for row, score, cut in found.get(at, [([], 0.0, False)])
            ]
            for at in range(len(texts))
        ]

    def _losses_of(
        self, pairs: list[Pair], job: Job, batch_size: int, label: str | None
    ) -> tuple[list[float], list[int], list[frozenset[str]]]:
        """Each target's cross-entropy, the tokens that it is the sum over, and the doubts."""
        source_ids, doubts = self._encode(self.source, [s for s, _ in pairs], is_source=True)
        target_ids, more = self._encode(self.target, [t for _, t in pairs], is_source=False)
        count_unknown(0, self.source, source_ids, self.account)
        count_unknown(1, self.target, target_ids, self.account)
        sources = Sequences.of([[*ids, self.source.eos] for ids in source_ids])
        targets = Sequences.of([[self.target.bos, *ids, self.target.eos] for ids in target_ids])
        counts = targets.lengths - 1

        def compute(rows: np.ndarray, context: mx.Context) -> Computation:
            losses = self._losses(context, **collate(sources, targets, rows).inputs)["words"]
            yield
            starts = counts[rows].cumsum() - counts[rows]
            return np.add.reduceat(on_host(losses).astype(float), starts).tolist()

        lengths = np.column_stack([sources.lengths, targets.lengths])
        losses = infer(job, lengths, min(batch_size, _MOST_SCORED), compute, label)
        return losses, counts.tolist(), [a | b for a, b in zip(doubts, more)]

    def _encode(
        self, words: Vocabulary, texts: list[str], is_source: bool
    ) -> tuple[list[list[int]], list[frozenset[str]]]:
        rows, tag_ids = self.form.encode(words, texts, is_source), set(words.tags.values())
        untagged = _UNTAGGED.format(min(words.tags, default=""))

        def doubts(row: list[int]) -> frozenset[str]:
            found = {
                _LONG: len(row) > MAX_TOKENS,
                _UNKNOWN: isinstance(words, Subwords) and words.unknown in row,
                untagged: is_source and len(tag_ids) > 1 and row and row[0] not in tag_ids,
            }
            return frozenset(doubt for doubt, holds in found.items() if holds)

        return [row[:MAX_TOKENS] for row in rows], list(map(doubts, rows))


def _in_turn(count: int, first: list[_Found], then: list[_Found]) -> list[_Found]:
    """The best ways to follow one of the `first` by one of the others."""
    pairs = heapq.nlargest(count, itertools.product(first, then), lambda p: p[0].score + p[1].score)
    return [_Found(join(a.text, b.text), a.score + b.score, a.doubts | b.doubts) for a, b in pairs]


def _warn(doubts: list[frozenset[str]], first: int) -> None:
    lines = defaultdict(list)
    for number, some in enumerate(doubts, first):
        for doubt in sorted(some):
            lines[doubt].append(str(number))
    for doubt, numbers in lines.items():
        shown = numbers if doubt == _GUESSED else numbers[:10]
        more = f" and {len(numbers) - len(shown):,} more" * (shown != numbers)
        log.warning(f"Line{'s' * (len(numbers) > 1)} {', '.join(shown)}{more}: {doubt}")
