"""The `translate` command."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gluon_mp.data.text import as_file, check_output, read_lines, write_output
from gluon_mp.tasks.translation.translator import Translator
from gluon_mp.training.flags import at_least, parse
from gluon_mp.training.inference_flags import InferenceFlags


@dataclass(frozen=True)
class Flags(InferenceFlags):
    """Translate lines with a trained model: one line out for each line in, in order."""

    input: Path | None = None
    """Default: standard input."""
    beam_size: int | None = None
    """Default: the run's."""


def main(argv: Sequence[str]) -> None:
    flags = parse("translate", argv, Flags)
    at_least(flags, 1, "beam_size")
    check_output(flags.output, flags.input)
    job = flags.job()
    translator = Translator.load(flags.model, job)
    if flags.beam_size:
        translator.search = replace(translator.search, beam_size=flags.beam_size)
    lines = list(read_lines(flags.input, flags.encoding))
    write_output(flags.output, as_file(translator.translate(lines, job, flags.batch_size)))
