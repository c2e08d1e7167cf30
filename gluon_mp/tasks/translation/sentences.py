"""A line's sentences, which a model of single sentences must get one at a time."""

import re

import babel.core
import sentencex

from gluon_mp.tasks.translation.spans import SPAN
from gluon_mp.tasks.translation.vocabulary import split_tag

_UNSPACED_END = re.compile("[。！？｡][”’」』）]*$")
SPACED_END = re.compile(r"\s\.\s*$")
# The library knows German ordinals only before some words.
_ORDINAL = re.compile(r"(?i)\b(?:am|im|vom|zum|zur|de[mnrs]|die|das) \d{1,3}\. $")


def split(line: str, language: str) -> list[str]:
    """At least one. Each begins with the line's >>tag<<, if it has one."""
    tag, text = split_tag(line)
    # No sentence ends inside a span.
    plain = SPAN.sub(lambda span: re.sub(r"[^<>/]|(?<!<)/", "X", span[0]), text)
    code = re.split("[-_]", language.lower())[0]
    code = babel.core.get_global("language_aliases").get(code, code)  # deu is de.
    sentences, start = [], 0
    for boundary in sentencex.get_sentence_boundaries(code, plain)[1:]:
        end = boundary["start_index"]
        ending = text[max(0, end - 12) : end]
        # In tokenised text, a stop on its own may be an abbreviation's.
        is_apart = ending[-1].isspace() and not SPACED_END.search(ending)
        is_apart &= not (code == "de" and _ORDINAL.search(ending))
        # The number of an item in a list is no sentence.
        if (is_apart or _UNSPACED_END.search(ending)) and any(map(str.isalpha, text[start:end])):
            sentences.append(text[start:end])
            start = end
    if sentences and not any(map(str.isalpha, text[start:])):
        start -= len(sentences.pop())
    if not sentences:
        return [line]
    return [f"{tag} {each.strip()}".lstrip() for each in (*sentences, text[start:])]


def join(first: str, second: str) -> str:
    apart = first and second and not _UNSPACED_END.search(first[-4:])
    return f"{first} {second}" if apart else first + second
