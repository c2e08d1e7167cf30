"""`predict` copies columns in every task, and reads its own tables back."""

import csv
import json
from pathlib import Path

import pytest

from gluon_mp.tasks.answers.reading import read_questions
from gluon_mp.tasks.tagging.reading import SentenceFile
from gluon_mp.tasks.tagging.sentences import Choice

from support.files import as_csv, as_jsonl, read

RECORD = {"text": "red cat", "question": "a", "context": "red dog", "n": 7, "m": {"at": [[1.50]]}}


def records(path):
    return list(map(json.loads, Path(path).read_text().splitlines()))


@pytest.mark.parametrize("task", ["bert", "tagger", "squad"])
def test_kept_columns_come_back_as_they_were(run, save, task):
    line = f"predict --model {run.reference(task)} --input"
    save("a.jsonl", as_jsonl([RECORD, RECORD | {"n": "08"}]))
    run(f"{line} a.jsonl --keep_columns n,m.at --output o.jsonl")
    assert [(x["n"], x["m.at"]) for x in records("o.jsonl")] == [(7, [[1.5]]), ("08", [[1.5]])]
    save("a.csv", "Key,text,question,context\nk1,red cat,a,red dog\n")
    run(f"{line} a.csv --keep_columns Key --output o.csv")
    assert {row["Key"] for row in csv.DictReader(Path("o.csv").read_text().splitlines())} == {"k1"}
    assert "has no column gone" in run(f"{line} a.jsonl --keep_columns gone", 2).err


def test_a_tagger_keeps_a_sentences_cell_and_its_words_cells(run, save):
    save("a.csv", "sentence_id,word,note\ns1,red,x\ns1,cat,y\ns2,dog,z\n")
    line = f"predict --model {run.reference('tagger')} --input a.csv"
    run(f"{line} --keep_columns sentence_id,note --output o.jsonl")
    first = records("o.jsonl")[0]
    assert (first["sentence_id"], first["note"]) == ("s1", ["x", "y"])
    assert len(first["probabilities"]) == len(first["label"])
    rows = [x.split("\t")[::2] for x in run(f"{line} --keep_columns note").out.splitlines()]
    assert rows == [["word", "note"], ["red", "x"], ["cat", "y"], [""], ["dog", "z"], [""]]


@pytest.mark.parametrize("name", ["o.tsv", "o.csv"])
def test_words_that_were_guarded_as_formulas_are_read_back(run, save, name):
    words = ["@", "-", "@ada", "-5", "'s", '"', "=1,2"]
    save("a.jsonl", as_jsonl([{"words": words}]))
    run(f"predict --model {run.reference('tagger')} --input a.jsonl --output {name}")
    assert "'@ada" in Path(name).read_text()
    found = SentenceFile(Path(name), "utf-8", Choice(), Choice(), tagged=True)
    assert [sentence.words for sentence in found] == [words]


def test_a_guarded_context_keeps_its_offsets(save):
    path = save("a.csv", "question,context,answer,answer_start\nWho?,'- Ada left,Ada,2\n")
    assert read_questions(path, "utf-8", need_answers=True)[0].context == "- Ada left"


@pytest.mark.parametrize("texts", [["'@ada hi", "@bo hi"], ["'@ada hi'", "'tis so"]])
def test_a_quote_that_is_no_guard_stays(save, texts):
    path = save("a.csv", as_csv([("text", "label"), *((text, "x") for text in texts)]))
    assert read(path).texts == [(text,) for text in texts]
