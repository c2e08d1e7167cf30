"""What `predict`, `evaluate` and `gluon_mp.load` do with a model that tags words."""

from collections.abc import Sequence
from dataclasses import dataclass

from gluon_mp.base.console import Progress, log
from gluon_mp.data.output import open_output
from gluon_mp.data.text import look_ahead
from gluon_mp.encoders.flags import LengthFlags
from gluon_mp.encoders.model import Model
from gluon_mp.tasks.tagging.flags import TagFlags, WordFlags
from gluon_mp.tasks.tagging.reading import InputFormat, SentenceFile, read_sentences
from gluon_mp.tasks.tagging.sentences import Choice, Sentence
from gluon_mp.tasks.tagging.tag_set import fit_tags
from gluon_mp.tasks.tagging.tagger import Tagged, Tagger, as_conll
from gluon_mp.training import predictor
from gluon_mp.training.task import Metrics

_CHUNK = 1024  # Sentences. Enough to find batches of one length among them.


@dataclass(frozen=True)
class PredictFlags(WordFlags, LengthFlags, predictor.PredictFlags):
    input_format: InputFormat | None = None
    """For a tagger: a word on each line, records, or a sentence on each line. Needed only where
    that is ambiguous."""


@dataclass(frozen=True)
class EvaluateFlags(TagFlags, LengthFlags, predictor.EvaluateFlags):
    pass


class Predictor:
    def __init__(self, model: Model) -> None:
        self._tagger = Tagger(model)
        self._trained = Choice(**model.card.own.get("columns", {}))

    def predict(self, texts: Sequence[str | Sequence[str]]) -> list[Tagged]:
        return self._tagger.tag([_sentence(index, given) for index, given in enumerate(texts)])

    def predict_file(self, flags: PredictFlags) -> None:
        file = SentenceFile(
            flags.input,
            flags.encoding,
            Choice(flags.word_column),
            self._trained,
            tagged=False,
            form=flags.input_format,
            known_tags=self._tagger.numbers,
        )
        log.info(f"{file.name} ({file.layout}).")
        sentences = iter(file)
        with open_output(flags.output) as output, Progress("Predicting", "sentences") as progress:
            while chunk := look_ahead(sentences, _CHUNK, lambda row: sum(map(len, row.words))):
                output.writelines(as_conll(one.words, one.tags) for one in self._tagger.tag(chunk))
                progress.advance(len(chunk))

    def evaluate_file(self, flags: EvaluateFlags) -> Metrics:
        asked = Choice(flags.word_column, flags.tag_column, flags.tag_names)
        sentences = read_sentences(flags.input, flags.encoding, asked, self._trained)
        log.info(sentences.summary())
        scored = self._tagger.score(fit_tags(sentences, self._tagger.tags).rows)
        if weakness := scored.tally.weakness():
            log.warning(weakness)
        return scored.metrics


def _sentence(index: int, given: object) -> Sentence:
    if isinstance(given, str):
        return Sentence.of_text(given, index)
    words = given
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        raise TypeError(
            f"For this model texts[{index}] must be a string or a list of words, not {given!r:.80}."
        )
    return Sentence(list(words), [], index)
