"""The records of annotation tools as plain fields, with the reason to leave one out, if any."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from gluon_mp.base.console import log
from gluon_mp.data.records import Record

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


def from_prodigy(record: Record) -> Plain:
    fields, verdict = record.fields, record.fields["answer"]
    is_answer = record.key("question") and not (record.key("answers") or "_task_hash" in fields)
    if is_answer or not isinstance(verdict, str) or verdict not in VERDICTS:
        return fields, None
    if isinstance(fields.get("accept"), list) and "options" in fields:
        fields = fields | {"label": _chosen(fields["accept"])}
    return fields, VERDICTS[verdict]


def from_label_studio(record: Record) -> Plain:
    """A task's data, with `spans` and the chosen `label` if it has such results."""
    data = record.fields["data"]
    if not isinstance(data, dict):
        return record.fields, None
    if len(data) == 1 and isinstance(text := next(iter(data.values())), str):
        data = {"text": text}  # Its key is whatever the project's template calls it.
    try:
        done = [one for one in record.fields["annotations"] if not one.get("was_cancelled")]
        chosen = [one for one in done if one.get("ground_truth")] or done
        results = [_results(one["result"]) for one in chosen]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cure = "It must be as in Label Studio's export."
        raise record.wrong("annotations", record.fields["annotations"], cure) from error
    if not results:
        return data, "skipped or not annotated"
    if any(result != results[0] for result in results):
        return data, "annotated in several ways, with no ground truth"
    return data | results[0], None


def _results(results: list[dict[str, Any]]) -> dict[str, Any]:
    values = [result["value"] for result in results if "value" in result]  # Relations have none.
    keys = ("start", "end", "labels", "text")
    spans = [{key: value.get(key) for key in keys} for value in values if "labels" in value]
    whole = [value for value in values if "start" not in value]
    choices = sorted(choice for value in whole for choice in value.get("choices", ()))
    return {"spans": sorted(spans, key=str), "label": _chosen(choices)}


def _chosen(choices: list[Any]) -> Any:
    """One choice on every row is a class, and not a list of labels."""
    return choices if len(choices) > 1 else next(iter(choices), None)
