"""A run's events: in `metrics.jsonl`, for TensorBoard, and as curves."""

import io
import json
import math
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorboardX.proto import event_pb2
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from gluon_mp.base.console import log
from gluon_mp.base.errors import naming
from gluon_mp.base.storage import write_bytes
from gluon_mp.training.own_files import OwnFiles

METRICS_FILE, CURVES_FILE, BOARD_FOLDER = "metrics.jsonl", "curves.png", "tensorboard"
Event = dict[str, Any]
_SECONDS_BETWEEN = 120  # Of the curves. Drawing takes about a second.


class History:
    def __init__(self, files: OwnFiles, events: int, reports: Sequence[str], score: str) -> None:
        """Keeps the first `events` events. Later ones are of updates that will be made again."""
        self._path = files.folder / METRICS_FILE
        kept = _whole_events(self._path)[:events]
        if len(kept) < events:
            log.warning(f"{self._path} has lost events from before the checkpoint.")
        write_bytes(self._path, b"".join(map(_as_line, kept)))
        self._file = self._path.open("ab", buffering=0)
        self._sinks = list[_Board | _Curves](
            [_Board(files.folder, kept)] if "tensorboard" in reports else []
        )
        self._sinks += [_Curves(files, kept, score)] if "plots" in reports else []

    def add(self, event: Event) -> Event:
        """Returns it as it was written."""
        event = {key: None if _is_not_finite(value) else value for key, value in event.items()}
        with naming(self._path):
            self._file.write(_as_line(event))
        for sink in self._sinks:
            sink.add(event)
        return event

    def sync(self) -> None:
        with naming(self._path):
            os.fsync(self._file.fileno())

    def finish(self) -> None:
        for sink in self._sinks:
            sink.finish()

    def close(self) -> None:
        self._file.close()


class _Board:
    """Each start adds a file. Deleting the last one would stop a TensorBoard that is reading it."""

    def __init__(self, folder: Path, earlier: list[Event]) -> None:
        board = folder / BOARD_FOLDER
        board.mkdir(exist_ok=True)
        goes_on = any(board.glob("events.out.tfevents." + "[0-9]" * 19))  # Only ours are named so.
        self._path = board / f"events.out.tfevents.{time.time_ns()}"
        # SummaryWriter writes from a thread, which on a full disk dies and leaves callers waiting.
        self._writer = RecordWriter(str(self._path))
        self._write(file_version="brain.Event:2")
        # A START makes TensorBoard forget the points from its step on.
        step = earlier[-1]["update"] if earlier and goes_on else 0
        self._write(step=step, session_log=event_pb2.SessionLog(status=event_pb2.SessionLog.START))
        for event in earlier:
            if event["update"] >= step:
                self.add(event)

    def add(self, event: Event) -> None:
        values = [
            Summary.Value(tag=f"{event['event']}/{key}", simple_value=value)
            for key, value in event.items()
            if key not in ("event", "update") and value is not None
        ]
        self._write(step=event["update"], summary=Summary(value=values))

    def finish(self) -> None:
        self._writer.close()

    def _write(self, **fields: object) -> None:
        with naming(self._path):
            self._writer.write(event_pb2.Event(wall_time=time.time(), **fields).SerializeToString())
            self._writer.flush()


class _Curves:
    def __init__(self, files: OwnFiles, earlier: list[Event], score: str) -> None:
        self._files, self._events, self._score = files, list(earlier), score
        self._drawn = time.monotonic()

    def add(self, event: Event) -> None:
        self._events.append(event)
        if time.monotonic() - self._drawn > _SECONDS_BETWEEN:
            self.finish()

    def finish(self) -> None:
        from matplotlib.figure import Figure  # Slow to import, and only one worker draws.

        titles = {self._score: self._score} | {"loss": "Loss", "grad_norm": "Gradient norm"}
        keys = list(dict.fromkeys(["loss", "grad_norm", self._score]))
        figure = Figure(figsize=(4 * len(keys), 3.6), layout="constrained")
        for axes, key in zip(figure.subplots(1, len(keys), sharex=True), keys):
            for name, style in (("train", "C0.-"), ("valid", "C1o-")):
                found = [e for e in self._events if e["event"] == name and e.get(key) is not None]
                if found:
                    updates, values = zip(*((e["update"], e[key]) for e in found))
                    axes.plot(updates, values, style, label=name, markersize=4)
                    axes.legend()
            axes.set(title=titles[key], xlabel="update")
            axes.grid(alpha=0.3)
        figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
        self._files.write({CURVES_FILE: picture.getvalue()})
        self._drawn = time.monotonic()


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
