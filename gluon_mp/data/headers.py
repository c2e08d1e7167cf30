"""Telling a header from a row."""

import re
from collections.abc import Callable, Collection, Sequence

from gluon_mp.data.sample import Row, are_ids, column, column_name, is_id_name, words_of

HEADER_WITHIN = 12  # Rows. Those above a header are its title.
NO_VALUE = ("na", "n/a", "nan", "none", "null")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_WORDS = (
    "id idx index uid row col column field var v unnamed text txt texts sentence sent segment "
    "string line phrase document doc title body description tweet post sms email headline query "
    "review message content comment feedback data label labels tag tags class category type topic "
    "sentiment score rating lang language source src target tgt trg input output original orig "
    "translation translated reference ref"
)
HEADER_WORDS = frozenset(_WORDS.split())


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def reads_as_name(cell: str) -> bool:
    """Such as `Sentence 1`, `col_a` or `airline_sentiment`, and not `a short sentence`."""
    words = words_of(cell)
    if "_" in cell and " " not in cell.strip():
        return not HEADER_WORDS.isdisjoint(words)
    rest = [word for word in words[1:] if not (word.isdigit() or len(word) == 1)]
    return bool(words) and HEADER_WORDS.issuperset([words[0], *rest])


def names_of(row: Row) -> list[str]:
    return list(filter(None, map(column_name, row.cells)))


def _first_full_row(rows: Sequence[Row]) -> int:
    """The one below a title, which has a single cell."""
    counts = list(map(Row.filled, rows[:HEADER_WITHIN]))
    return next(at for at, count in enumerate(counts) if count >= min(2, max(counts)))


def find_header(
    rows: Sequence[Row],
    known: Collection[str],
    is_name: Callable[[str], bool] = reads_as_name,
    *,
    has_one: bool = False,
    may_be_lines: bool = False,
) -> int | None:
    """Its index among filled rows: by names that are `known`, or else by how it stands out."""
    if (at := _named_header(rows, known)) is not None:
        return at
    at = _first_full_row(rows)
    if may_be_lines and not has_one:
        return None
    return at if has_one or _stands_out(rows[at], rows[at + 1 :], is_name) else None


def _named_header(rows: Sequence[Row], known: Collection[str]) -> int | None:
    def names(row: Row) -> set[str]:
        return set(names_of(row)).intersection(known)

    matches = [len(names(row)) for row in rows[:HEADER_WITHIN]]
    if max(matches) >= min(2, max(map(Row.filled, rows[:HEADER_WITHIN]))):
        return matches.index(max(matches))
    # One word is not enough if it comes again: a label or a text may be "review".
    at = _first_full_row(rows)
    word, others = names(rows[at]), (row for row in rows[at + 1 :] if row.cells != rows[at].cells)
    return at if word and not any(word & names(row) for row in others) else None


def _stands_out(first: Row, others: Sequence[Row], is_name: Callable[[str], bool]) -> bool:
    """Whether a row with no known name is a header all the same."""
    cells = {at: cell.strip() for at, cell in enumerate(first.cells) if cell.strip()}
    others = [row for row in others if row.cells != first.cells]
    if not others or any(cell in column(others, at) for at, cell in cells.items() if len(cell) > 1):
        return False
    if len(cells) > 1 and list(cells.values()) == list(map(str, range(len(cells)))):
        return True  # What pandas writes for columns with no names.
    if any(map(is_number, cells.values())):
        return False
    if len(cells) > 1 and any(_names_numbers(x, column(others, at)) for at, x in cells.items()):
        return True
    if any(len(cell.split()) > 4 or cell[-1] in ".!?" for cell in cells.values()):
        return False
    if len({cell.casefold() for cell in cells.values() if is_name(cell)}) >= min(2, len(cells)):
        return True
    ids = (is_id_name(cell) and are_ids(column(others, at)) for at, cell in cells.items())
    return len(cells) > 1 and any(ids)


def _names_numbers(cell: str, below: list[str]) -> bool:
    """Such as `Stars (1-5)`, and not a gap or a list of numbers."""
    is_name = any(map(str.isalpha, cell)) and cell.lower() not in NO_VALUE
    numbers = list(map(is_number, filter(None, below)))
    return is_name and 2 * len(numbers) > len(below) and all(numbers)


def is_words_above_sentences(rows: Sequence[Row]) -> bool:
    """Then `Links,Rechts` is a header, and `Hello,Hallo` a row."""

    def bare(row: Row) -> bool:
        return all(re.fullmatch(r"[\w-]{0,30}", cell.strip()) for cell in row.cells)

    return len(rows) > 1 and bare(rows[0]) and not any(map(bare, rows[1:]))
