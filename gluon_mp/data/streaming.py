"""Streaming input, from a pipe or a terminal, whose writer may be waiting for the answers."""

import itertools
import os
import queue
import stat
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from gluon_mp.base.console import Progress
from gluon_mp.data.text import STANDARD_STREAM, look_ahead

T = TypeVar("T")
# After this the writer is taken to be waiting. If it is not, more arrives during the next batch.
_PAUSE_SECONDS = 0.001
_END = object()


def is_stream(path: Path | None) -> bool:
    source = sys.stdin.fileno() if path is None or path == STANDARD_STREAM else path
    return stat.S_IFMT(os.stat(source).st_mode) not in (stat.S_IFREG, stat.S_IFDIR)


def in_chunks(
    items: Iterator[T], path: Path | None, most: int, size: Callable[[T], int], progress: Progress
) -> Iterator[list[T]]:
    """Of items from the file at `path`, if any. From a pipe, a chunk is those that have arrived."""
    is_pipe = path is not None and is_stream(path)
    with progress:
        for arrived in map(iter, as_they_arrive(items, most)) if is_pipe else [items]:
            while chunk := look_ahead(arrived, most, size):
                yield chunk
                progress.advance(len(chunk))


def until(items: Iterator[T], is_last: Callable[[T], object], most: int | None) -> list[T]:
    """As few as will do, since the writer of a pipe may not send more before it has an answer."""
    taken = []
    for item in itertools.islice(items, most):
        taken.append(item)
        if is_last(item):
            break
    return taken


def as_they_arrive(items: Iterable[T], most: int) -> Iterator[list[T]]:
    """In lists of those that have arrived. An error is raised after the items before it."""
    waiting: queue.Queue[Any] = queue.Queue(most)
    errors: list[Exception] = []

    def read() -> None:
        try:
            for item in items:
                waiting.put(item)
        except Exception as error:
            errors.append(error)
        waiting.put(_END)

    threading.Thread(target=read, name="input", daemon=True).start()
    arrived: list[T] = []
    while True:
        try:
            item = waiting.get(timeout=_PAUSE_SECONDS if arrived else None)
        except queue.Empty:
            pass
        else:
            if item is _END:
                break
            arrived.append(item)
            if len(arrived) < most:
                continue
        yield arrived
        arrived = []
    if arrived:
        yield arrived
    if errors:
        raise errors[0]
