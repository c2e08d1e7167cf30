"""The signals that ask a run to save and stop."""

import contextlib
import os
import select
import signal
from collections.abc import Callable, Iterator

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def noting_signals(react: Callable[[int], None] = lambda _: None) -> Iterator[list[int]]:
    """Only notes them: an exception inside an update would leave some replicas updated."""
    noted: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in noted:  # The second Ctrl-C does not wait.
            raise KeyboardInterrupt
        if number == signal.SIGHUP:
            _discard_output_that_nobody_reads()
        noted.append(number)
        react(number)

    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    heard = [number for number in STOP_SIGNALS if number != signal.SIGHUP or not under_nohup]
    handlers = {number: signal.signal(number, note) for number in heard}
    try:
        yield noted
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _discard_output_that_nobody_reads() -> None:
    """A message to a terminal that has gone would raise before the save."""
    outputs = select.poll()
    for descriptor in (1, 2):
        outputs.register(descriptor, 0)  # Only hang-ups and errors are reported.
    with open(os.devnull, "w") as nowhere:
        for descriptor, _ in outputs.poll(100):  # A `tee` takes a moment to end.
            os.dup2(nowhere.fileno(), descriptor)
