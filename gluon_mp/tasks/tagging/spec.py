"""`finetune_tagger`, and what `predict`, `evaluate` and `gluon_mp.load` do with its models."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gluon_mp.base.console import Progress, log
from gluon_mp.data.flags import KeepFlags, with_kept
from gluon_mp.data.output import as_line, chosen_format, write_output, write_table
from gluon_mp.data.streaming import in_chunks
from gluon_mp.encoders.finetuning import finetuning
from gluon_mp.encoders.flags import DEMO_MODEL, LengthFlags
from gluon_mp.encoders.model import Model
from gluon_mp.interop.heads import TAGS
from gluon_mp.tasks.spec import TaskSpec, with_heads
from gluon_mp.tasks.tagging.flags import Flags, TagFlags, WordFlags
from gluon_mp.tasks.tagging.reading import IGNORED, InputFormat, SentenceFile, read_sentences
from gluon_mp.tasks.tagging.sentences import Choice, Sentence, checked
from gluon_mp.tasks.tagging.tag_set import fit_tags
from gluon_mp.tasks.tagging.tagger import Tagged, Tagger, as_conll
from gluon_mp.tasks.tagging.task import TaggingTask
from gluon_mp.training import predictor

_CHUNK = 1024  # Sentences. Enough to find batches of one length among them.


@dataclass(frozen=True)
class PredictFlags(WordFlags, KeepFlags, LengthFlags, predictor.PredictFlags):
    input_format: InputFormat | None = None
    """For a tagger: a word on each line, records, or a sentence on each line. Needed only where
    that is ambiguous."""


@dataclass(frozen=True)
class EvaluateFlags(TagFlags, LengthFlags, predictor.EvaluateFlags):
    pass


class Predictor:
    def __init__(self, model: Model) -> None:
        self._tagger, self.account = Tagger(model), model.account
        self._trained = Choice(**model.config.own.get("columns", {}))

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
            flags=flags,
            keep=flags.kept,
        )
        log.info(f"{file.name} ({file.layout}).")
        progress = Progress("Predicting", "sentences")
        chunks = in_chunks(iter(file), flags.input, _CHUNK, lambda row: len(row.text), progress)
        found = (pair for chunk in chunks for pair in zip(chunk, self._tagger.tag(chunk)))
        form = chosen_format(flags.output, flags.output_format)
        if form == "jsonl":
            by_entity = self._tagger.by_entity
            names = ["text", "label"] if by_entity else ["tokens", "tags"]
            header = with_kept([*names, "probabilities"], flags.kept)
            rows = ([*(_spans(x, one) if by_entity else one[:3]), *x.kept] for x, one in found)
            write_table(flags.output, header, rows, form)
        elif form == "csv":
            header = with_kept(["sentence_id", "word", "tag"], flags.kept)
            numbered = enumerate(zip(*_columns(*pair)) for pair in found)
            rows = ([number, *cells] for number, words in numbered for cells in words)
            write_table(flags.output, header, rows, form)
        else:
            write = _as_tsv if form else as_conll
            # Without names, a reader would take the last column for the tags.
            header = with_kept(["word", "tag"], flags.kept)
            first = [write(*([name] for name in header))[:-1]] if flags.kept else []
            sentences = (write(*_columns(*pair)) for pair in found)
            write_output(flags.output, itertools.chain(first, sentences))

    def evaluate_file(self, flags: EvaluateFlags) -> predictor.Evaluation:
        asked = flags.choice
        sentences = read_sentences(flags.input, flags.encoding, asked, self._trained, flags=flags)
        log.info(sentences.summary())
        true = fit_tags(sentences, self._tagger.tags).rows
        scored = self._tagger.score(true)
        if weakness := scored.tally.weakness():
            log.warning(weakness)
        rows = (
            [index, loss, row.line, _errors(row, found), *map(" ".join, (*found[:2], _given(row)))]
            for index, (row, found, loss) in enumerate(zip(true, scored.tagged, scored.losses))
        )
        columns = ["line", "errors", "tokens", "predicted_tags", "true_tags"]
        by_row, score = scored.tally.row_scores(), self._tagger.main_metric
        return predictor.Evaluation(scored.metrics, score, by_row, columns, rows)


def _given(sentence: Sentence) -> list[str]:
    return [tag or IGNORED for tag in sentence.tags]


def _errors(sentence: Sentence, found: Tagged) -> str:
    words = zip(sentence.words, found.tags, sentence.tags)
    return "; ".join(f"{x}: {tag}, not {true}" for x, tag, true in words if true and tag != true)


def _spans(sentence: Sentence, tagged: Tagged) -> list[Any]:
    """The text and its spans as doccano imports them, and each span's probability."""
    spans = [[entity.char_start, entity.char_end, entity.label] for entity in tagged.entities]
    return [sentence.text, spans, [entity.probability for entity in tagged.entities]]


def _columns(sentence: Sentence, tagged: Tagged) -> list[list[str]]:
    """With a cell for each word."""
    kept = (x if isinstance(x, list) else [x] * len(tagged.words) for x in sentence.kept)
    return [tagged.words, tagged.tags, *kept]


def _as_tsv(*columns: Sequence[str]) -> bytes:
    """CoNLL that is safe to open in a spreadsheet."""
    return "".join(as_line(row, "tsv") for row in (*zip(*columns), ())).encode()


def _sentence(index: int, given: object) -> Sentence:
    if isinstance(given, str):
        return Sentence.of_text(checked(given, f"texts[{index}]"), index)
    words = given
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        raise TypeError(
            f"For this model texts[{index}] must be a string or a list of words, not {given!r:.80}."
        )
    checked(" ".join(words), f"texts[{index}]")
    return Sentence(list(words), [], index)


_DEMO = {"bert_model": DEMO_MODEL, "batch_size": 16, "lr": 2e-4, "epochs": 2}
_DEMO_DATA = "sentences from model-written, model-labelled templates"
_TRAIN = finetuning("finetune_tagger", Flags, TaggingTask, _DEMO, _DEMO_DATA)
TAGGING = TaskSpec([_TRAIN], with_heads([TAGS], Predictor), EvaluateFlags, PredictFlags)
