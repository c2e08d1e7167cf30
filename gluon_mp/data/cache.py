"""A folder of things that are built once per machine, keyed by all that they depend on."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from gluon_mp.base.storage import PARTIAL

_VERSION = 1  # Raise it when the same key would give other content.
_SIZES = "sizes.json"


def cache_root() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("GLUON_MP_CACHE") or caches / "gluon_mp")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def cached_folder(kind: str, key: Any, build: Callable[[Path], None]) -> Path:
    """The folder for a JSON key. One process calls `build` to fill it, and the others wait."""
    folder = cache_root() / kind / digest([_VERSION, key])[:32]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not _is_whole(folder):
            partial = folder.with_suffix(PARTIAL)
            for stale in (folder, partial):
                shutil.rmtree(stale, ignore_errors=True)
            partial.mkdir()
            build(partial)
            (partial / _SIZES).write_text(_sizes(partial))
            partial.rename(folder)
    return folder


def _sizes(folder: Path) -> str:
    files = sorted(path for path in folder.iterdir() if path.name != _SIZES)
    return json.dumps({path.name: path.stat().st_size for path in files})


def _is_whole(folder: Path) -> bool:
    return (folder / _SIZES).exists() and (folder / _SIZES).read_text() == _sizes(folder)
