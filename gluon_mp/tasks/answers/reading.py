"""Questions from a user's file, one at a time, and where their answers really are."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gluon_mp.base.errors import UserError
from gluon_mp.data.annotations import Faults
from gluon_mp.data.flags import CellFlags
from gluon_mp.data.formats import TABLES, open_file
from gluon_mp.data.keyed import with_columns
from gluon_mp.data.records import Record, as_text, whole_number, written_list
from gluon_mp.data.streaming import is_stream
from gluon_mp.data.table import read_records
from gluon_mp.data.text import excerpt, input_name

MAX_CONTEXT = 1_000_000  # Characters.
_IN_A_WORD = re.compile(r"[^\W_\u3001-\u9fff]{2}|\d[.,]\d|(?<=\d)[.,]\d")
_STARTS = ("answer_start", "answer_starts", "start", "start_char")
_ANSWERS = ("answers", "answer", "answer_text")
_COLUMNS = ("id", "qid", "question", "context", "is_impossible", *_ANSWERS, *_STARTS)
_FORMS = "Give SQuAD's JSON, or a table with the strings id, question and context, and answers."
_TRUTHS = {"": False, "false": False, "0": False, "true": True, "1": True}
_NO_FLAGS = CellFlags()


class Marked(NamedTuple):
    """An answer as the file gives it."""

    text: str
    start: int | None


class Question(NamedTuple):
    id: str
    text: str
    context: str
    answers: list[Marked] | None = None  # Empty if the context has none, and None if not given.
    place: str = ""  # In its file, for messages.
    kept: Sequence[str] = ()  # Its cells of --keep_columns.


def stream_questions(
    path: Path,
    encoding: str,
    flags: CellFlags = _NO_FLAGS,
    *,
    with_answers: bool,
    keep: Sequence[str] = (),
) -> Iterator[Question]:
    """A question that has no id gets its place in the file, from 0."""
    file = open_file(path, encoding, TABLES)
    outer = read_records(file, flags, (*keep, *_COLUMNS), every=not with_answers)
    records = (one for record in outer for one in _unnest(record))
    for number, (record, kept) in enumerate(
        with_columns(records, file.name, keep, is_stream(path))
    ):
        if not isinstance(key := record.get("id", "qid"), str | int | None):
            raise record.wrong("the id", key, _FORMS)
        question, context = (record.require(name, str, _FORMS) for name in ("question", "context"))
        check_length(record.place, context, question)
        if with_answers and not (question + context).strip():
            raise UserError(f"{record.place} has no question and no context. Remove it.")
        answers = _answers(record) if with_answers else None
        key = number if key in (None, "") else key
        yield Question(str(key), question, context, answers, record.place, kept)


def check_length(place: str, *texts: str) -> None:
    if max(map(len, texts)) > MAX_CONTEXT:
        raise UserError(
            f"{place} has a context or question of over {MAX_CONTEXT:,} characters, which is the "
            "limit. Split it."
        )


def with_distinct_ids(questions: Iterable[Question]) -> Iterator[Question]:
    """Predictions are keyed by id, so a second use would lose an answer."""
    seen = set()
    for question in questions:
        if question.id in seen:
            raise UserError(
                f"{question.place}: the id {excerpt(question.id)} is that of an earlier question "
                "too. Give each its own, or leave the ids out to have the questions numbered."
            )
        seen.add(question.id)
        yield question


def read_questions(
    path: Path, encoding: str, flags: CellFlags = _NO_FLAGS, *, need_answers: bool
) -> list[Question]:
    """Either all have answers, if only an empty list, or none has."""
    questions = list(stream_questions(path, encoding, flags, with_answers=True))
    if not questions:
        raise UserError(f"{input_name(path)} has no questions.")
    if not any(question.answers for question in questions) and not need_answers:
        # Hidden answers are often written as empty lists.
        return [question._replace(answers=None) for question in questions]
    for question in questions:
        if question.answers is None:
            raise UserError(
                f"{question.place} has no key answers. Give its text and answer_start, or an empty "
                "list if the context has no answer. To answer new questions, use predict."
            )
    return questions


def _unnest(record: Record) -> Iterator[Record]:
    """The questions of a data set, an article, a paragraph or a question."""
    if list(record.fields) == ["header"]:  # MRQA's first line.
        return
    for key, unit in (("data", "item"), ("paragraphs", "paragraph"), ("qas", "question")):
        if record.key(key) and not record.key("question"):
            shared = {"context": record.require("context", str, _FORMS)} if key == "qas" else {}
            # All of SQuAD's JSON is one object, so its line says nothing.
            outer = record.place.removesuffix(", line 1") if key == "data" else record.place
            for number, inner in enumerate(record.require(key, list, _FORMS), 1):
                if not isinstance(inner, dict):
                    raise record.wrong(f"{unit} {number}", inner, "It must be a JSON object.")
                yield from _unnest(Record(outer, unit, number, shared | inner))
            return
    yield record


def _answers(record: Record) -> list[Marked] | None:
    stated = record.get("is_impossible")
    if (impossible := _TRUTHS.get(as_text(stated).strip().lower())) is None:
        raise record.wrong("is_impossible", stated, "Write true or false.")
    given, answers = record.get(*_ANSWERS), []
    if record.key("answers") and type(given) is str and given.startswith(("[", "{")):
        given = _written(record, given)
    if given is None:
        return [] if impossible else None
    for one in _placed(record, given):
        answer = record._replace(fields=one if isinstance(one, dict) else {"text": one})
        # Hugging Face keeps a list for each key.
        texts = _as_list(answer.require("text", object, "Give each answer's text."))
        starts = _as_list(answer.get(*_STARTS)) or [None] * len(texts)
        if len(starts) != len(texts) and any(texts):
            raise UserError(f"{record.place}: answers must have a text for each answer_start.")
        for text, start in zip(texts, starts):
            if not isinstance(text, str):
                raise record.wrong("an answer's text", text, "It must be a string.")
            if start not in (None, "") and whole_number(start) is None:
                raise record.wrong("answer_start", start, "Give a whole number in the context.")
            if text.strip():
                answers.append(Marked(text, whole_number(start)))
    if impossible and answers:
        raise UserError(
            f"{record.place} has an answer, though is_impossible is true. Remove one of the two, "
            "or move the answer to plausible_answers."
        )
    return answers


def _written(record: Record, cell: str) -> list[Any]:
    """In a table, as pandas writes a list or an object."""
    if (found := written_list(cell if cell[0] == "[" else f"[{cell}]")) is None:
        raise record.wrong("answers", cell, "Write it as JSON, or call a column of texts answer.")
    return found


def _placed(record: Record, given: Any) -> list[Any]:
    """The answers, with the places that a record states beside them and not in them."""
    texts = _as_list(given)
    if not all(isinstance(text, str) for text in texts):
        return texts
    if (starts := record.get(*_STARTS[:2])) is not None:
        if isinstance(starts, str) and starts.startswith("["):
            starts = written_list(starts) or starts
        return [{"text": texts, "answer_start": starts}]
    detected, context, found = record.get("detected_answers") or [], record.get("context"), {}
    try:  # MRQA's text may be in another letter case than the context.
        for one in detected:
            start = one["char_spans"][0][0]
            there = context[whole_number(start) :][: len(one["text"])]
            found[there if there.casefold() == one["text"].casefold() else one["text"]] = start
    except (AttributeError, LookupError, TypeError) as error:
        raise record.wrong("detected_answers", detected, "Give text and char_spans.") from error
    placed = [{"text": text, "answer_start": start} for text, start in found.items()]
    return placed + [text for text in texts if text not in found]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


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
    fates = {
        "not at their stated offset": "Each is taken where it occurs nearest to that.",
        "without an answer_start": "Each is taken where it is first a whole word.",
        "not at their stated offset, nor anywhere in the context": fate_of_lost,
    }
    (moved, unplaced, lost), faults = fates, Faults()
    for question in questions:
        for answer in question.answers or ():
            if not _is_there(answer, question):
                is_lost = _nearest(answer, question.context) is None
                kind = lost if is_lost else unplaced if answer.start is None else moved
                faults.add(
                    kind, f'"{excerpt(answer.text, 40)}", of question {excerpt(question.id)}'
                )
    faults.report(f"Answers in {name}", fates)


def _is_there(answer: Marked, question: Question) -> bool:
    start = answer.start
    return start is not None and start >= 0 and question.context.startswith(answer.text, start)


def _nearest(answer: Marked, context: str) -> int | None:
    text = answer.text.strip()
    stated = min(max(answer.start or 0, 0), len(context)) + answer.text.index(text)
    if answer.start is not None and answer.start >= 0 and context.startswith(text, stated):
        return stated
    places = [found.start() for found in re.finditer(f"(?={re.escape(text)})", context)]

    def cuts_a_word(at: int) -> bool:
        """`5` is in 1953, and in 2.5."""
        edges = (edge for edge in (at, at + len(text)) if edge)
        return any(_IN_A_WORD.match(context, edge - 1) for edge in edges)

    return min(places, key=lambda at: (cuts_a_word(at), abs(at - stated), -at), default=None)
