"""Cells from lines of text: which character separates them, and what quotes mean."""

import csv
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence, Set

from gluon_mp.base.errors import UserError
from gluon_mp.data.flags import TableFlags
from gluon_mp.data.formats import CSV, TSV, File, Format
from gluon_mp.data.headers import HEADER_WITHIN
from gluon_mp.data.sample import Row, column_name
from gluon_mp.data.streaming import until
from gluon_mp.data.text import MAX_CHARACTERS, STANDARD_STREAM, ending, look_ahead

_SEPARATORS = "\t,;|"
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')
_QUOTED_CELL = re.compile(rf"(?<![^\t\n]){_QUOTED.pattern}(?![^\t\r\n])")
_UNQUOTED_BY_R = re.compile(r"([+-]?\d+(\.\d+)?([eE][+-]?\d+)?|NA|TRUE|FALSE)?")
_DECIMAL_COMMA = re.compile(r'[;|\t]"?[+-]?[\d.]+,\d|^[+-]?\d+,\d+[;|\t]')
_STATED = re.compile(r'"?sep=(.)"?\s*$', re.IGNORECASE)  # Excel's way to name the separator.
_HEAD = 200  # Lines.


class Separated:
    def __init__(self, file: File, flags: TableFlags, names: Set[str] | None, live: bool) -> None:
        """`names` are given if the file may be plain lines. They mark a header, and so a table.

        A `live` file is judged by its first line, and by the one after a header.
        """
        self._name, self._ending, self._lines = file.name, ending(file.path), file.lines()
        self._head = until(self._lines, lambda x: x.strip() and not _STATED.match(x), _HEAD)
        if not live:
            self._head += look_ahead(self._lines, _HEAD - len(self._head), len)
        self._named = names is None or any(_has_name(x, names) for x in self._head[:HEADER_WITHIN])
        if live and self._named and flags.header != "no":
            self._head += until(self._lines, str.strip, _HEAD)
        self.is_plain = self._ending == ".txt" or file.path == STANDARD_STREAM and not self._named
        self._quotes, given = flags.quotes, flags.separator_character
        first = self._head[0].rstrip("\r\n") if self._head else ""
        self._start = 1
        csv.field_size_limit(MAX_CHARACTERS)
        if stated := _STATED.match(first):
            given, self._start = given or stated[1], 2
            del self._head[0]
        self.separator = given or self._find_separator(file)
        self._given = given is not None

    def __iter__(self) -> Iterator[Row]:
        lines: Iterator[str] = itertools.chain(self._head, self._lines)
        if self._quotes is None and self.separator == "\t" and self._ending != ".csv":
            if _quotes_every_text(self._head):
                return self._quoted_rows(lines)
            if _quotes_every_text(list(map(_from_backslashes, self._head))):
                return self._quoted_rows(map(_from_backslashes, lines))
            return self._tabbed_rows(lines)
        if self._quotes == "no":
            return (Row(at, self._split(line)) for at, line in enumerate(lines, self._start))
        return self._quoted_rows(lines)

    def cuts_prose(self) -> bool:
        """Whether most rows are split both as prose has the mark, before a space, and without."""
        if self._given or self.separator == "\t":
            return False
        mark, lines = re.escape(self.separator), self._outside_quotes()
        both = [x for x in lines if re.search(rf"{mark} ", x) and re.search(rf"{mark}\S", x)]
        return len(both) > len(lines) / 2

    def _outside_quotes(self) -> list[str]:
        return [x for x in re.split("[\r\n]", _QUOTED.sub("x", "".join(self._head))) if x.strip()]

    def _find_separator(self, file: File) -> str:
        """The one that gives most rows the same number of cells, and that prose does not use."""
        usual = "," if file.format is CSV else "\t"
        if _is_spaced(self._head):
            return " "
        if usual == "\t" and (self.is_plain or any("\t" in line for line in self._head)):
            return usual
        lines = self._outside_quotes() or [""]

        def in_prose(mark: str) -> float:
            """The share of lines in which it stands only before spaces, or inside a number."""
            tight = [line for line in lines if re.search(rf"{re.escape(mark)}(?! )", line)]
            decimal = mark == "," and sum(bool(_DECIMAL_COMMA.search(line)) for line in tight)
            return 1 - (len(tight) - decimal) / len(lines)

        even = {mark: _evenness(self._head, mark) for mark in _SEPARATORS}
        fit = {mark: share - in_prose(mark) / 2 for mark, share in even.items() if share > 0.6}
        if "\t" in fit and even["\t"] == max(even.values()):
            return "\t"
        best = [mark for mark in fit if fit[mark] == max(fit.values())]
        if not best:
            return usual
        if not self._named and (file.format is not CSV or in_prose(best[0]) > 0.9):
            raise UserError(
                f"{self._name} may be a table, or have one text on each line. Say which, with "
                f"--separator '{best[0]}' or --separator tab."
            )
        if len(best) > 1:
            raise UserError(
                f"{self._name} can be split at {best[0]!r} or at {best[1]!r}. Say which, as in "
                f"--separator '{best[0]}'."
            )
        return best[0]

    def _quoted_rows(self, lines: Iterable[str]) -> Iterator[Row]:
        reader = csv.reader(lines, delimiter=self.separator, strict=True, skipinitialspace=True)
        number = self._start
        try:
            for cells in reader:
                yield Row(number, cells)
                number = reader.line_num + self._start
        except csv.Error as error:
            raise UserError(
                f"{self._name}, line {number}: {error}. A field that starts with a quote ends with "
                "one, and quotes inside it are doubled. If they are plain text, give --quotes no."
            ) from error

    def _split(self, line: str) -> list[str]:
        cells = line.rstrip("\r\n").split(self.separator)
        return list(map(_unescaped, cells)) if '""' in line else cells

    def _tabbed_rows(self, lines: Iterator[str]) -> Iterator[Row]:
        """GLUE's quotes are text, and those of pandas and Excel hold line breaks and tabs.

        So quotes join cells only where that gives a row as wide as the last, and plain text
        does not. One column fits both ways: there they are text if the file has a bare one.
        """
        counts = Counter(line.count("\t") + 1 for line in self._head if "\t" in line)
        width = counts.most_common(1)[0][0] if counts else 1
        bare = self.is_plain or '"' in _QUOTED_CELL.sub("", _whole_cells(self._head))
        number, ahead = self._start, deque[str]()
        while line := ahead.popleft() if ahead else next(lines, ""):
            cells, span = self._split(line), [line]
            if '"' in line and not (bare and width == 1):
                span = _through_closing_quote(line, ahead, lines)
                joined = _as_quoted("".join(span))
                plain_fits = all(x.count("\t") + 1 == width for x in span if x.strip())
                if len(joined) == width == 1 < len(span) and plain_fits:
                    raise UserError(
                        f"{self._name}, line {number}: the quotes may make {len(span)} lines one "
                        "row, or be plain text. Say which, with --quotes yes or --quotes no."
                    )
                if len(joined) == width and not plain_fits:
                    cells = joined
                else:
                    ahead.extendleft(reversed(span[1:]))
                    span = [line]
            yield Row(number, ["" if cell == '""' else cell for cell in cells])
            number += len(span)
            if len(cells) > 1:
                width = len(cells)


