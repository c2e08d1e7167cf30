"""The ids of a model from GluonNLP are those of GluonNLP's tokenizers."""

import functools

import gluonnlp
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from gluon_mp.encoders.tokenizer import Tokenizer
from gluon_mp.interop.gluonnlp_vocabulary import find_vocabulary, word_piece_tokenizer

# Accents, marks that are none, sigmas, Chinese, Hangul, and spaces and controls of all kinds.
LETTERS = "abAEeéÉİıßΣσςΑα東京한\u1112\u1161\u11abकि\u0301\U0002b820\uf900\ue000😀1"
OTHERS = " \t\n\r\x00\x1c\x85\xa0\u200b\u2028\u3000\ufffd\xad.'[]#$`¿—·"
PIECES = [*LETTERS, *".'[]#$¿", "i", "I", "豈", "sep", "SEP", "ab", "ας"]
THEIRS = gluonnlp.vocab.BERTVocab(dict.fromkeys(PIECES + [f"##{p}" for p in PIECES], 1))


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    (path := tmp_path_factory.mktemp("vocabulary") / "vocab.json").write_text(THEIRS.to_json())

    @functools.cache
    def tokenizer(cased, max_len):
        text, own = word_piece_tokenizer(find_vocabulary(path, path, None), cased)
        return Tokenizer(text, max_len, own)

    return tokenizer


@settings(max_examples=150)
@example(row=["ab [SEP] " + "a" * 200 + " " + "a" * 201], cased=True, max_len=512)
@example(row=["ΑΣ ΑΣ. Α'Σ ΑΣΑ Σ Α東Σ ΑΣ'Α"], cased=False, max_len=512)
@example(row=["a " * 9, "b " * 20], cased=False, max_len=12)
@given(
    row=st.lists(st.text(LETTERS + OTHERS, max_size=25), min_size=1, max_size=2),
    cased=st.booleans(),
    max_len=st.sampled_from([11, 12, 512]),
)
def test_any_text_gets_gluonnlps_ids(ours, row, cased, max_len):
    tokenizer = gluonnlp.data.BERTTokenizer(THEIRS, lower=not cased)
    transform = gluonnlp.data.BERTSentenceTransform(
        tokenizer, max_len, pad=False, pair=len(row) > 1
    )
    assume(all(map(tokenizer, row[1:])))  # Unlike GluonNLP's scripts, it drops an empty text.
    ids, _, types = transform(row)
    assert ours(cased, max_len).encode([row])[:2] == ([ids.tolist()], [types.tolist()])
