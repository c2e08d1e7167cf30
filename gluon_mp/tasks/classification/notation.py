"""How people and their programs write a number, or several labels, in one cell."""

import re
from collections.abc import Collection, Sequence

from gluon_mp.data.records import Chosen, Json, written_list

JOINED_IDS = re.compile(r"\d+([\s,;|]+\d+)+")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
SPACES = r"\s+"
_MARKS = (r"#(?!#|$)", r"\s*\n\s*", SPACES)  # They join labels, or are in one: `FOOD#PRICE`.
_RARE_MARKS = (r"\s*/\s*", r"\s*\+(?!\+|$)\s*", r"\s*&\s*")  # They are mostly in one: `N/A`.


def number(cell: str) -> float:
    return float(cell.replace(",", "."))


def plain(label: str) -> str:
    """pandas writes 1 as 1.0 in a column that has had a gap, and NumPy as 1.0e+00."""
    if re.fullmatch(r"-?\d(\.\d+)?[eE]\+0\d", label):
        label = str(float(label))
    whole = re.fullmatch(r"\+?(-?\d+)(\.0+)?", label)
    return whole[1] if whole else label


def indicates(cell: str) -> bool | None:
    """Whether a row has the label of a column, or None for a cell that says neither."""
    mark = plain(cell).lower()
    if mark in ("1", "true", "yes", "x"):
        return True
    return False if mark in ("0", "false", "no", "") else None


def typed(cells: list[str]) -> list[str]:
    """A file that has lists for several labels does not join any in a string."""

    def exported(cell: str) -> str:
        items = written_list(f"[{cell}]") if cell.startswith('{"choices"') else None
        return items and Chosen.exported(items[0]) or cell

    cells = list(map(exported, cells))
    if not any(isinstance(x, Chosen) or isinstance(x, Json) and x.is_list for x in cells):
        return cells
    return [x if isinstance(x, Chosen) or as_list(x) is not None else Chosen([x]) for x in cells]


def is_plain(cell: str) -> bool:
    """Whether marks in it may join labels."""
    return not isinstance(cell, Chosen) and as_list(cell) is None


def as_list(cell: str) -> list[str] | None:
    """As JSON, Python or NumPy writes a list, or Python a tuple or a set."""
    if isinstance(cell, Chosen):
        return cell.labels if len(cell.labels) > 1 else None
    if cell[:1] + cell[-1:] != "[]" and not re.fullmatch(r"[({]'.*',?[)}]|\(\)", cell):
        return None
    if re.fullmatch(r"[\d.,\s]*", cell[1:-1]):
        return [plain(part.rstrip(".")) for part in re.findall(r"[\d.]+", cell)]
    if (items := written_list(cell)) is None:
        return None
    return [str(int(item) if isinstance(item, bool) else item).strip() for item in items]


def parts(cell: str) -> list[str]:
    found = cell.labels if isinstance(cell, Chosen) else as_list(cell)
    if found is None:
        found = re.split(r"[\s,;|]+" if JOINED_IDS.fullmatch(cell) else "[,;|]", cell)
    return list(filter(None, map(str.strip, found)))


def marks_size(rows: Sequence[list[str]]) -> int:
    """The length of lists that have a 0 or 1 for each label, as [0, 1, 1]. Ids do not repeat."""
    sizes = set(map(len, rows))
    only_marks = len(sizes) == 1 and {part for row in rows for part in row} <= {"0", "1"}
    return sizes.pop() if only_marks and any(row != sorted(set(row)) for row in rows) else 0


def labels_in(cells: Sequence[str]) -> set[str]:
    """All that a column of several labels per row names."""
    rows = list(map(parts, cells))
    if size := marks_size(rows):
        return set(map(str, range(size)))
    found = {part for row in rows for part in row}
    # Another mark joins labels only where nothing else does.
    if found <= set(filter(is_plain, cells)) and (mark := joining_mark(found)):
        return {label for part in found for label in re.split(mark, part) if label}
    return found


def joining_mark(labels: Collection[str]) -> str | None:
    """The pattern of one that cuts a label into others, or into another one's parts."""
    for mark in (*_RARE_MARKS, *_MARKS):
        split = (re.split(mark, label) for label in labels)
        joined = [own for own in split if len(own) > 1 and all(own)]
        enough = all if mark in _RARE_MARKS else any
        is_swapped = mark != SPACES and len(set(map(frozenset, joined))) < len(joined)
        if is_swapped or any(enough(part in labels for part in own) for own in joined):
            return mark
    return None


def several(cells: Sequence[str], classes: Collection[str]) -> list[list[str]]:
    """Each row's labels. Those that are not among `classes` are left for the caller to name."""
    rows, known = list(map(parts, cells)), set(classes)
    if marks_size(rows) == len(classes):
        return [[str(at) for at, mark in enumerate(row) if mark == "1"] for row in rows]

    def separate(part: str) -> list[str]:
        marks = () if part in known else (*_RARE_MARKS, *_MARKS)
        ways = (list(filter(None, re.split(mark, part))) for mark in marks)
        return next(filter(known.issuperset, ways), [part])

    def labels(cell: str, row: list[str]) -> list[str]:
        if cell in known:
            return [cell]
        return [label for part in row for label in separate(part)] if is_plain(cell) else row

    return list(map(labels, cells, rows))
