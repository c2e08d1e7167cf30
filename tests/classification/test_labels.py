"""Labels as people write them: the right classes, lists or scores, or the flag that settles it."""

import json
from pathlib import Path

import pytest

from gluon_mp.base.console import show_messages
from gluon_mp.base.errors import UserError
from gluon_mp.tasks.classification.labels import Labels, find_labels

from support.files import as_csv, read


@pytest.fixture
def understood(save):
    """Each row's label, as the model will learn it."""

    def of(written, label_type=None, column="label"):
        rows = read(save("a.csv", as_csv([("text", column), *(("a b", x) for x in written)])))
        labels = find_labels(rows, label_type)
        return list(map(labels.names, labels.targets(rows)))

    return of


@pytest.mark.parametrize(
    ("written", "label_type", "found"),
    [
        (["1", "0", "1.0", "0.0", "+1"], None, ["1", "0", "1", "0", "1"]),
        (["1.0", "0.0"], None, ["1.0", "0.0"]),
        (["01", "1"], None, ["01", "1"]),
        (["Arts, Culture", "Sport"], None, ["Arts, Culture", "Sport"]),
        (["[none]", "[some]"], None, ["[none]", "[some]"]),
        (["4,5", "1,5"], None, [4.5, 1.5]),
        (["3,3", "1", "2"], None, [3.3, 1, 2]),
        (["2,5", "0", "3"], "score", [2.5, 0, 3]),
        (["10,2", "0", "", "2 10"], "multi", [["2", "10"], ["0"], [], ["2", "10"]]),
        (["joy|bad mood", "joy"], "multi", [["bad mood", "joy"], ["joy"]]),
        (["['a', \"b's\"]", "['a' 'c']", "[]"], None, [["a", "b's"], ["a", "c"], []]),
        (["('a', 'b')", "{'a'}", "()"], None, [["a", "b"], ["a"], []]),
        (["joy anger", "joy", "fear"], "multi", [["anger", "joy"], ["joy"], ["fear"]]),
        (["a#b", "b#a", "a"], "multi", [["a", "b"], ["a", "b"], ["a"]]),
        (["C##Go", "C#", "Go"], "multi", [["C#", "Go"], ["C#"], ["Go"]]),
        (["a / b", "a", "b"], "multi", [["a", "b"], ["a"], ["b"]]),
        (["FOOD#PRICE", "FOOD#TASTE"], None, ["FOOD#PRICE", "FOOD#TASTE"]),
        (["N/A", "A", "B+"], None, ["N/A", "A", "B+"]),
        (["very good", "good", "bad"], None, ["very good", "good", "bad"]),
        (["1.0e+00", "0", "1"], None, ["1", "0", "1"]),
        (["[0, 1]", "[1]"], None, [["0", "1"], ["1"]]),
        (["[0, 1, 1]", "[1. 0. 0.]"], None, [["1", "2"], ["0"]]),
    ],
)
def test_labels_are_understood(understood, written, label_type, found):
    assert understood(written, label_type) == found


@pytest.mark.parametrize(
    ("written", "named"),
    [
        (["0", "2,5", "3", "6"], "line 3: '2,5' may be several labels, or one score"),
        (["0", "2,5,7", "3"], "line 3: .* --label_type multi"),
        (["0", "2 5", "3"], "line 3: .* --label_type multi"),
        (["joy", "joy;anger", "fear"], "line 3: .* multi or --label_type class"),
        (['["O", "O"]', '["O", "B-PER"]'], "line 2 .* finetune_tagger"),
        (['["O", "B-PER"]', '["B-LOC", "O"]'], "line 2 .* finetune_tagger"),
        (["[]", '[[0, 1, "PER"]]'], "line 3 .* finetune_tagger"),
        (["[0.2, 0.8]", "[0.7, 0.3]"], "line 2 .* probabilities"),
        (["2,5", "1,3", "4,7"], "line 2: '2,5' may be several labels, or one score"),
        (["0", "12,305", "3"], "line 3: .* --label_type multi"),
        (["joy anger", "joy", "anger"], "line 2: .* --label_type multi"),
        (["a#b", "b#a", "a"], "line 2: .* --label_type multi"),
        (["a+b", "b+a", "c"], "line 2: .* --label_type multi"),
        (["a,b", "b,c"], "line 2: .* --label_type multi"),
        ([str(7 * n) for n in range(12)], "12 different numbers.* --label_type score"),
        ([f"${n},200.50" for n in range(1, 13)], "12 different numbers"),
        (["a", "b", ""], "line 4 has no label"),
        (["0.5", "1e300"], "line 3: .* too large"),
    ],
)
def test_doubtful_labels_are_named(understood, written, named):
    with pytest.raises(UserError, match=named):
        understood(written)


