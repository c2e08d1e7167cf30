"""Files as people save them: the clean file's rows, or an error that names the place."""

import csv
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gluon_mp.base.errors import UserError
from gluon_mp.data import text
from gluon_mp.tasks.classification import labels
from gluon_mp.tasks.classification.columns import Columns, read_examples

from support.files import as_csv

ROWS = [("Grüße aus Köln", "NA"), ('a 5" nail', "None"), ("one, two", "01"), ("last one", "NA")]
TSV = "text\tlabel\n" + "".join(f"{a}\t{b}\n" for a, b in ROWS)


def read(path, encoding="utf-8", **columns):
    return read_examples(path, Columns(**columns), encoding, labelled=True)


def rows_of(examples):
    return [(*texts, label) for texts, label in zip(examples.texts, examples.labels)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.tsv", TSV),
        ("mark.tsv", "\ufeff" + TSV.replace("\n", "\r\n")),
        ("header.TSV", TSV.replace("text\tlabel", " TEXT \t Label")),
        ("empty_rows.tsv", "\n" + TSV.replace("\n", "\n\t\n\n")),
        ("title.tsv", "Reviews, March\n\n" + TSV),
        ("no_header.tsv", TSV.split("\n", 1)[1].rstrip("\n")),
        ("empty_columns.tsv", TSV.replace("\n", "\t\t\n")),
        ("pandas.tsv", as_csv([("text", "label"), *ROWS], "\t")),
        ("r.tsv", as_csv([("text", "label"), *ROWS], "\t", quoting=csv.QUOTE_ALL)),
        ("clean.csv", as_csv([("text", "label"), *ROWS])),
        ("semicolons.csv", as_csv([("text", "label"), *ROWS], ";")),
        ("stated.csv", "sep=;\n" + as_csv([("Title",), ("text", "label"), *ROWS], ";")),
        ("swapped.csv", as_csv([("id", "label", "text"), *((1, b, a) for a, b in ROWS)])),
        ("clean.jsonl", "\n\n".join(json.dumps({"label": b, "text": a}) for a, b in ROWS)),
    ],
)
def test_a_table_gives_the_clean_rows(save, name, content):
    assert rows_of(read(save(name, content))) == ROWS


@settings(max_examples=40)
@given(
    st.lists(st.text('ab ",;\n\t\u2028\x85', min_size=1).filter(str.strip), min_size=1, max_size=6)
)
def test_any_text_survives_a_csv(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(as_csv([("text", "label"), *((cell, "x") for cell in texts)]).encode())
    assert rows_of(read(path)) == [(cell.strip(), "x") for cell in texts]


def test_a_bare_quote_in_a_tsv_merges_no_rows(save):
    path = save("quotes.tsv", 'text\tlabel\n"open\ta\nmiddle\tb\nclose"\ta\n')
    assert rows_of(read(path)) == [('"open', "a"), ("middle", "b"), ('close"', "a")]


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1)])
def test_another_encoding_is_named_and_cured(save, encoding, line):
    path = save("rows.tsv", TSV, encoding)
    with pytest.raises(UserError, match=f"rows.tsv, line {line} is not utf-8.*--encoding"):
        read(path)
    assert rows_of(read(path, encoding)) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "columns", "named"),
    [
        ("a.tsv", "", {}, "a.tsv is empty"),
        ("a.tsv", "text\tlabel\n", {}, "no rows"),
        ("a.tsv", "text\tlabel\n\ta\n\tb\n", {}, "Every row of .* has a blank text"),
        ("a.tsv", "cat\tNA\ndog\t0\ncow\t1\n", {}, "header or a row"),
        ("a.tsv", TSV + "lonely\t\n", {}, "line 6 has no label"),
        ("a.tsv", TSV + "one\ttwo\tthree\n", {}, "line 6 has 3 columns"),
        ("a.tsv", TSV, {"label": "mood"}, "no column mood. It has text, label"),
        ("a.tsv", "foo\tbar\nsome words\tx\nmore words\tx\n", {}, "line 1.*--header"),
        ("a.csv", 'text,label\n"open,a\nnext,b\n', {}, "a.csv, line 2"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": \n', {}, "line 2 is not a JSON object"),
        ("a.xlsx", "PK", {}, "Save it as CSV"),
    ],
)
def test_a_bad_table_is_named_with_its_place(save, name, content, columns, named):
    with pytest.raises(UserError, match=named):
        read(save(name, content), **columns)


