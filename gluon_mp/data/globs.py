"""The files that a flag's value names, also where no shell has expanded it."""

import glob
from pathlib import Path

from gluon_mp.base.errors import UserError


def is_glob(path: Path) -> bool:
    """A file may have brackets in its name."""
    return glob.has_magic(str(path)) and not path.exists()


def files_of(path: Path, flag: str = "The glob") -> list[Path]:
    """A glob's, in order. Any other path stands for itself."""
    if not is_glob(path):
        return [path]
    matches = sorted(map(Path, glob.glob(str(path.expanduser()), recursive=True)))
    if files := list(filter(Path.is_file, matches)):
        return files
    cure = (
        f"It matches folders, such as {matches[0]}." if matches else "Check the path, or the glob."
    )
    raise UserError(f"{flag} {path} matches no file. {cure}")
