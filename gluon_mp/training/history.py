"""`metrics.jsonl`, and the TensorBoard events and curves that are made from it."""

import json
import math
import os
import time
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from gluon_mp.base.console import log
from gluon_mp.base.storage import replacing, write_bytes

METRICS_FILE = "metrics.jsonl"


class History:
    def __init__(self, folder: Path, events: int, score: str) -> None:
        """Keeps the first `events` events. Later ones are of updates that will be made again."""
        self._folder, self._score = folder, score
        path = folder / METRICS_FILE
        self._events = _whole_events(path)[:events]
        if len(self._events) < events:
            log.warning(f"{path} has lost events from before the checkpoint.")
        write_bytes(path, b"".join(map(_as_line, self._events)))
        self._file = path.open("ab", buffering=0)

        board = folder / "tensorboard"
        board.mkdir(exist_ok=True)
        for old in board.glob("events.out.tfevents." + "[0-9]" * 19):  # Only ours are named so.
            old.unlink()
        # SummaryWriter writes from a thread, which on a full disk dies and leaves callers waiting.
        self._board = RecordWriter(str(board / f"events.out.tfevents.{time.time_ns()}"))
        self._board.write(Event(file_version="brain.Event:2").SerializeToString())
        for event in self._events:
            self._to_board(event)

    def add(self, event: dict[str, Any]) -> None:
        event = {key: None if _is_not_finite(value) else value for key, value in event.items()}
        self._events.append(event)
        self._file.write(_as_line(event))
        self._to_board(event)

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
        self._board.close()

    def draw(self) -> None:
        from matplotlib.figure import Figure  # Slow to import, and only one worker draws.

        figure = Figure(figsize=(12, 3.6), layout="constrained")
        panels = {"loss": "Loss", "grad_norm": "Gradient norm", self._score: self._score}
        for axes, (key, title) in zip(figure.subplots(1, 3, sharex=True), panels.items()):
            for name, style in (("train", "C0.-"), ("valid", "C1o-")):
                found = [e for e in self._events if e["event"] == name and e.get(key) is not None]
                if found:
                    updates, values = zip(*((e["update"], e[key]) for e in found))
                    axes.plot(updates, values, style, label=name, markersize=4)
                    axes.legend()
            axes.set(title=title, xlabel="update")
            axes.grid(alpha=0.3)
        with replacing(self._folder / "curves.png") as partial:
            figure.savefig(partial, format="png", dpi=100)

    def _to_board(self, event: dict[str, Any]) -> None:
        values = [
            Summary.Value(tag=f"{event['event']}/{key}", simple_value=value)
            for key, value in event.items()
            if key not in ("event", "update") and value is not None
        ]
        entry = Event(wall_time=time.time(), step=event["update"], summary=Summary(value=values))
        self._board.write(entry.SerializeToString())
        self._board.flush()


def _whole_events(path: Path) -> list[dict[str, Any]]:
    events = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            events.append(json.loads(line))
        except ValueError:  # The line that was being written when the run died.
            break
    return events


def _as_line(event: dict[str, Any]) -> bytes:
    return json.dumps(event).encode() + b"\n"


def _is_not_finite(value: Any) -> bool:
    return isinstance(value, float) and not math.isfinite(value)