def table_format(lines: Sequence[str], names: Set[str]) -> Format | None:
    """Of a file whose ending says little, if two `names` in a header show it to be a table."""
    for line in lines[:HEADER_WITHIN]:
        if len(_names_in(line, names)) > 1:
            return TSV if "\t" in line else CSV
    return None


def _names_in(line: str, names: Set[str]) -> set[str]:
    return {name for name in map(column_name, re.split(f"[{_SEPARATORS}]", line)) if name in names}


def _has_name(line: str, names: Set[str]) -> bool:
    """As a header has, and not as `nice review, thanks` or `review, please` has."""
    found = _names_in(line, names)
    return len(found) > 1 or bool(found) and not re.search(f"(^|[{_SEPARATORS}]) ", line)


def _evenness(head: list[str], separator: str) -> float:
    try:
        widths = [len(cells) for cells in csv.reader(head, delimiter=separator) if any(cells)]
    except csv.Error:  # The reader will name the line.
        return 0
    width, rows = Counter(widths or [0]).most_common(1)[0]
    return rows / len(widths) if width > 1 else 0


def _whole_cells(head: list[str]) -> str:
    """The text of the first lines, without a quoted cell that goes on past them."""
    quotes = itertools.accumulate(line.count('"') for line in head)
    closed = [at for at, count in enumerate(quotes, 1) if count % 2 == 0]
    return "".join(head[: closed[-1]] if closed and len(head) == _HEAD else head)


def _quotes_every_text(head: list[str]) -> bool:
    """As R and some databases write a TSV."""
    others, quoted = _QUOTED_CELL.subn("", _whole_cells(head))
    cells = re.split("[\t\r\n]", others)
    return len(head) > 1 and quoted > 1 and all(map(_UNQUOTED_BY_R.fullmatch, cells))


def _is_spaced(head: list[str]) -> bool:
    """R's default: quoted texts, with a space between them."""
    return any('" "' in line for line in head[:1]) and _quotes_every_text(
        [re.sub(r'(?<=["\d]) (?=["\d+-])', "\t", line) for line in head]
    )


def _from_backslashes(line: str) -> str:
    """R's way to put a quote inside quotes."""
    return line.replace('\\"', '""')


def _through_closing_quote(line: str, ahead: deque[str], lines: Iterator[str]) -> list[str]:
    span, quotes, size = [line], line.count('"'), 0
    while quotes % 2 and size < MAX_CHARACTERS:
        if not (line := ahead.popleft() if ahead else next(lines, "")):
            break
        span.append(line)
        quotes, size = quotes + line.count('"'), size + len(line)
    return span


def _as_quoted(text: str) -> list[str]:
    """The cells of one row as a CSV writer leaves it, and none if it is not one."""
    outside = _QUOTED_CELL.sub("", text).rstrip("\r\n")
    if len(text) > MAX_CHARACTERS or re.search('["\r\n]', outside):
        return []
    return next(csv.reader([text], delimiter="\t"))


def _unescaped(cell: str) -> str:
    """Excel and pandas wrap a cell that holds a quote, and double that quote. Prose does not."""
    inner = cell[1:-1]
    return inner.replace('""', '"') if '"' in inner and _QUOTED.fullmatch(cell) else cell
