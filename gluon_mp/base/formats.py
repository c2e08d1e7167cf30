"""Versions of stored files. Reading brings an old one up to date, a version at a time."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gluon_mp.base.errors import UserError

Tensors = dict[str, np.ndarray]
Migration = Callable[[Tensors, Any], tuple[Tensors, Any]]


class Format(NamedTuple):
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
