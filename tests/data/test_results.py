import csv
import io
import json

import pytest

from gluon_mp.base.errors import UserError
from gluon_mp.data.output import as_tsv, write_table


def test_labels_stay_text_in_a_spreadsheet():
    cells = ["=1+1", "@home", "-x", "+a", "-1.5", "two\tcells", '"=quoted"']
    table = as_tsv(["label"], [[cell] for cell in cells]).decode()
    found = [cell for (cell,) in csv.reader(io.StringIO(table), delimiter="\t")][1:]
    assert found == ["'=1+1", "'@home", "'-x", "'+a", "-1.5", "two cells", '"=quoted"']


def test_csv_and_jsonl_keep_texts_whole(tmp_path):
    header, row = list("abcde"), ['one,\r"two"', "=1", None, -0.25, ["x", "y"]]
    write_table(tmp_path / "a.csv", header, [row], "csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [header, [row[0], "'=1", "", "-0.250000", "x,y"]]
    write_table(tmp_path / "a.jsonl", header, [row], "jsonl")
    assert json.loads((tmp_path / "a.jsonl").read_text()) == dict(zip(header, row))


@pytest.mark.parametrize("name", ["old.tsv", "link.tsv"])
def test_an_error_leaves_the_old_output(tmp_path, name):
    def rows():
        yield ["x" * 100_000]
        raise UserError

    (tmp_path / "old.tsv").write_text("old")
    (tmp_path / "link.tsv").symlink_to("old.tsv")
    with pytest.raises(UserError):
        write_table(tmp_path / name, ["a"], rows())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old", "old"]


def test_labels_that_hold_commas_stay_apart():
    labels = ["Arts, Culture", "News"]
    _, (cell,) = csv.reader(io.StringIO(as_tsv(["labels"], [[labels]]).decode()), delimiter="\t")
    assert json.loads(cell) == labels
