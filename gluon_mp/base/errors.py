"""The errors that the commands show without a traceback."""

import contextlib
import errno
import re
from collections.abc import Iterator


class UserError(ValueError):
    """A mistake in a file, flag or folder. The message names the place and the cure."""


class RunStopped(RuntimeError):
    """The run cannot go on, or was asked to stop. The message says why and what to do."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


@contextlib.contextmanager
def naming(path: object, in_place_of: object = None) -> Iterator[None]:
    """A failed write does not say which file it was, or names a temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        elif error.errno and in_place_of:
            error.filename = str(error.filename).replace(str(in_place_of), str(path))
        raise


def is_out_of_memory(error: BaseException | None) -> bool:
    """MXNet has one class of errors, so its words must tell."""
    if isinstance(error, RunStopped):
        return is_out_of_memory(error.__cause__)
    words = "out of memory|Failed to allocate|ALLOC_FAILED|bad_alloc"
    words += r"|get_with_shape.*\(\d{10,} vs"  # An array of more than 2^31 values.
    from_mxnet = type(error).__name__ == "MXNetError" and re.search(words, str(error), re.I)
    return isinstance(error, MemoryError) or bool(from_mxnet)


def explain(error: BaseException) -> RunStopped | None:
    """The message and exit status for an error, or None if it is a bug and needs its traceback."""
    if isinstance(error, RunStopped):
        return error
    if isinstance(error, UserError):
        return RunStopped(str(error), status=2)
    if isinstance(error, KeyboardInterrupt):
        return RunStopped("Interrupted.", status=130)
    if is_out_of_memory(error):
        return RunStopped("A device ran out of memory. Lower --batch_size, or free the device.")
    if isinstance(error, BrokenPipeError):
        return RunStopped("The output was closed.", status=141)
    if isinstance(error, _WRONG_PATH) or isinstance(error, OSError) and error.errno in _BAD_PLACE:
        named = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        cure = " Choose a folder that can be written." if error.errno == errno.EROFS else ""
        return RunStopped(named + cure, status=2)
    if isinstance(error, OSError):
        return RunStopped(f"{error}. If the disk is full, make room; a run goes on with --resume.")
    return None


_WRONG_PATH = (
    FileNotFoundError,
    FileExistsError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)
_BAD_PLACE = (errno.EROFS, errno.ENAMETOOLONG, errno.ELOOP)  # These have no class of their own.
