"""Files as people save them: the clean file's rows, or an error that names the place."""

import csv
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gluon_mp.base.errors import UserError
from gluon_mp.data import text
from gluon_mp.tasks.classification.labels import find_labels

from support.files import as_csv, read, rows_of

ROWS = [("Grüße aus Köln", "NA"), ('a 5" nail', "None"), ("one, two", "01"), ("last one", "NA")]
RECORDS = [{"text": a, "label": b} for a, b in ROWS]
TSV = "text\tlabel\n" + "".join(f"{a}\t{b}\n" for a, b in ROWS)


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
        ("array.json", json.dumps(RECORDS, indent=1)),
        ("wrapped.json", json.dumps({"version": 1, "data": RECORDS})),
        ("columns.json", json.dumps(dict(zip(("text", "label"), zip(*ROWS))))),
        (
            "pandas.json",
            json.dumps({k: {n: r[k] for n, r in enumerate(RECORDS)} for k in RECORDS[0]}),
        ),
        ("split.json", json.dumps({"columns": ["text", "label"], "data": ROWS})),
        ("no_ending", "\n".join(map(json.dumps, RECORDS))),
        ("joined.tsv", TSV.replace("one, two", "\ufeffText\tLabel\none, two")),
        ("unnamed.csv", as_csv([("", 0, 1), *((n, *row) for n, row in enumerate(ROWS))])),
        ("kaggle.csv", as_csv([("v1", "v2", "", ""), *((b, a, "", "") for a, b in ROWS)])),
        ("ids.tsv", "".join(f"{a}\t{b}\tee{n}bqx\n" for n, (a, b) in enumerate(ROWS))),
        (
            "row_names.tsv",
            '"text"\t"label"\n'
            + as_csv(
                [(n, *row) for n, row in enumerate(ROWS)],
                "\t",
                quoting=csv.QUOTE_ALL,
                doublequote=False,
                escapechar="\\",
            ),
        ),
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
        ("a.jsonl", "", {}, "a.jsonl is empty"),
        ("a.tsv", "text\tlabel\n", {}, "no rows"),
        ("a.tsv", "text\tlabel\n\ta\n\tb\n", {}, "Every row of .* has a blank text"),
        ("a.tsv", "cat\tNA\ndog\t0\ncow\t1\n", {}, "header or a row"),
        ("a.tsv", TSV + "one\ttwo\tthree\n", {}, "line 6 has 3 columns"),
        ("a.tsv", TSV, {"label": "mood"}, "no column mood. It has text, label"),
        ("a.tsv", "foo\tbar\nsome words\tx\nmore words\tx\n", {}, "line 1.*--header"),
        ("a.csv", 'text,label\n"open,a\nnext,b\n', {}, "a.csv, line 2"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": \n', {}, "line 2 is not a JSON object"),
        ("a.xlsx", "PK", {}, "Save it as CSV"),
        ("a.parquet", "PAR1", {}, "Save it as CSV"),
        ("a.tsv", TSV, {"text_columns": "²"}, "no column ²"),
        ("a.tsv", TSV, {"encoding": "base64"}, "not an encoding of text"),
        ("a.tsv", TSV, {"separator": "ab"}, "one character"),
        ("a.tsv", TSV + "label\ttext\n", {}, "line 6 is a second header"),
        ("a.tsv", "a b\tx\n" * 20 + "text\tlabel\n", {}, "line 21 seems to be a header"),
        ("a.csv", "Satz,Art\nein Hund,x\nSatz,Art\nzwei Katzen,y\n", {}, "header or a row"),
        ("a.csv", "a|b,x\nc|d,x\n", {}, "split at ',' or at '|'.*--separator"),
        ("a.csv", "spam,dear friend, reply now,,\nham,ok,,,\nspam,win,,,\n", {}, "line 1 has 5"),
        ("a.csv", "good, really,x\nbad, sadly,x\n", {}, "line 1 has 3 columns, but"),
        ("a.tsv", "text\tlabel\nAnn\tgood film\tx\nBo\tbad film\ty\n", {}, "row names"),
        ("a.jsonl", '{"text": ["a", "b"], "label": ["O", "O"]}\n', {}, "finetune_tagger"),
        (
            "a.json",
            '[{"text": "a", "label": 1}, {"text": ["b"], "label": 1}]',
            {},
            "record 2: text",
        ),
    ],
)
def test_a_bad_table_is_named_with_its_place(save, name, content, columns, named):
    with pytest.raises(UserError, match=named):
        read(save(name, content), **columns)


def test_rs_default_of_spaces_and_row_names(save):
    path = save("a.txt", '"text" "label"\n"1" "good film" 1\n"2" "bad 2 3" -1\n')
    assert rows_of(read(path)) == [("good film", "1"), ("bad 2 3", "-1")]


