"""A run's events for TensorBoard."""

import time
from pathlib import Path

from tensorboardX.proto import event_pb2
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from gluon_mp.base.errors import naming
from gluon_mp.training.history import Event


class Board:
    """Each start adds a file. Deleting the last one would stop a TensorBoard that is reading it."""

    def __init__(self, folder: Path, earlier: list[Event]) -> None:
        board = folder / "tensorboard"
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
