"""The `predict` command."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.text import check_output, write_output
from gluon_mp.tasks.classification.columns import Columns, read_examples
from gluon_mp.tasks.classification.flags import TableFlags
from gluon_mp.tasks.classification.predictor import Predictor
from gluon_mp.training.flags import parse
from gluon_mp.training.inference_flags import InferenceFlags


@dataclass(frozen=True)
class Flags(TableFlags, InferenceFlags):
    """Label the rows of a file with a fine-tuned model: one row out for each row in, in order."""

    input: Path = field(kw_only=True)
    """A TSV, CSV or JSONL file. Its texts are in the columns that they had in training."""


def main(argv: Sequence[str]) -> None:
    flags = parse("predict", argv, Flags)
    check_output(flags.output, flags.input)
    job = flags.job()
    predictor = Predictor.load(flags.model, job)
    card = predictor.card
    if flags.texts and len(flags.texts) != len(card.text_columns):
        raise UserError(f"This model reads {len(card.text_columns)} --text_columns.")
    texts = flags.texts or tuple(card.text_columns)
    columns = Columns(texts, header=flags.has_header, known_names=tuple(card.header))
    examples = read_examples(flags.input, columns, flags.encoding, labelled=False)
    outputs, truncated = predictor.outputs(examples.texts, job, flags.batch_size)
    if truncated:
        log.info(f"Rows truncated to {card.max_len} tokens: {truncated:,}")
    write_output(flags.output, predictor.table(outputs))
