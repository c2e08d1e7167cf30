"""A line's sentences, which a model of single sentences must get one at a time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import babel.core
import sentencex

from gluon_mp.tasks.translation.spans import SPAN
from gluon_mp.tasks.translation.vocabulary import TAG

_UNSPACED_END = re.compile("[。！？｡][”’」』）]*$")
_CUT = re.compile(r"(?<=\S)@@(?: |$)")  # As subword-nmt marks a word that goes on.
_SPACED_END = re.compile(r"\s\.\s*$")
# The library knows German ordinals only before some words.
_ORDINAL = re.compile(r"(?i)\b(?:am|im|vom|zum|zur|de[mnrs]|die|das) \d{1,3}\. $")
_COMMON = 0.2  # Of a corpus's lines.


@dataclass(frozen=True)
class TextForm:
    """What a model's training text was like."""

    sentences: bool = True  # Raw text, with a sentence on a line. So its input is split likewise.
    pieces: bool = False  # Its target words were cut with @@. So its output is joined.

    @classmethod
    def of(cls, pairs: Sequence[tuple[str, str]], language: str) -> "TextForm":
        def common(found: Sequence[object]) -> bool:
            return sum(map(bool, found)) >= _COMMON * len(pairs)

        sources = [source for source, _ in pairs]
        tokenised = common([_SPACED_END.search(line) or _CUT.search(line) for line in sources])
        long = common([split(line, language)[1:] for line in sources])
        cut = sum(bool(_CUT.search(target)) for _, target in pairs)
        return cls(not (tokenised or long), cut > len(pairs) / 100)

    def in_words(self, text: str) -> str:
        return _CUT.sub("", text) if self.pieces else text


def split(line: str, language: str) -> list[str]:
    """At least one. Each begins with the line's >>tag<<, if it has one."""
    tag = found[0] + " " if (found := TAG.match(line)) else ""
    text = line[len(tag.strip()) :]
    # No sentence ends inside a span.
    plain = SPAN.sub(lambda span: re.sub(r"[^<>/]|(?<!<)/", "X", span[0]), text)
    code = re.split("[-_]", language.lower())[0]
    code = babel.core.get_global("language_aliases").get(code, code)  # deu is de.
    sentences, start = [], 0
    for boundary in sentencex.get_sentence_boundaries(code, plain)[1:]:
        end = boundary["start_index"]
        ending = text[max(0, end - 12) : end]
        # In tokenised text, a stop on its own may be an abbreviation's.
        is_apart = ending[-1].isspace() and not _SPACED_END.search(ending)
        is_apart &= not (code == "de" and _ORDINAL.search(ending))
        # The number of an item in a list is no sentence.
        if (is_apart or _UNSPACED_END.search(ending)) and any(map(str.isalpha, text[start:end])):
            sentences.append(text[start:end])
            start = end
    if sentences and not any(map(str.isalpha, text[start:])):
        start -= len(sentences.pop())
    return [tag + each.strip() for each in (*sentences, text[start:])] if sentences else [line]


def join(first: str, second: str) -> str:
    apart = first and second and not _UNSPACED_END.search(first[-4:])
    return f"{first} {second}" if apart else first + second
