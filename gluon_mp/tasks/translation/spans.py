"""What a translation must repeat unchanged: URLs, e-mail addresses, placeholders, tags, emoji."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator

import regex

from gluon_mp.tasks.translation.vocabulary import one_line, split_tag

_TAG = r"""</?\w[\w:-]*(?:\s+[\w:-]+=(?:"[^"<>]*"|'[^'<>]*'|[^\s"'<>]+))*\s*/?>"""
# Thai, Chinese and Japanese go on without a space.
_IN_URL = r"""[^\s<>"()“”„«»\u0e00-\u0eff\u3000-\u9fff\uff00-\uffef]"""
_URL = rf"(?a:\b)(?:(?:https?|ftp)://|www\.)(?:{_IN_URL}|\({_IN_URL}*\))+(?<![.,;:!?'’\]])"
_EMAIL = r"(?a:(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+)"
_BRACES = r"\{\{[^{}]*\}\}|[$%]?\{[\w.:!,\[\]]*\}"
_PRINTF = r"(?<![\d%])%(?:\d+\$|\(\w+\))?[-+#]?\d*(?:\.[\d*]+)?(?:ll?|z)?[sdiufxc@](?![A-Za-z])"
_NAMED = r"(?a:(?<![\d%])%[A-Za-z_]\w+%(?![\w%])|\b__[A-Za-z]\w*__\b)"
_STYLE = r"\{\\[^{}]*\}"  # Of a subtitle, such as {\an8}.
# \X takes an emoji whole, with its skin tone and those that are joined to it.
_EMOJI = r"(?:(?=[\p{Extended_Pictographic}\p{Regional_Indicator}]|[#*0-9]\ufe0f?\u20e3)\X)+"
_MARKUP = f"{_TAG}|{_STYLE}|{_EMOJI}"  # The spans that do not stand for a word.
SPAN = regex.compile(f"({_MARKUP}|{_URL}|{_EMAIL}|{_BRACES}|{_NAMED}|{_PRINTF})")
_WORD = re.compile(r"\w+(?:['’-]\w+)*")
_FIRST_NUMBER = 101


class AsWritten:
    """One way to give a sentence to a model: its `text`, and the way back from a translation."""

    guesses = False  # Whether the spans' places in a translation are a guess.

    def __init__(self, sentence: str) -> None:
        self._parts = SPAN.split(sentence)  # Text and spans take turns.
        self.spans = self._parts[1::2]
        self.text = sentence

    def has_letters(self) -> bool:
        return any(map(str.isalpha, "".join(self._parts[::2])))

    def restored(self, translation: str) -> str | None:
        """None if a span is missing."""
        lost = self.spans and Counter(self.spans) - Counter(SPAN.findall(translation))
        return None if lost else translation


class LeftOut(AsWritten):
    """The spans go back in after the same share of the words."""

    def __init__(self, sentence: str, only_markup: bool = False) -> None:
        super().__init__(sentence)
        if only_markup:
            self._parts = regex.split(f"({_MARKUP})", sentence)
        texts = self._parts[::2]
        # In "one<br>two" the tag parts words. In "<b>one</b>," it does not.
        self.text = one_line(re.sub(r"(?<=\w)\0+(?=\w)", " ", "\0".join(texts)).replace("\0", ""))
        self._counts = [len(_WORD.findall(text)) for text in texts]
        self.guesses = sum(map(bool, self._counts)) > 1
        if not any(self._counts):
            self.text = ""

    def restored(self, translation: str) -> str:
        if not self.text:
            return one_line("".join(self._parts))
        pieces, done = [], 0
        for number, at in enumerate(self._places(translation)):
            before, span, after = self._parts[2 * number : 2 * number + 3]
            spaced = after[:1].isspace() and translation[at : at + 1] not in tuple(".,;:!?")
            pieces += [translation[done:at], " " * before[-1:].isspace(), span, " " * spaced]
            done = at
        return one_line("".join(pieces) + translation[done:])

    def _places(self, translation: str) -> Iterator[int]:
        words, texts = list(_WORD.finditer(translation)), self._parts[::2]
        filled = [number for number, text in enumerate(texts) if text.strip()]
        seen = passed = at = 0
        total = sum(self._counts)
        for number, count in enumerate(self._counts[:-1]):
            seen += count
            passed = min(len(words), max(passed + bool(count), round(len(words) * seen / total)))
            if number >= filled[-1]:
                at = len(translation)
            elif number >= filled[0] and passed < len(words) and _WORD.match(texts[number + 1]):
                at = words[passed].start()
            elif passed:
                at = max(at, words[passed - 1].end())
            yield at


class Numbered(AsWritten):
    """Numbers stand in for the spans, as models copy those best. Markup is left out."""

    def __init__(self, sentence: str) -> None:
        super().__init__(sentence)
        taken = set(re.findall(r"\d+", sentence))
        numbers = (str(n) for n in itertools.count(_FIRST_NUMBER) if str(n) not in taken)
        self._stands_for = {}
        for at in range(1, len(self._parts), 2):
            if not regex.fullmatch(_MARKUP, self._parts[at]):
                self._stands_for[number := next(numbers)] = self._parts[at]
                self._parts[at] = number
        self._markup = LeftOut("".join(self._parts), only_markup=True)
        self.text, self.guesses = self._markup.text, self._markup.guesses

    def restored(self, translation: str) -> str | None:
        found = Counter(re.findall(r"\d+", translation))
        if any(found[number] != 1 for number in self._stands_for):
            return None
        whole = self._markup.restored(translation)
        return regex.sub(rf"{_MARKUP}|\d+", lambda it: self._stands_for.get(it[0], it[0]), whole)


class Copied(AsWritten):
    """The model is given nothing."""

    def __init__(self, sentence: str) -> None:
        super().__init__(sentence)
        self.text = ""

    def restored(self, translation: str) -> str:
        return one_line("".join(self._parts))


def has_letters(line: str) -> bool:
    """Outside its spans and its >>tag<<."""
    return AsWritten(split_tag(line)[1]).has_letters()


def attempts(sentence: str, needs_letters: bool = False) -> Iterator[AsWritten]:
    """The best way first. The last one cannot fail."""
    tag, text = split_tag(sentence)
    ways = [written := AsWritten(text)]
    if needs_letters and not written.has_letters():
        ways = [Copied(text)]
    elif written.spans:
        without = LeftOut(text)
        ways = [*ways, Numbered(text), without] if without.text else [without]
    for way in ways:
        if tag:
            way.text = way.text.strip() and f"{tag} {way.text.strip()}"
        yield way
