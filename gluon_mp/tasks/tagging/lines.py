"""What a line is, in a file whose ending does not say: a word, a sentence or a table's row."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from gluon_mp.base.errors import UserError
from gluon_mp.data.flags import CellFlags
from gluon_mp.data.formats import CONLL, CSV, TEXT, TSV, File, Format
from gluon_mp.data.sample import column_name
from gluon_mp.data.separated import table_format
from gluon_mp.data.streaming import until
from gluon_mp.data.text import look_ahead
from gluon_mp.tasks.tagging.conll import DOCUMENT_MARK, is_comment
from gluon_mp.tasks.tagging.entities import is_entity_tag
from gluon_mp.tasks.tagging.sentences import (
    COLUMN_NAMES,
    TAG_NAMES,
    Choice,
    has_name,
    split_at_spaces,
)

_SAMPLE = 2000  # Lines.
_BESIDE = ("id", "spans", "entities")  # Names that show a header, beside one of COLUMN_NAMES.


def first_lines(
    lines: Iterator[str], live: bool, are_words: bool, known_tags: Collection[str]
) -> list[str]:
    """Of a `live` pipe, one sentence: a line of several words, or lines up to a blank one."""
    if not live:
        return look_ahead(lines, _SAMPLE, len)

    def is_word(line: str) -> bool:
        cells = line.split()
        if are_words or "\t" in line or line.startswith(("# ", DOCUMENT_MARK)) or len(cells) < 2:
            return bool(cells)
        return _is_tag(cells[-1], known_tags) or has_name(cells[-1:], TAG_NAMES)

    first = until(lines, lambda x: x.strip() and not x.startswith(DOCUMENT_MARK), _SAMPLE)
    if first and is_word(first[-1]):
        first += until(lines, str.strip, _SAMPLE)  # One word alone may be a sentence.
    if first and is_word(first[-1]):
        first += until(lines, lambda line: not is_word(line), _SAMPLE)
    return first


def format_of_lines(
    file: File,
    sample: list[str],
    flags: CellFlags,
    asked: Choice,
    keep: Sequence[str],
    tagged: bool,
    known_tags: Collection[str],
) -> Format:
    """CONLL, TEXT, or that of a table. Between tabs, single words are CoNLL under any header."""
    lines = [line.strip() for line in sample if line.strip() and not is_comment(line)]
    names = {column_name(name) for name in (*COLUMN_NAMES, *_BESIDE, *asked[:2], *keep) if name}
    found = table_format(lines, names) or (TSV if flags.header else None)
    has_spaces = any(
        x.count(" ") > 1 or "\t[" in x for x in lines[1:12] if "\t" in x and x[0] != "#"
    )
    are_words = file.format is CONLL or tagged and _has_breaks(sample)
    if found is CSV or found and has_spaces and file.format is not CONLL:
        return found
    if flags.separator or flags.quotes or flags.header and not are_words:
        return TSV
    if tagged or found or asked.word or file.format is CONLL:
        return CONLL
    return _words_or_sentences(file.name, lines, sample, known_tags)


def _words_or_sentences(
    name: str, lines: list[str], sample: list[str], known_tags: Collection[str]
) -> Format:
    rows = [line.split() for line in lines]
    widths, has_breaks = set(map(len, rows)), _has_breaks(sample)

    def most(found: Iterable[bool]) -> bool:
        return 2 * sum(found) > len(lines)

    def ambiguous(cause: str) -> UserError:
        return UserError(
            f"{name} {cause}. Give --input_format conll if a line is a word, or --input_format "
            "text if it is a sentence. For a column of texts, give --word_column."
        )

    if any(line.startswith(DOCUMENT_MARK) for line in lines):
        return CONLL
    if most(len(row) > 1 and _is_tag(row[-1], known_tags) for row in rows):
        return CONLL
    if most("\t" in line for line in lines):
        if most(len(row) > 2 * line.count("\t") + 1 for row, line in zip(rows, lines)):
            raise ambiguous("has tabs, as columns do, and spaces, as sentences do")
        return CONLL
    if widths == {1} and len(rows) > 1 and not most(len(split_at_spaces(x)) > 3 for x in lines):
        if not has_breaks and sample[-1].strip():
            raise ambiguous("has one word on each line, and no blank line")
        return CONLL
    if len(widths) == 1 and widths != {1} and has_breaks and len(rows) > 5:
        raise ambiguous(f"has blank lines, and {max(widths)} words on every other line")
    return TEXT


def _has_breaks(lines: list[str]) -> bool:
    return "" in "\n".join(map(str.strip, lines)).strip().split("\n")


def _is_tag(cell: str, known: Collection[str]) -> bool:
    """A full stop is a tag of some sets, and ends a sentence too."""
    return cell in known and cell[0].isalpha() or is_entity_tag(cell)
