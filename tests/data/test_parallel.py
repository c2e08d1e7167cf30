"""Parallel text as people save it: the right pairs, or an error that names the place."""

import json
import re
from pathlib import Path

import pytest

from gluon_mp.base.errors import UserError
from gluon_mp.data.account import Account
from gluon_mp.data.cache import digest, file_digest
from gluon_mp.data.flags import TableFlags
from gluon_mp.tasks.translation.parallel import ParallelText
from gluon_mp.tasks.translation.vocabulary import read_vocabulary
from gluon_mp.training.formats import upgrade_digest
from gluon_mp.training.splits import Splits

from support.files import as_csv

PAIRS = [('"Hi, you', "Chào"), ("Go.", "Đi."), ("a\u2028b\x85c", "d")]
COLUMNS = "".join(f"{a}\t{b}\n" for a, b in PAIRS)


def text_of(path, languages=("en", "vi"), **flags):
    return ParallelText.find(Path(path), languages, "utf-8", TableFlags(**flags))


def parallel(*arguments, **flags):
    return list(text_of(*arguments, **flags))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.tsv", COLUMNS),
        ("mark.txt", "\ufeff" + COLUMNS.replace("\n", "\r\n\r\n")),
        ("credits.tsv", COLUMNS.replace("\n", "\tCC BY\n")),
        ("title.tsv", "My pairs\n Source \tTARGET\n" + COLUMNS),
        ("swapped.csv", as_csv([("Vietnamese", "English"), *(pair[::-1] for pair in PAIRS)], ";")),
        ("keys.jsonl", "\n".join(json.dumps({"vi": b, "en": a}) for a, b in PAIRS)),
        (
            "nested.jsonl",
            "\n".join(json.dumps({"translation": {"vi": b, "en": a}}) for a, b in PAIRS),
        ),
        ("array.json", json.dumps([{"id": 1, "tgt_text": b, "src_text": a} for a, b in PAIRS])),
        ("joined.csv", as_csv([("en", "vi"), PAIRS[0], ("EN", "VI"), *PAIRS[1:]])),
        ("credits.csv", as_csv([(*pair, "CC BY, 2.0") for pair in PAIRS])),
    ],
)
def test_two_columns_give_the_clean_pairs(save, name, content):
    assert parallel(save(name, content)) == PAIRS


def test_vocabulary_files(save):
    listed = read_vocabulary(save("words.txt", "<unk>\n<s>\n</s>\ncat\ndog\n"))
    as_json = read_vocabulary(save("en.vocab", listed.data.decode()))
    assert listed.encode(["dog cat cow"]) == as_json.encode(["dog cat cow"]) == [[4, 3, 0]]
    with pytest.raises(UserError, match="line 1 has more than a token"):
        read_vocabulary(save("counts.vocab", "cat\t7\ndog\t5\n"))


def test_only_a_newline_ends_a_line_of_parallel_text(save):
    save("text.en", "\ufeffa\tb\r\nc\u2028d\x85e\x0cf\rg\r\n\r\n")
    prefix = save("text.vi", "one\ntwo").with_suffix("")
    assert parallel(prefix) == [("a\tb", "one"), ("c\u2028d\x85e\x0cf\rg", "two")]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (COLUMNS + "alone\n", "line 4 has 1 columns"),
        (COLUMNS.replace("\n", "\tCC BY\n", 1), "line 1 has 3 columns"),
        ("de\tfr\na\tb\n", "--src_lang"),
        ("Polish\tEnglish\nkot\tcat\n", "--src_lang"),
        ("1\ta\tb\n2\tc\td\n", "holds numbers"),
        ("s1\ta\tb\ns2\tc\td\n", "holds numbers"),
        ("\n\n", "empty"),
        ("de_text\tfr_text\na b\tc d\n", "--text_columns"),
        ("col1\tcol2\na b\tc d\n", "--text_columns"),
        ("Sentence A\tSentence B\na b\tc d\n", "--text_columns"),
        ("source_de\ttarget_fr\na b\tc d\n", "--text_columns"),
        ("left,right\nA dog.,Chó.\n", "--header yes"),
        ("L1,L2\na dog,con chó\n", "--header yes"),
        ("a dog, big,ein Hund, gross\na cat,eine Katze\n", "line 1 has 4 columns, not 2"),
        ("a, b,c, d\ne, f,g, h\na cat,eine Katze\n", "line 1 has 4 columns, but"),
        ("a,b,c\nd,e,f\ng,h\n", "line 3 has 2 columns, not 3"),
    ],
)
def test_bad_columns_are_named(save, content, named):
    with pytest.raises(UserError, match=re.escape(named)):
        parallel(save("pairs.csv" if "\t" not in content else "pairs.tsv", content))


