"""From a text with spans of characters to words with tags, and what cannot be carried over."""

import bisect
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from gluon_mp.base.errors import UserError
from gluon_mp.data.annotations import Faults
from gluon_mp.data.records import Record, whole_number
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.tagging.entities import OUTSIDE
from gluon_mp.tasks.tagging.sentences import NO_TAG, Sentence

_CURE = "A span is [start, end, label], or an object with start, end and label."
_TWO_UNITS = re.compile("[\U00010000-\U0010ffff]")  # In UTF-16, as JavaScript counts.
_UNUSED = "They are not used, and their words are neither learnt nor scored."
_FATES = {
    "that the annotator rejected": "They are not used.",
    "that are empty or outside their text": "They are not used.",
    "that are not at their stated text": _UNUSED,
    "that start or end inside a word": _UNUSED,
    "that overlap a longer one": "The longer one is used.",
    "with white space at an end": "They are used without it.",
    "that count an emoji twice, as UTF-16 does": "They are moved to their characters.",
    "after an emoji, which fit whether or not it counts twice": "It is counted once.",
}
_REJECTED, _OUTSIDE, _ELSEWHERE, _IN_A_WORD, _OVERLAPPING, _SPACED, _MOVED, _UNSURE = _FATES


class Span(NamedTuple):
    start: int
    end: int
    label: str
    text: str | None = None  # As the file states it.
    is_rejected: bool = False


class Marked(NamedTuple):
    sentence: Sentence
    spans: list[Span]
    place: str


def read_span(record: Record, given: Any) -> list[Span]:
    """Label Studio may give one span several labels."""
    parts, text, rejected = given, None, False
    if isinstance(given, dict):
        span = record._replace(fields=given)
        labels, text = span.get("label", "labels", "type", "entity_group"), span.get("text")
        rejected = span.get("answer") in ("reject", "ignore")
        parts = [span.get("start", "start_offset"), span.get("end", "end_offset"), labels]
    if isinstance(parts, list) and len(parts) == 3:
        start, end = map(whole_number, parts[:2])
        labels = parts[2] if isinstance(parts[2], list) else [parts[2]]
        named = labels and all(isinstance(x, str | int) and str(x).strip() for x in labels)
        if start is not None and end is not None and named:
            stated = text if isinstance(text, str) else None
            return [Span(start, end, str(label).strip(), stated, rejected) for label in labels]
    raise record.wrong("a span", given, _CURE)


def with_tags(texts: Sequence[Marked], name: str) -> list[Sentence]:
    """In BIO. Every span that is not used just as it is written is counted in a warning."""
    counts, sentences = Faults(), []
    for marked, (spans, fault) in zip(texts, _in_code_points(texts)):
        tags, faults = _tag(marked.sentence, spans)
        moved = [new for old, new in zip(marked.spans, _from_utf16(marked)) if old != new]
        for kind, span in faults + [(fault, span) for span in moved if fault]:
            covered = excerpt(marked.sentence.text[max(span.start, 0) : span.end], 40)
            counts.add(kind, f'{excerpt(span.label, 40)} at "{covered}" ({marked.place})')
        sentences.append(marked.sentence._replace(tags=tags))
    counts.report(f"Spans in {name}", _FATES)
    misplaced = counts[_OUTSIDE] + counts[_ELSEWHERE] + counts[_IN_A_WORD]
    if 2 * misplaced > max(20, sum(len(marked.spans) for marked in texts)):
        raise UserError(
            f"Most spans of {name} do not fit its words. A span's start counts characters from 0, "
            "not words or bytes, and its end is the place after its last character."
        )
    return sentences


def _in_code_points(texts: Sequence[Marked]) -> Iterator[tuple[list[Span], str]]:
    """Each text's spans, and what to say of those after an emoji.

    A text shows how its tool counted by which way fits its words. If both do, the others decide.
    """

    def lead(marked: Marked) -> int | None:
        if (moved := _from_utf16(marked)) == marked.spans:
            return None
        as_written, as_moved = (len(_tag(marked.sentence, x)[1]) for x in (marked.spans, moved))
        return as_written - as_moved

    leads = list(map(lead, texts))
    overall = sum(filter(None, leads))
    for marked, own in zip(texts, leads):
        if own is not None and (own or overall) > 0:
            yield _from_utf16(marked), _MOVED
        else:
            yield marked.spans, _UNSURE if own == overall == 0 else ""


def _from_utf16(marked: Marked) -> list[Span]:
    found = _TWO_UNITS.finditer(marked.sentence.text)
    wide = [one.start() + before for before, one in enumerate(found)]

    def moved(unit: int) -> int:
        return unit - bisect.bisect_left(wide, unit)

    return [span._replace(start=moved(span.start), end=moved(span.end)) for span in marked.spans]


def _tag(sentence: Sentence, spans: Iterable[Span]) -> tuple[list[str], list[tuple[str, Span]]]:
    """The tags, and the faults."""
    text, starts = sentence.text, sentence.starts
    ends = [start + len(word) for start, word in zip(starts, sentence.words)]
    tags, faults, unknown = [OUTSIDE] * len(starts), [], []
    for span in sorted(dict.fromkeys(spans), key=lambda one: (one.start - one.end, one.start)):
        covered = text[span.start : span.end]
        is_inside = 0 <= span.start < span.end <= len(text) and covered.strip()
        if span.is_rejected or not is_inside:
            faults.append((_REJECTED if span.is_rejected else _OUTSIDE, span))
            continue
        start, end = span.end - len(covered.lstrip()), span.start + len(covered.rstrip())
        words = range(bisect.bisect_right(ends, start), bisect.bisect_left(starts, end))
        # Label Studio writes a line break in a span's text as a backslash and an n.
        is_elsewhere = span.text and span.text.replace("\\n", " ").split() != covered.split()
        if is_elsewhere and span.text != covered:
            faults.append((_ELSEWHERE, span))
            unknown.append(words)
        elif not words or (starts[words[0]], ends[words[-1]]) != (start, end):
            faults.append((_IN_A_WORD, span))
            unknown.append(words)
        elif any(tags[at] != OUTSIDE for at in words):
            faults.append((_OVERLAPPING, span))
        else:
            for at in words:
                tags[at] = f"{'I' if at > words[0] else 'B'}-{span.label}"
            faults += [(_SPACED, span)] * (covered != covered.strip())
    for at in itertools.chain(*unknown):
        tags[at] = NO_TAG if tags[at] == OUTSIDE else tags[at]
    return tags, faults
