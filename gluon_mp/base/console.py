"""Messages and progress on standard error. Only the first worker's are shown."""

import contextlib
import logging
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, BinaryIO

from tqdm import tqdm

from gluon_mp.base.errors import naming

log = logging.getLogger("gluon_mp")
_PLAIN_SECONDS = 30
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\udc80-\udc9f]")  # All but tab and newline.


def as_shown(text: str, stream: IO[Any]) -> str:
    """A terminal would obey the escape codes in a user's text. A pipe or a file gets them raw."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text) if stream.isatty() else text


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "is_for_file", False):
            return
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        stream = sys.stdout if getattr(record, "is_result", False) else sys.stderr
        tqdm.write(as_shown(prefix + record.getMessage(), stream), file=stream)
        stream.flush()


def show_messages(shown: bool = True) -> None:
    log.handlers = [_AboveBars()]
    log.propagate = False
    log.setLevel(logging.INFO if shown else logging.ERROR)


class _ToFile(logging.Handler):
    """Logging's own handlers would print a traceback for each line that a full disk refuses."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self._file = file
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        with naming(self._file.name):
            self._file.write(f"{self.format(record)}\n".encode(errors="backslashreplace"))


@contextlib.contextmanager
def logging_to(path: Path) -> Iterator[None]:
    with path.open("ab", buffering=0) as file:
        log.addHandler(handler := _ToFile(file))
        try:
            yield
        finally:
            log.removeHandler(handler)


def print_result(line: str) -> None:
    """To standard output, and to the run's log."""
    log.info(line, extra={"is_result": True})


def log_to_file(line: str) -> None:
    """To the run's log alone."""
    log.info(line, extra={"is_for_file": True})


class Progress:
    """A bar on a terminal, and elsewhere a plain line every half minute. With no label, neither."""

    def __init__(
        self, label: str | None, unit: str, total: int | None = None, done: int = 0
    ) -> None:
        on_terminal = label is not None and sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
        self._bar = tqdm(
            desc=label, unit=f" {unit}", total=total, initial=done, disable=not on_terminal,
            leave=False, dynamic_ncols=True, smoothing=0.05,
        )  # fmt: skip
        self._label, self._unit, self._total = label, unit, total
        self._first = self._done = done
        self._started = self._shown = time.monotonic()

    def advance(self, amount: int = 1, note: str = "") -> None:
        self._done += amount
        if not self._bar.disable:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(amount)
        elif self._label and (now := time.monotonic()) - self._shown > _PLAIN_SECONDS:
            self._shown = now
            parts = [f"{self._label}: {self._done:,} {self._unit}", note]
            if self._total:
                pace = (now - self._started) / max(self._done - self._first, 1)
                parts[0] = f"{self._label}: {self._done:,} of {self._total:,} {self._unit}"
                parts.append(f"{tqdm.format_interval(pace * (self._total - self._done))} left")
            log.info(", ".join(filter(None, parts)))

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *error: Any) -> None:
        self._bar.close()
