"""Labels that a file gives one by one stay as they are, whatever marks they hold."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gluon_mp.base.errors import UserError
from gluon_mp.data.flags import TableFlags
from gluon_mp.tasks.classification.examples import read_scored
from gluon_mp.tasks.classification.label_sets import LabelSets
from gluon_mp.tasks.classification.labels import find_labels

from support.files import as_csv, as_jsonl, label_studio, read, rows_of

BILLING, SHIPPING = "Billing, refunds", "Shipping"


def learnt(rows, label_type=None):
    labels = find_labels(rows, label_type)
    return [labels.names(target) for target in labels.targets(rows)]


def studio(rows):
    return json.dumps([label_studio("a b", [{"choices": row}]) for row in rows])


def flat(row):
    return {"choices": row} if len(row) > 1 else row[0]


FORMS = {
    "studio.json": studio,
    "min.json": lambda rows: json.dumps([{"text": "a b", "label": flat(x)} for x in rows]),
    "lists.jsonl": lambda rows: as_jsonl({"text": "a b", "label": x} for x in rows),
    "mixed.jsonl": lambda rows: as_jsonl(
        {"text": "a b", "label": x if x[1:] else x[0]} for x in rows
    ),
    "prodigy.jsonl": lambda rows: as_jsonl(
        {"text": "a b", "options": [], "accept": x, "answer": "accept"} for x in rows
    ),
    "studio.csv": lambda rows: as_csv(
        [("text", "label"), *(("a b", json.dumps(flat(x)) if x[1:] else x[0]) for x in rows)]
    ),
}


@settings(max_examples=30)
@given(
    st.sampled_from(list(FORMS)), st.sets(st.from_regex("[ab][,;|#/ ]{0,2}[ab]?", fullmatch=True))
)
def test_no_label_is_split(tmp_path_factory, name, more):
    rows = [[BILLING], [BILLING, SHIPPING], [SHIPPING], *([x.strip()] for x in sorted(more))]
    path = tmp_path_factory.getbasetemp() / name
    path.write_text(FORMS[name](rows))
    assert learnt(read(path)) == rows


def test_single_choices_are_classes_and_fit_a_model_of_several(save):
    rows = read(save("a.json", studio([[BILLING], ["Billing"], ["refunds"]])))
    assert learnt(rows) == [BILLING, "Billing", "refunds"]
    assert learnt(rows, "multi") == [[BILLING], ["Billing"], ["refunds"]]
    labels = find_labels(rows, "multi")
    later = read(save("b.csv", as_csv([("text", "label"), ("a b", BILLING)])))
    assert labels.names(labels.targets(later)[0]) == [BILLING]


def test_a_later_lists_unknown_label_is_not_split_into_known_ones(save):
    labels = find_labels(read(save("a.jsonl", FORMS["lists.jsonl"]([["a", "b"], ["a"]]))), None)
    with pytest.raises(UserError, match="'a b' is not one of the model's"):
        labels.targets(read(save("b.jsonl", FORMS["lists.jsonl"]([["a b"]]))))


def test_each_of_label_studios_questions_is_a_column(save):
    def task(mood, path, stars):
        values = {"mood": {"choices": [mood]}, "topic": {"taxonomy": [path]}}
        values["stars"] = {"rating": stars}
        return label_studio("a b", [{"from_name": x, "value": values[x]} for x in values])

    path = save("a.json", json.dumps([task("up", ["Pay", "Card"], 4), task("down", ["Pay"], 1)]))
    with pytest.raises(UserError, match="mood or topic or stars. Choose with --label_column"):
        read(path)
    assert learnt(read(path, label="mood")) == ["up", "down"]
    assert learnt(read(path, label="topic")) == ["Pay / Card", "Pay"]
    assert learnt(read(path, label="stars"), "score") == [4, 1]


def test_the_only_question_is_the_label_whatever_a_model_called_it(save):
    answer = {"from_name": "mood", "value": {"choices": ["up"]}}
    path = save("a.json", json.dumps([label_studio("a b", [answer])]))
    trained = read(save("b.csv", "text,label\na b,up\n")).columns
    assert rows_of(read(path)) == [("a b", "up")]
    assert read_scored(path, TableFlags(), "utf-8", trained, ["up"]).labels == ["up"]


@pytest.mark.parametrize("answers", [("approve", "reject", "escalate"), ("accept", "reject")])
def test_a_column_of_answers_means_the_same_in_json_and_csv(save, answers):
    rows = [("a b", answer) for answer in answers]
    records = as_jsonl({"text": text, "answer": answer} for text, answer in rows)
    assert rows_of(read(save("a.jsonl", records))) == rows
    assert rows_of(read(save("a.csv", as_csv([("text", "answer"), *rows])))) == rows


def test_fasttexts_labels_are_classes_or_several(save):
    lines = "__label__a,b my order is late\r\n\nno, thanks __label__c\n"
    assert rows_of(read(save("a.train", lines))) == [
        ("my order is late", "a,b"),
        ("no, thanks", "c"),
    ]
    several = read(save("b.txt", lines + "__label__c __label__a,b both\n"))
    assert learnt(several) == [["a,b"], ["c"], ["a,b", "c"]]


def test_keys_that_vary_are_no_columns(save):
    rows = [{"text": "a b", "meta": {f"user{n}": 1, "lang": "en"}, "label": n} for n in range(400)]
    path = save("a.jsonl", as_jsonl(rows))
    found = read(path)
    assert found.columns.header == ("text", "meta.lang", "label")
    assert "without 400 keys" in found.summary() and len(found.texts) == 400
    assert read(path, label="user7").labels[6:9] == ["", "1", ""]


def test_a_long_header_above_numbers_is_one_for_every_task(save):
    path = save("a.csv", "What did you think of it?,Stars (1-5)\nvery good,5\nbad,1\n")
    assert rows_of(read(path)) == [("very good", "5"), ("bad", "1")]


@settings(max_examples=30)
@given(st.lists(st.lists(st.integers(0, 3)), min_size=1, max_size=8), st.data())
def test_label_sets_act_as_their_table_of_marks(rows, data):
    sets, marks = LabelSets(rows, 4), np.array([[n in row for n in range(4)] for row in rows], int)
    some = np.array(sorted(data.draw(st.sets(st.integers(0, len(rows) - 1), min_size=1))))
    assert np.array_equal(sets[:], marks) and np.array_equal(sets[some], marks[some])
    assert np.array_equal(sets[0], marks[0]) and np.array_equal(sets.counts(), marks.sum(axis=0))
    rarest = np.where(marks[some], marks[some].sum(axis=0), 99).argmin(axis=1)
    assert np.array_equal(sets.rarest(some), rarest)
