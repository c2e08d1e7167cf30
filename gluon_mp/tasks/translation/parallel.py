"""Sentence pairs from two files, from two columns of one, or from a translation memory."""

import functools
import itertools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.cache import digest, file_digest
from gluon_mp.data.flags import TableFlags
from gluon_mp.data.formats import TABLES, XML, File, open_file
from gluon_mp.data.records import Record
from gluon_mp.data.sample import is_position
from gluon_mp.data.table import Table
from gluon_mp.data.text import excerpt, input_name, read_lines
from gluon_mp.tasks.translation.languages import ROLES, LanguageNames, english_name, pair_in

Pair = tuple[str, str]
_CURE = "Give one sentence in each."


class _Layout(NamedTuple):
    table: Table
    source: int
    target: int
    width: int = 0  # Of a table with no header.


@dataclass(frozen=True)
class ParallelText:
    paths: tuple[Path, ...]
    languages: tuple[str, str]
    encoding: str = "utf-8"
    without: frozenset[int] = frozenset()  # Numbers of pairs.
    flags: TableFlags = TableFlags()
    _said: set[str] = field(default_factory=set, compare=False)  # A file is read several times.

    @classmethod
    def find(
        cls, name: Path, languages: tuple[str, str], encoding: str, flags: TableFlags | None = None
    ) -> "ParallelText":
        """`name` is a prefix, or else one file."""
        sides = [[Path(f"{name}.{language}{end}") for end in ("", ".gz")] for language in languages]
        found = [next((path for path in side if path.is_file()), None) for side in sides]
        if found[0] and found[1]:
            return cls((found[0], found[1]), languages, encoding)
        if name.is_file():
            return cls((name,), languages, encoding, flags=flags or TableFlags())
        near = sorted(p.name for p in name.parent.glob("*") if p.name.startswith(f"{name.name}."))
        raise UserError(
            f"{name} is not a file, and {' and '.join(str(side[0]) for side in sides)} do not both "
            "exist."
            + (f" There are {', '.join(near)}; see --src_lang and --tgt_lang." * bool(near))
        )

    @functools.cached_property
    def digest(self) -> str:
        """Of all that decides the pairs."""
        columns = self.languages if len(self.paths) == 1 else None
        key: list[object] = [file_digest(*self.paths), columns, self.encoding, sorted(self.without)]
        if columns and not self._is_xml:
            table, source, target, _ = self._layout()
            key.append([source, target, table.header, table.separator, self.flags.quotes])
        return digest(key)

    def first_example(self) -> list[str]:
        """Lines that show how the text is understood."""
        places = [self.paths[0].name, self.paths[-1].name]
        title = f"First pair of {self}:"
        if len(self.paths) == 1 and not self._is_xml:
            table, source, target, _ = self._layout()
            places = [f"column {table.name_of(position)}" for position in (source, target)]
            title = f"First pair of {self} ({table.header_note}):"
        sides = zip(("Source", "Target"), self.languages, places, next(iter(self)))
        return [title, *(f"  {s} ({code}, {at}): {excerpt(text)}" for s, code, at, text in sides)]

    def __str__(self) -> str:
        return " and ".join(map(str, self.paths))

    def __iter__(self) -> Iterator[Pair]:
        """Stripped pairs. One side may be blank; a pair of two blanks is no pair."""
        stripped = ((source.strip(), target.strip()) for source, target in self._pairs())
        number = -1
        for number, pair in enumerate(filter(any, stripped)):
            if number not in self.without:
                yield pair
        if number < 0:
            raise UserError(f"{self}: empty, with no sentence pair.")

    def _pairs(self) -> Iterator[Pair]:
        if len(self.paths) == 2:
            return paired_lines(self.paths[0], self.paths[1], self.encoding)
        if self._is_xml:
            return self._from_units(self._open().records(warn=self._warn))
        return self._from_columns()

    @property
    def _is_xml(self) -> bool:
        return self._open().format is XML

    def _open(self) -> File:
        return open_file(self.paths[0], self.encoding, (*TABLES, XML))

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.warning(message)

    def _from_units(self, units: Iterator[Record]) -> Iterator[Pair]:
        seen, whole, partial = set[str](), 0, 0
        for unit in units:
            seen.update(unit.fields)
            if all(pair := pair_in(unit, self.languages)):
                whole += 1
                yield pair
            else:
                partial += 1
        both = " and ".join(self.languages)
        if not whole:
            raise UserError(
                f"{self} has no unit with both {both}. Its languages are "
                f"{excerpt(', '.join(sorted(seen))) or 'none'}; see --src_lang and --tgt_lang."
            )
        if partial:
            self._warn(f"Units of {self} left out, as they lack one of {both}: {partial:,}.")

    def _from_columns(self) -> Iterator[Pair]:
        table, source, target, width = self._layout()
        # With no header to count by, a comma in a text shows only in rows of unequal length.
        even = width and table.separator not in ("\t", None)
        for row in table.rows(range(width) if even else [source, target], width=width):
            if row.cells:
                yield table.text(row, source, _CURE), table.text(row, target, _CURE)

    def _layout(self) -> _Layout:
        flags, names = self.flags, LanguageNames(self.languages)
        usual = [self.languages, tuple(map(english_name, self.languages)), *ROLES[:4]]
        table = Table(
            self._open(),
            flags,
            warn=self._warn,
            known=[*itertools.chain(*usual), *flags.texts],
            is_name=names.is_name,
            is_header=names.mentioned,
            named=not all(map(is_position, flags.texts)),
        )
        table.doubt_first_row()
        if flags.texts:
            return self._asked_layout(table)
        if not table.header:
            return _Layout(table, 0, 1, self._unnamed_width(table))
        for pair in usual:
            if len(found := table.find_all([x for x in pair if not is_position(x)])) == 2:
                return _Layout(table, found[0], found[1])
        if columns := names.columns(table.header):
            return _Layout(table, *columns)
        raise UserError(
            f"{self} has the columns {', '.join(table.header)}, which do not say where "
            f"{' and '.join(self.languages)} are. Name them with --text_columns SOURCE,TARGET, or "
            "check --src_lang and --tgt_lang. If that line is a pair, give --header no."
        )

    def _unnamed_width(self, table: Table) -> int:
        """Of a table whose first two columns are the pair."""
        width = max(2, statistics.median_low(table.widths))
        if width > 2 and table.holds_ids(0, at_least=1):
            raise UserError(
                f"The first column of {self} holds numbers or ids. Name the source and the "
                "target by their positions, as in --text_columns 1,2."
            )
        return width

    def _asked_layout(self, table: Table) -> _Layout:
        columns = [table.require(name, "--text_columns") for name in self.flags.texts]
        if len(columns) != 2 or columns[0] == columns[1]:
            raise UserError("--text_columns needs two columns: the source, then the target.")
        notes = not table.header and table.separator == "\t"  # Only some rows may have one.
        return _Layout(table, columns[0], columns[1], max(table.widths) if notes else 0)


class Corpora:
    """Several texts of the same languages, read as one."""

    def __init__(self, texts: list[ParallelText]) -> None:
        self._texts, self.languages = texts, texts[0].languages
        self.digest = digest([text.digest for text in texts])

    def __str__(self) -> str:
        return ", ".join(map(str, self._texts))

    def __iter__(self) -> Iterator[Pair]:
        return itertools.chain(*self._texts)


def paired_lines(source_file: Path | None, target_file: Path, encoding: str) -> Iterator[Pair]:
    counts, extra_text = [0, 0], False
    sources, targets = (read_lines(path, encoding) for path in (source_file, target_file))
    for source, target in itertools.zip_longest(sources, targets):
        counts[0] += source is not None
        counts[1] += target is not None
        if source is not None and target is not None:
            yield source, target
        elif (source or target or "").strip():
            extra_text = True
    if extra_text:
        raise UserError(
            f"{input_name(source_file)} has {counts[0]} lines and {target_file} has {counts[1]}. "
            "Each line of one must translate the same line of the other."
        )
