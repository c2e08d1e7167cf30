"""A run that is too large for a GPU starts again from its checkpoint, in more pieces.

It cannot go on in the same process. MXNet frees an operator's scratch space before it asks for a
larger one and, if that fails, keeps the old pointer: later operators then work in freed memory.
CUDA's error also stays with the engine's thread, and fails kernels that have nothing wrong.
"""

import contextlib
import os
import shlex
import sys
from collections.abc import Iterator, Sequence

from gluon_mp.base.console import log
from gluon_mp.base.errors import RunStopped, is_out_of_memory
from gluon_mp.cluster import cards
from gluon_mp.cluster.flags import DeviceFlags

_MORE_PIECES_WOULD_HELP = 76  # The exit status by which a worker tells every node's launcher.
_ADD = "To go on with the same result, add: "


class _UpdateTooLarge(Exception):
    """Its arguments are the update's number and the rows of its largest piece."""


@contextlib.contextmanager
def in_update(number: int, largest_piece: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise _UpdateTooLarge(number, largest_piece) from error
        raise


@contextlib.contextmanager
def advice_if_out_of_memory(pieces: int, resume: Sequence[str]) -> Iterator[None]:
    """`resume` are the flags that lead back to this run."""
    try:
        yield
    except _UpdateTooLarge as error:
        number, rows = error.args
        if rows <= 1:
            raise RunStopped(
                f"A device ran out of memory in update {number}, with one row at a time. Use a "
                "smaller model, shorter rows or --dtype float16, and see in nvidia-smi whether "
                "another program holds the memory."
            ) from error
        raise RunStopped(
            f"A device ran out of memory in update {number}, with {rows} rows at a time. "
            f"{_ADD}{shlex.join(['--pieces', str(2 * pieces), *resume])}",
            status=_MORE_PIECES_WOULD_HELP,
        ) from error
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise RunStopped(
            "A device ran out of memory, and not in an update. If it was in validation, go on "
            f"with {shlex.join(resume) or '--resume'} and a lower --test_batch_size or "
            "--dev_batch_size. If not, the model is too large for it."
        ) from error


@contextlib.contextmanager
def restarting_in_more_pieces(command: Sequence[str], devices: DeviceFlags) -> Iterator[None]:
    """Around a whole job. `command` is this process's, and a restart takes its place."""
    try:
        yield
    except RunStopped as error:
        if error.status != _MORE_PIECES_WOULD_HELP:
            raise
        if devices.gpus is None and devices.gpu is None:  # A host that is full needs its owner.
            raise RunStopped(str(error)) from error
        cause, _, flags = str(error).partition(_ADD)
        log.warning(
            f"{cause}Starting again from the last checkpoint with {flags}, which gives the same "
            "result."
        )
        sys.stdout.flush()
        os.execve(command[0], [*command, *shlex.split(flags)], cards.as_given())
