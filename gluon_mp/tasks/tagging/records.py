"""Files with a record for each sentence: lists of words and tags, or a text with spans."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gluon_mp.base.errors import UserError
from gluon_mp.data.records import Chosen, Record, written_list
from gluon_mp.tasks.tagging.sentences import (
    TAG_NAMES,
    TEXT_NAMES,
    WHOLE_TEXT,
    WORD_NAMES,
    Choice,
    Sentence,
    checked,
    split_at_spaces,
    with_a_tag_each,
)
from gluon_mp.tasks.tagging.spans import Marked, read_span, with_tags

_SPAN_NAMES = ("spans", "entities", "ents", "label", "labels", "annotations")


class Keys:
    """Which keys are the words or the text, and the tags or the spans, from the first records."""

    def __init__(
        self, first: Sequence[Record], asked: Choice, trained: Choice, tagged: bool
    ) -> None:
        """Unless `tagged`, only words are read."""
        record, self._tag = first[0], None
        text = asked.word or _usual_key(record, trained.word, TEXT_NAMES)
        self._spans = _span_key(first, text, asked.tag, trained.tag) if tagged else None
        word = _usual_key(record, trained.word, (*WORD_NAMES, *TEXT_NAMES))
        self._word = (text if self._spans else asked.word or word) or WORD_NAMES[0]
        if tagged and not self._spans:
            self._tag = asked.tag or _usual_key(record, trained.tag, TAG_NAMES)
        if self._tag and not (asked.tag or trained.tag):
            self._doubt_tags(record, self._tag)

    def describe(self) -> str:
        if self._spans:
            return f"texts in {self._word}, spans in {self._spans}"
        return f"words in {self._word}, {f'tags in {self._tag}' if self._tag else 'no tags'}"

    def sentences(
        self, records: Iterable[tuple[Record, list[str]]], name: str
    ) -> Iterator[Sentence]:
        """Each record comes with the cells to keep."""
        if self._spans:
            yield from with_tags([self._marked(record, self._spans) for record, _ in records], name)
        else:
            yield from (self._sentence(record)._replace(kept=kept) for record, kept in records)

    def _marked(self, record: Record, key: str) -> Marked:
        """Prodigy and Label Studio leave the key out where a text has no span."""
        text = record.require(self._word, str, "Name the key of the text with --word_column.")
        if not isinstance(given := _value(record, key) or [], list):
            raise record.wrong(key, given, f"It must be a list of spans. {WHOLE_TEXT}")
        spans = [span for one in given for span in read_span(record, one)]
        sentence = Sentence.of_text(checked(text, record.place), record.line)
        return Marked(sentence, spans, record.place)

    def _sentence(self, record: Record) -> Sentence:
        words = self._items(record, self._word, "--word_column")
        checked(words if isinstance(words, str) else " ".join(words), record.place)
        if not self._tag:
            if isinstance(words, str):
                return Sentence.of_text(words, record.line)
            return Sentence(words, [], record.line)
        words = split_at_spaces(words) if isinstance(words, str) else words
        tags = self._items(record, self._tag, "--tag_column")
        tags = tags.split() if isinstance(tags, str) else [tag.strip() for tag in tags]
        sentence = Sentence(words, tags, record.line)
        return with_a_tag_each(sentence, record.place, (self._word, self._tag))

    def _items(self, record: Record, key: str, flag: str) -> list[str] | str:
        cure = f"It must be a list with a string for each word; see {flag}. {WHOLE_TEXT}"
        record.require(key, str | list | None, cure)
        if isinstance(value := _value(record, key) or [], str):
            return value
        if not all(isinstance(item, str | int) for item in value):
            raise record.wrong(key, value, cure)
        return list(map(str, value))

    def _doubt_tags(self, record: Record, tag: str) -> None:
        """Parts of speech are read unasked only where there is nothing else."""
        words = self._items(record, self._word, "--word_column")
        size = len(words.split() if isinstance(words, str) else words)
        others = [key for key in record.fields if key not in (self._word, tag)]
        others = [k for k in others if isinstance(x := _value(record, k), list) and len(x) == size]
        if others and "pos" in tag.lower():
            raise UserError(
                f"{record.within} may have its tags in {' or '.join([tag, *others])}. Choose with "
                "--tag_column."
            )


def _value(record: Record, key: str) -> Any:
    """pandas writes a list as its text."""
    value = record.get(key)
    if isinstance(value, Chosen):  # For the whole text.
        return None
    if isinstance(value, str) and value[:1] + value[-1:] == "[]" and key.lower() not in TEXT_NAMES:
        return value if (items := written_list(value)) is None else items
    return value


def _usual_key(first: Record, trained: str | None, usual: tuple[str, ...]) -> str | None:
    """A list of strings before a string. Prodigy's and spaCy's tokens are objects."""
    present = filter(None, map(first.key, (trained or "", *usual)))
    values = {key: _value(first, key) for key in present}
    lists = [key for key, value in values.items() if isinstance(value, list)]
    plain = [key for key in lists if not _holds_spans(values[key])]
    return next(iter(plain + [key for key in values if key not in lists] + lists), None)


def _holds_spans(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, list | dict) for item in value)


def _has_labels(value: Any) -> bool:
    first = value[0] if value and isinstance(value, list) else None
    return isinstance(first, dict) and {"start", "end", "labels"} <= first.keys()


def _span_key(
    first: Sequence[Record], text: str | None, asked: str | None, trained: str | None
) -> str | None:
    """Words with their tags come first, unless the spans are asked for."""
    if not text or not isinstance(first[0].get(text), str | None):
        return None
    tags = _value(first[0], _usual_key(first[0], trained, TAG_NAMES) or "")
    if not asked and isinstance(tags, list) and tags and not _holds_spans(tags):
        return None
    names = [asked] if asked else list(dict.fromkeys(filter(None, (trained, *_SPAN_NAMES))))
    found = [key for key in names if any(_holds_spans(_value(one, key)) for one in first)]
    if not asked:  # Label Studio keeps spans under the name of their question.
        answered = (key for one in first for key in one.fields if _has_labels(_value(one, key)))
        found = list(dict.fromkeys([*found, *answered]))
    if len(found) > 1 and trained not in found:
        raise UserError(
            f"{first[0].within} may have its spans in {' or '.join(found)}. Choose with "
            "--tag_column."
        )
    empty = [key for key in names if all(_value(one, key) == [] for one in first)]
    return next(iter(found + empty), None)
