"""Every command takes a file for the same thing."""

import json

import pytest

from gluon_mp.base.errors import UserError
from gluon_mp.data.text import PIECE
from gluon_mp.tasks.answers.reading import read_questions
from gluon_mp.tasks.pretraining.documents import Documents
from gluon_mp.tasks.tagging.reading import read_sentences
from gluon_mp.tasks.tagging.sentences import Choice
from gluon_mp.tasks.translation.parallel import ParallelText

from support.files import read

RECORD = {"doc-id": 1, "text": "Ada left", "tags": "B-PER O", "label": "x", "de": "a", "en": "b"}
QUESTION = {"question": "Who?", "context": "Ada left", "answers": []}
READERS = {
    "classes": lambda path: read(path, text_columns="text").texts[0][0],
    "tags": lambda path: " ".join(read_sentences(path, "utf-8", Choice()).rows[0].words),
    "answers": lambda path: read_questions(path, "utf-8", need_answers=True)[0].context,
    "text": lambda path: "".join(x.text for x in Documents("", [path], "utf-8", None).pieces()),
    "pairs": lambda path: next(iter(ParallelText((path,), ("text", "en"))))[0],
}


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
@pytest.mark.parametrize("name", ["a.txt", "a", "a.train"])
def test_json_is_json_whatever_its_name(save, reader, name):
    record = RECORD | QUESTION
    for content in (json.dumps(record), "\n" + json.dumps([record], indent=1)):
        assert reader(save(name, content)) == "Ada left"


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_a_form_that_is_not_in_the_table_is_refused_with_those_that_are(save, reader):
    with pytest.raises(UserError, match=r"Unpack it. This command reads .*JSON \(.jsonl\)"):
        reader(save("a.zip", "PK"))


def test_a_line_ending_at_the_edge_of_a_piece_is_one_ending(save):
    path = save("a.tsv", f"text\tlabel\r\n{'a' * (PIECE - 3)}\tx\r\nb\ty\r\n")
    assert read(path).lines == [2, 3]
