"""Which column of a table, or which text of a TMX or XLIFF unit, holds which language."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import babel
from babel.core import get_global

from gluon_mp.base.errors import UserError
from gluon_mp.data.headers import HEADER_WORDS, reads_as_name
from gluon_mp.data.records import Record
from gluon_mp.data.sample import words_of

ROLES = [
    ("source", "target"),
    ("src", "tgt"),
    ("src", "trg"),
    ("input", "output"),
    ("original", "translation"),
    ("original", "translated"),
]
_NAMED_IN = ("en", "de", "es", "fr")  # Besides the two languages themselves.
_MENTIONED_IN = (*_NAMED_IN, "it", "pt", "nl", "ru", "zh", "ja")
# As in de-CH or eng_Latn, whose second part is no language.
_REGION = re.compile(r"(?<![A-Za-z])([a-z]{2,3})[-_]([A-Z]{2}|[A-Z][a-z]{3})\b")
_ABOUT = {"id", "lang", "language"}  # As in source_lang, which holds no text.


class LanguageNames:
    """The codes and names by which headers call languages: `de-DE`, `text_deu`, `Deutsch`."""

    def __init__(self, languages: tuple[str, str]) -> None:
        self._codes = [_code(language) for language in languages]
        self._names: dict[str, str] = {}
        for locale in (*_NAMED_IN, *self._codes):
            self._names |= _names_in(locale)
        # Only ours have their three letters: those of all languages include "cat" and "run".
        aliases = get_global("language_aliases").items()
        self._names |= {alias: code for alias, code in aliases if code in self._codes}
        self._names |= {code: code for code in self._codes}

    def language_of(self, name: str) -> str | None:
        """The code of the one language that a column's name states."""
        if len(name) > 60 or name.strip().endswith((".", "!", "?")):
            return None
        if "(" in name and (outside := self.language_of(name.partition("(")[0])):
            return outside
        words = words_of(_REGION.sub(r"\1", name))
        rest = [word for word in words if word not in HEADER_WORDS and not word.isdigit()]
        if whole := self._names.get(" ".join(rest)):
            return whole
        found = {self._names.get(word) for word in rest}
        if " " not in name.strip():  # Other words, in a name and not in prose.
            found.discard(None)
        return found.pop() if len(found) == 1 else None

    def is_name(self, cell: str) -> bool:
        return reads_as_name(cell) or self.language_of(cell) is not None

    def columns(self, header: Sequence[str]) -> tuple[int, int] | None:
        """Of source and target, if the names leave no doubt."""
        languages = list(map(self.language_of, header))
        if found := self._by_language([{own} for own in languages]) or self.mentioned(header):
            return found
        if any(languages):
            return None
        words = [set(words_of(name)) for name in header]
        for roles in ROLES:
            by_role = [
                [at for at, own in enumerate(words) if role in own and not own & _ABOUT]
                for role in roles
            ]
            if pair := _one_each(by_role):
                return pair
        return None

    def mentioned(self, cells: Sequence[str]) -> tuple[int, int] | None:
        """As in `Deutscher Satz,Englischer Satz`. The sides of a real pair name one language."""
        names = {
            name: code
            for locale in (*_MENTIONED_IN, *self._codes)
            for name, code in _names_in(locale).items()
            if code in self._codes and (len(name) > 3 or not name.isascii())
        }
        short = [" ".join(words) if len(words) <= 4 else "" for words in map(words_of, cells)]
        return self._by_language(
            [{names[name] for name in names if name in cell} for cell in short]
        )

    def _by_language(self, codes: Sequence[Set[str | None]]) -> tuple[int, int] | None:
        """The one column of each language, given the languages that each column names."""
        found = [[at for at, own in enumerate(codes) if own == {code}] for code in self._codes]
        return _one_each(found)


def _one_each(found: list[list[int]]) -> tuple[int, int] | None:
    """From the columns that may be the source, and those that may be the target."""
    if list(map(len, found)) == [1, 1] and found[0] != found[1]:
        return found[0][0], found[1][0]
    return None


def pair_in(unit: Record, languages: tuple[str, str]) -> tuple[str, str]:
    """Its source and its target."""
    picked: list[str | None] = []
    for language, other, flag in zip(languages, languages[::-1], ("--src_lang", "--tgt_lang")):
        found = _matching(language, [t for t in unit.fields if _subtags(t) != _subtags(other)])
        if len(found) > 1:
            raise UserError(f"{unit.place} has {' and '.join(found)}. Choose one with {flag}.")
        picked.append(found[0] if found else None)
    # XLIFF need not state its target's language.
    source, target = (unit.fields.get(tag or "", "") if any(picked) else "" for tag in picked)
    return source, target


def target_tags(language: str, tags: Iterable[str]) -> list[str]:
    """Those of a multilingual model's tags that name the language, as >>por<< names `pt`."""
    return [f">>{code}<<" for code in _matching(language, [tag[2:-2] for tag in tags])]


def _matching(language: str, codes: list[str]) -> list[str]:
    """The same code, or failing that all that agree: `de` takes `DE-ch`, and `de-CH` takes `de`."""
    if language in codes:
        return [language]
    wanted = _subtags(language)
    return [code for code in codes if _subtags(code) == wanted] or [
        code for code in codes if code and all(a == b for a, b in zip(_subtags(code), wanted))
    ]


@functools.lru_cache(1024)
def _subtags(tag: str) -> tuple[str, ...]:
    code, *rest = re.split("[-_]", tag.lower())
    return _code(code), *rest


def english_name(language: str) -> str:
    return str(babel.Locale("en").languages.get(language, language))


def _code(language: str) -> str:
    first = (words_of(language) or [""])[0]
    return str(get_global("language_aliases").get(first, _names_in("en").get(first, first)))


@functools.cache
def _names_in(locale: str) -> dict[str, str]:
    """From each name that the locale has for a language, and each two-letter code, to the code."""
    try:
        names: Mapping[Any, str] = babel.Locale.parse(locale).languages
    except (ValueError, babel.UnknownLocaleError):
        return {}
    codes = [code for code in names if len(code) == 2 or code == locale]
    return {code: code for code in codes} | {" ".join(words_of(names[c])): c for c in codes}
