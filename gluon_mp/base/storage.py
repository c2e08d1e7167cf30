"""Files that are whole or absent, and tensor files that prove their version and their content."""

import contextlib
import hashlib
import json
import os
import re
import secrets
import stat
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


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write. It takes the place of `path` once it is wholly on disk."""
    partial = path.with_name(f"{path.name[:50]}.{secrets.token_hex(4)}{PARTIAL}")
    old = path.stat() if path.exists() else None
    try:
        with naming(path):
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
        partial.unlink(missing_ok=True)


def remove_unfinished(folder: Path) -> None:
    """What killed writers left. No other may be at work there."""
    for path in folder.iterdir():
        if _UNFINISHED.fullmatch(path.name):
            path.unlink()


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)


def write_safetensors(path: Path, tensors: Tensors, metadata: dict[str, str]) -> None:
    import safetensors.numpy  # Not on `import gluon_mp`, which loads only MXNet and NumPy.

    # safetensors writes a transposed view as it lies in memory, without an error.
    contiguous = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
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


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
