"""A table's first rows under its header, by which its columns are found and judged."""

import itertools
import re
import statistics
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gluon_mp.base.errors import UserError
from gluon_mp.data.text import excerpt

_ID_NAMES = r"(.* )?(id|idx|index|uid|guid|uuid)|unnamed 0|rownames|index level 0"


class Row(NamedTuple):
    line: int
    cells: list[str]

    def characters(self) -> int:
        return sum(map(len, self.cells))

    def filled(self) -> int:
        """The number of cells that are not blank."""
        return sum(map(bool, map(str.strip, self.cells)))

    def used_width(self) -> int:
        """Without the empty columns that spreadsheets leave at the end."""
        width = len(self.cells)
        while width and not self.cells[width - 1].strip():
            width -= 1
        return width


@dataclass
class Sample:
    name: str  # The file's.
    header: list[str]
    sample: list[Row]

    def __post_init__(self) -> None:
        self.widths = list(map(Row.used_width, self.sample))
        self.width = len(self.header) or statistics.median_high(self.widths or [0])
        self._positions = defaultdict[str, list[int]](list)
        for at, name in enumerate(self.header):
            self._positions[column_name(name)].append(at)

    @property
    def named_width(self) -> int:
        """Up to the last column with a name. `Unnamed: 3` is what pandas makes of none."""
        names = [re.sub(r"^Unnamed: \d+$", "", name) for name in self.header]
        return Row(0, names).used_width() or self.width

    @property
    def columns_listed(self) -> str:
        if self.header:
            return f"It has {excerpt(', '.join(filter(None, self.header)), 600)}"
        return f"It has {self.width}, and no header"

    def name_of(self, position: int) -> str:
        """By which `find` gives it back."""
        name = self.header[position] if position < len(self.header) else ""
        return name if self._named(name) == [position] else str(position)

    def find(self, name: str) -> int | None:
        """The position of a column, from its name or from a position as text."""
        found = self._named(name)
        if len(found) > 1:
            raise UserError(f"{self.name} has two columns {name}. Give its position, from 0.")
        if found:
            return found[0]
        widest = len(self.header) or max(self.widths)
        return int(name) if is_position(name) and int(name) < widest else None

    def find_all(self, names: Sequence[str]) -> list[int]:
        """Of those names that it has."""
        return [at for at in map(self.find, names) if at is not None]

    def require(self, name: str, flag: str) -> int:
        if (position := self.find(name)) is None:
            raise UserError(f"{self.name} has no column {name}. {self.columns_listed}; see {flag}.")
        return position

    def choice(self, role: str, positions: Sequence[int], flag: str) -> UserError:
        names = " or ".join(map(self.name_of, positions))
        return UserError(f"{self.name} may have its {role} in column {names}. Choose with {flag}.")

    def column(self, position: int) -> list[str]:
        return column(self.sample, position)

    def mean_words(self, position: int) -> float:
        return statistics.fmean(len(cell.split()) for cell in self.column(position) or [""])

    def holds_lists(self, position: int) -> bool:
        cells = list(filter(None, self.column(position)))
        return bool(cells) and all(cell[0] + cell[-1] in ("[]", "{}") for cell in cells)

    def holds_ids(self, position: int, at_least: int = 3) -> bool:
        """Or nothing at all. Fewer than `at_least` cells prove nothing."""
        if self.header and is_id_name(self.header[position]):
            return True
        cells = self.column(position)
        if not self.header and len(cells) > at_least:
            cells = cells[1:]  # It may yet prove to be a header.
        return not any(cells) or len(cells) >= at_least and are_ids(cells)

    def data_columns(self, at_least: int = 3) -> list[int]:
        """Those that hold no ids."""
        return [at for at in range(self.named_width) if not self.holds_ids(at, at_least)]

    def _named(self, name: str) -> list[int]:
        """An inner key, such as that of translation.de, may go without its object's."""
        if not (wanted := column_name(name)):
            return []
        inner = (places for own, places in self._positions.items() if own.endswith(f".{wanted}"))
        return self._positions.get(wanted) or sorted(itertools.chain(*inner))


def is_position(name: str) -> bool:
    return bool(re.fullmatch("[0-9]{1,9}", name))


def column_name(cell: str) -> str:
    """What is left to compare once letter case and spacing are ignored."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", cell).casefold()).strip('"')


def words_of(name: str) -> list[str]:
    """
    >>> words_of("viText_2 (de-DE)")
    ['vi', 'text', '2', 'de', 'de']
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)", " ", name)
    return re.findall(r"[^\s_.:/()\[\]\"-]+", spaced.casefold())


def is_id_name(name: str) -> bool:
    return bool(re.fullmatch(_ID_NAMES, " ".join(words_of(name))))


def are_ids(cells: Sequence[str]) -> bool:
    """Row numbers, keys such as `s12`, or hashes. Decimals are scores."""
    if len(set(cells)) < len(cells):
        return False
    if all(re.fullmatch(r"[^\s.,]*\d", cell) for cell in cells):
        return True
    same_length = len(set(map(len, cells))) == 1
    hashed = same_length and all(re.fullmatch(r"[\w-]{5,}", cell, re.ASCII) for cell in cells)
    return hashed and any(map(str.isdigit, "".join(cells)))


def column(rows: Sequence[Row], position: int) -> list[str]:
    return [row.cells[position].strip() if position < len(row.cells) else "" for row in rows]
