"""`predict` on tables: the right column in, and one row out for each row in."""

import csv
import io
import json
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from gluon_mp.base.errors import UserError
from gluon_mp.data.flags import TableFlags
from gluon_mp.tasks.classification import columns, spec
from gluon_mp.tasks.classification.columns import Columns
from gluon_mp.tasks.classification.examples import read_scored, texts_of

from support.files import read, rows_of

NAMED = Columns(("text",), ("label",), ("text", "label"))
UNNAMED = Columns(("0",), ("1",))
FILMS = ["bad film", "fine film"]


def texts_to_predict(path, trained):
    table = columns.open_table(path, TableFlags(), "utf-8", trained, whole=False)
    found = columns.find_texts(table, trained, ())
    return ["".join(texts_of(table, row, found)) if row.cells else "" for row in table.rows(found)]


@pytest.mark.parametrize(
    ("trained", "name", "content", "found"),
    [
        (NAMED, "a.tsv", "Text\nab\ncd\n", ["ab", "cd"]),
        (NAMED, "a.tsv", "ab\ncd\n", ["ab", "cd"]),
        (NAMED, "a.tsv", "review\nab\n", ["ab"]),
        (NAMED, "a.csv", "Tweet\nab\n", ["ab"]),
        (NAMED, "a.tsv", "id\ttext\tlabel\n7\tab\t\n8\tcd\n", ["ab", "cd"]),
        (NAMED, "a.tsv", "bad film\tx\nfine film\ty\n", FILMS),
        (NAMED, "a.csv", "id\n1\n2\n", "no column text"),
        (UNNAMED, "a.csv", "name,opinion\nann,bad film\nbo,fine film\n", "--text_columns"),
        (NAMED, "a.tsv", "label\ngood\n", "no column text"),
        (NAMED, "a.tsv", "ab\nreview\ncd\n", "line 2: its only cell is 'review'"),
        (NAMED, "a.csv", 'text\nab\n""\ncd\n', ["ab", "", "cd"]),
        (NAMED, "a.tsv", 'text\nab\n""\ncd\n', ["ab", "", "cd"]),
        (NAMED, "a.txt", '\n"ab\n\ncd"\n\n', ["", '"ab', "", 'cd"', ""]),
        (NAMED, "a.csv", "id,text\n1,ab\n\n,\n4,\n5,cd\n\n", ["ab", "", "", "", "cd"]),
        (NAMED, "a.tsv", 'text\n"two\nlines"\nab\n', "line 2.*--quotes yes"),
        (NAMED, "a.tsv", 'text\n"ab\ncd"\nsay "x" so\n', ['"ab', 'cd"', 'say "x" so']),
        (NAMED, "a.tsv", 'text\tlabel\n"two\nlines"\tgood\n', ["two\nlines"]),
        (NAMED, "a.tsv", 'text\tlabel\n"two\nlines\tgood\n', "line 2 has 1 columns"),
        (
            NAMED,
            "a.jsonl",
            '{"text": "a"}\n\n{"text": null}\n{}\n{"text": "b"}',
            ["a", "", "", "b"],
        ),
        (NAMED, "a.json", '{"text": ["a", "b", "c"]}', ["a", "b", "c"]),
        (UNNAMED, "a.csv", "id,text\n1,bad film\n2,fine film\n", FILMS),
        (UNNAMED, "a.csv", "nr,Bewertung\n1,bad film\n2,fine film\n", FILMS),
        (UNNAMED, "a.csv", "1,bad film\n2,fine film\n", FILMS),
        (UNNAMED, "a.csv", "user,body,id\nann,bad film,x\nbo,fine film,y\n", FILMS),
        (UNNAMED, "a.csv", "ann,bad film\nbo,fine film\n", "--text_columns"),
        (UNNAMED, "a.csv", "bad film,good\nfine film,bad\n", FILMS),
        (Columns(("a", "b"), (), ("a", "b")), "a.csv", "id,text\n1,x\n", "no column a and b"),
    ],
)
def test_the_rows_to_predict(save, trained, name, content, found):
    if isinstance(found, str):
        with pytest.raises(UserError, match=found):
            texts_to_predict(save(name, content), trained)
    else:
        assert texts_to_predict(save(name, content), trained) == found


@pytest.mark.parametrize("label", ["-1", "-1.0", "?", "", "[]"])
def test_a_placeholder_on_every_row_is_no_label(save, label):
    arguments = save("a.csv", f"text,label\na,{label}\nb,{label}\n"), TableFlags(), "utf-8", NAMED
    assert read_scored(*arguments, ["-1", "1"], optional=True).labels is None
    with pytest.raises(UserError, match="unlabelled"):
        read_scored(*arguments, ["-1", "1"])


