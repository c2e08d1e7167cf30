"""A row of any kind of table, and looking ahead in a stream of them."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from gluon_mp.data.text import MAX_CHARACTERS

T = TypeVar("T")
Warn = Callable[[str], None]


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


def look_ahead(items: Iterator[T], count: int, size: Callable[[T], int]) -> list[T]:
    """The next `count` items, or fewer if their characters would take much memory."""
    taken, total = [], 0
    for item in itertools.islice(items, count):
        taken.append(item)
        total += size(item)
        if total > MAX_CHARACTERS:
            break
    return taken
