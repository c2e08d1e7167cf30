"""What is built or downloaded once per machine, keyed by all that it depends on."""

import contextlib
import contextvars
import hashlib
import json
import os
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from gluon_mp.base.console import log
from gluon_mp.base.errors import RunStopped, UserError
from gluon_mp.base.storage import PARTIAL, file_checksum

_VERSION = 5  # Raise it when the same key would give other content.
_QUIET_SECONDS = 10
_CHECKSUMS = "checksums.json"
# Within `watching_sources`: the state of each file at the time of its first digest.
_sources = contextvars.ContextVar[dict[Path, tuple[int, ...]]]("sources")


def cache_root() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("GLUON_MP_CACHE") or caches / "gluon_mp")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(*paths: Path) -> str:
    digest = hashlib.sha256()
    for path in paths:
        if not path.is_relative_to(cache_root()):
            _sources.get({}).setdefault(path, _state(path))
        digest.update(path.stat().st_size.to_bytes(8, "big"))
        with path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    return digest.hexdigest()


@contextlib.contextmanager
def watching_sources() -> Iterator[None]:
    """A key is made from a file's digest before the file is read again, to build the entry.

    If such a file changes within the block, nothing more enters the cache, and the run stops.
    """
    token = _sources.set({})
    try:
        yield
        _check_sources()
    finally:
        _sources.reset(token)


def _state(path: Path) -> tuple[int, ...]:
    """With the time of the last change, which also tells of one that was undone."""
    found = path.stat()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _check_sources() -> None:
    for path, state in _sources.get({}).items():
        if _state(path) != state:
            raise UserError(
                f"{path} was changed while it was being read. Start again once it is complete."
            )


def cached_folder(kind: str, key: Any, build: Callable[[Path], None]) -> Path:
    """The folder for a JSON key. One process calls `build` to fill it, and the others wait."""
    folder = cache_root() / kind / digest([_VERSION, key])[:32]
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with taking_turns(folder.with_suffix(".lock"), f"builds {kind} in the cache"):
            if not _is_whole(folder):
                _fill(folder, build)
    except OSError as error:
        if error.filename and not Path(error.filename).is_relative_to(cache_root()):
            raise  # Of a file that `build` reads.
        raise RunStopped(
            f"The cache {cache_root()} could not be written: {error.strerror or error}. Make room "
            "there, or set GLUON_MP_CACHE to another folder."
        ) from error
    return folder


@contextlib.contextmanager
def taking_turns(path: Path, work: str) -> Iterator[None]:
    """Holds a lock file. A long wait says what it is for."""
    lock = FileLock(path)
    try:
        held = lock.acquire(timeout=_QUIET_SECONDS)
    except Timeout:
        log.info(f"Waiting for another process, which {work} and holds {path}.")
        held = lock.acquire()
    with held:
        yield


def _fill(folder: Path, build: Callable[[Path], None]) -> None:
    partial = folder.with_suffix(PARTIAL)
    for stale in (folder, partial):
        shutil.rmtree(stale, ignore_errors=True)
    partial.mkdir()
    try:
        build(partial)
        _check_sources()
        (partial / _CHECKSUMS).write_bytes(_checksums(partial))
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _checksums(folder: Path) -> bytes:
    """Sizes alone would pass the zeros that a power cut leaves in a file."""
    paths = sorted(set(folder.iterdir()) - {folder / _CHECKSUMS})
    return json.dumps({path.name: file_checksum(path) for path in paths}).encode()


def _is_whole(folder: Path) -> bool:
    stored = folder / _CHECKSUMS
    return stored.exists() and stored.read_bytes() == _checksums(folder)


def mxnet_home() -> Path:
    """Where GluonNLP keeps its downloads."""
    return Path(os.environ.get("MXNET_HOME", "~/.mxnet")).expanduser()


@contextlib.contextmanager
def downloading(what: str, folder: Path, cure: str) -> Iterator[None]:
    """One worker of a machine at a time, with MXNet's messages kept off standard output."""
    folder.mkdir(parents=True, exist_ok=True)
    with (
        taking_turns(folder / ".lock", f"downloads {what}"),
        contextlib.redirect_stdout(sys.stderr),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        try:
            yield
        except Exception as error:  # The loaders raise anything from UserWarning to RuntimeError.
            raise UserError(f"{what} could not be downloaded ({error}). {cure}") from error
