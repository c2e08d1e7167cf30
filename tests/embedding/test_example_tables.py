"""Tables as users have them."""

import pytest

from gluon_mp.base.errors import UserError
from gluon_mp.data.account import Account
from gluon_mp.tasks.embedding.flags import ColumnFlags
from gluon_mp.tasks.embedding.reading import read_examples

Q, P, N = "who wrote it", "Ada wrote it.", "It is red."
MORE = "why is that\tIt just is so."


@pytest.fixture
def read(save):
    def first_rows(content, account=None, **flags):
        path = save("rows.jsonl" if content[0] == "{" else "rows.tsv", content)
        return read_examples(path, ColumnFlags(**flags), "utf-8", account or Account()).rows

    return first_rows


@pytest.mark.parametrize(
    ("content", "flags", "texts", "label"),
    [
        (f"{Q}\t{P}\n{MORE}\n", {}, (Q, P), None),
        (f"{Q}\t{P}\t{N}\n{MORE}\tNot at all, no.\n", {"text_columns": "0,1,2"}, (Q, P, N), None),
        (f"{Q}\t{P}\t3,5\n{MORE}\t1\n", {}, (Q, P), 3.5),
        (f"{Q}\t7\nwhy is that\t7\nis it so\t2\n", {}, (Q,), "7"),
        (f"FAQ\n\nid\tContext\ttitle\tQuestion\n1\t{P}\tAda\t{Q}\n", {}, (Q, P), None),
        (f"question\tanswer\tcategory\n{Q}\t{P}\tbooks\n", {}, (Q, P), None),
        (f"anchor\tpositive\tnegative_1\tnegative_2\n{Q}\t{P}\t\t{N}\n", {}, (Q, P, N), None),
        (f"passage\tsearch\n{P}\t{Q}\n", {}, (Q, P), None),
        (f"query\tdoc\tlabel\n{Q}\t{P}\tFalse\n", {"text_columns": "query,doc"}, (Q, P), 0),
        (f"query\tdoc\tlabel\n{Q}\t{P}\tx\n", {"label_column": "none"}, (Q, P), None),
        (f"id\ttext\tcategory\tnote\n1\t{Q}\tbooks\t{N}\n", {}, (Q,), "books"),
        (f"question\tintent\n{Q}\tbooks\n", {}, (Q,), "books"),
        (f"en\tde\tfr\n{N}\t{P}\t{Q}\n", {"text_columns": "fr,de"}, (Q, P), None),
        (f"query\tpos\tneg\n{Q}\t{P}\t['{N}', '{Q}']\n", {}, (Q, P, N, Q), None),
        (f'{{"translation": {{"en": "{Q}", "de": "{P}"}}}}', {}, (Q, P), None),
    ],
)
def test_the_first_example(read, content, flags, texts, label):
    assert read(content, **flags)[0] == (texts, label)


def test_each_passage_of_a_list_is_a_row_and_incomplete_rows_are_counted(read):
    content = '{"query": "a", "pos": ["b", "c"], "neg": ["d"]}\n{"query": "e", "pos": []}\n'
    rows = read(content, account := Account())
    assert [row.texts for row in rows] == [("a", "b", "d"), ("a", "c", "d")]
    assert "1 of 2 rows (50%) lack a text" in next(account.lines(""))[1]


@pytest.mark.parametrize(
    ("content", "cure"),
    [
        (f"question\tcontext\tanswer\n{Q}\t{P}\tAda\n", "context or answer.*--text_columns"),
        (f"{Q}\t{P}\tCC-BY 2.0\n{MORE}\tCC-BY 2.0\n", "0 or 1 or 2.*--text_columns"),
        (f"query\tpassage\trating\n{Q}\t{P}\t0\n", "--label_column rating"),
        (f"sentence1\tsentence2\tgold_label\n{Q}\t{P}\tneutral\n", "--label_column gold_label"),
        (f"title\tbody\tsummary\n{Q}\t{P}\t{N}\n", "--text_columns"),
        (f"{Q}\tbooks\nwhy is that\tbooks\n", "--label_column 1"),
        (f"question\tsentence\tlabel\n{Q}\t{P}\tentailment\n", "line 2.*--label_column none"),
        (f"query\tpos\tneg\tscore\n{Q}\t{P}\t{N}\t0.5\n", "--label_column none"),
        (f"text\n{Q}\n{P}\n", "needs a query and a passage"),
        ('{"query": "a", "pos": [{"text": "b"}]}', "list of texts"),
    ],
)
def test_an_unclear_table_names_a_flag(read, content, cure):
    with pytest.raises(UserError, match=cure):
        read(content)