def test_a_label_unseen_in_training_is_named(run, save):
    save("dev.tsv", "text\tlabel\ncat\tgood\ndog\tGood\n")
    assert "dev.tsv, line 3: the label 'Good'" in run.train("bert", "--valid dev.tsv", 2).err


def test_suspicious_rows_get_a_warning(run, save):
    save("odd.tsv", "text\tlabel\ncat\tgood\n\tbad\ndog\tGood\n")
    said = run.train("bert", "--train odd.tsv --max_updates 0").err
    assert "1 rows have a blank text, first line 3" in said and "'Good' and 'good'" in said


def test_a_cell_that_is_no_number_does_not_turn_scores_into_classes(save):
    rows = read(save("a.csv", "text,score\na,0.5\nb,n/a\nc,2\n"))
    with pytest.raises(UserError, match="line 3: the score 'n/a'"):
        labels.targets(rows, labels.find_classes(rows, None))


@pytest.mark.parametrize(
    ("content", "found"),
    [
        ("Text\nab\ncd\n", ["ab", "cd"]),
        ("ab\ncd\n", ["ab", "cd"]),
        ("review\nab\n", ["ab"]),
        ("id\ttext\tlabel\n7\tab\t\n8\tcd\n", ["ab", "cd"]),
        ("label\ngood\n", "no column text"),
        ("ab\nreview\ncd\n", "line 2: its only cell is 'review'"),
        ('text\tlabel\n"two\nlines"\tgood\n', "line 2 has 1 columns"),
    ],
)
def test_rows_to_predict(save, content, found):
    arguments = save("a.tsv", content), Columns(("text",), known_names=("text", "label")), "utf-8"
    if isinstance(found, str):
        with pytest.raises(UserError, match=found):
            read_examples(*arguments, labelled=False)
    else:
        assert [text for (text,) in read_examples(*arguments, labelled=False).texts] == found


def test_decimal_commas(save):
    rows = read(save("a.csv", "text;score\nfine, really;3,5\nbad;0,25\nso so;2\n"))
    assert labels.find_classes(rows, None) is None
    assert labels.targets(rows, None).tolist() == [3.5, 0.25, 2]
    with pytest.raises(UserError, match="line 2: the comma in 1,250 may mark"):
        labels.targets(read(save("b.csv", "text;score\na;1,250\nb;7\n")), None)


def test_semicolons_win_a_tie_with_decimal_commas(save):
    assert rows_of(read(save("a.csv", "good;4,5\nbad;1,5\n"))) == [("good", "4,5"), ("bad", "1,5")]


def test_every_json_object_gets_a_prediction(save):
    path = save("a.jsonl", '{"text": "a"}\n\n{"text": ""}\n{"text": "b"}\n')
    assert read_examples(path, Columns(("text",)), "utf-8", labelled=False).lines == [1, 3, 4]


def test_limits(save):
    with pytest.raises(UserError, match="line 2: field larger"):
        read(save("open.csv", 'text,label\n"' + f"{'x' * 200_000},a\n" * 30))
    assert len(read(save("a.csv", f"text,label\n{'x' * 900_000},a\n")).texts[0][0]) == 900_000
    with pytest.raises(UserError, match="line 2 is longer than 5,000,000"):
        read(save("b.tsv", f"text\tlabel\n{'x' * text.MAX_CHARACTERS}\ta\n"))
    many = read(save("c.tsv", "text\tlabel\n" + "".join(f"a\tl{n}\n" for n in range(20_001))))
    with pytest.raises(UserError, match="20,001 different labels"):
        labels.find_classes(many, None)


def test_banking77(shared):
    train, test = (read(shared / f"data/banking77/{split}.csv") for split in ("train", "test"))
    assert (len(train.texts), len(test.texts)) == (10003, 3080)
    assert len(labels.find_classes(train, None)) == 77
