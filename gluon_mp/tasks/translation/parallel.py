"""Sentence pairs from two files, or from two columns of one."""

import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.data.cache import digest
from gluon_mp.data.tables import HEADER_WITHIN, Row, column_name, read_rows
from gluon_mp.data.text import file_digest, read_lines

Pair = tuple[str, str]
_HELD_OUT = 1000
_ID = re.compile(r"\S*\d")
_HEADERS = [("source", "target"), ("src", "tgt"), ("src", "trg"), ("input", "output")]
_LANGUAGES = {
    "ar": "arabic", "cs": "czech", "de": "german", "en": "english", "es": "spanish",
    "fr": "french", "hi": "hindi", "it": "italian", "ja": "japanese", "ko": "korean",
    "nl": "dutch", "pt": "portuguese", "ru": "russian", "vi": "vietnamese", "zh": "chinese",
}  # fmt: skip


@dataclass(frozen=True)
class ParallelText:
    paths: tuple[Path, ...]
    languages: tuple[str, str]
    encoding: str = "utf-8"
    without: frozenset[int] = frozenset()  # Numbers of pairs.

    @classmethod
    def find(cls, name: Path, languages: tuple[str, str], encoding: str) -> "ParallelText":
        """`name` is a prefix, or else one file."""
        sides = [[Path(f"{name}.{language}{end}") for end in ("", ".gz")] for language in languages]
        found = [next((path for path in side if path.is_file()), None) for side in sides]
        if found[0] and found[1]:
            return cls((found[0], found[1]), languages, encoding)
        if name.is_file():
            return cls((name,), languages, encoding)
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
        return digest([file_digest(*self.paths), columns, self.encoding, sorted(self.without)])

    def __str__(self) -> str:
        return " and ".join(map(str, self.paths))

    def __iter__(self) -> Iterator[Pair]:
        """Stripped pairs. One side may be blank; a pair of two blanks is no pair."""
        pairs = self._from_columns() if len(self.paths) == 1 else self._from_files()
        stripped = ((source.strip(), target.strip()) for source, target in pairs)
        number = -1
        for number, pair in enumerate(filter(any, stripped)):
            if number not in self.without:
                yield pair
        if number < 0:
            raise UserError(f"{self}: empty, with no sentence pair.")

    def hold_out(self, seed: int) -> tuple["ParallelText", list[Pair]]:
        """The text without a random twentieth, up to 1,000 pairs, and those pairs."""
        count = sum(1 for _ in self)
        size = max(1, min(_HELD_OUT, count // 20))
        chosen = frozenset(np.random.default_rng(seed).choice(count, size, replace=False).tolist())
        held = [pair for number, pair in enumerate(self) if number in chosen]
        return replace(self, without=chosen), held

    def _from_files(self) -> Iterator[Pair]:
        counts, extra_text = [0, 0], False
        sources, targets = (read_lines(path, self.encoding) for path in self.paths)
        for source, target in itertools.zip_longest(sources, targets):
            counts[0] += source is not None
            counts[1] += target is not None
            if source is not None and target is not None:
                yield source, target
            elif (source or target or "").strip():
                extra_text = True
        if extra_text:
            raise UserError(
                f"{self.paths[0]} has {counts[0]} lines and {self.paths[1]} has {counts[1]}. "
                "Each line of one must translate the same line of the other."
            )

    def _from_columns(self) -> Iterator[Pair]:
        path = self.paths[0]
        rows = read_rows(path, self.encoding)
        head = list(itertools.islice(rows, HEADER_WITHIN))
        start, (source, target), width = self._layout(head)
        for line, cells in itertools.chain(head[start:], rows):
            if len(cells) <= max(source, target) or any(map(str.strip, cells[width:])):
                raise UserError(
                    f"{path}, line {line} has {len(cells)} columns, not {max(width, 2)}. A pair is "
                    "a source and a target, with a tab between them. For two files, give their "
                    "prefix. A title needs a header under it, such as source and target."
                )
            yield cells[source], cells[target]

    def _layout(self, head: list[Row]) -> tuple[int, tuple[int, int], int]:
        """The first row of data, the columns of source and target, and the number of columns."""
        spelt = tuple(_LANGUAGES.get(language, language) for language in self.languages)
        for index, row in enumerate(head):
            names = [column_name(cell) for cell in row.cells]
            for wanted in (self.languages, spelt, *_HEADERS):
                source, target = map(column_name, wanted)
                if source in names and target in names:
                    return index + 1, (names.index(source), names.index(target)), len(names)
        names = [column_name(cell) for cell in head[0].cells]
        languages = {*_LANGUAGES, *_LANGUAGES.values()}
        one_of_ours = {*self.languages, *spelt}.intersection(names)
        if head[0].line == 0 or one_of_ours or len(languages.intersection(names)) > 1:
            raise UserError(
                f"{self} has the columns {', '.join(head[0].cells)}. Name two of them with "
                "--src_lang and --tgt_lang, or put a header of source and target above them."
            )
        if len(names) > 2 and all(_ID.fullmatch(row.cells[0].strip()) for row in head[1:] or head):
            raise UserError(
                f"The first column of {self} holds numbers. Add a header that names two columns "
                "source and target."
            )
        return 0, (0, 1), len(names)
