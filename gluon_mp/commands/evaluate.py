"""The `evaluate` command."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gluon_mp.base.console import log, print_result
from gluon_mp.base.errors import UserError
from gluon_mp.config.given import from_words
from gluon_mp.config.schema import Values, build
from gluon_mp.data.output import check_output, chosen_format, write_table
from gluon_mp.data.text import STANDARD_STREAM, input_name
from gluon_mp.loading import open_predictor, own_flags, with_flags_of_all
from gluon_mp.tasks.all import TASKS
from gluon_mp.tasks.spec import Opening
from gluon_mp.training.intervals import differences, intervals
from gluon_mp.training.predictor import EvaluateFlags, Evaluation


@dataclass(frozen=True)
class _Models:
    model: tuple[Path, ...]
    """A run folder. An encoder may also be an exported folder or a Hugging Face id. With two, a
    paired test says whether their difference is more than chance."""


Flags = with_flags_of_all(
    "Score a trained model on a labelled file, with 95% intervals. It prints one JSON object.",
    [*(task.evaluate_flags for task in TASKS), _Models],
)


def main(argv: Sequence[str]) -> None:
    given = from_words("evaluate", Flags, argv)
    flags, models = build(EvaluateFlags, given), given["model"]
    if len(models) not in (1, 2):
        raise UserError(f"--model takes one model, or two to compare, and not {len(models)}.")
    if len(models) == 2 and (written := given.keys() & {"output", "plot"}):
        raise UserError(f"--{min(written)} is for one --model. Evaluate each by itself.")
    if len(models) == 2 and (flags.input == STANDARD_STREAM or flags.input.is_fifo()):
        raise UserError("Each of two models reads --input, so it must be a file and not a pipe.")
    for source in (flags.input, *given.get("references", ())):
        check_output(flags.output, source, models[0])
    found = [_evaluate(given | {"model": model}) for model in models]
    if flags.output:
        _write_worst_first(flags.output, found[0])
    result = _summary(found[0]) if len(found) == 1 else _comparison(list(map(str, models)), *found)
    print_result(json.dumps(_defined(result)))


def _evaluate(given: Values) -> Evaluation:
    flags = build(EvaluateFlags, given)
    model = Opening(str(flags.model), flags.job(), flags.batch_size)
    task, predictor = open_predictor(model, given.get("max_len"))
    found = predictor.evaluate_file(own_flags(task.evaluate_flags, given))
    predictor.account.report(input_name(flags.input))
    return found


def _write_worst_first(path: Path, found: Evaluation) -> None:
    """A loss that cannot be worked out shows a fault of its row, so it comes before all."""
    rows = sorted(found.rows, key=lambda row: -math.inf if math.isnan(row[1]) else -row[1])
    write_table(path, ["index", "loss", *found.columns], rows, chosen_format(path, None) or "tsv")


def _summary(found: Evaluation) -> dict[str, Any]:
    return found.metrics | {"intervals": intervals(found.by_row)}


def _comparison(names: list[str], first: Evaluation, second: Evaluation) -> dict[str, Any]:
    meanings = [f"{len(x.by_row.rows):,} rows of {x.by_row.meaning}" for x in (first, second)]
    if meanings[0] != meanings[1]:
        raise UserError(
            f"The two cannot be compared row by row: {names[0]} scores {meanings[0]}, and "
            f"{names[1]} scores {meanings[1]}."
        )
    found = differences(first.by_row, second.by_row)
    score = first.score if first.score in found else "loss"
    value, _, p_value = found[score]
    verdict = "more than chance" if p_value < 0.05 else "no more than chance could give"
    log.info(
        f"The {score} of {names[1]} differs from that of {names[0]} by {value:+.4f}, which is "
        f"{verdict} (p = {p_value:.3f})."
    )
    models = [{"model": name} | _summary(one) for name, one in zip(names, (first, second))]
    return {"models": models, "difference": {name: one._asdict() for name, one in found.items()}}


def _defined(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)
