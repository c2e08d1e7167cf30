"""The `evaluate` command."""

import json
import math
from collections.abc import Sequence

from gluon_mp.base.console import print_result
from gluon_mp.config.given import from_words
from gluon_mp.config.schema import build
from gluon_mp.loading import open_predictor, own_flags, with_flags_of_all
from gluon_mp.tasks.all import TASKS
from gluon_mp.tasks.spec import Opening
from gluon_mp.training.predictor import EvaluateFlags

Flags = with_flags_of_all(
    "Score a trained model on a labelled file. It prints one JSON object, and stores nothing.",
    (task.evaluate_flags for task in TASKS),
)


def main(argv: Sequence[str]) -> None:
    given = from_words("evaluate", Flags, argv)
    flags = build(EvaluateFlags, given)
    model = Opening(str(flags.model), flags.job(), flags.batch_size)
    task, predictor = open_predictor(model, given.get("max_len"))
    metrics = predictor.evaluate_file(own_flags(task.evaluate_flags, given))
    undefined = [k for k, v in metrics.items() if isinstance(v, float) and not math.isfinite(v)]
    print_result(json.dumps(metrics | dict.fromkeys(undefined)))
