"""A trained translation model, for `translate`, `evaluate` and `gluon_mp.load`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gluon_mp.base.errors import UserError
from gluon_mp.cluster.job import Job
from gluon_mp.config.schema import at_least, at_most
from gluon_mp.data.flags import TableFlags
from gluon_mp.data.output import check_output
from gluon_mp.data.text import read_lines
from gluon_mp.models.weights import set_weights
from gluon_mp.tasks.translation.beam_search import (
    SENTENCES_AT_ONCE,
    WIDEST_BEAM,
    Search,
    check_search,
)
from gluon_mp.tasks.translation.languages import target_tags
from gluon_mp.tasks.translation.parallel import ParallelText
from gluon_mp.tasks.translation.scores import BleuTokenizer, Scorer, suitable_tokenizer
from gluon_mp.tasks.translation.stored import open_model
from gluon_mp.tasks.translation.text_form import TextForm
from gluon_mp.tasks.translation.translator import Translator
from gluon_mp.tasks.translation.vocabulary import Vocabulary
from gluon_mp.training import predictor


@dataclass(frozen=True)
class DecodingFlags:
    beam_size: int | None = None
    """Hypotheses per sentence. Default: the run's."""
    lp_alpha: float | None = None
    """The length penalty is ((lp_k + length) / (lp_k + 1)) ** lp_alpha. Default: the run's."""
    lp_k: float | None = None
    """See --lp_alpha. Default: the run's."""
    max_length: int | None = None
    """The most tokens in a translation. Default: the run's limit, by the source's length."""
    checkpoint: tuple[str, ...] = ()
    """In place of the best model: an update's number, last, or a file. Several are averaged."""
    split_sentences: bool | None = None
    """Translate a line's sentences one by one. Default: true, unless the model was trained on
    tokenised text or on long lines."""
    tgt_lang: str | None = None
    """If the model has several, the target language of lines with no >>tag<<. Default: its own."""

    def form_of(self, trained: TextForm, source: Vocabulary) -> TextForm:
        given = self.split_sentences
        form = trained if given is None else replace(trained, sentences=given)
        if not self.tgt_lang or len(source.tags) < 2:
            return form
        found = target_tags(self.tgt_lang, source.tags)
        return replace(form, tag=found[0] if len(found) == 1 else "")

    def applied_to(self, search: Search, nbest: int = 1) -> Search:
        """The beam widens to hold `nbest`, unless its size is given."""
        check_search(self)
        at_least(self, 1, "max_length")
        at_most(self, 10_000, "max_length")
        widest = self.beam_size or WIDEST_BEAM
        if not 1 <= nbest <= widest:
            raise UserError(f"--nbest must be from 1 to --beam_size ({widest}), not {nbest}.")
        given: dict[str, Any] = {"lp_alpha": self.lp_alpha, "lp_k": self.lp_k}
        given["beam_size"] = self.beam_size or max(search.beam_size, nbest)
        if self.max_length:
            given |= {"length_ratio": 0, "extra_length": self.max_length}
        return replace(search, **{name: v for name, v in given.items() if v is not None})


@dataclass(frozen=True)
class EvaluateFlags(DecodingFlags, TableFlags, predictor.EvaluateFlags):
    references: tuple[Path, ...] = ()
    """Each has a translation of every line of --input. The loss is that of the first."""
    src_lang: str | None = None
    """The source files' ending, or the source column's name. Default: the run's."""
    tgt_lang: str | None = None
    """The same for the target. A model of several target languages translates into it."""
    bleu_tokenizer: BleuTokenizer | None = None
    """sacreBLEU's. Default: the run's."""


class Predictor:
    def __init__(self, path: Path, job: Job) -> None:
        self._stored = open_model(path)
        self._translator = Translator.load(self._stored, job)
        self._job, self.account = job, self._translator.account

    def translate(self, lines: list[str], beam_size: int | None, nbest: int | None) -> list[Any]:
        for number, line in enumerate(lines):
            if not isinstance(line, str):
                raise TypeError(f"Line {number} is {line!r}, and not a string.")
        count = 1 if nbest is None else nbest
        self._translator.search = DecodingFlags(beam_size).applied_to(self._stored.search, count)
        found = self._translator.nbest(lines, self._job, SENTENCES_AT_ONCE, count)
        return found if nbest else [translations[0].text for translations in found]

    def evaluate_file(self, flags: EvaluateFlags) -> predictor.Evaluation:
        translator, stored = self._translator, self._stored
        translator.search = flags.applied_to(stored.search)
        translator.form = flags.form_of(stored.form, translator.source)
        if flags.checkpoint:
            set_weights(translator.net, stored.weights(flags.checkpoint))
        pairs = (
            _with_references(flags) if flags.references else list(_pairs(flags, stored.languages))
        )
        named = flags.bleu_tokenizer or stored.settings.get("bleu_tokenizer")
        scorer = Scorer(named or suitable_tokenizer([pair[1] for pair in pairs], tokenised=False))
        by_row, translations = translator.evaluate(pairs, self._job, flags.batch_size, scorer)
        signatures = {f"{name}_signature": text for name, text in scorer.signatures().items()}
        rows = (
            [index, loss / tokens, translations[index], pairs[index][1], pairs[index][0]]
            for index, (loss, tokens, *_) in enumerate(by_row.rows)
        )
        columns = ["translation", "reference", "source"]
        return predictor.Evaluation(by_row.metrics() | signatures, "bleu", by_row, columns, rows)


def _with_references(flags: EvaluateFlags) -> list[Any]:
    """Each line that is not blank everywhere, followed by its translations."""
    sources = list(read_lines(flags.input, flags.encoding))
    columns = [sources, *(list(read_lines(path, flags.encoding)) for path in flags.references)]
    filled = [
        max((at for at, x in enumerate(lines, 1) if x.strip()), default=0) for lines in columns
    ]
    for path, lines in zip([flags.input, *flags.references], columns):
        if len(lines) < max(*filled, 1):
            raise UserError(
                f"{path} has {len(lines)} lines, and another file has {max(filled)}. Each line of "
                "--references must translate the same line of --input."
            )
    return [row for row in zip(*(map(str.strip, lines) for lines in columns)) if any(row)]


def _pairs(flags: EvaluateFlags, trained: Sequence[str] | None) -> ParallelText:
    source, target = trained or (None, None)
    source, target = flags.src_lang or source, flags.tgt_lang or target
    if not source or not target:
        raise UserError(
            f"{flags.model} does not record its languages. Give --src_lang and --tgt_lang, or the "
            "source as --input and its translation as --references."
        )
    if flags.input.name.removesuffix(".gz").endswith(f".{source}"):
        raise UserError(
            f"--input {flags.input} is one language. Give its translation as --references, or "
            f"leave out .{source} to read both files."
        )
    text = ParallelText.find(flags.input, (source, target), flags.encoding, flags)
    for path in text.paths:  # Only the languages say which files a prefix stands for.
        check_output(flags.output, path)
    return text
