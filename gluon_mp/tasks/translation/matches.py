"""The parallel texts that a glob matches, as one."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gluon_mp.data.annotations import Faults
from gluon_mp.data.cache import digest
from gluon_mp.data.formats import XML, by_ending, open_file
from gluon_mp.data.globs import files_of, is_glob
from gluon_mp.data.records import Record
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.translation.parallel import Pair, ParallelText


def corpus_names(path: Path, languages: tuple[str, str]) -> list[Path]:
    """Each is a file, or the prefix of two that hold a language each."""

    def is_prefix(name: Path) -> bool:
        sides = ([Path(f"{name}.{code}{end}") for end in ("", ".gz")] for code in languages)
        return all(any(map(Path.is_file, side)) for side in sides)

    if not is_glob(path) or is_prefix(path):
        return [path]
    stems = {file: Path(str(file).removesuffix(".gz")).with_suffix("") for file in files_of(path)}
    return list(dict.fromkeys(stem if is_prefix(stem) else file for file, stem in stems.items()))


@dataclass(frozen=True)
class Matches(ParallelText):
    """Its only path is the glob."""

    parts: tuple[ParallelText, ...] = ()

    @functools.cached_property
    def digest(self) -> str:
        return digest([[part.digest for part in self.parts], sorted(self.without)])

    def first_example(self) -> list[str]:
        title = f"{self} has {len(self.parts):,} parallel texts."
        if not self._is_xml:
            return [title, *self.parts[0].first_example()]
        sides = zip(("Source", "Target"), self.languages, next(iter(self)))
        return [f"{title} First pair:", *(f"  {s} ({code}): {excerpt(x)}" for s, code, x in sides)]

    @property
    def _is_xml(self) -> bool:
        return all(by_ending(path) is XML for part in self.parts for path in part.paths)

    def _pairs(self) -> Iterator[Pair]:
        return self._from_units(self._units()) if self._is_xml else itertools.chain(*self.parts)

    def _units(self) -> Iterator[Record]:
        """They are counted together, and a project's file may have no translated one yet."""
        left_out = Faults()
        for part in self.parts:
            for unit in open_file(part.paths[0], self.encoding, [XML]).judged():
                if unit.turned_down:
                    left_out.add(unit.turned_down, unit.place)
                else:
                    yield unit
        left_out.report_left_out(str(self), self._warn)
