"""The `evaluate` command."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

from gluon_mp.base.console import print_result
from gluon_mp.loading import open_predictor
from gluon_mp.tasks.answers import predictor as answers
from gluon_mp.tasks.classification import predictor as classification
from gluon_mp.tasks.pretraining import predictor as pretraining
from gluon_mp.tasks.tagging import predictor as tagging
from gluon_mp.tasks.translation import predictor as translation
from gluon_mp.training.flags import parse


@dataclass(frozen=True)
class Flags(
    translation.EvaluateFlags,
    answers.EvaluateFlags,
    tagging.EvaluateFlags,
    classification.EvaluateFlags,
    pretraining.EvaluateFlags,
):
    """Score a trained model on a labelled file. It prints one JSON object, and stores nothing."""


def main(argv: Sequence[str]) -> None:
    flags = parse("evaluate", argv, Flags)
    predictor = open_predictor(str(flags.model), flags.job(), flags.batch_size, trained=True)
    flags.refuse_others(predictor.evaluate_flags)
    metrics = predictor.evaluate_file(flags)
    undefined = [k for k, v in metrics.items() if isinstance(v, float) and not math.isfinite(v)]
    print_result(json.dumps(metrics | dict.fromkeys(undefined)))
