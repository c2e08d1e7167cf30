"""Where an answer really is in its context. Files that were edited or converted get that wrong."""

from collections.abc import Sequence

from gluon_mp.base.console import log
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.answers.reading import Marked, Question


def locate(question: Question) -> range | None:
    """The characters of the first answer that is in the context, without spaces around them."""
    for answer in sorted(question.answers or (), key=lambda one: not _is_there(one, question)):
        if (start := _nearest(answer, question.context)) is not None:
            return range(start, start + len(answer.text.strip()))
    return None


def is_usable(question: Question) -> bool:
    """Whether a loss can be worked out. One whose answer is lost is not unanswerable."""
    return not question.answers or locate(question) is not None


def report_offsets(questions: Sequence[Question], name: str, fate_of_lost: str) -> None:
    moved, unplaced, lost = (list[tuple[Question, Marked]]() for _ in range(3))
    for question in questions:
        for answer in question.answers or ():
            if not _is_there(answer, question):
                is_lost = _nearest(answer, question.context) is None
                kind = lost if is_lost else unplaced if answer.start is None else moved
                kind.append((question, answer))
    for found, fault, fate in (
        (moved, "not at their stated offset", "Each is taken where it occurs nearest to that."),
        (unplaced, "without an answer_start", "Each is taken where it first occurs."),
        (lost, "not at their stated offset, nor anywhere in the context", fate_of_lost),
    ):
        if found:
            question, answer = found[0]
            log.warning(
                f"Answers in {name} {fault}: {len(found):,}. The first is "
                f'"{excerpt(answer.text, 40)}", of question {excerpt(question.id)}. {fate}'
            )


def _is_there(answer: Marked, question: Question) -> bool:
    start = answer.start
    return start is not None and start >= 0 and question.context.startswith(answer.text, start)


def _nearest(answer: Marked, context: str) -> int | None:
    text = answer.text.strip()
    stated = min(max(answer.start or 0, 0), len(context)) + answer.text.index(text)
    around = context.find(text, stated), context.rfind(text, 0, stated + len(text))
    return min((at for at in around if at >= 0), key=lambda at: abs(at - stated), default=None)