def test_semicolons_win_a_tie_with_decimal_commas(save):
    assert rows_of(read(save("a.csv", "good;4,5\nbad;1,5\n"))) == [("good", "4,5"), ("bad", "1,5")]


def test_limits(save):
    with pytest.raises(UserError, match="line 2: field larger"):
        read(save("open.csv", 'text,label\n"' + f"{'x' * 200_000},a\n" * 30))
    assert len(read(save("a.csv", f"text,label\n{'x' * 900_000},a\n")).texts[0][0]) == 900_000
    with pytest.raises(UserError, match="line 2 is longer than 5,000,000"):
        read(save("b.tsv", f"text\tlabel\n{'x' * text.MAX_CHARACTERS}\ta\n"))
    many = read(save("c.tsv", "text\tlabel\n" + "".join(f"a\tl{n}\n" for n in range(20_001))))
    with pytest.raises(UserError, match="20,001 different labels"):
        find_labels(many, None)


@settings(max_examples=80)
@given(
    st.lists(st.text('ab "\n', min_size=1).filter(str.strip), min_size=1, max_size=5),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.booleans(),
)
def test_any_text_survives_a_tsv_of_pandas(tmp_path_factory, texts, quoting, text_last):
    order = slice(None, None, -1 if text_last else 1)
    rows = [row[order] for row in [("text", "label"), *((cell, "x") for cell in texts)]]
    path = tmp_path_factory.getbasetemp() / "any.tsv"
    path.write_bytes(as_csv(rows, "\t", quoting=quoting).encode())
    assert rows_of(read(path)) == [(cell.strip(), "x") for cell in texts]


def test_lines_are_counted_through_quoted_breaks_and_tabs(save):
    path = save("a.tsv", 'text\tlabel\n"a\n\nb"\tx\n"c\td"\ty\n"bare\tx\n')
    assert rows_of(read(path)) == [("a\n\nb", "x"), ("c\td", "y"), ('"bare', "x")]
    assert read(path).lines == [2, 5, 6]


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("news | cnn,pos", "news | cnn"),
        ("a; b,pos", "a; b"),
        ("a, b;pos", "a, b"),
        ('"a|b",pos', "a|b"),
    ],
)
def test_a_mark_in_prose_is_no_separator(save, content, text):
    assert rows_of(read(save("a.csv", f"{content}\n" * 2))) == [(text, "pos")] * 2


def test_flags_settle_separator_and_quotes(save):
    assert rows_of(read(save("a.csv", "a|b,x\nc|d,x\n"), separator=","))[0] == ("a|b", "x")
    assert rows_of(read(save("b.csv", '"a b,x\nc d,x\n'), quotes="no"))[0] == ('"a b', "x")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("v1,v2,,,\nham,fine,,,\nspam,dear friend, reply now,,\n", "line 3 has 'reply now'"),
        ("category,text,sentiment\na,b,c\n", "column category or sentiment.*--label_column"),
        ("label,text,Unnamed: 2\nham,fine,\nspam,dear friend, reply now\n", "line 3 has 'reply"),
        ("text,price,remarks\na,1.5,x\n", "column remarks or price.*--label_column"),
        ("a,x\nb,y\ntext,label\nc,x\n", "line 3 seems to be a header, below rows of data"),
        ("a,x\ntext,label\nc,x\n", "line 2 seems to be a header, below rows of data"),
        ("label,text,\npos,good, but slow\n", "line 2 has 'but slow'"),
        ("a b,en,x\nc d,en,y\n" * 9, "column 0 or 1.*--text_columns"),
        ("content,text,label\na,b,c\n", "column text or content.*--text_columns"),
        ("claim,text,label\nit is so,b,c\n", "column text or claim.*--text_columns"),
    ],
)
def test_what_can_be_read_in_two_ways_is_refused(save, content, said):
    with pytest.raises(UserError, match=said):
        read(save("a.csv", content))


def test_a_sheet_and_parquet_give_the_clean_rows(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in [["Reviews"], [], ["text", "label"], *ROWS, ["a number", 7]]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert rows_of(read(tmp_path / "a.xlsx")) == [*ROWS, ("a number", "7")]
    book.create_sheet("Cover", 0).append(["About this book"])
    book.save(tmp_path / "b.xlsx")
    with pytest.raises(UserError, match="only the first sheet, Cover, is read"):
        read(tmp_path / "b.xlsx")
    table = pytest.importorskip("pyarrow").Table.from_pylist(RECORDS)
    pytest.importorskip("pyarrow.parquet").write_table(table, tmp_path / "a.parquet")
    assert rows_of(read(tmp_path / "a.parquet")) == ROWS


def test_transformers_names_for_a_pair(save):
    assert rows_of(read(save("a.csv", "text,text_pair,label\na,b,c\n"))) == [("a", "b", "c")]
