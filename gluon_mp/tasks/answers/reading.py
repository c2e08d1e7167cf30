"""Questions from a user's file, one at a time: SQuAD's JSON, or a record for each question."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gluon_mp.base.errors import UserError
from gluon_mp.data.records import read_records
from gluon_mp.data.sources import parquet_records
from gluon_mp.data.text import ending, excerpt, input_name

_FORMS = "Give SQuAD's JSON, or JSONL with id, question, context and answers."
_KINDS: dict[type, str] = {str: "a string", list: "a list"}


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


def stream_questions(path: Path, encoding: str, *, with_answers: bool) -> Iterator[Question]:
    """A question that has no id gets its place in the file, from 0."""
    name = input_name(path)
    if ending(path) in (".csv", ".tsv", ".xlsx"):
        raise UserError(f"{path} is a table. {_FORMS}")
    records = parquet_records(path) if ending(path) == ".parquet" else read_records(path, encoding)
    found = (one for line, fields in records for one in _unnest(fields, f"{name}, line {line}"))
    for number, (fields, place) in enumerate(found):
        key = fields.get("id", fields.get("qid"))
        if key is not None and type(key) not in (str, int):
            raise UserError(f"{place}: the id {_shown(key)} must be a string.")
        question, context = (_field(fields, part, str, place) for part in ("question", "context"))
        answers = _answers(fields, place) if with_answers else None
        yield Question(str(number if key is None else key), question, context, answers, place)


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


def read_questions(path: Path, encoding: str, *, need_answers: bool) -> list[Question]:
    """Either all have answers, if only an empty list, or none has."""
    questions = list(stream_questions(path, encoding, with_answers=True))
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


def _unnest(given: Any, place: str) -> Iterator[tuple[dict[str, Any], str]]:
    """Each question's fields and place, from a data set, an article, a paragraph or a question."""
    if not isinstance(given, dict):
        raise UserError(f"{place} is {_shown(given)}, and must be a JSON object.")
    fields = _lowered(given)
    for key, unit in (("data", "item"), ("paragraphs", "paragraph"), ("qas", "question")):
        if key in fields and "question" not in fields:
            shared = {"context": _field(fields, "context", str, place)} if key == "qas" else {}
            # All of SQuAD's JSON is one object, so its line says nothing.
            outer = place.removesuffix(", line 1") if key == "data" else place
            for number, inner in enumerate(_field(fields, key, list, place), 1):
                inner = shared | inner if isinstance(inner, dict) else inner
                yield from _unnest(inner, f"{outer}, {unit} {number}")
            return
    yield fields, place


def _answers(fields: dict[str, Any], place: str) -> list[Marked] | None:
    impossible = fields.get("is_impossible")
    if impossible not in (None, True, False):
        raise UserError(f"{place}: is_impossible is {_shown(impossible)}. Write true or false.")
    given = fields.get("answers", fields.get("answer"))
    if given is None:
        return [] if impossible else None
    if isinstance(given, dict):  # Hugging Face keeps a list for each key.
        given = _lowered(given)
        texts, starts = (_as_list(given.get(key)) for key in ("text", "answer_start"))
        if "text" not in given or starts and len(starts) != len(texts) and any(texts):
            raise UserError(f"{place}: answers must have a text for each answer_start.")
        pairs = list(zip(texts, starts or [None] * len(texts)))
    else:
        each = [
            _lowered(one) if isinstance(one, dict) else {"text": one} for one in _as_list(given)
        ]
        pairs = [(one.get("text"), one.get("answer_start")) for one in each]
    answers = []
    for text, start in pairs:
        if not isinstance(text, str):
            raise UserError(f"{place}: an answer's text is {_shown(text)}, and must be a string.")
        if start is not None and not str(start).removeprefix("-").removesuffix(".0").isdecimal():
            raise UserError(f"{place}: answer_start is {_shown(start)}. Give a whole number.")
        if text.strip():
            answers.append(Marked(text, None if start is None else int(float(start))))
    if impossible and answers:
        raise UserError(
            f"{place} has an answer, though is_impossible is true. Remove one of the two, or move "
            "the answer to plausible_answers."
        )
    return answers


def _field(fields: dict[str, Any], key: str, kind: type, place: str) -> Any:
    if key not in fields:
        raise UserError(
            f"{place} has no key {key}, but {excerpt(', '.join(fields)) or 'none'}. {_FORMS}"
        )
    if not isinstance(fields[key], kind):
        raise UserError(f"{place}: {key} is {_shown(fields[key])}, and must be {_KINDS[kind]}.")
    return fields[key]


def _lowered(fields: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in fields.items()}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _shown(value: Any) -> str:
    return excerpt(json.dumps(value, ensure_ascii=False, default=str), 60)
