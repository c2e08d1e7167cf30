"""Between text and ids: SentencePiece subwords, or words as GluonNLP keeps them."""

import functools
import hashlib
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import gluonnlp
import sentencepiece

from gluon_mp.base.errors import UserError
from gluon_mp.data.corpus import even_sample
from gluon_mp.data.text import read_lines

_BYTES = 256
_BREAKS = re.compile(r"[\t\r\n]")  # SentencePiece has no piece for a tab.
TAG = re.compile(r">>[^\s<>]+<<")  # At a line's start, it names the language to translate into.
# NFKC makes plain digits of these, so that 10³ would be 103, and 1½ eleven halves.
_RAISED, _LOWERED, _OTHER = "[⁺⁻]?[⁰¹²³⁴-⁹]+", "[₀-₉]+", "[¼-¾⅐-⅟①-⒛]"
_AFTER_A_DIGIT = re.compile(rf"(?<=\d)(?:({_RAISED})|({_LOWERED})|{_OTHER})")
# Typographic and CJK punctuation. OPUS-MT's training text had ASCII in place of most of it.
_IN_ASCII = {
    **{"'": "‘’‚‛′‹›", '"': "“”„‟″«»《》「」『』", "-": "‐‑‒–—―−━", "...": "…"},
    **{",": "、", ". ": "。", ":": "∶", "<": "〈", ">": "〉", "[": "【", "]": "】"},
}
_CHARACTERS_PER_SUBWORD = 200  # Of training text. With that many, each subword is frequent.


class Words:
    """Tokens between spaces. `data` is the JSON of a `gluonnlp.Vocab`."""

    suffix = "json"
    pad, tags = None, dict[str, int]()
    never: Sequence[int] = ()  # <unk> is a word here, which GluonNLP's models are trained to write.

    def __init__(self, data: bytes) -> None:
        text = data.decode("utf-8-sig")
        if "idx_to_token" not in json.loads(text):
            raise ValueError(
                "it has no idx_to_token. For JSON from tokens to ids, give the tokens one per "
                "line in that order, or a Marian model's whole folder as --init_from"
            )
        vocab = gluonnlp.Vocab.from_json(text)
        self.data, self.tokens = data, list(vocab.idx_to_token)
        self._ids = {token: index for index, token in enumerate(self.tokens)}
        self.size, self.unknown = len(self.tokens), self._ids[vocab.unknown_token]
        # Taken out, so that the text "<eos>" does not end a sentence.
        self.eos = self._ids.pop(vocab.eos_token)
        self.bos = self._ids.pop(vocab.bos_token, self.eos)

    def encode(self, lines: list[str]) -> list[list[int]]:
        find, unknown = self._ids.get, self.unknown
        return [[find(word, unknown) for word in line.split()] for line in lines]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.tokens[index] for index in ids)


class Subwords:
    """`data` is a SentencePiece model."""

    suffix = "model"

    def __init__(self, data: bytes) -> None:
        self.data, self._model = data, sentencepiece.SentencePieceProcessor(model_proto=data)
        self.size, self.bos, self.eos = len(self._model), self._model.bos_id(), self._model.eos_id()
        self.unknown = self._model.unk_id()
        if min(self.bos, self.eos) < 0:
            raise ValueError("it has no begin or end token")
        self.pad = self._model.pad_id() if self._model.pad_id() >= 0 else None
        # No translation has these.
        self.never = [self.unknown] if self.pad is None else [self.pad, self.unknown]
        self.tokens: list[str] = self._model.id_to_piece(list(range(self.size)))
        self.tags = {token: at for at, token in enumerate(self.tokens) if TAG.fullmatch(token)}

    def encode(self, lines: list[str]) -> list[list[int]]:
        tags = [self.tag_of(line) for line in lines]
        rows = self._model.encode([self._plain(line[len(tag) :]) for tag, line in zip(tags, lines)])
        return [[self.tags[tag], *row] if tag else row for tag, row in zip(tags, rows)]

    def decode(self, ids: Sequence[int]) -> str:
        return one_line(self._model.decode(list(ids)))

    def tag_of(self, line: str) -> str:
        tag, _ = split_tag(line)
        return tag if tag in self.tags else ""

    @functools.cached_property
    def ascii_forms(self) -> dict[int, str]:
        """For `str.translate`: the punctuation that has no subword, where its ASCII form has."""

        def is_known(text: str) -> bool:
            return self.unknown not in self._model.encode(text)

        return {
            ord(mark): plain
            for plain, marks in _IN_ASCII.items()
            for mark in marks
            if is_known(plain) and not is_known(mark)
        }

    def unknown_in(self, text: str) -> set[str]:
        """The characters that have no piece, once the text is normalised."""
        has_bytes = self._model.is_byte(self._model.piece_to_id("<0x00>"))
        return (
            set() if has_bytes else set(self._model.normalize(self._plain(text))) - {*self.tokens}
        )

    def keeps(self, text: str) -> bool:
        """Whether normalising leaves it as it is, inside a word."""
        return text in self._model.normalize(f"0{text}0")

    def _plain(self, text: str) -> str:
        def set_apart(found: re.Match[str]) -> str:
            if self.keeps(found[0]):
                return found[0]
            return ("^" if found[1] else "_" if found[2] else " ") + found[0]

        return _AFTER_A_DIGIT.sub(set_apart, _BREAKS.sub(" ", text))


