"""Files that are whole or absent, and tensor files that prove their version and their content."""

import contextlib
import fcntl
import hashlib
import itertools
import json
import os
import re
import secrets
import shutil
import signal
import stat
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gluon_mp.base.errors import UserError, naming

Tensors = dict[str, np.ndarray]
Migration = Callable[[Tensors, Any], tuple[Tensors, Any]]
PARTIAL = ".partial"
_UNFINISHED = re.compile(rf".*\.[0-9a-f]{{8}}\{PARTIAL}|\.tmp\w{{6}}")  # Ours, and safetensors'.


class Format(NamedTuple):
    """Reading brings an old file up to date, a version at a time."""

    name: str
    # The first turns version 1 into 2, and so on. A released one never changes.
    migrations: Sequence[Migration] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def stamp(self) -> dict[str, Any]:
        return {"format": self.name, "version": self.version}

    def upgrade(
        self, source: object, stamp: dict[str, Any], tensors: Tensors, record: Any
    ) -> tuple[Tensors, Any]:
        """The content of a file with that `stamp`, as this version would have written it."""
        version = stamp.get("version")
        if stamp.get("format") != self.name or not isinstance(version, int) or version < 1:
            raise UserError(f"{source} is a {stamp.get('format', 'file')}, not a {self.name}.")
        if version > self.version:
            raise UserError(
                f"{source} has format version {version}, and this gluon_mp reads up to "
                f"{self.version}. Upgrade gluon_mp."
            )
        for migrate in self.migrations[version - 1 :]:
            tensors, record = migrate(tensors, record)
        return tensors, record


class DamagedFile(UserError):
    """A file is cut short, or its content does not match its checksum."""


class _Terminated(BaseException):
    """Its argument is the signal."""


@contextlib.contextmanager
def _cleaning_up_on_signals() -> Iterator[None]:
    """A signal that would end the process at once lets the block clean up, and then ends it."""

    def interrupt(number: int, _: object) -> None:
        raise _Terminated(number)

    may_handle = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGHUP) if may_handle else ()
    fatal = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in fatal:
            signal.signal(number, interrupt)
        yield
    except _Terminated as error:
        if fatal:  # Else an outer block handles it.
            signal.signal(error.args[0], signal.SIG_DFL)
            signal.raise_signal(error.args[0])
        raise
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _aside(path: Path) -> Path:
    return path.with_name(f"{path.name[:50]}.{secrets.token_hex(4)}{PARTIAL}")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write. It takes the place of `path` once it is wholly on disk."""
    partial, old = _aside(path), path.stat() if path.exists() else None
    with _cleaning_up_on_signals(), naming(path, in_place_of=partial):
        try:
            partial.touch(0o600 if old else 0o666)
            yield partial
            _sync(partial)
            if old:  # The same people may read it.
                with contextlib.suppress(PermissionError):
                    os.chown(partial, old.st_uid, old.st_gid)
                partial.chmod(stat.S_IMODE(old.st_mode))
            partial.replace(path)
            _sync(path.parent)
        finally:
            if partial.exists():
                partial.unlink()


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a folder to fill. Its files appear in `path`, which is absent or empty, at the end.

    A folder that exists may be a mount point or someone's working directory, so it is not replaced.
    """
    place = path.resolve()
    exists = place.exists()
    final = place / "folder" if exists else place
    with _cleaning_up_on_signals(), naming(path, in_place_of=(partial := _aside(final))):
        final.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(final)
        if exists and any(place.iterdir()):
            raise UserError(f"{path} is not empty. Choose another folder.")
        try:
            partial.mkdir()
            with _holding(partial):
                yield partial
                for file in partial.iterdir():
                    _sync(file)
                if exists:
                    for file in partial.iterdir():
                        file.rename(place / file.name)
                else:
                    partial.rename(place)
                _sync(final.parent)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


@contextlib.contextmanager
def _holding(folder: Path) -> Iterator[bool]:
    """Whether no other process does. The hold ends with the process, however that ends."""
    descriptor, is_free = os.open(folder, os.O_RDONLY), True
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # Some file systems have no locks.
            is_free = not isinstance(error, BlockingIOError)
        yield is_free
    finally:
        os.close(descriptor)


def _remove_abandoned(path: Path) -> None:
    """What killed processes had built for that folder."""
    for other in path.parent.glob(f"*{PARTIAL}"):
        if _UNFINISHED.fullmatch(other.name) and other.name.rsplit(".", 2)[0] == path.name[:50]:
            with _holding(other) as is_abandoned:
                if is_abandoned:
                    shutil.rmtree(other, ignore_errors=True)


def remove_unfinished(folder: Path) -> None:
    """What killed writers left. No other may be at work there."""
    for path in folder.iterdir():
        if _UNFINISHED.fullmatch(path.name) and path.is_file():
            path.unlink()


def set_aside(damaged: Path) -> None:
    """Under a name that is free. Its bytes may still be worth something to their owner."""
    names = (f".damaged{number or ''}" for number in itertools.count())
    damaged.rename(next(p for p in map(damaged.with_suffix, names) if not os.path.lexists(p)))


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)


def write_safetensors(path: Path, tensors: Tensors, metadata: dict[str, str]) -> None:
    import safetensors.numpy  # Not on `import gluon_mp`, which loads only MXNet and NumPy.

    # safetensors writes a transposed view as it lies in memory, without an error.
    contiguous = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    with replacing(path) as partial:
        mode = partial.stat().st_mode
        try:
            safetensors.numpy.save_file(contiguous, partial, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"{path} could not be written: {error}") from error
        partial.chmod(mode)  # safetensors makes the file private, whatever the umask.


def write_tensors(path: Path, kind: Format, tensors: Tensors, record: Any) -> None:
    """One safetensors file, with a JSON record and a checksum of both in its header."""
    text = json.dumps(kind.stamp() | {"content": record})
    write_safetensors(path, tensors, {"record": text, "sha256": checksum(tensors, text)})


def read_tensors(path: Path, kind: Format) -> tuple[Tensors, Any]:
    import safetensors

    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            header = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError) as error:
        raise DamagedFile(f"{path} is damaged or is not a {kind.name}: {error}.") from error
    if "record" not in header or header.get("sha256") != checksum(tensors, header["record"]):
        raise DamagedFile(f"{path} is damaged or is not a {kind.name}: its checksum is wrong.")
    record = json.loads(header["record"])
    return kind.upgrade(path, record, tensors, record["content"])


def checksum(tensors: Tensors, text: str = "") -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(tensors.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def file_checksum(path: Path) -> str:
    """Quick, and enough to notice damage or an edit."""
    crc = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            crc = zlib.crc32(block, crc)
    return f"{path.stat().st_size} bytes, CRC {crc:08x}"


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
