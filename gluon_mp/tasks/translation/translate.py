"""The `translate` command."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gluon_mp.base.console import Progress, log
from gluon_mp.base.errors import UserError
from gluon_mp.cluster.job import Job
from gluon_mp.config.given import parse
from gluon_mp.data.corpus import chunks
from gluon_mp.data.output import as_file, as_lines, check_output, open_output, write_output
from gluon_mp.data.streaming import as_they_arrive, is_stream
from gluon_mp.data.text import ending, excerpt, is_text, read_lines
from gluon_mp.tasks.translation import subtitles
from gluon_mp.tasks.translation.beam_search import SENTENCES_AT_ONCE
from gluon_mp.tasks.translation.parallel import Pair, paired_lines
from gluon_mp.tasks.translation.predictor import DecodingFlags
from gluon_mp.tasks.translation.stored import open_model
from gluon_mp.tasks.translation.translator import Translator
from gluon_mp.tasks.translation.vocabulary import one_line
from gluon_mp.training.predictor import InferenceFlags

_BATCHES_AT_ONCE = 32  # Their lines are sorted by length together.


@dataclass(frozen=True)
class Flags(DecodingFlags, InferenceFlags):
    """Translate lines with a trained model: one line out for each line in, as they arrive."""

    input: Path | None = None
    """Default: standard input. An .srt or .vtt file comes back as subtitles."""
    batch_size: int = SENTENCES_AT_ONCE
    """Sentences that a device takes at once."""
    references: Path | None = None
    """A given translation for each line of --input, to be scored."""
    scores: bool = False
    """Write each translation's score and a tab before it."""
    nbest: int | None = None
    """Write this many lines for each: its number from 1, the score and a translation."""


def main(argv: Sequence[str]) -> None:
    flags = parse("translate", argv, Flags)
    if flags.references and flags.nbest is not None:
        raise UserError("--references scores given translations. It does not go with --nbest.")
    for source in (flags.input, flags.references):
        check_output(flags.output, source, flags.model)
    job = flags.job()
    translator = Translator.load(open_model(flags.model), job, flags.checkpoint)
    nbest = 1 if flags.nbest is None else flags.nbest
    translator.search = flags.applied_to(translator.search, nbest)
    translator.form = flags.form_of(translator.form, translator.source)
    if flags.tgt_lang and not translator.form.tag and flags.tgt_lang != translator.languages[1]:
        raise UserError(
            f"--tgt_lang {flags.tgt_lang} must name exactly one of the model's target languages: "
            + excerpt(" ".join(translator.source.tags) or translator.languages[1] or "none", 500)
        )
    is_plain = not (flags.references or flags.scores or flags.nbest)
    if is_plain and flags.input and ending(flags.input) in subtitles.ENDINGS:
        translate = functools.partial(translator.translate, job=job, batch_size=flags.batch_size)
        lines = list(read_lines(flags.input, flags.encoding))
        write_output(flags.output, [as_file(subtitles.translate_subtitles(lines, translate))])
    else:
        _translate_lines(translator, job, flags)


def _translate_lines(translator: Translator, job: Job, flags: Flags) -> None:
    streaming, first, unread = is_stream(flags.input), 1, list[int]()
    in_groups = as_they_arrive if streaming else chunks
    label = None if streaming else "Translating"  # A bar would mix with what is being typed.
    with open_output(flags.output) as output, Progress(label, "lines") as progress:
        for pairs in in_groups(_pairs(flags, unread), _BATCHES_AT_ONCE * flags.batch_size):
            output.write(as_lines(_answers(translator, job, flags, pairs, first), flags.output))
            output.flush()
            first += len(pairs)
            progress.advance(len(pairs))
    if unread:
        raise UserError(
            f"{len(unread):,} of the lines, first line {unread[0]}, got no translation, as they "
            f"are not {flags.encoding} text. Name the encoding, as in --encoding cp1252."
        )


def _pairs(flags: Flags, unread: list[int]) -> Iterator[Pair]:
    """Each line, and its given translation or nothing. A bad line does not end a pipe."""
    if flags.references:
        yield from paired_lines(flags.input, flags.references, flags.encoding)
        return
    lines = read_lines(flags.input, flags.encoding, checked=not is_stream(flags.input))
    for number, line in enumerate(lines, 1):
        if is_text(line):
            yield line, ""
        else:
            log.warning(f"Line {number} is not {flags.encoding} text, and is left blank.")
            unread.append(number)
            yield "", ""


def _answers(
    translator: Translator, job: Job, flags: Flags, pairs: list[Pair], first: int
) -> Iterator[list[str]]:
    if flags.references:
        scores = translator.score(pairs, job, flags.batch_size, first)
        yield from ([f"{score:.4f}", one_line(text)] for score, (_, text) in zip(scores, pairs))
        return
    lines = [line for line, _ in pairs]
    found = translator.nbest(lines, job, flags.batch_size, flags.nbest or 1, first=first)
    for number, translations in enumerate(found, first):
        for text, score in translations:
            if flags.nbest:
                yield [str(number), f"{score:.4f}", text]
            else:
                yield [f"{score:.4f}", text] if flags.scores else [text]
