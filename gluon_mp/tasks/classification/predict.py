"""The `predict` command."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gluon_mp.data.flags import PredictionFlags
from gluon_mp.data.text import check_output
from gluon_mp.tasks.classification.predictions import predict_table
from gluon_mp.tasks.classification.predictor import Predictor
from gluon_mp.training.flags import parse
from gluon_mp.training.inference_flags import InferenceFlags


@dataclass(frozen=True)
class Flags(PredictionFlags, InferenceFlags):
    """Label the rows of a file with a fine-tuned model: one row out for each row in, in order."""

    input: Path = field(kw_only=True)
    """A table, or - for standard input. Its texts are in the columns that they had in training."""


def main(argv: Sequence[str]) -> None:
    flags = parse("predict", argv, Flags)
    check_output(flags.output, flags.input)
    job = flags.job()
    predictor = Predictor.load(flags.model, job)
    predict_table(
        predictor, flags.input, flags.output, flags, flags.encoding, job, flags.batch_size
    )
