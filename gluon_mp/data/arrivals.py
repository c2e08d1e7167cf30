"""Input from a pipe or a terminal, whose writer may be waiting for the answers so far."""

import os
import queue
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from gluon_mp.data.text import STANDARD_STREAM

T = TypeVar("T")
_PAUSE_SECONDS = 0.02  # After which the writer is taken to be waiting.
_END = object()


def is_stream(path: Path | None) -> bool:
    source = sys.stdin.fileno() if path is None or path == STANDARD_STREAM else path
    return not stat.S_ISREG(os.stat(source).st_mode)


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
