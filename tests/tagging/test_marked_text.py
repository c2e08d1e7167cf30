"""Texts with spans of characters, as annotation tools write them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers.pre_tokenizers import BertPreTokenizer

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.tasks.tagging.entities import find_entities
from gluon_mp.tasks.tagging.reading import read_sentences
from gluon_mp.tasks.tagging.sentences import Choice, Sentence
from gluon_mp.tasks.tagging.spans import Marked, Span, with_tags

from support.files import as_csv, as_jsonl, label_studio

TEXT, SPANS = "Ada Berg visited Oslo.", [[0, 8, "PER"], [17, 21, "LOC"]]
EXPECTED = [
    (["No", "one"], ["O", "O"]),
    (["Ada", "Berg", "visited", "Oslo", "."], ["B-PER", "I-PER", "O", "B-LOC", "O"]),
]
OBJECTS = [dict(zip(("start", "end", "label"), span)) for span in SPANS]
VALUES = [{"start": a, "end": b, "text": TEXT[a:b], "labels": [c]} for a, b, c in SPANS]
OFFSETS = [dict(zip(("start_offset", "end_offset", "label"), span)) for span in SPANS]
PAIRS = [["No one", {"entities": []}], [TEXT, {"entities": SPANS}]]
WEBANNO = """#FORMAT=WebAnno TSV 3.3
#T_SP=de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity|identifier|value

#Text=No one
1-1\t0-2\tNo\t_\t_\t
1-2\t3-6\tone\t_\t_\t

