"""The cells of CoNLL's and CoNLL-U's lines, which are no table's: a quote is a word here."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from gluon_mp.base.errors import UserError
from gluon_mp.data.headers import find_header, is_number
from gluon_mp.data.sample import Row, Sample, column, column_name, is_position
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.tagging.entities import is_entity_tag
from gluon_mp.tasks.tagging.sentences import COLUMN_NAMES, has_name

DOCUMENT_MARK = "-DOCSTART-"
CONLLU = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_NO_WORD = re.compile(r"\d+[-.]\d+")  # The id of CoNLL-U's ranges of words, and of empty nodes.
_QUOTED = re.compile(r'"([^"]|"")*"')
_LABEL_STUDIO = " -X- _ "  # Between its word and its tag, which may have spaces.
# These are comments even where they have as many fields as a word's line.
_COMMENT = re.compile(r"# ?[\w.:-]+( id)? =( |$)|# id \S|#(begin|end) document|# new(doc|par)\b")


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line))


class Conll(Sample):
    """How a file's lines divide, from its first ones. Words' numbers need `least_width` columns."""

    def __init__(self, name: str, first: list[str], least_width: int, header: str | None) -> None:
        self.is_header_stated = bool(header)
        lines = [Row(at, [x]) for at, x in enumerate(first, 1) if x.strip() and not _is_mark(x)]
        lines = [line for line in lines if not line.cells[0].startswith("# ")] or lines
        lines = [line for line in lines if not is_comment(line.cells[0])] or [Row(0, [""])]
        texts = [line.cells[0] for line in lines]
        self._tabs = 2 * sum("\t" in text.strip() for text in texts) > len(texts)
        cells = [cell for text in texts for cell in text.rstrip().split("\t")] * self._tabs
        # A spreadsheet quotes every text, or those with a comma or a quote. It leaves none bare.
        self._all_quoted = self._tabs and all(map(_is_whole, cells))
        self._may_quote = self._tabs and all(_is_whole(cell) for cell in cells if '"' in cell)
        self.width = 0
        rows = [Row(line.line, self._split(text)) for line, text in zip(lines, texts)]
        rows = [row for row in rows if any(row.cells)] or [Row(0, [""])]
        self.width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
        self._header = _header_of([row for row in rows if len(row.cells) >= self.width], header)
        self.width = width = len(self._header.cells) or self.width
        rows = [Row(line.line, self._split(text)) for line, text in zip(lines, texts)]
        rows = [x for x in rows if len(x.cells) == width and x.line > self._header.line]
        numbers = [row.cells[0] for row in rows if not _NO_WORD.fullmatch(row.cells[0])]
        self.numbered = width >= least_width and counts_words(numbers)
        self.is_conllu = self.numbered and width == len(CONLLU)
        names = self._header.cells or CONLLU * self.is_conllu
        if first and first[0].startswith("# global.columns ="):  # CoNLL-U Plus.
            names, self.is_conllu = first[0].lower().split()[3:], self.numbered
        rows = [row for row in rows if not (self.numbered and _NO_WORD.fullmatch(row.cells[0]))]
        super().__init__(name, names, rows or [Row(0, [""] * width)])
        self.width = width

    def rows(self, lines: Iterable[str]) -> Iterator[Row]:
        """One for each word, and one with no cells where a sentence ends."""
        begins = True
        for number, line in enumerate(lines, 1):
            cells = self._split(line)
            is_blank = not "".join(cells).strip() or number < self._header.line
            if is_blank or _is_mark(line) or cells == self._header.cells:
                begins = True
                yield Row(number, [])
            elif self._is_word(line, cells, number, begins):
                if self.is_conllu and cells[0] == "1":  # The blank line may be lost.
                    yield Row(number, [])
                begins = False
                yield Row(number, cells)

    def _split(self, line: str) -> list[str]:
        """Only tabs and plain spaces divide, since other spaces can be words, or parts of them."""
        if self._tabs:
            cells = re.split("\t+", line.rstrip(" \t"))
            if len(cells) < self.width == line.count("\t") + 1 and len(cells) > 1:
                cells = line.split("\t")  # Some are empty.
            return [self._unquoted(cell.strip(" ") or cell) for cell in cells]
        if _LABEL_STUDIO in line:
            word, _, tag = line.rstrip().partition(_LABEL_STUDIO)
            return [word, *_LABEL_STUDIO.split(), tag]
        cells = re.split("[ \t]+", line.strip(" \t"))
        # Chinese corpora tag every character, the space too.
        return [" ", *cells] if len(cells) == 1 and line.startswith("  ") else cells

    def _unquoted(self, cell: str) -> str:
        is_quoted = self._may_quote and cell[:1] == '"' and _QUOTED.fullmatch(cell)
        if is_quoted and (self._all_quoted or re.search('[,;"]', cell[1:-1])):
            return cell[1:-1].replace('""', '"')
        return cell

    def _is_word(self, line: str, cells: list[str], number: int, begins: bool) -> bool:
        if self.numbered and (line.startswith("#") or _NO_WORD.fullmatch(cells[0])):
            return False
        fits = len(cells) == self.width
        if begins and (is_comment(line) or not fits and line.startswith("# ")):
            return False
        if not fits:
            between = "tabs" if self._tabs else "spaces"
            raise UserError(
                f"{self.name}, line {number} ({excerpt(line, 60)}) has {len(cells)} of the "
                f"columns between {between}, and other lines have {self.width}. Give each word a "
                "line with the same columns, and each sentence a blank line after it."
            )
        return True


def counts_words(cells: list[str]) -> bool:
    """Whether a column numbers the words of each sentence."""
    if not cells or not all(map(is_position, cells)):
        return False
    counted = list(map(int, cells))
    steps = list(zip([0, *counted], counted))
    repeats = sum(before == now for before, now in steps[1:])  # As sentences' numbers do.
    return all(now in (0, 1, before + 1) for before, now in steps) and 2 * repeats < len(cells) + 1


def _header_of(rows: list[Row], stated: str | None) -> Row:
    """As in any table, but `text` and `tag` are words too, so the rows' tags have a say."""
    rows = list(filter(Row.filled, rows))
    if stated == "no" or len(rows) < 2:
        return Row(0, [])
    at = find_header(rows, set(map(column_name, COLUMN_NAMES)), has_one=bool(stated))
    if at is None:
        return Row(0, [])
    others = {n: x for n, x in enumerate(rows[at].cells) if not has_name([x], COLUMN_NAMES)}
    is_sure = len(rows[at].cells) - len(others) > 1 or others and len(rows) > 20
    is_sure = is_sure and not any(x in column(rows[at + 1 :], n) for n, x in others.items())
    has_tags = any(is_entity_tag(cell) for row in rows[: at + 1] for cell in row.cells)
    return rows[at] if stated or is_sure and not has_tags else Row(0, [])


def _is_mark(line: str) -> bool:
    return line.startswith(DOCUMENT_MARK)


def _is_whole(cell: str) -> bool:
    return not cell or is_number(cell) or bool(_QUOTED.fullmatch(cell))
