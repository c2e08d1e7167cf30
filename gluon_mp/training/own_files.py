"""Which files of a run folder are the run's. All others are the user's, and keep their bytes.

The record is part of run.json. Under "files" it has each name with the checksum of what the run
wrote, so a file that the user has edited since is theirs. A file that grows, or is being written,
has no checksum. Under "derived" it names the files that describe the best model.
"""

import fnmatch
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import file_checksum, replacing, write_bytes
from gluon_mp.training.formats import files_of_version_3
from gluon_mp.training.saved_model import RUN_FILE
from gluon_mp.training.task import Files


class OwnFiles:
    def __init__(self, folder: Path, earlier: dict[str, Any], inputs: Sequence[Path]) -> None:
        """`earlier` is the run.json that the folder has, if any. `inputs` may be globs."""
        self.folder, self._inputs = folder, inputs
        if earlier and earlier["files"] is None:
            earlier = files_of_version_3(folder, earlier["command"])
        self._files: dict[str, Any] = dict(earlier.get("files", {}))
        self._derived = set(earlier.get("derived", []))
        self._run: dict[str, Any] = {}

    def begin(self, run: dict[str, Any], files: Files, later: Iterable[str]) -> None:
        """Writes run.json, unless `files` or the names that match a `later` pattern are taken."""
        names = re.compile("|".join([*map(re.escape, self._changed(files)), *later]))
        self._refuse_users(sorted(filter(names.fullmatch, os.listdir(self.folder))))
        self._run = run
        self._record()

    def claim(self, *names: str) -> None:
        """For files that the run then writes in its own way. They stay its own, however changed."""
        self._refuse_users(names)
        if not all(self._files.get(name, "") is None for name in names):
            self._files |= dict.fromkeys(names)
            self._record()

    def write(self, files: Files, *, derived: bool = False) -> None:
        if not (names := self._changed(files)):
            return
        self._derived = self._derived.union(names) if derived else self._derived.difference(names)
        self.claim(*names)
        for name in names:
            content = files[name]
            with replacing(self.folder / name) as partial:
                if callable(content):
                    content(partial)
                else:
                    partial.write_bytes(content)
                self._files[name] = file_checksum(partial)
        self._record()

    def outdate(self, name: str) -> None:
        """The run no longer keeps this file up to date, so it goes with the best model."""
        self._derived |= {name} & self._files.keys()

    def remove_derived(self) -> None:
        """The best model is about to change."""
        for name in self._derived:
            if self._is_ours(name) and not self._is_input(name):
                (self.folder / name).unlink()
            self._files.pop(name, None)
        self._derived.clear()
        self._record()

    def _changed(self, files: Files) -> list[str]:
        """A file that has the right bytes need not be written, whoever's it is."""

        def is_there(path: Path, content: object) -> bool:
            if not (isinstance(content, bytes) and path.is_file()):
                return False
            return path.stat().st_size == len(content) and path.read_bytes() == content

        return [name for name in files if not is_there(self.folder / name, files[name])]

    def _refuse_users(self, names: Iterable[str]) -> None:
        for name in names:
            if not os.path.lexists(path := self.folder / name):
                continue
            if self._is_input(name):
                cause = "it is an input of this run"
            elif name not in self._files:
                cause = "this run did not write it"
            elif not self._is_ours(name):
                cause = "it has been changed since this run wrote it"
            else:
                continue
            raise UserError(
                f"The run would replace {path}, and {cause}. Move or rename that file, or choose "
                "another --save_dir."
            )

    def _is_ours(self, name: str) -> bool:
        """Only names in the folder itself count, whatever a run.json from elsewhere may list."""
        path = self.folder / name
        if name not in self._files or path.name != name or not path.is_file():
            return False
        return self._files[name] is None or self._files[name] == file_checksum(path)

    def _is_input(self, name: str) -> bool:
        path = os.path.realpath(self.folder / name)
        sources = map(os.path.realpath, self._inputs)
        return any(path == source or fnmatch.fnmatchcase(path, source) for source in sources)

    def _record(self) -> None:
        record = {"files": dict(sorted(self._files.items())), "derived": sorted(self._derived)}
        write_bytes(self.folder / RUN_FILE, json.dumps(self._run | record, indent=1).encode())