#Text=Ada Berg visited Oslo.
2-1\t7-10\tAda\tQ7[1]\tPER[1]\t
2-2\t11-15\tBerg\tQ7[1]\tPER[1]\t
2-3\t16-23\tvisited\t_\t_\t
2-4\t24-28\tOslo\t*\tLOC\t
2-5\t28-29\t.\t_\t_\t
"""


@pytest.fixture
def warnings(monkeypatch):
    monkeypatch.setattr(log, "warning", (said := []).append)
    return said


def read(path, **asked):
    return [row[:2] for row in read_sentences(path, "utf-8", Choice(**asked)).rows]


def both(key, spans, text="text", **more):
    return as_jsonl([{text: "No one", key: []} | more, {text: TEXT, key: spans} | more])


FORMS = {
    "doccano.jsonl": both("label", SPANS, id=1, Comments=[]),
    "pandas.jsonl": both("label", [[float(a), float(b), c] for a, b, c in SPANS]),
    "lists.csv": as_csv([("text", "label"), ("No one", []), (TEXT, SPANS)]),
    "tuples.csv": as_csv([("text", "entities"), ("No one", []), (TEXT, [*map(tuple, SPANS)])]),
    "dicts.csv": as_csv([("text", "spans"), ("No one", []), (TEXT, OBJECTS)]),
    "older.jsonl": both("label", SPANS, "data"),
    "relations.jsonl": both("entities", OFFSETS, relations=[]),
    "prodigy.jsonl": both("spans", OBJECTS, tokens=[{"id": 0}], answer="accept").replace(
        '"spans": [], ', ""
    ),
    "doc.jsonl": both("ents", OBJECTS, tokens=[{"id": 0}], sents=[{"start": 0, "end": 6}]),
    "pairs.jsonl": as_jsonl(PAIRS),
    "pairs.txt": json.dumps(PAIRS),
    "pairs.json": json.dumps(PAIRS, indent=1),
    "annotator.json": json.dumps({"classes": ["PER", "LOC"], "annotations": [None, *PAIRS]}),
    "studio.json": json.dumps([label_studio("No one", []), label_studio(TEXT, VALUES)]),
    "studio-min.json": json.dumps([{"text": "No one"}, {"text": TEXT, "label": VALUES}]),
    "wrapped.json": json.dumps({"data": [{"text": "No one"}, {"text": TEXT, "label": SPANS}]}),
    "studio.csv": as_csv([("text", "label"), ("No one", ""), (TEXT, json.dumps(VALUES))]),
    "inception.tsv": WEBANNO,
}


@pytest.mark.parametrize("name", FORMS)
def test_each_tools_file_gives_the_same_tags(save, warnings, name):
    assert read(save(name, FORMS[name])) == EXPECTED
    assert not warnings


def utf16(text, word):
    start = len(text[: text.index(word)].encode("utf-16-le")) // 2
    return [start, start + len(word), "X"]


@pytest.mark.parametrize(
    ("text", "spans", "tags", "said"),
    [
        ("Ada Berg left", [[0, 3, "A"], [0, 8, "B"]], "B-B,I-B,O", "overlap a longer one: 1"),
        ("Ada Berg left", [[0, 6, "A"]], ",,O", "inside a word: 1"),
        ("Ada Berg left", [[3, 9, "A"]], "O,B-A,O", "white space at an end: 1"),
        ("Ada left", [[4, 9, "A"], [2, 2, "A"], [-4, 8, "A"]], "O,O", "outside their text: 3"),
        (TEXT, [OBJECTS[0] | {"answer": "reject"}], "O,O,O,O,O", "annotator rejected: 1"),
        ("Ada Bob", [{"start": 0, "end": 3, "label": "A", "text": "Bob"}], ",O", "stated text: 1"),
        ("😀😀 Ada left", [utf16("😀😀 Ada", "Ada")], "O,O,B-X,O", "as UTF-16 does: 1"),
        ("😀我在京", [[1, 2, "X"]], "O,B-X,O,O", "whether or not it counts twice: 1"),
    ],
)
def test_a_span_that_is_not_used_as_written_is_counted(save, warnings, text, spans, tags, said):
    records = [{"text": "Bo", "label": [[0, 2, "X"]]}, {"text": text, "label": spans}]
    assert read(save("a.jsonl", as_jsonl(records)))[1][1] == tags.split(",")
    assert len(warnings) == 1 and said in warnings[0] and "a.jsonl, line 2" in warnings[0]


def test_ends_that_include_the_last_character_are_refused(save):
    with pytest.raises(UserError, match="Most spans of .* do not fit"):
        read(save("a.jsonl", as_jsonl([{"text": "Ada left", "label": [[0, 2, "X"]]}] * 11)))


def test_other_texts_show_how_an_emoji_is_counted(save, warnings):
    marked = [("😀 Ada left", "Ada"), ("😀我在京都", "在")]
    path = save("a.jsonl", as_jsonl({"text": a, "label": [utf16(a, b)]} for a, b in marked))
    assert read(path)[1][1] == ["O", "O", "B-X", "O", "O"]


def test_webannos_stacked_and_partial_spans_are_counted(save, warnings):
    rows = ["1-1\t0-3\tAda\tA[1]|B[2]", "1-2\t4-8\tB\\_rg\tA[1]", "1-3\t9-11\tan\t_"]
    path = save("a.tsv", "\n".join([*rows, "1-3.1\t9-10\ta\tC"]))
    assert read(path) == [(["Ada", "B_rg", "an"], ["B-A", "I-A", ""])]
    assert len(warnings) == 2


def test_two_keys_with_spans_need_the_flag(save):
    path = save("a.jsonl", as_jsonl([{"text": TEXT, "spans": SPANS[:1], "entities": SPANS}]))
    with pytest.raises(UserError, match="spans or entities.*--tag_column"):
        read(path)
    assert read(path, tag="entities") == EXPECTED[1:]


def test_each_of_label_studios_questions_has_its_own_spans(save):
    named = [{"from_name": name, "value": one} for name, one in zip(("who", "where"), VALUES)]
    mood = {"from_name": "label", "value": {"choices": ["up", "calm"]}}
    assert read(save("a.json", json.dumps([label_studio(TEXT, [mood, named[0]])])))[0][1] == [
        *["B-PER", "I-PER", "O", "O", "O"]
    ]
    path = save("b.json", json.dumps([label_studio(TEXT, named)]))
    with pytest.raises(UserError, match="who or where.*--tag_column"):
        read(path)
    assert read(path, tag="where")[0][1] == ["O", "O", "O", "B-LOC", "O"]


@settings(max_examples=60)
@given(st.text("ab .'\n\u00a0é\u0301京😀", max_size=30), st.data())
def test_spans_become_tags_and_come_back(text, data):
    sentence = Sentence.of_text(text, 1)
    starts = sentence.starts
    ends = [start + len(word) for start, word in zip(starts, sentence.words)]
    assert [text[a:b] for a, b in zip(starts, ends)] == sentence.words
    assert "".join(sentence.words) == "".join(text.split())
    cuts = sorted(data.draw(st.sets(st.integers(0, len(starts)))))
    labels = [data.draw(st.sampled_from(["A", "B-C", None])) for _ in cuts]
    spans = {(starts[a], ends[b - 1], x) for a, b, x in zip(cuts, cuts[1:], labels) if x}
    (tagged,) = with_tags([Marked(sentence, [Span(*one) for one in spans], "")], "")
    assert {(starts[a], ends[b], x) for x, a, b in find_entities(tagged.tags)} == spans


@settings(max_examples=60)
@given(st.text("aZ9 \t.,;'\"$+_-—«¿éनिж", max_size=30))
def test_raw_text_is_cut_as_berts_tokenizer_cuts_it(text):
    text = text.replace("ि", "नि")  # A vowel sign follows its letter.
    expected = [word for word, _ in BertPreTokenizer().pre_tokenize_str(text)]
    assert Sentence.of_text(text, 1).words == expected
