"""The quote that keeps a spreadsheet from running a text as a formula."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence

from gluon_mp.data.headers import is_number
from gluon_mp.data.sample import Row

_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?\Z)\s*[=+\-@]")


def guarded(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(rows: Iterable[Row], sample: Sequence[Row]) -> Iterator[Row]:
    """A guarded file has no bare formula in its `sample`. And 'a quotation' keeps its quotes."""

    @functools.cache
    def is_guarded() -> bool:
        cells = (cell for row in sample for cell in row.cells)
        return not any(_FORMULA.match(cell) and not is_number(cell) for cell in cells)

    def bare(cell: str) -> str:
        has_guard = cell[:1] == "'" != cell[-1] and _FORMULA.match(cell, 1)
        return cell[1:] if has_guard and is_guarded() else cell

    for row in rows:
        yield (
            Row(row.line, list(map(bare, row.cells)))
            if "\t'" in "\t".join(["", *row.cells])
            else row
        )
