"""Scores, and what else a user needs to judge a run: the questions, and where the model errs."""

import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.data.output import as_tsv
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.answers.answerer import Found
from gluon_mp.tasks.answers.reading import Question, locate, report_offsets, with_distinct_ids
from gluon_mp.training.intervals import RowScores, summed
from gluon_mp.training.task import Metrics

COLUMNS = ["id", "prediction", "probability", "true_answers", "f1", "question"]
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


def squad_scores(true: Sequence[Sequence[str]], predicted: Sequence[str]) -> Metrics:
    """Exact match and F1, by the method of SQuAD's scripts (Rajpurkar et al. 2016 and 2018).

    A question with no true answers is unanswerable, and an empty prediction says so.
    """
    return _row_scores(true, predicted, [[]] * len(true)).metrics()


def _row_scores(
    true: Sequence[Sequence[str]], predicted: Sequence[str], losses: Sequence[Sequence[float]]
) -> RowScores:
    version_2, rows = not all(true), []
    for answers, text, lost in zip(true, predicted, losses, strict=True):
        (f1, exact), has = _best(answers, text, version_2), bool(answers)
        rows.append([1, f1, exact, has, has * f1, has * exact, len(lost), sum(lost)])

    def of_sums(sums: np.ndarray) -> Metrics:
        size, f1, exact, answerable, their_f1, their_exact, windows, loss = sums.tolist()
        metrics = {"f1": f1 / size, "exact_match": exact / size}
        if 0 < answerable < size:
            metrics |= {
                "has_answer_f1": their_f1 / answerable,
                "has_answer_exact_match": their_exact / answerable,
                "no_answer_accuracy": (exact - their_exact) / (size - answerable),
            }
        return metrics | ({"loss": loss / windows} if windows else {})

    return summed(rows, of_sums, "questions", ["exact_match"])


def _best(answers: Sequence[str], text: str, version_2: bool) -> tuple[float, float]:
    found, wanted = _words(text), list(map(_words, answers))
    if version_2:  # The two scripts differ only on answers with no words left, such as "the".
        wanted = [words for words in wanted if words] or [[]]
        if not found or wanted == [[]]:
            return (float(found in wanted),) * 2
    return max(_f1(words, found) for words in wanted), float(found in wanted)


def _f1(wanted: list[str], found: list[str]) -> float:
    shared = (Counter(wanted) & Counter(found)).total()
    return shared and 2 * shared / (len(wanted) + len(found))


def _words(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def row_scores(found: Sequence[Found]) -> RowScores:
    true = [[answer.text for answer in one.question.answers or ()] for one in found]
    return _row_scores(true, [one.answer.text for one in found], [one.losses for one in found])


def score(found: Sequence[Found]) -> Metrics:
    metrics = row_scores(found).metrics()
    return metrics | {"loss": metrics.get("loss", np.nan)}


def weakness(found: Sequence[Found]) -> str | None:
    """Where half of the questions have no answer, never giving one scores 0.5."""
    if any(one.question.answers for one in found) and not any(one.answer.text for one in found):
        return "The model predicts one class, no answer, for every question."
    unanswerable = sum(not one.question.answers for one in found) / len(found)
    if 0 < unanswerable < 1 and (f1 := score(found)["f1"]) <= unanswerable:
        return f"The model's F1 ({f1:.4f}) does not beat never answering ({unanswerable:.4f})."
    return None


def summary(name: str, questions: Sequence[Question]) -> str:
    contexts = len({question.context for question in questions})
    unanswerable = sum(not question.answers for question in questions)
    answers = f"{len(questions) - unanswerable:,} with an answer and {unanswerable:,} with none"
    said = "no answers given" if questions[0].answers is None else answers
    return f"{name}: {len(questions):,} questions on {contexts:,} contexts, {said}."


def first_example(question: Question) -> list[str]:
    answer = "none"
    if found := locate(question):
        answer = f"{excerpt(question.context[found.start : found.stop])} (at {found.start})"
    return [
        f"First example, from {question.place} (id {excerpt(question.id)}):",
        f"  Question: {excerpt(question.text)}",
        f"  Context: {excerpt(question.context)}",
        f"  Answer: {answer if found or not question.answers else 'not in the context'}",
    ]


def check_scored(name: str, questions: Sequence[Question], version_2: bool) -> None:
    """Before the work, whatever would spoil a file's predictions or scores."""
    unanswerable = sum(question.answers == [] for question in with_distinct_ids(questions))
    report_offsets(questions, name, "They are scored by their text, as SQuAD's script does.")
    if unanswerable and not version_2:
        log.warning(
            f"{name} has {unanswerable:,} questions with no answer, and this model answers every "
            "question, so they count as wrong. Give --version_2 to let it find none."
        )


def errors_table(found: Sequence[Found]) -> bytes:
    rows = ([*row[2:], one.question.context] for row, one in zip(scored_rows(found), found))
    return as_tsv([*COLUMNS, "context"], rows)


def scored_rows(found: Sequence[Found]) -> Iterator[list[Any]]:
    """Each one's index and loss, and then the `COLUMNS`."""
    for index, one in enumerate(found):
        (question, answer, _), metrics = one, score([one])
        true = " | ".join(dict.fromkeys(marked.text for marked in question.answers or ()))
        cells = [question.id, answer.text, answer.probability, true, metrics["f1"], question.text]
        yield [index, metrics["loss"], *cells]
