"""What a user needs to judge a run: the questions as understood, and where the model errs."""

from collections.abc import Sequence

from gluon_mp.base.console import log
from gluon_mp.data.results import as_tsv
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.answers.answerer import Found, score
from gluon_mp.tasks.answers.reading import Question, locate, report_offsets, with_distinct_ids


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
    rows = []
    for one in found:
        question, answer, _ = one
        true = " | ".join(dict.fromkeys(marked.text for marked in question.answers or ()))
        f1 = score([one])["f1"]
        rows.append([question.id, answer.text, answer.probability, true, f1, question.text])
    return as_tsv(["id", "prediction", "probability", "true_answers", "f1", "question"], rows)
