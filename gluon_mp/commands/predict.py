"""The `predict` command."""

from collections.abc import Sequence

from gluon_mp.base.errors import UserError
from gluon_mp.config.given import from_words
from gluon_mp.config.schema import build
from gluon_mp.data.output import check_output
from gluon_mp.data.text import input_name
from gluon_mp.loading import open_predictor, own_flags, with_flags_of_all
from gluon_mp.tasks.all import TASKS
from gluon_mp.tasks.spec import Opening
from gluon_mp.training.predictor import PredictFlags

Flags = with_flags_of_all(
    "Run a fine-tuned model on a file. It gives one result for each row, word or question.",
    (task.predict_flags for task in TASKS),
)


def main(argv: Sequence[str]) -> None:
    given = from_words("predict", Flags, argv)
    flags = build(PredictFlags, given)
    check_output(flags.output, flags.input, flags.model)
    model = Opening(str(flags.model), flags.job(), flags.batch_size)
    task, predictor = open_predictor(model, given.get("max_len"))
    if not task.predict_flags:
        raise UserError(
            f"{flags.model} gives no labels, tags or answers. A translation model needs the "
            "command translate, and a pre-trained one needs fine-tuning."
        )
    predictor.predict_file(own_flags(task.predict_flags, given))
    predictor.account.report(input_name(flags.input))
