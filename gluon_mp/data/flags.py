"""The flags that settle how a table is read, and what is written for it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from gluon_mp.base.errors import UserError
from gluon_mp.config.schema import Free

OutputFormat = Literal["tsv", "csv", "jsonl"]


def listed(names: str | None) -> tuple[str, ...]:
    return tuple(map(str.strip, names.split(","))) if names else ()


@dataclass(frozen=True)
class CellFlags:
    header: Free[Literal["yes", "no"] | None] = None
    """Whether the tables have one. Needed only where that is ambiguous."""
    separator: Free[str | None] = None
    """One character, or tab. Needed only where that is ambiguous."""
    quotes: Free[Literal["yes", "no"] | None] = None
    """Whether quotes can hold separators and line breaks. Needed only where that is ambiguous."""

    @property
    def separator_character(self) -> str | None:
        mark = "\t" if self.separator in ("tab", r"\t") else self.separator
        if mark is not None and (len(mark) != 1 or mark in '"\r\n'):
            raise UserError(f"--separator {mark} must be one character, such as ';', or tab.")
        return mark


@dataclass(frozen=True)
class TableFlags(CellFlags):
    """How to read your tables."""

    text_columns: Free[str | None] = None
    """One column, or a pair as A,B: names, or positions from 0. Default: found from the header."""

    @property
    def texts(self) -> tuple[str, ...]:
        return listed(self.text_columns)


@dataclass(frozen=True)
class OutputFlags:
    output_format: OutputFormat | None = None
    """Default: as the output's name ends, or else TSV, CoNLL or SQuAD's JSON, by the model."""


@dataclass(frozen=True)
class KeepFlags(OutputFlags):
    keep_columns: str | None = None
    """Columns of the input to copy after the predictions, as A,B: names, or positions from 0."""

    @property
    def kept(self) -> tuple[str, ...]:
        return listed(self.keep_columns)


def with_kept(header: Sequence[str], kept: Iterable[str]) -> list[str]:
    """
    >>> with_kept(["label"], ["id", "label"])
    ['label', 'id', 'input_label']
    """
    names = list(header)
    for name in kept:
        while name in names:
            name = f"input_{name}"
        names.append(name)
    return names
