"""`finetune_squad`, and what `predict`, `evaluate` and `gluon_mp.load` do with its models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gluon_mp.base.console import log
from gluon_mp.data.flags import CellFlags, KeepFlags, with_kept
from gluon_mp.data.output import chosen_format, write_output, write_table
from gluon_mp.data.text import ending, input_name
from gluon_mp.encoders.finetuning import finetuning
from gluon_mp.encoders.flags import LengthFlags
from gluon_mp.encoders.model import Model
from gluon_mp.interop.heads import SPANS
from gluon_mp.tasks.answers.answerer import Answer, Answerer, Choosing, Found, as_json
from gluon_mp.tasks.answers.flags import Flags, SpanFlags
from gluon_mp.tasks.answers.reading import (
    Question,
    check_length,
    read_questions,
    stream_questions,
    with_distinct_ids,
)
from gluon_mp.tasks.answers.review import (
    COLUMNS,
    check_scored,
    row_scores,
    score,
    scored_rows,
    summary,
    weakness,
)
from gluon_mp.tasks.answers.rows import Windowing
from gluon_mp.tasks.answers.task import AnswersTask
from gluon_mp.tasks.spec import TaskSpec, with_heads
from gluon_mp.training import predictor


@dataclass(frozen=True)
class PredictFlags(SpanFlags, CellFlags, KeepFlags, LengthFlags, predictor.PredictFlags):
    pass


@dataclass(frozen=True)
class EvaluateFlags(SpanFlags, CellFlags, LengthFlags, predictor.EvaluateFlags):
    pass


class Predictor:
    def __init__(self, model: Model) -> None:
        own, self.account = model.config.own, model.account
        usual = {"max_len": min(Windowing.max_len, model.config.max_len)}
        windowing = Windowing(**own.get("windowing", usual))
        if model.has_asked_len:
            windowing = replace(windowing, max_len=model.config.max_len)
        self._answerer = Answerer(model, windowing, Choosing(**own.get("choosing", {})))

    def predict(self, texts: Sequence[Sequence[str] | Mapping[str, str]]) -> list[Answer]:
        questions = [_question(index, given) for index, given in enumerate(texts)]
        return [found.answer for found in self._answerer.answer(questions)]

    def predict_file(self, flags: PredictFlags) -> None:
        answerer = self._with(flags)
        if not answerer.choosing.version_2:
            log.info("Every question gets an answer. --version_2 lets the model find none.")
        questions = stream_questions(
            flags.input, flags.encoding, flags, with_answers=False, keep=flags.kept
        )
        found = answerer.answer(with_distinct_ids(questions), "Predicting", flags.input)
        form = chosen_format(flags.output, flags.output_format)
        is_json = not flags.output_format and flags.output and ending(flags.output) == ".json"
        if not flags.kept and (not form or is_json):  # SQuAD's form has no room for more.
            write_output(flags.output, as_json(found))
        else:
            header = ["id", "question", "context", "answer", "answer_start", "probability"]
            write_table(
                flags.output, with_kept(header, flags.kept), map(_cells, found), form or "tsv"
            )

    def evaluate_file(self, flags: EvaluateFlags) -> predictor.Evaluation:
        answerer, name = self._with(flags), input_name(flags.input)
        questions = read_questions(flags.input, flags.encoding, flags, need_answers=True)
        log.info(summary(name, questions))
        check_scored(name, questions, answerer.choosing.version_2)
        found = list(answerer.answer(questions, "Scoring"))
        if fault := weakness(found):
            log.warning(fault)
        rows = scored_rows(found)
        return predictor.Evaluation(score(found), "f1", row_scores(found), COLUMNS, rows)

    def _with(self, flags: SpanFlags) -> Answerer:
        return replace(self._answerer, choosing=self._answerer.choosing.but(flags))


def _cells(found: Found) -> list[Any]:
    """As JSONL, they can be corrected and trained on."""
    question, answer, _ = found
    start = answer.start if answer.text else None
    return [*question[:3], answer.text, start, answer.probability, *question.kept]


def _question(index: int, given: object) -> Question:
    pair = [given.get("question"), given.get("context")] if isinstance(given, Mapping) else given
    match pair:
        case [str(question), str(context)]:
            check_length(f"texts[{index}]", question, context)
            return Question(str(index), question, context)
    raise TypeError(
        f"For this model texts[{index}] must be a question and its context, as a pair or under "
        f"those two keys, not {given!r:.80}."
    )


# It has learnt to read a question and a passage together, so a few updates are enough.
_DEMO = {"bert_model": "cross-encoder/ms-marco-MiniLM-L6-v2", "batch_size": 12, "lr": 1e-4}
_DEMO_DATA = "questions from model-written, model-labelled templates"
_TRAIN = finetuning("finetune_squad", Flags, AnswersTask, _DEMO, _DEMO_DATA)
ANSWERS = TaskSpec([_TRAIN], with_heads([SPANS], Predictor), EvaluateFlags, PredictFlags)