@pytest.mark.parametrize(
    "header",
    [
        "de_text,en_text",
        "de-CH,en-US",
        "Deutsch,Englisch",
        "deu_Latn,eng_Latn",
        "German sentence,English sentence",
        "textDe,textEn",
        "German (Austria),English (UK)",
        "source_de,target_en",
        "Deutscher Satz,Englischer Satz",
        "德语,英语",
    ],
)
def test_a_header_gives_the_named_direction(save, header):
    path = save("a.csv", f"{header}\nein Hund,a dog\n")
    assert parallel(path, ("en", "de")) == [("a dog", "ein Hund")]
    assert parallel(path, ("de", "en")) == [("ein Hund", "a dog")]


@pytest.mark.parametrize(
    "first",
    [("No", "Nein"), ("Hi.", "So."), ("The text", "Der Text"), ("In English", "Auf Englisch")],
)
def test_short_pairs_are_no_header(save, first):
    pairs = [first, ("a dog", "ein Hund"), ("Yes", "Ja")]
    assert parallel(save("a.csv", as_csv(pairs)), ("en", "de")) == pairs


def test_flags_settle_columns_and_header(save):
    path = save("a.csv", "left,right\nein Hund,a dog\n")
    assert parallel(path, text_columns="right,left") == [("a dog", "ein Hund")]
    assert parallel(path, text_columns="1,0", header="yes") == [("a dog", "ein Hund")]
    one, other = (text_of(path, text_columns=names) for names in ("left,right", "right,left"))
    assert one.digest != other.digest
    assert parallel(save("b.csv", "en,vi\na,b\n"), header="no") == [("en", "vi"), ("a", "b")]


@pytest.mark.parametrize(
    ("top", "flags", "is_as_before"),
    [
        ("", {}, True),
        ("", {"quotes": "no", "separator": "tab"}, True),
        ("", {"text_columns": "1,0"}, False),
        ("Vietnamese\tEnglish\n", {}, True),
        ("Vietnamese\tEnglish\n", {"text_columns": "1,0"}, True),
        ("Vietnamese\tEnglish\n", {"text_columns": "0,1"}, False),
        ("source\ttarget\n", {"header": "no"}, False),
        ("Hello\tChào\n", {"header": "no"}, True),
        ("By me\tIn May\nFor you\tFree\nen\tvi\n", {"header": "yes"}, True),
        ("By me\tIn May\nFor you\tFree\nen\tvi\n", {"header": "no"}, False),
        ("So be it\tThôi vậy\tA note\n", {"text_columns": "0,1"}, True),
        ("en\tvi\t\nSo be it\tThôi vậy\tA note\n", {"text_columns": "en,vi"}, True),
    ],
)
def test_the_digest_of_a_released_run_holds_for_its_reading(save, top, flags, is_as_before):
    text = text_of(path := save("a.tsv", top + COLUMNS), **flags)
    assert list(text)
    digests = {"train": digest([digest([file_digest(path), ("en", "vi"), "utf-8", []])])}
    splits = Splits([text], {}, {}, {"train": "today's"}, Account())
    upgrade_digest({"settings": {"data": digests}, "may_lack_layout": True}, splits)
    assert (digests == splits.digests) == is_as_before


def test_the_first_pair_is_shown_with_its_columns(save):
    shown = text_of(save("a.csv", "vi_text,en_text\nchó,a\x1b dog\n")).first_example()
    assert shown[1:] == [
        "  Source (en, column en_text): a\\x1b dog",
        "  Target (vi, column vi_text): chó",
    ]


def test_a_first_row_of_single_words_needs_the_flag(save):
    path = save("a.tsv", "Hello\tChào\n" + COLUMNS)
    with pytest.raises(UserError, match="line 1.*--header yes or --header no"):
        parallel(path)
    assert parallel(path, header="no") == [("Hello", "Chào"), *PAIRS]


def test_tatoeba(shared):
    (path,) = (shared / "data/tatoeba").glob("*.t[sx][vt]")
    lines = path.read_text("utf-8").splitlines()
    assert parallel(path) == [tuple(map(str.strip, line.split("\t")[:2])) for line in lines]
