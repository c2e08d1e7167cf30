"""The definition of a model that starts from random weights: its size and its vocabulary."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import tokenizers

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.corpus import even_sample
from gluon_mp.data.output import as_file
from gluon_mp.data.text import read_lines
from gluon_mp.encoders.source import Definition, read_definition
from gluon_mp.interop.bert_config import architecture, resized
from gluon_mp.interop.hub import hub_name
from gluon_mp.tasks.pretraining.documents import Documents
from gluon_mp.tasks.pretraining.flags import Flags, ScratchFlags

# Layers and units, as in Turc et al. 2019.
_SIZES = {
    "tiny": (2, 128),
    "mini": (4, 256),
    "small": (4, 512),
    "medium": (8, 512),
    "base": (12, 768),
    "large": (24, 1024),
}
_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_POSITIONS = 512  # At least, so that a second phase has room for longer rows.
_LONGEST_WORD = 100  # WordPiece takes a longer one as unknown.
_MOST_WORDS, _REPEATS = 200_000, 1000
_WORD_START = " "  # No word holds one.


def new_definition(flags: Flags, documents: Documents) -> Definition:
    scratch, model = flags.scratch, flags.start
    if model.bert_model:
        like = read_definition(hub_name(model.bert_model, model.bert_dataset))
        shape = architecture(like.config)
        if not (scratch.size or scratch.num_layers or scratch.num_units or scratch.num_heads):
            return like
        size = _size(scratch, shape.layers, shape.units)
        return like._replace(config=resized(like.config, *size))
    size = _size(scratch, *_SIZES["base"])
    if scratch.vocab:
        tokens = _read_tokens(scratch.vocab, documents.encoding)
    else:
        log.info("Learning a vocabulary from --train.")
        texts = even_sample(fragment.text for fragment in documents.fragments())
        tokens = learn_word_pieces(texts, scratch.vocab_size or 30_000, scratch.cased)
    config = {
        "model_type": "bert",
        "vocab_size": len(tokens),
        "pad_token_id": tokens.index("[PAD]"),
    }
    config["max_position_embeddings"] = max(_POSITIONS, flags.data.max_len)
    has_capitals = any(word.isascii() and word.isalpha() and not word.islower() for word in tokens)
    settings = {"do_lower_case": not (scratch.cased or has_capitals)}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "vocab.txt").write_bytes(as_file(tokens))
        Path(folder, "config.json").write_text(json.dumps(resized(config, *size)))
        Path(folder, "tokenizer_config.json").write_text(json.dumps(settings))
        return read_definition(folder)


def learn_word_pieces(texts: Iterable[str], size: int, cased: bool) -> list[str]:
    """At most `size` tokens: fewer if the text has no more, and more only to hold its alphabet.

    The library's WordPiece trainer gives other tokens on every run. Its plain BPE does not, so
    that runs on words whose start is marked.
    """
    normalizer = tokenizers.normalizers.BertNormalizer(lowercase=not cased)
    splitter = tokenizers.pre_tokenizers.BertPreTokenizer()
    words: Counter[str] = Counter()
    for spaced, count in Counter(part for text in texts for part in text.split()).items():
        for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(spaced)):
            words[word] += count
    inner = {letter for word in words if len(word) > 1 for letter in word}
    tokens = [*_SPECIAL, *sorted(set("".join(words))), *(f"##{letter}" for letter in sorted(inner))]

    merging = tokenizers.Tokenizer(tokenizers.models.BPE())
    merging.pre_tokenizer = tokenizers.pre_tokenizers.CharDelimiterSplit("\n")
    merging.train_from_iterator(
        _spelt_out(words),
        tokenizers.trainers.BpeTrainer(
            vocab_size=size + len(tokens), min_frequency=2, show_progress=False
        ),
    )
    ranks = merging.get_vocab()
    merged = [
        piece[1:] if piece.startswith(_WORD_START) else f"##{piece}"
        for piece in sorted(ranks, key=ranks.__getitem__)
        if len(piece.removeprefix(_WORD_START)) > 1
    ]
    return tokens + merged[: max(0, size - len(tokens))]


def _spelt_out(words: Counter[str]) -> Iterator[str]:
    """The trainer takes no counts. Its memory grows with a string's length, and with the words."""
    for word, count in words.most_common(_MOST_WORDS):
        for done in range(0, count, _REPEATS):
            yield f"{_WORD_START}{word[:_LONGEST_WORD]}\n" * min(_REPEATS, count - done)


def _size(flags: ScratchFlags, layers: int, units: int) -> tuple[int, int, int]:
    layers, units = _SIZES[flags.size] if flags.size else (layers, units)
    units = flags.num_units or units
    heads = flags.num_heads or max(1, units // 64)
    if units % heads:
        raise UserError(f"{heads} heads do not divide {units} units. Give another --num_heads.")
    return flags.num_layers or layers, units, heads


def _read_tokens(path: Path, encoding: str) -> list[str]:
    tokens = "\n".join(map(str.strip, read_lines(path, encoding))).strip().split("\n")
    if missing := [token for token in _SPECIAL if token not in tokens]:
        raise UserError(
            f"--vocab {path} lacks {', '.join(missing)}. Give a WordPiece vocab.txt, with one "
            "token on each line, or a model with the right vocabulary as --bert_model."
        )
    return tokens