@pytest.fixture
def predict(run):
    model = run.reference("bert", "")
    return lambda flags, status=0: run(f"predict --model {model} {flags}", status)


def test_kept_columns_more_labels_and_formats(predict, save, monkeypatch):
    save("a.csv", 'id,text,label\n007,"=good\ncat",x\n8,,y\n9,bad dog,z\n')
    plain = [line.split("\t") for line in predict("--input a.csv").out.splitlines()]
    monkeypatch.setattr(spec, "_CHUNK", 1)
    flags = "--input a.csv --keep_columns id,text,label --top_k 5"
    header, *rows = csv.reader(io.StringIO(predict(f"{flags} --output_format csv").out))
    assert header == [*plain[0], "label_2", "probability_2", "id", "text", "input_label"]
    assert [row[:2] for row in rows] == [row[:2] for row in plain[1:]]
    assert rows[1] == ["1", "", "", "", "", "8", "", "y"]
    assert rows[0][5:] == ["007", "'=good\ncat", "x"]
    assert {rows[0][1], rows[0][3]} == {"good", "bad"}
    assert float(rows[0][2]) + float(rows[0][4]) == pytest.approx(1)

    said = predict(f"{flags} --output_format jsonl --output out.csv").err
    assert "ends in .csv, and is written as jsonl" in said
    first, blank, _ = map(json.loads, Path("out.csv").read_text().splitlines())
    assert (first["text"], first["probability"]) == ("=good\ncat", float(rows[0][2]))
    assert (blank["index"], blank["label"]) == (1, None)


@pytest.mark.parametrize(
    "content",
    [
        "good, cat\n\nbad, dog\n",
        'id,text\n1,"good, cat"\n2,\n3,"bad, dog"\n',
        '{"text": "good, cat"}\n{"text": ""}\n{"text": "bad, dog"}\n',
    ],
)
def test_standard_input(predict, save, monkeypatch, content):
    expected = predict(f"--input {save('a.txt', 'good, cat' + os.linesep * 2 + 'bad, dog')}").out
    with save("piped", content).open() as piped:
        monkeypatch.setattr("sys.stdin", piped)
        assert predict("--input -").out == expected


def test_lines_on_standard_input_are_not_cut_at_a_comma(predict, save, monkeypatch):
    with save("a.txt", "I paid 1,000\nShe paid 2,500\n").open() as piped:
        monkeypatch.setattr("sys.stdin", piped)
        found = map(json.loads, predict("--input - --output_format jsonl").out.splitlines())
    assert [one["text"] for one in found] == ["I paid 1,000", "She paid 2,500"]
    with save("a.txt", "Reviews\n\n" * 9 + "id,text\n1,good\n").open() as piped:
        monkeypatch.setattr("sys.stdin", piped)
        assert "line 19 seems to be a header" in predict("--input -", 2).err


def test_jsonl_has_the_texts_and_can_be_trained_on(predict, save):
    predict(f"--input {save('a.csv', 'id,text' + os.linesep + '1,=good')} --output out.jsonl")
    assert rows_of(read(Path("out.jsonl")))[0] in [("=good", "good"), ("=good", "bad")]


def test_lines_that_may_be_a_table_need_a_flag(predict, save):
    assert "--separator tab" in predict(f"--input {save('a', 'costs 1,000 a day')}", 2).err


def test_a_bad_row_far_down_leaves_no_output(predict, save):
    save("a.tsv", "text\n" + "\n" * 2500 + "cat\n" * 20 + "a\tb\n")
    assert "line 2522" in predict("--input a.tsv --output out.tsv", 2).err
    assert not list(Path().glob("out*"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_memory_does_not_grow_with_the_file(predict, save, monkeypatch, name):
    def outputs(self, texts, label):
        return np.zeros((len(texts), 2))

    monkeypatch.setattr("gluon_mp.tasks.classification.classifier.Classifier.outputs", outputs)
    peaks, text = [], "cat " * 100
    for rows in (5000, 20_000):
        as_json = json.dumps([{"text": text}] * rows)
        save(name, as_json if name == "a.json" else "text\n" + f"{text}\n" * rows)
        tracemalloc.start()
        predict(f"--input {name} --output out.tsv --keep_columns text")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(Path("out.tsv").read_text().splitlines()) == rows + 1
    assert peaks[1] < 1.3 * peaks[0]
