"""Cutting a stream into rows, which are the same in every epoch, and making pairs of them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gluon_mp.tasks.pretraining.documents import HELD_SHARE
from gluon_mp.tasks.pretraining.stream import Stream

MOST_HELD_TOKENS = 250_000
_CANDIDATES, _LINES_AT_ONCE = 8, 2**18


class Rows(NamedTuple):
    stream: Stream
    starts: np.ndarray
    sizes: np.ndarray  # Without the special tokens around them.

    @property
    def end(self) -> int:
        return int(self.starts[-1] + self.sizes[-1])

    def text(self, row: int) -> np.ndarray:
        return self.stream.ids[self.starts[row] : self.starts[row] + self.sizes[row]]

    def document_of(self, rows: int | np.ndarray) -> np.ndarray:
        return self.stream.documents.searchsorted(self.starts[rows], side="right") - 1

    def rows_of(self, document: np.ndarray) -> tuple[int, int]:
        """The first row that starts in a document, and the first after it."""
        first, after = self.starts.searchsorted(self.stream.documents[[document, document + 1]])
        return first, after

    def spans_documents(self) -> bool:
        return len(self.starts) > 1 and bool(self.document_of(0) != self.document_of(-1))


def packed_rows(stream: Stream, room: int) -> Rows:
    """Full rows but for the last. They run on across documents."""
    tokens = len(stream.ids) - 1  # A row brings its own last separator.
    starts = np.arange(0, tokens, room)
    return Rows(stream, starts, np.minimum(tokens - starts, room).astype(np.int32))


def document_rows(stream: Stream, room: int) -> Rows:
    """Each document in as few even parts as fit. One of a single token makes no pair."""
    tokens = np.diff(stream.documents) - 1
    parts = np.where(tokens > 1, -(-tokens // room), 0)
    document = np.repeat(np.arange(len(parts), dtype=np.int32), parts)
    part = np.arange(len(document)) - (parts.cumsum() - parts)[document]
    size, longer = (
        column.astype(np.int32)[document] for column in np.divmod(tokens, parts.clip(1))
    )
    starts = stream.documents[document] + part * size + np.minimum(part, longer)
    return Rows(stream, starts, size + (part < longer))


def hold_out(rows: Rows, pairs: bool) -> tuple[Rows, Rows]:
    """The end of the text, so that a second phase with other rows holds out the same."""
    tokens = len(rows.stream.ids)
    cut = int(rows.starts.searchsorted(tokens - min(int(HELD_SHARE * tokens), MOST_HELD_TOKENS)))
    # Pairs need rows from two documents.
    cut = min(cut, (rows.rows_of(rows.document_of(-1))[0] if pairs else len(rows.starts)) - 1)
    first, last = (
        Rows(rows.stream, rows.starts[part], rows.sizes[part]) for part in np.s_[:cut, cut:]
    )
    return first, last


class Lines(NamedTuple):
    """Some of a stream's lines, by their numbers."""

    stream: Stream
    numbers: range

    @classmethod
    def of(cls, stream: Stream) -> "Lines":
        return cls(stream, range(len(stream.lines) - 1))

    def texts(self) -> Iterator[bytes]:
        return _texts(self.stream, np.array(self.numbers))

    def not_among(self, others: Sequence["Lines"]) -> set[bytes]:
        new, sketches = set(self.texts()), _sketch(self.stream, np.array(self.numbers))
        for stream, numbers in others:
            for start in numbers[::_LINES_AT_ONCE]:
                some = np.arange(start, min(start + _LINES_AT_ONCE, numbers.stop))
                new.difference_update(
                    _texts(stream, some[np.isin(_sketch(stream, some), sketches)])
                )
        return new


def _bounds(stream: Stream, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of lines, without the separator that ends a document."""
    ends = stream.lines[numbers + 1]
    return stream.lines[numbers], ends - (stream.ids[ends - 1] == stream.ids[-1])


def _texts(stream: Stream, numbers: np.ndarray) -> Iterator[bytes]:
    return (stream.ids[start:end].tobytes() for start, end in zip(*_bounds(stream, numbers)))


def _sketch(stream: Stream, numbers: np.ndarray) -> np.ndarray:
    """So that few lines need to be compared whole."""
    ids, (starts, ends) = stream.ids, _bounds(stream, numbers)
    return ((ends - starts) << 40) + (ids[starts].astype(int) << 20) + ids[(starts + ends) // 2]


def unseen(held: Rows) -> Rows:
    """Without the rows that are mostly lines which the stream also has before them."""
    lines = held.stream.lines
    first = int(lines.searchsorted(held.starts[0], side="right")) - 1
    own = Lines(held.stream, range(first, len(lines) - 1))
    new = own.not_among([Lines(held.stream, range(first))])
    so_far = np.cumsum([0, *np.diff(lines[first:]) * [text in new for text in own.texts()]])
    before, after = (
        np.interp(at, lines[first:], so_far) for at in (held.starts, held.starts + held.sizes)
    )
    kept = after - before >= held.sizes / 2
    return Rows(held.stream, held.starts[kept], held.sizes[kept])


def draw_pair(
    rows: Rows, row: int, continues_word: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, bool]:
    """A row's two parts, and whether the second was replaced by text from another document.

    The row is split between lines if it has several, and else between words.
    """
    text, start, lines = rows.text(row), rows.starts[row], rows.stream.lines
    between_lines = lines[slice(*lines.searchsorted([start + 1, start + len(text)]))] - start
    splits = between_lines if len(between_lines) else np.flatnonzero(~continues_word[text[1:]]) + 1
    split = splits[random.integers(len(splits))] if len(splits) else 1
    if random.random() < 0.5:
        return text[:split], text[split:], False
    starts, sizes = _texts_like(rows, row, len(text) - split, bool(len(between_lines)), random)
    best = np.argmax(sizes * ~continues_word[rows.stream.ids[starts]])
    return text[:split], rows.stream.ids[starts[best] : starts[best] + sizes[best]], True


def _texts_like(
    rows: Rows, row: int, size: int, begins_line: bool, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Starts and sizes in other documents, which begin and end as a row's last `size` tokens do.

    Otherwise a model could tell true pairs from others without reading them.
    """
    stream = rows.stream
    first, after = rows.rows_of(rows.document_of(row))
    others = random.integers(len(rows.starts) - (after - first), size=_CANDIDATES)
    others += (others >= first) * (after - first)
    documents = rows.document_of(others)
    # A document may go on among the held-out rows.
    begins = np.maximum(stream.documents[documents], rows.starts[0])
    ends = np.minimum(stream.documents[documents + 1] - 1, rows.end)
    aimed_ends = ends if row == after - 1 else rows.starts[others] + rows.sizes[others]
    starts = np.maximum(begins, aimed_ends - size)
    lines = stream.lines[stream.lines.searchsorted(starts)]
    if begins_line and (fit := lines < ends).any():
        starts, ends = lines[fit], ends[fit]
    return starts, np.minimum(ends - starts, size)
