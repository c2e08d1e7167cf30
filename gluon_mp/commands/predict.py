"""The `predict` command."""

from collections.abc import Sequence
from dataclasses import dataclass

from gluon_mp.base.errors import UserError
from gluon_mp.data.output import check_output
from gluon_mp.loading import open_predictor
from gluon_mp.tasks.answers import predictor as answers
from gluon_mp.tasks.classification import predictor as classification
from gluon_mp.tasks.tagging import predictor as tagging
from gluon_mp.training.flags import parse
from gluon_mp.training.predictor import FilePredictor


@dataclass(frozen=True)
class Flags(answers.PredictFlags, tagging.PredictFlags, classification.PredictFlags):
    """Run a fine-tuned model on a file: one result for each row, word or question, in order."""


def main(argv: Sequence[str]) -> None:
    flags = parse("predict", argv, Flags)
    check_output(flags.output, flags.input)
    predictor = open_predictor(str(flags.model), flags.job(), flags.batch_size)
    if not isinstance(predictor, FilePredictor):
        raise UserError(
            f"{flags.model} gives no labels, tags or answers. A translation model needs the "
            "command translate, and a pre-trained one needs fine-tuning."
        )
    flags.refuse_others(predictor.predict_flags)
    predictor.predict_file(flags)
