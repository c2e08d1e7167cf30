"""From questions to answers: the best span of any window, or none."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gluon_mp.base import portable
from gluon_mp.base.console import Progress
from gluon_mp.base.errors import UserError
from gluon_mp.config.schema import at_least
from gluon_mp.data.corpus import Sequences
from gluon_mp.data.streaming import in_chunks
from gluon_mp.encoders.model import Model
from gluon_mp.tasks.answers.flags import SpanFlags
from gluon_mp.tasks.answers.reading import Question, is_usable
from gluon_mp.tasks.answers.rows import Row, Windowing

_CHUNK = 512  # Questions. Enough to find batches of one length among them.


class Answer(NamedTuple):
    text: str  # `context[start:end]`. It is empty where the context has no answer.
    start: int
    end: int
    probability: float  # Of its start times that of its end, in its window.


class Found(NamedTuple):
    question: Question
    answer: Answer
    losses: list[float]  # Of each window. None are known if the true answer is not in the context.


class _Best(NamedTuple):
    """Of one window. A score is the sum of a start's and an end's logit."""

    score: float
    start: int
    end: int
    probability: float
    null_score: float
    null_probability: float
    loss: float


@dataclass(frozen=True)
class Choosing:
    max_answer_length: int = 30
    version_2: bool = False
    null_score_diff_threshold: float = 0.0

    def but(self, flags: SpanFlags) -> "Choosing":
        """A threshold implies --version_2, without which it would have no effect."""
        at_least(flags, 1, "max_answer_length")
        chosen = replace(self, max_answer_length=flags.max_answer_length or self.max_answer_length)
        if (threshold := flags.null_score_diff_threshold) is not None:
            if not np.isfinite(threshold):
                raise UserError("--null_score_diff_threshold must be a finite number.")
            chosen = replace(chosen, version_2=True, null_score_diff_threshold=threshold)
        return replace(chosen, version_2=chosen.version_2 or flags.version_2)


@dataclass(frozen=True)
class Answerer:
    model: Model
    windowing: Windowing
    choosing: Choosing

    def answer(
        self, questions: Iterable[Question], label: str | None = None, source: Path | None = None
    ) -> Iterator[Found]:
        """A few hundred at a time. `label` is that of a progress bar, and `source` their file."""
        total = len(questions) if isinstance(questions, Sequence) else None
        progress = Progress(label, "questions", total)
        for chunk in in_chunks(iter(questions), source, _CHUNK, _weight, progress):
            yield from self._answer_chunk(chunk)

    def _answer_chunk(self, questions: list[Question]) -> Iterator[Found]:
        cut = list(self.windowing.cut(self.model.tokenizer, questions, self.model.account))
        rows = [(row, one.context) for one, each in zip(questions, cut) for row in each.rows]
        ids = Sequences.of([row.ids for row, _ in rows])
        types = Sequences.of([row.types for row, _ in rows])
        kept = self.model.logits(ids, types, lambda at, logits: self._best(*rows[at], logits), None)
        bests = (_Best(*values) for values in kept)
        for question, each in zip(questions, cut):
            own = [next(bests) for _ in each.rows]
            losses = [best.loss for best in own] if is_usable(question) else []
            yield Found(question, self._choose(question.context, own), losses)

    def _best(self, row: Row, context: str, logits: np.ndarray) -> _Best:
        log_p = portable.log_softmax(logits, axis=0)

        def chance(start: int, end: int) -> float:
            return float(log_p[start, 0] + log_p[end, 1])

        null = float(logits[0].sum()), float(portable.exp(chance(0, 0))), -chance(*row.target) / 2
        # Some tokenizers have tokens for white space, at which no answer starts or ends.
        has_text = [bool(context[start:end].strip()) for start, end in row.characters.tolist()]
        if not any(has_text):
            return _Best(-np.inf, 0, 0, 0.0, *null)
        inside = logits[row.offset : row.offset + len(has_text)]
        starts, ends = np.where(has_text, inside.T, -np.inf)
        first, last = best_span(starts, ends, self.choosing.max_answer_length)
        probability = float(portable.exp(chance(row.offset + first, row.offset + last)))
        start, end = int(row.characters[first, 0]), int(row.characters[last, 1])
        return _Best(float(starts[first] + ends[last]), start, end, probability, *null)

    def _choose(self, context: str, windows: list[_Best]) -> Answer:
        """There is no answer only if even the window that is least sure of that says so."""
        best = max(windows, key=lambda window: window.score)
        doubter = min(windows, key=lambda window: window.null_score)
        lead, choosing = doubter.null_score - best.score, self.choosing
        if lead == np.inf or choosing.version_2 and lead > choosing.null_score_diff_threshold:
            return Answer("", 0, 0, doubter.null_probability)
        text = context[best.start : best.end].lstrip()
        start, text = best.end - len(text), text.rstrip()
        return Answer(text, start, start + len(text), best.probability)


def _weight(question: Question) -> int:
    """Its tokens and windows take much more memory than its text."""
    return 5 * (len(question.context) + len(question.text))


def best_span(starts: np.ndarray, ends: np.ndarray, longest: int) -> tuple[int, int]:
    """The first and last token of the span whose two logits have the highest sum.

    >>> best_span(np.array([0.0, 5, 0, 1]), np.array([9.0, 0, 3, 0]), longest=2)
    (0, 0)
    >>> best_span(np.array([-2.0, 5, 0, 1]), np.array([9.0, 0, 3, 4]), longest=2)
    (1, 2)
    """
    longest = min(longest, len(ends))
    padded = np.pad(ends, (0, longest - 1), constant_values=-np.inf)
    sums = starts[:, None] + sliding_window_view(padded, longest)
    first, extra = divmod(int(sums.argmax()), longest)
    return first, min(first + extra, len(ends) - 1)  # NaN would choose the padding.


def as_json(found: Iterable[Found]) -> Iterator[bytes]:
    """One object, from id to answer, with a line for each."""
    yield b"{"
    for number, (question, answer, _) in enumerate(found):
        key, text = (json.dumps(one, ensure_ascii=False) for one in (question.id, answer.text))
        yield f"{',' * bool(number)}\n {key}: {text}".encode()
    yield b"\n}\n"
