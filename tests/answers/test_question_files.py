"""Files of questions as users have them, and answers that are not where they should be."""

import json

import pytest

from gluon_mp.base.errors import UserError
from gluon_mp.tasks.answers.reading import Marked, Question, locate, read_questions

from support import spans
from support.files import as_csv

RECORDS = spans.questions(4, seed=0)
ONE = RECORDS[0]


def read(path, need_answers=True):
    return [one[:4] for one in read_questions(path, "utf-8", need_answers=need_answers)]


def listed(record):
    pairs = zip(*record["answers"].values())
    return record | {"answers": [{"Text": text, "answer_start": str(at)} for text, at in pairs]}


@pytest.mark.parametrize(
    "content",
    [
        spans.as_squad(RECORDS),
        "\ufeff" + json.dumps(json.loads(spans.as_squad(RECORDS)), indent=2).replace("\n", "\r\n"),
        json.dumps(json.loads(spans.as_squad(RECORDS))["data"][0]["paragraphs"]),
        json.dumps({"data": RECORDS}),
        spans.as_jsonl(RECORDS),
        spans.as_jsonl(map(listed, RECORDS)),
    ],
    ids=["squad", "windows", "paragraphs", "wrapped", "jsonl", "lists"],
)
def test_any_form_gives_the_same_questions(save, content):
    expected = [
        (one["id"], one["question"], one["context"], list(zip(*one["answers"].values())))
        for one in RECORDS
    ]
    assert read(save("a.json", content)) == expected


def test_hidden_answers_are_not_taken_for_unanswerable_questions(save):
    path = save("a.jsonl", spans.as_jsonl([{"question": "a", "context": "b", "answers": []}]))
    assert read(path, need_answers=False) == [("0", "a", "b", None)]


@pytest.mark.parametrize(
    ("record", "said"),
    [
        ({"question": "a"}, "line 2 has no key context"),
        ({"question": "a", "context": "b"}, "line 2 has no key answers"),
        (ONE | {"question": "", "context": " "}, "line 2 has no question and no context"),
        (ONE | {"context": ["a"]}, "context is .* the strings"),
        (ONE | {"context": "a" * 1_000_001}, "over 1,000,000 characters"),
        (ONE | {"answers": [{"text": "a", "answer_start": 10**400}]}, "Give a whole number"),
        (ONE | {"is_impossible": True}, "has an answer, though is_impossible"),
        (ONE | {"is_impossible": "no"}, "Write true or false"),
        (ONE | {"answers": [{"text": "a", "answer_start": 1.5}]}, "Give a whole number"),
        (ONE | {"answers": {"text": ["a", "b"], "answer_start": [1]}}, "a text for each"),
        ({"data": [{"paragraphs": [{"qas": []}]}]}, "item 1, paragraph 1 has no key context"),
    ],
)
def test_a_fault_is_named(save, record, said):
    with pytest.raises(UserError, match=said):
        read(save("a.jsonl", spans.as_jsonl([ONE, record])))


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ([("cat", 8)], range(8, 11)),
        ([(" cat ", 7)], range(8, 11)),
        ([("cat", 6)], range(8, 11)),
        ([("cat", 999)], range(16, 19)),
        ([("cat", None)], range(0, 3)),
        ([("cat", -1)], range(0, 3)),
        ([("cat", 1), ("dog", 4)], range(4, 7)),
        ([("Cat", 0)], None),
    ],
)
def test_an_answer_is_taken_where_it_is_nearest_to_its_offset(answers, expected):
    question = Question("", "", "cat dog cat and cat", [Marked(*one) for one in answers])
    assert locate(question) == expected


TWICE = {"context": "Ada came. Then Ada left."}
DETECTED = {"answers": ["Ada"], "detected_answers": [{"text": "Ada", "char_spans": [[15, 17]]}]}


@pytest.mark.parametrize(
    ("records", "start"),
    [
        ([TWICE | {"question": "a", "answer": "Ada", "answer_start": 15}], 15),
        ([TWICE | {"question": "a", "answers": ["Ada"], "answer_start": [15]}], 15),
        ([TWICE | {"question": "a", "answers": [{"text": "Ada", "start": 15}]}], 15),
        ([{"header": {"split": "dev"}}, TWICE | {"qas": [{"question": "a"} | DETECTED]}], 15),
        ([{"context": "In 1953 2.5 or 5 cats.", "question": "a", "answer": "5"}], 15),
        ([{"context": "In 1953", "question": "a", "answer": "5"}], 5),
    ],
)
def test_the_given_place_is_taken_and_else_a_whole_word(save, records, start):
    path = save("a.jsonl", spans.as_jsonl(records))
    assert [locate(one).start for one in read_questions(path, "utf-8", need_answers=True)] == [
        start
    ]


@pytest.mark.parametrize(
    ("name", "count", "unanswerable"),
    [("squad2/dev-v2.0.json", 6078, 3168), ("xquad/xquad.zh.json", 1190, 0)],
)
def test_real_files_have_their_published_sizes(shared, name, count, unanswerable):
    found = read_questions(shared / "data" / name, "utf-8", need_answers=True)
    assert (len(found), sum(not locate(one) for one in found)) == (count, unanswerable)


HEADER = ("ID", "Question", "Context", "Answer", "Answer Start")
ROWS = [("7", "Who?", "Ada, and\nAda", "Ada", "9.0"), ("8", "When?", "Ada left", "", "")]
NUMPY = "{'text': array(['Ada'], dtype=object), 'answer_start': array([9], dtype=int32)}"
NO_ANSWER = "{'text': [], 'answer_start': []}"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", as_csv([HEADER, *ROWS])),
        ("b.csv", as_csv([("Our questions",), (), HEADER, *ROWS], ";")),
        ("a.tsv", as_csv([row[::-1] for row in (HEADER, *ROWS)], "\t")),
        (
            "c.csv",
            as_csv([(*HEADER[:3], "answers"), (*ROWS[0][:3], NUMPY), (*ROWS[1][:3], NO_ANSWER)]),
        ),
    ],
)
def test_a_table_gives_the_same_questions(save, name, content):
    assert read(save(name, content)) == [(*ROWS[0][:3], [("Ada", 9)]), (*ROWS[1][:3], [])]
