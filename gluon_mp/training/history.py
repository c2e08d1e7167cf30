"""`metrics.jsonl`, and the sinks that are told of its events."""

import json
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from gluon_mp.base.console import log
from gluon_mp.base.errors import naming
from gluon_mp.base.storage import write_bytes

METRICS_FILE = "metrics.jsonl"
Event = dict[str, Any]


class Sink(Protocol):
    """It is made from the folder and the events so far."""

    def add(self, event: Event) -> None: ...

    def finish(self) -> None:
        """The run has ended or stopped in good order."""


class History:
    def __init__(
        self, folder: Path, events: int, sinks: Sequence[Callable[[Path, list[Event]], Sink]]
    ) -> None:
        """Keeps the first `events` events. Later ones are of updates that will be made again."""
        self._path = folder / METRICS_FILE
        kept = _whole_events(self._path)[:events]
        if len(kept) < events:
            log.warning(f"{self._path} has lost events from before the checkpoint.")
        write_bytes(self._path, b"".join(map(_as_line, kept)))
        self._file = self._path.open("ab", buffering=0)
        self._sinks = [make(folder, kept) for make in sinks]

    def add(self, event: Event) -> None:
        event = {key: None if _is_not_finite(value) else value for key, value in event.items()}
        with naming(self._path):
            self._file.write(_as_line(event))
        for sink in self._sinks:
            sink.add(event)

    def sync(self) -> None:
        with naming(self._path):
            os.fsync(self._file.fileno())

    def finish(self) -> None:
        for sink in self._sinks:
            sink.finish()

    def close(self) -> None:
        self._file.close()


def _whole_events(path: Path) -> list[Event]:
    events = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            events.append(json.loads(line))
        except ValueError:  # The line that was being written when the run died.
            break
    return events


def _as_line(event: Event) -> bytes:
    return json.dumps(event).encode() + b"\n"


def _is_not_finite(value: Any) -> bool:
    return isinstance(value, float) and not math.isfinite(value)
