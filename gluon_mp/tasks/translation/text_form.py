"""What a model's training text was like, and so how it must be given text and read."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gluon_mp.tasks.translation.sentences import SPACED_END, split
from gluon_mp.tasks.translation.spans import has_letters
from gluon_mp.tasks.translation.vocabulary import Subwords, Vocabulary, split_tag

_CUT = re.compile(r"(?<=\S)@@(?: |$)")  # As subword-nmt marks a word that goes on.
_WORD_START = "▁"  # As SentencePiece marks a word's first subword.
_COMMON = 0.2  # Of a corpus's lines.


@dataclass(frozen=True)
class TextForm:
    sentences: bool = True  # Raw text, with a sentence on a line. So its input is split likewise.
    pieces: bool = False  # Its target words were cut with @@. So its output is joined.
    sentencepiece: bool = False  # Its words were cut by SentencePiece. So they are joined.
    letterless: bool | None = None  # Most sources had no letters. None if that was not recorded.
    tag: str = ""  # The target language's >>tag<<, which a source gets if it has none.

    @classmethod
    def of(cls, pairs: Sequence[tuple[str, str]], language: str) -> "TextForm":
        def share(found: Iterable[object]) -> float:
            return sum(map(bool, found)) / len(pairs)

        sentencepiece = share(_is_cut(source) or _is_cut(target) for source, target in pairs) > 0.5
        sources = [_joined(source) if sentencepiece else source for source, _ in pairs]
        tokenised = share(SPACED_END.search(line) or _CUT.search(line) for line in sources)
        long = share(split(line, language)[1:] for line in sources)
        return cls(
            sentences=max(tokenised, long) < _COMMON,
            pieces=share(_CUT.search(target) for _, target in pairs) > 0.01,
            sentencepiece=sentencepiece,
            letterless=share(map(has_letters, sources)) < 0.5,
        )

    def reads_letters(self, source: Vocabulary) -> bool:
        """Whether a line with no letters is foreign to the model, and better copied."""
        if self.letterless is not None:
            return not self.letterless
        learnt = [token for token in source.tokens if not re.fullmatch("<.+>", token)]
        return 2 * sum(any(map(str.isalpha, token)) for token in learnt) > len(learnt)

    def uncut(self, text: str) -> str:
        """Without SentencePiece's cuts. Our own subwords would take each for a word's end."""
        return _joined(text) if self.sentencepiece else text

    def in_words(self, text: str) -> str:
        """A translation or a reference, as it is written and scored."""
        return self.uncut(_CUT.sub("", text) if self.pieces else text)

    def encode(self, words: Vocabulary, lines: Sequence[str], is_source: bool) -> list[list[int]]:
        """The same in training and in use."""
        if not isinstance(words, Subwords):
            return words.encode(list(lines))
        texts = list(map(self.uncut, lines))
        if is_source:
            texts = [self._tagged(text).translate(words.ascii_forms) for text in texts]
        return words.encode(texts)

    def _tagged(self, line: str) -> str:
        lacks_tag = self.tag and line.strip() and not split_tag(line)[0]
        return f"{self.tag} {line}" if lacks_tag else line


def _is_cut(line: str) -> bool:
    return split_tag(line)[1].lstrip().startswith(_WORD_START)


def _joined(line: str) -> str:
    return line.replace(" ", "").replace(_WORD_START, " ").strip() if _WORD_START in line else line
