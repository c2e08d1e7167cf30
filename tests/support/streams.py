"""Tokenised text for pre-training, without a model."""

import functools
import string
import tempfile
from pathlib import Path

import tokenizers
from tokenizers.implementations import BertWordPieceTokenizer, ByteLevelBPETokenizer

from gluon_mp.encoders.tokenizer import Tokenizer
from gluon_mp.tasks.pretraining.documents import Documents
from gluon_mp.tasks.pretraining.masking import Vocabulary
from gluon_mp.tasks.pretraining.stream import cached_stream

from support.corpora import WORDS
from support.pretrained import TOKENS


@functools.cache
def vocabulary_of(family="bert"):
    """A word that is not in WORDS has several tokens. For BERT, a number below 1,000 has one."""
    if family == "bert":
        more = [".", *(f"##{letter}" for letter in string.ascii_lowercase), *map(str, range(1000))]
        built = BertWordPieceTokenizer({token: at for at, token in enumerate([*TOKENS, *more])})
    else:
        built, special = ByteLevelBPETokenizer(), ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        built.train_from_iterator(
            [" ".join(WORDS * 3)], special_tokens=special, show_progress=False
        )
        built.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    return Vocabulary(Tokenizer(built.to_str(), 128))


def read(files, vocabulary):
    return cached_stream(Documents("--train", files, "utf-8", None), vocabulary)


def stream_of(text, family="bert"):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "text.txt").write_text(text, "utf-8")
        return read([Path(folder, "text.txt")], vocabulary_of(family))
