"""Every command takes a file for the same thing."""

import json
import re
import zipfile

import openpyxl
import pytest

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.formats import FORMATS, TABLES, open_file
from gluon_mp.data.records import MAX_STRING, MAX_VALUE
from gluon_mp.data.text import FRAGMENT, MAX_CHARACTERS
from gluon_mp.tasks.answers.reading import MAX_CONTEXT, read_questions
from gluon_mp.tasks.pretraining.documents import Documents
from gluon_mp.tasks.tagging.reading import read_sentences
from gluon_mp.tasks.tagging.sentences import MAX_SENTENCE, Choice
from gluon_mp.tasks.tagging.tag_set import MAX_TAGS
from gluon_mp.tasks.translation.parallel import ParallelText

from support.commands import ROOT
from support.files import as_csv, as_jsonl, label_studio, read, rows_of

RECORD = {"doc-id": 1, "text": "Ada left", "tags": "B-PER O", "label": "x", "de": "a", "en": "b"}
QUESTION = {"question": "Who?", "context": "Ada left", "answers": []}
READERS = {
    "classes": lambda path: read(path, text_columns="text").texts[0][0],
    "tags": lambda path: " ".join(read_sentences(path, "utf-8", Choice()).rows[0].words),
    "answers": lambda path: read_questions(path, "utf-8", need_answers=True)[0].context,
    "text": lambda path: "".join(x.text for x in Documents("", [path], "utf-8", None).fragments()),
    "pairs": lambda path: list(ParallelText((path,), ("text", "en")))[0][0],
}


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
@pytest.mark.parametrize("name", ["a.txt", "a", "a.train"])
def test_json_is_json_whatever_its_name(save, reader, name):
    record = RECORD | QUESTION
    for content in (json.dumps(record), "\n" + json.dumps([record], indent=1)):
        assert reader(save(name, content)) == "Ada left"


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_a_form_that_is_not_in_the_table_is_refused_with_those_that_are(save, reader):
    with pytest.raises(UserError, match=r"Unpack it. This command reads .*JSON"):
        reader(save("a.zip", "PK"))


def test_a_line_ending_at_the_edge_of_a_fragment_is_one_ending(save):
    path = save("a.tsv", f"text\tlabel\r\n{'a' * (FRAGMENT - 3)}\tx\r\nb\ty\r\n")
    assert read(path).lines == [2, 3]


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_rows_that_the_annotator_turned_down_are_left_out_and_counted(save, monkeypatch, reader):
    monkeypatch.setattr(log, "warning", (said := []).append)
    good = RECORD | QUESTION | {"_task_hash": 1, "answer": "accept"}
    bad = [good | {"text": "a b", "context": "a", "answer": x} for x in ("reject", "ignore")]
    assert reader(save("a.jsonl", as_jsonl([*bad, good]))) == "Ada left"
    assert len(said) == 1 and "1 rejected, 1 ignored. The first is line 1." in said[0]


@pytest.mark.parametrize("task", ["classes", "tags", "pairs"])
def test_verdicts_count_in_a_table_too(save, monkeypatch, task):
    monkeypatch.setattr(log, "warning", (said := []).append)
    rows = [(RECORD | {"text": "a b"}).values(), RECORD.values()]
    rows = [[*row, x] for row, x in zip([RECORD, *rows], ("answer", "reject", ""))]
    assert READERS[task](save("a.csv", as_csv(rows))) == "Ada left"
    assert len(said) == 1 and "1 rejected. The first is line 2." in said[0]


def test_a_verdict_beside_a_questions_answers_is_no_answer(save):
    path = save("a.jsonl", as_jsonl(QUESTION | {"answer": x} for x in ("accept", "reject")))
    assert len(read_questions(path, "utf-8", need_answers=True)) == 1


def test_a_verdict_that_is_the_label_or_the_answer_stays(save):
    assert read(save("a.csv", "text,answer\na b,accept\nc d,reject\n")).labels == [
        "accept",
        "reject",
    ]
    path = save("a.jsonl", as_jsonl({"text": "a", "answer": x} for x in ("accept", "reject")))
    assert read(path, label="answer").labels == ["accept", "reject"]
    path = save("b.jsonl", as_jsonl([{"question": "a", "context": "reject", "answer": "reject"}]))
    assert len(read_questions(path, "utf-8", need_answers=True)) == 1


def test_the_choices_of_label_studio_and_prodigy_are_labels(save, monkeypatch):
    monkeypatch.setattr(log, "warning", (said := []).append)
    good, bad = [{"choices": ["good"]}], [{"choices": ["bad"]}]
    tasks = [label_studio("a", good, good), label_studio("b", bad), label_studio("c", good, bad)]
    tasks += [label_studio("d"), label_studio("e", bad, was_cancelled=True)]
    assert rows_of(read(save("a.json", json.dumps(tasks)))) == [("a", "good"), ("b", "bad")]
    assert "1 annotated in several ways, with no ground truth, 2 skipped" in said[0]
    task = {"text": "a", "options": [{"id": "x"}], "accept": ["x"], "answer": "accept"}
    assert rows_of(read(save("b.jsonl", as_jsonl([task])))) == [("a", "x")]


def test_the_manual_prints_the_table_of_formats_and_the_limits():
    page = (ROOT / "docs/files.md").read_text("utf-8")
    rows = re.findall(r"^\| (.*?) \| (.*?) \|", page.split("\n## ")[1], re.MULTILINE)[1:]
    printed = [(name, re.findall("`(.*?)`", by), "its start" in by.lower()) for name, by in rows]
    assert printed == [(x.name, (x.endings or x.keys).split(), bool(x.start)) for x in FORMATS]
    for limit in (MAX_CHARACTERS, MAX_STRING, MAX_VALUE, MAX_CONTEXT, MAX_SENTENCE, MAX_TAGS):
        assert f"| {limit:,} " in page


def test_the_record_that_predict_writes_for_a_blank_row_is_no_example(save):
    rows = enumerate([("a", "x"), (None, None), ("b", "y")])
    path = save("a.jsonl", as_jsonl({"index": n, "label": y, "text": x} for n, (x, y) in rows))
    assert rows_of(read(path)) == [("a", "x"), ("b", "y")] and read(path).indices == [0, 2]


def test_a_workbook_with_a_huge_cell_is_refused_before_it_is_unpacked(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["text", "SMALL"])
    book.save(tmp_path / "a.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "a.xlsx") as small,
        zipfile.ZipFile(tmp_path / "b.xlsx", "w", zipfile.ZIP_DEFLATED) as large,
    ):
        for name in small.namelist():
            large.writestr(name, small.read(name).replace(b"SMALL", b"a" * 9_000_000))
    with pytest.raises(UserError, match="b.xlsx .*a cell has far more"):
        list(open_file(tmp_path / "b.xlsx", "utf-8", TABLES).sheet_rows([]))