Vocabulary = Words | Subwords


def split_tag(line: str) -> tuple[str, str]:
    """The >>tag<< at the line's start or nothing, and the rest."""
    tag = found[0] if (found := TAG.match(line)) else ""
    return tag, line[len(tag) :]


def one_line(text: str) -> str:
    """With single spaces between words. A no-break or ideographic space is text, and stays."""
    return " ".join(filter(None, re.split(r"[ \t]", " ".join(text.splitlines()))))


def checksum_of(vocabulary: Vocabulary) -> str:
    return hashlib.sha256(vocabulary.data).hexdigest()


def open_vocabulary(data: bytes, source: object = "The vocabulary") -> Vocabulary:
    try:
        return Words(data) if data.lstrip(b"\xef\xbb\xbf ").startswith(b"{") else Subwords(data)
    except (
        ValueError,
        LookupError,
        AttributeError,
        AssertionError,
        RuntimeError,
        TypeError,
    ) as error:
        raise UserError(
            f"{source} is neither a GluonNLP vocabulary with <unk>, <bos> and <eos> nor a "
            f"SentencePiece model: {error}"
        ) from error


def read_vocabulary(path: Path, encoding: str = "utf-8") -> Vocabulary:
    """GluonNLP's JSON, a `.model` file, or else one token per line, in the order of their ids."""
    data = path.read_bytes()
    if path.suffix.lower() in (".json", ".model", ".spm") or re.match(rb'\W*?{\s*".*":', data):
        return open_vocabulary(data, path)
    lines = [line.strip() for line in read_lines(path, encoding)]
    for number, line in enumerate(lines, 1):
        if " " in line or "\t" in line:
            raise UserError(
                f"{path}, line {number} has more than a token. Give one token per line without "
                "counts, or SentencePiece's .model file."
            )
    renamed = {"<s>": "<bos>", "</s>": "<eos>"}
    tokens = [renamed.get(line, line) for line in lines if line]
    special = [token for token in ("<unk>", "<bos>", "<eos>") if token not in tokens]
    ordered = list(dict.fromkeys(special + tokens))
    return Words(_as_json(Counter(ordered), token_to_idx={t: i for i, t in enumerate(ordered)}))


def learn_words(lines: Iterable[str], min_freq: int) -> bytes:
    counts: Counter[str] = Counter()
    for line in lines:
        counts.update(line.split())
    return _as_json(counts, min_freq=min_freq)


def learn_subwords(
    lines: Iterable[str], size: int, verbatim: bool = True, fit: bool = False
) -> bytes:
    """At most `size`: fewer if the text has no more, and more only to hold its alphabet.

    Besides those there is a piece for each byte, so that no character is unknown. If `verbatim`,
    every character comes back as it was. Otherwise variants such as full-width letters are one,
    which suits a source. To `fit`, a text whose words seldom repeat gets only frequent ones.
    """
    # SentencePiece would skip a long line.
    sample = even_sample(_BREAKS.sub(" ", line)[:1000] for line in lines)
    alphabet = len(set().union(*sample))
    coverage = 1.0 if alphabet < max(size / 2, _BYTES) else 0.9995
    frequent = sum(map(len, sample)) // _CHARACTERS_PER_SUBWORD
    if fit and frequent < size and _words_seldom_repeat(sample):
        size = frequent
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sample),
        model_writer=model,
        model_type="bpe",
        vocab_size=max(size, alphabet + 16) + _BYTES,
        hard_vocab_limit=False,
        character_coverage=coverage,
        byte_fallback=True,
        normalization_rule_name="identity" if verbatim else "nmt_nfkc",
        minloglevel=2,
    )
    return model.getvalue()


def _words_seldom_repeat(lines: list[str]) -> bool:
    """As in numbers, codes, or text without spaces. Most words of new text are then new too.

    Where words do repeat, even rare whole words translate better than their parts.
    """
    counts = Counter(word for line in lines for word in line.split())
    return 2 * sum(count == 1 for count in counts.values()) > counts.total()


def _as_json(counts: Counter[str], **settings: object) -> bytes:
    vocab = gluonnlp.Vocab(counts, padding_token=None, **settings)
    return json.dumps(json.loads(vocab.to_json()), sort_keys=True).encode()