def test_lists_and_a_column_for_each_label_are_the_same(save):
    lists = [["spam", "rude"], [], ["rude"]]
    rows = [
        (f"x{n}", "a b", *(int(x in row) for x in ("rude", "spam"))) for n, row in enumerate(lists)
    ]
    wide = save("a.csv", as_csv([("id", "comment_text", "rude", "spam"), *rows]))
    long = save("a.jsonl", "\n".join(json.dumps({"text": "a b", "labels": x}) for x in lists))
    for examples in (read(wide, multi=True), read(wide, label="rude,spam"), read(long)):
        labels = find_labels(examples, None)
        assert labels == Labels(["rude", "spam"], multi=True)
        assert labels.targets(examples).tolist() == [[1, 1], [0, 0], [1, 0]]
        assert examples.texts == [("a b",)] * 3
    with pytest.raises(UserError, match="--label_type multi"):
        read(wide)


def test_a_stray_cell_does_not_hide_a_column_of_labels(save):
    rows = [("a b", n % 2, "n/a" if n == 7 else n % 3 // 2) for n in range(12)]
    with pytest.raises(UserError, match="line 9: column spam has 'n/a'"):
        read(save("a.csv", as_csv([("text", "rude", "spam"), *rows])), multi=True)


def test_a_row_of_totals_is_refused(save):
    with pytest.raises(UserError, match="line 4 is a row of totals"):
        find_labels(read(save("a.csv", "text,price\na,1.5\nb,2\nTotal,3.5\n")), None)


def test_a_class_of_one_row_gets_a_warning(understood, capfd):
    show_messages()
    understood(["good", "bad"] * 10 + ["godo"])
    assert "line 22: no other row has the label 'godo'" in capfd.readouterr().err


def test_goemotions(shared):
    rows = read(shared / "data/goemotions/dev.tsv")
    with pytest.raises(UserError, match="--label_type multi"):
        find_labels(rows, None)
    assert (rows.columns.texts, len(rows.texts)) == (("0",), 5426)
    assert find_labels(rows, "multi").classes == list(map(str, range(28)))


def test_a_label_unseen_in_training_is_named(run, save):
    save("dev.tsv", "text\tlabel\ncat\tgood\ndog\tGood\n")
    assert "dev.tsv, line 3: the label 'Good'" in run.train("bert", "--valid dev.tsv", 2).err


def test_the_files_first_row_and_counts_are_shown_also_if_held_out(run, save, tiny_bert):
    save("a.csv", "text,label\n" + "".join(f"cat {n},{1 - n % 2}\n" for n in range(4)))
    line = f"finetune_bert --train a.csv --bert_model {tiny_bert} --max_updates 0 --reports"
    said = run(f"{line} --seed 3").err
    assert "cat 0" in Path("output_dir/valid_predictions.tsv").read_text()
    assert "Text (column text): cat 0" in said and "0 (2), 1 (2)" in said


def test_suspicious_rows_get_a_warning(run, save):
    save("odd.tsv", "text\tlabel\ncat\tgood\n\tbad\ndog\tGood\n")
    said = run.train("bert", "--train odd.tsv --max_updates 0").err
    assert "1 rows have a blank text, first line 3" in said and "'Good' and 'good'" in said


def test_a_cell_that_is_no_number_does_not_turn_scores_into_classes(save):
    rows = read(save("a.csv", "text,score\na,0.5\nb,n/a\nc,2\n"))
    with pytest.raises(UserError, match="line 3: the score 'n/a'"):
        find_labels(rows, None).targets(rows)


def test_decimal_commas(save):
    rows = read(save("a.csv", "text;score\nfine, really;3,5\nbad;0,25\nso so;2\n"))
    assert find_labels(rows, None).kind == "score"
    assert Labels(None).targets(rows).tolist() == [3.5, 0.25, 2]
    with pytest.raises(UserError, match="line 2: the comma in 1,250 may mark"):
        Labels(None).targets(read(save("b.csv", "text;score\na;1,250\nb;7\n")))


def test_banking77(shared):
    train, test = (read(shared / f"data/banking77/{split}.csv") for split in ("train", "test"))
    assert (len(train.texts), len(test.texts)) == (10003, 3080)
    assert len(find_labels(train, None).classes) == 77
