"""The records of annotation tools as plain fields, with the reason to leave one out, if any."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from gluon_mp.base.console import log
from gluon_mp.data.records import Chosen, Record, as_text

Plain = tuple[dict[str, Any], str | None]
Warn = Callable[[str], None]
VERDICTS = {"accept": None, "reject": "rejected", "ignore": "ignored"}


class Faults(Counter[str]):
    """A file's, by kind, with the first of each."""

    def __init__(self) -> None:
        super().__init__()
        self._firsts: dict[str, str] = {}

    def add(self, kind: str, example: str) -> None:
        self[kind] += 1
        self._firsts.setdefault(kind, example)

    def report(self, things: str, fates: dict[str, str]) -> None:
        for kind, count in self.items():
            first = self._firsts[kind]
            log.warning(f"{things} {kind}: {count:,}. The first is {first}. {fates[kind]}")

    def report_left_out(self, name: str, warn: Warn | None) -> None:
        if counts := ", ".join(f"{count:,} {kind}" for kind, count in self.items()):
            first = next(iter(self._firsts.values()))
            (warn or log.warning)(f"Rows of {name} left out: {counts}. The first is {first}.")


def are_verdicts(answers: Iterable[Any]) -> bool:
    """Whether a column `answer` is Prodigy's. Among other words, `reject` is only a word."""
    return set(map(as_text, answers)) <= {"", *VERDICTS}


def from_prodigy(record: Record) -> Plain:
    fields = record.fields
    if isinstance(fields.get("accept"), list) and "options" in fields:
        fields = fields | {"label": Chosen(fields["accept"])}
    return fields, None


def from_label_studio(record: Record) -> Plain:
    """A task's data, and a field for each question that the annotator has answered."""
    data = record.fields["data"]
    if not isinstance(data, dict):
        return record.fields, None
    if len(data) == 1 and isinstance(text := next(iter(data.values())), str):
        data = {"text": text}  # Its key is whatever the project's template calls it.
    try:
        done = [one for one in record.fields["annotations"] if not one.get("was_cancelled")]
        chosen = [one for one in done if one.get("ground_truth")] or done
        results = [_answers(one["result"]) for one in chosen]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cure = "It must be as in Label Studio's export."
        raise record.wrong("annotations", record.fields["annotations"], cure) from error
    if not results:
        return data, "skipped or not annotated"
    if any(result != results[0] for result in results):
        return data, "annotated in several ways, with no ground truth"
    return data | results[0], None


def _answers(results: list[dict[str, Any]]) -> dict[str, Any]:
    """By the name of their question: spans, or what was chosen for the whole text."""
    spans, choices = defaultdict[str, list](list), defaultdict[str, list](list)
    for result in results:
        value, name = result.get("value", {}), result.get("from_name")  # Relations have neither.
        if "labels" in value:
            span = {key: value.get(key) for key in ("start", "end", "labels", "text")}
            spans[str(name or "spans")].append(span)
        elif "start" not in value and (labels := _labels(value)):
            choices[str(name or "label")] += labels
    answers: dict[str, Any] = {name: sorted(own, key=str) for name, own in spans.items()}
    return answers | {name: Chosen(sorted(own)) for name, own in choices.items()}


def _labels(value: dict[str, Any]) -> list[Any]:
    numbers = [value[kind] for kind in ("rating", "number") if kind in value]
    return [*value.get("choices", ()), *map(" / ".join, value.get("taxonomy", ())), *numbers]
