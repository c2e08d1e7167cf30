"""Files with a word on each line and a blank line after each sentence: CoNLL and CoNLL-U."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from gluon_mp.base.errors import UserError
from gluon_mp.data.sample import Row, Sample, is_position
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.tagging.entities import OUTSIDE, is_prefixed, marks_entities
from gluon_mp.tasks.tagging.sentences import TAG_NAMES, WORD_NAMES, Choice, Sentence

DOCUMENT_MARK = "-DOCSTART-"
_CONLLU = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_NO_WORD = re.compile(r"\d+[-.]\d+")  # The id of CoNLL-U's ranges of words, and of empty nodes.
_ALL_QUOTED = re.compile(r'"[^\t]*"(\t"[^\t]*")*')
# These are comments even where they have as many fields as a word's line.
_COMMENT = re.compile(r"# ?[\w.:-]+( id)? =( |$)|# id \S|#(begin|end) document|# new(doc|par)\b")


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line))


class Columns:
    """How a file's lines divide, and which cells are the word and the tag, from its first lines."""

    def __init__(
        self, name: str, sample: list[str], asked: Choice, trained: Choice, tagged: bool
    ) -> None:
        """Unless `tagged`, only words are read."""
        self._name = name
        rows = self._typical_rows(sample)
        first = [cell.lower() for cell in rows[0]]
        named = set(first) & set(WORD_NAMES) and set(first) & set(TAG_NAMES)
        self._header = rows.pop(0) if named and len(rows) > 1 else None
        least_width = 3 if tagged and trained.width != 3 else 2  # Number, word and any tag.
        self._numbered = self.width >= least_width and _counts_words([row[0] for row in rows])
        self._conllu = self._numbered and self.width == len(_CONLLU)
        self._names = first if self._header else _CONLLU if self._conllu else []
        if sample and sample[0].startswith("# global.columns ="):  # CoNLL-U Plus.
            self._names, self._conllu = sample[0].lower().split()[3:], self._numbered
        header = self._names or [""] * self.width
        self._sample = Sample(name, header, [Row(0, row) for row in rows])

        # A file to predict may be the training file's layout without its tags.
        word = asked.word or self._if_here(trained.word, trained.width - self.width in (0, 1))
        tag = asked.tag or self._if_here(trained.tag, trained.width == self.width)
        self._word = self._find("word_column", word, WORD_NAMES, int(self._numbered))
        if word is None:
            self._doubt_words()
        self._tag = self._find_tag(tag) if tagged else None

    def describe(self) -> str:
        def column(at: int) -> str:
            return f"column {at}" + (f" ({self._names[at]})" if at < len(self._names) else "")

        tags = "no tags" if self._tag is None else f"tags in {column(self._tag)}"
        return f"{'CoNLL-U' if self._conllu else 'CoNLL'}, words in {column(self._word)}, {tags}"

    def sentences(self, lines: Iterable[str]) -> Iterator[Sentence]:
        rows: list[list[str]] = []
        start = 0
        for number, line in enumerate(lines, 1):
            cells = self._split(line)
            if not "".join(cells).strip() or _is_mark(line) or cells == self._header:
                yield from self._sentence(rows, start)
                rows = []
            elif self._is_word(line, cells, number, begins=not rows):
                if rows and self._conllu and cells[0] == "1":  # The blank line was lost.
                    yield from self._sentence(rows, start)
                    rows = []
                start = start if rows else number
                rows.append(cells)
        yield from self._sentence(rows, start)

    def _typical_rows(self, sample: list[str]) -> list[list[str]]:
        lines = [line for line in sample if line.strip() and not _is_mark(line)]
        lines = [line for line in lines if not line.startswith("# ")] or lines
        lines = [line for line in lines if not is_comment(line)] or [""]
        self._tabs = 2 * sum("\t" in line.strip() for line in lines) > len(lines)
        # A quote is a word, unless a spreadsheet has put every cell in quotes.
        self._quoted = self._tabs and all(map(_ALL_QUOTED.fullmatch, lines))
        rows = [row for row in map(self._split, lines) if any(row)] or [[""]]
        self.width = Counter(map(len, rows)).most_common(1)[0][0]
        return [row for row in rows if len(row) == self.width]

    def _split(self, line: str) -> list[str]:
        """Only tabs and plain spaces divide, since other spaces can be words, or parts of them."""
        line = line.rstrip(" \t")
        if self._quoted:
            return [cell[1:-1].replace('""', '"') for cell in line.split("\t")]
        if self._tabs:
            return [cell.strip(" ") or cell for cell in re.split("\t+", line)]
        cells = re.split("[ \t]+", line.lstrip(" \t"))
        # Chinese corpora tag every character, the space too.
        return [" ", *cells] if len(cells) == 1 and line.startswith("  ") else cells

    def _is_word(self, line: str, cells: list[str], number: int, begins: bool) -> bool:
        if self._numbered and (line.startswith("#") or _NO_WORD.fullmatch(cells[0])):
            return False
        fits = len(cells) == self.width
        if begins and (is_comment(line) or not fits and line.startswith("# ")):
            return False
        if not fits:
            between = "tabs" if self._tabs else "spaces"
            raise UserError(
                f"{self._name}, line {number} ({excerpt(line, 60)}) has {len(cells)} of the "
                f"columns between {between}, and other lines have {self.width}. Give each word a "
                "line with the same columns, and each sentence a blank line after it."
            )
        return True

    def _sentence(self, rows: list[list[str]], start: int) -> Iterator[Sentence]:
        if rows:
            tags = [] if self._tag is None else [row[self._tag].strip() for row in rows]
            yield Sentence([row[self._word] for row in rows], tags, start)

    def _if_here(self, column: str | None, is_alike: bool) -> str | None:
        """A name applies to any file that has it, and a position only to a file that is alike."""
        positions = map(str, range(-self.width, self.width)) if is_alike else ()
        return column if column and column.lower() in (*self._names, *positions) else None

    def _find(self, flag: str, asked: str | None, usual: tuple[str, ...], default: int) -> int:
        if asked is None:
            return next(iter(self._sample.find_all(usual)), default)
        if asked.startswith("-") and is_position(asked[1:]):
            asked = str(self.width - int(asked[1:]))
        return self._sample.require(asked, f"--{flag}")

    def _find_tag(self, asked: str | None) -> int | None:
        if self.width == 1 + self._numbered:
            return None
        at = self._find("tag_column", asked, TAG_NAMES, self.width - 1)
        if at == self._word:
            raise UserError(f"--word_column and --tag_column are both column {at} of {self._name}.")
        if asked is None and not self._conllu and set(self._sample.column(at)) != {OUTSIDE}:
            others = [n for n in range(self.width) if n != self._word]
            entities = [n for n in others if marks_entities(self._sample.column(n))]
            # CoNLL-2003 has chunks before its entities, and numbered files add notes after them.
            is_doubtful = self._numbered and not self._names and len(entities) > 1
            if entities and (at not in entities or is_doubtful):
                raise self._sample.choice("tags", sorted({at, *entities}), "--tag_column")
        return at

    def _doubt_words(self) -> None:
        words = self._sample.column(self._word)
        if self._sample.mean_words(self._word) > 3:
            raise UserError(
                f"{self._name} has whole texts in column {self._word}, and a tagger needs a word "
                "on each line. For a label per text, use finetune_bert. If they are words, give "
                f"--word_column {self._word}."
            )
        if self.width > 1 and len(words) > 3 and sum(map(str.isdigit, words)) > 0.9 * len(words):
            raise UserError(
                f"{self._name} has only numbers in column {self._word}, as ids would be. Name the "
                "words' column with --word_column, and put a blank line after each sentence."
            )
        prefixed = sum(word == OUTSIDE or len(word) > 1 and is_prefixed(word) for word in words)
        if self.width > 1 and not self._names and prefixed > 0.9 * len(words):
            raise UserError(
                f"{self._name} seems to have its tags in the first column. If so, give "
                f"--word_column {self.width - 1} --tag_column 0; if not, --word_column 0."
            )


def _is_mark(line: str) -> bool:
    return line.startswith(DOCUMENT_MARK)


def _counts_words(cells: list[str]) -> bool:
    """Whether a column numbers the words of each sentence."""
    numbers = [cell for cell in cells if not _NO_WORD.fullmatch(cell)]
    if not all(map(is_position, numbers)):
        return False
    counted = list(map(int, numbers))
    return all(now in (0, 1, before + 1) for before, now in zip([0, *counted], counted))
