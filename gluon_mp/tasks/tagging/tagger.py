"""From words to tags. A word is tagged at its first token, in exactly one window."""

import re
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gluon_mp.base import portable
from gluon_mp.data.corpus import Sequences
from gluon_mp.encoders.model import Model
from gluon_mp.encoders.windows import best_windows, windows
from gluon_mp.tasks.tagging.entities import TagTally, find_entities, marks_entities
from gluon_mp.tasks.tagging.sentences import NO_TAG, Sentence
from gluon_mp.training.task import Metrics

_BREAKS_A_LINE = re.compile(r"[\t\r\n]")


class Window(NamedTuple):
    sentence: int
    ids: list[int]
    words: slice  # Those of the sentence that it tags. The others in it are their context.
    places: np.ndarray  # Of those words' first tokens, in `ids`.


class Entity(NamedTuple):
    label: str
    text: str
    start: int
    end: int  # It is `words[start:end]`.
    char_start: int
    char_end: int  # It is `text[char_start:char_end]`. Words that are given have spaces between.
    probability: float  # The mean of its words'.


class Tagged(NamedTuple):
    words: list[str]
    tags: list[str]
    probabilities: list[float]
    entities: list[Entity]  # Empty for tags such as parts of speech.


class Scored(NamedTuple):
    tagged: list[Tagged]
    tally: TagTally
    metrics: Metrics
    losses: list[float]  # Of each sentence, the sum over its words.


class Tagger:
    def __init__(self, model: Model) -> None:
        self.model, self.tags = model, model.config.classes or []
        self.numbers = {tag: number for number, tag in enumerate(self.tags)}
        self.by_entity = marks_entities(self.tags)
        self.main_metric = "f1" if self.by_entity else "accuracy"

    def windows(self, sentences: Sequence[Sequence[str]]) -> Iterator[Window]:
        """Those of a long sentence overlap by half, so that every word has context on each side."""
        tokenizer = self.model.tokenizer
        before, _, after = tokenizer.frame(pair=False)
        room = self.model.config.max_len - before - after
        for number, pieces in enumerate(tokenizer.pieces(sentences)):
            pieces = [ids or [tokenizer.special("unk")] for ids in pieces]
            ids = [token for word in pieces for token in word]
            firsts = np.cumsum([0, *map(len, pieces)])[:-1]
            cut = windows(len(ids), room, step=-(-room // 2))
            borders = np.searchsorted(best_windows(firsts, cut), range(len(cut) + 1))
            for tokens, words in zip(cut, map(slice, borders, borders[1:])):
                if len(places := firsts[words] - tokens.start + before):
                    row, _ = tokenizer.wrap(ids[tokens.start : tokens.stop])
                    yield Window(number, row, words, places)

    def tag(self, sentences: Sequence[Sentence], label: str | None = None) -> list[Tagged]:
        """`label` is that of a progress bar."""
        return self._run(sentences, label)[0]

    def score(self, sentences: Sequence[Sentence]) -> Scored:
        (tagged, losses), tally = self._run(sentences, "Scoring"), TagTally(self.by_entity)
        for sentence, found, lost in zip(sentences, tagged, losses):
            known = [at for at, tag in enumerate(sentence.tags) if tag != NO_TAG]
            tally.add([sentence.tags[at] for at in known], [found.tags[at] for at in known], lost)
        metrics = tally.metrics()
        metrics.setdefault("loss", np.nan)
        return Scored(tagged, tally, metrics, [float(sum(lost)) for lost in losses])

    def _run(
        self, sentences: Sequence[Sentence], label: str | None
    ) -> tuple[list[Tagged], list[list[float]]]:
        """With the loss of each word whose true tag the model has."""
        cut = list(self.windows([sentence.words for sentence in sentences]))

        def keep(row: int, logits: np.ndarray) -> tuple[list[int], list[float], list[float]]:
            window = cut[row]
            log_p = portable.log_softmax(logits[window.places], axis=1)
            true = zip(log_p, sentences[window.sentence].tags[window.words])
            losses = [-each[self.numbers[tag]] for each, tag in true if tag in self.numbers]
            return log_p.argmax(axis=1).tolist(), portable.exp(log_p.max(axis=1)).tolist(), losses

        ids = Sequences.of([window.ids for window in cut])
        types = Sequences(np.zeros(ids.lengths.sum(), np.int32), ids.lengths)
        tagged = [Tagged(sentence.words, [], [], []) for sentence in sentences]
        losses: list[list[float]] = [[] for _ in sentences]
        for window, (best, chances, lost) in zip(cut, self.model.logits(ids, types, keep, label)):
            tagged[window.sentence].tags.extend(self.tags[number] for number in best)
            tagged[window.sentence].probabilities.extend(chances)
            losses[window.sentence] += lost
        for sentence, found in zip(sentences, tagged) if self.by_entity else ():
            found.entities.extend(_entities(sentence, found))
        return tagged, losses


def _entities(sentence: Sentence, tagged: Tagged) -> Iterator[Entity]:
    text, starts = sentence.text, sentence.starts
    for kind, first, last in sorted(find_entities(tagged.tags), key=lambda found: found[1]):
        start, end = starts[first], starts[last] + len(sentence.words[last])
        probability = statistics.fmean(tagged.probabilities[first : last + 1])
        yield Entity(kind, text[start:end], first, last + 1, start, end, probability)


def as_conll(*columns: Sequence[str]) -> bytes:
    """One sentence, with the blank line after it."""
    rows = ("\t".join(_BREAKS_A_LINE.sub(" ", cell) for cell in row) for row in zip(*columns))
    return "".join(f"{row}\n" for row in (*rows, "")).encode()
