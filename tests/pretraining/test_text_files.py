"""From files as users save them to the stream of ids."""

import gzip
import json

import numpy as np
import pytest

from gluon_mp.base.errors import UserError
from gluon_mp.tasks.pretraining import stream as streams
from gluon_mp.tasks.pretraining.documents import find_files

from support.corpora import WORDS, as_text, documents
from support.streams import read, stream_of, vocabulary_of

DOCUMENTS = documents(6, seed=0)
TEXT = as_text(DOCUMENTS)
RECORDS = [{"id": number, "text": "\n".join(lines)} for number, lines in enumerate(DOCUMENTS)]
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)
SAVED = {
    "plain.txt": TEXT,
    "windows.txt": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "old-mac.txt": TEXT.replace("\n", "\r"),
    "unended.txt": TEXT.rstrip(),
    "spaces.txt": "\n \n" + TEXT.replace("\n\n", " \n \t\n\n\u00a0\n "),
    "no-tokens.txt": TEXT.replace("\n\n", "\n\x7f\n\n\x7f\n\n"),
    "records.jsonl": JSONL,
    "wiki_00": JSONL,
    "wiki_01": "".join(
        '<doc id="{id}" url="?" title="A">\n{text}\n\n</doc>\n'.format(**record).replace(
            "\n", "\n\n"
        )
        for record in RECORDS
    ),
    "capitals.JSONL": JSONL.replace('"text"', '"Text"'),
    "paragraphs.jsonl": JSONL.replace("\\n", "\\n\\n") + '{"text": null}\n\n{"text": ""}',
    "array.json": json.dumps(RECORDS, indent=1),
    "wrapped.json": json.dumps({"rows": RECORDS}),
}


def as_documents(stream, vocabulary):
    """Back to lists of lines."""
    ends = [end - (end in stream.documents) for end in stream.lines[1:]]
    found = []
    for start, end in zip(stream.lines, ends):
        found += [[]] if start in stream.documents else []
        found[-1].append(" ".join(map(vocabulary.spell, stream.ids[start:end])))
    assert (stream.ids[stream.documents[1:] - 1] == vocabulary.separator).all()
    return found


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("name", SAVED)
def test_any_saved_form_gives_the_documents(tmp_path, name, zipped):
    path, vocabulary = tmp_path / (name + ".gz" * zipped), vocabulary_of()
    path.write_bytes((gzip.compress if zipped else bytes)(SAVED[name].encode()))
    assert as_documents(read([path], vocabulary), vocabulary) == DOCUMENTS


def test_each_file_ends_a_document_and_batches_end_nothing(save, monkeypatch):
    monkeypatch.setattr(streams, "_BATCH_CHARACTERS", 1)
    files = [save("1.txt", as_text(DOCUMENTS[:2]).rstrip()), save("2.txt", as_text(DOCUMENTS[2:]))]
    stream = read(files, vocabulary_of())
    assert as_documents(stream, vocabulary_of()) == DOCUMENTS
    np.testing.assert_array_equal(np.trim_zeros(stream.counts, "b"), np.bincount(stream.ids))


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_long_line_has_the_ids_of_the_whole(save, monkeypatch, family, as_json):
    monkeypatch.setattr("gluon_mp.data.text.MAX_CHARACTERS", 70_000)
    line = " ".join(np.random.default_rng(0).choice(WORDS, 30_000))
    text, vocabulary = f"{line}\nthe end", vocabulary_of(family)
    stream = read([save("long", json.dumps({"text": text}) if as_json else text)], vocabulary)
    whole = vocabulary.tokenizer.whole.encode(f"{line} the end", add_special_tokens=False)
    assert stream.ids[:-1].tolist() == whole.ids
    assert (len(stream.documents), len(stream.lines)) == (2, 3)


def test_a_text_is_tokenised_once_and_mapped(save, monkeypatch):
    first = stream_of(TEXT)
    monkeypatch.setattr(streams, "write_stream", None)
    again = read([save("elsewhere.txt", TEXT)], vocabulary_of())
    assert again.digest == first.digest and isinstance(again.ids.base, np.memmap)


def test_globs_lists_and_odd_names_give_sorted_files(save, tmp_path):
    files = [save(name, TEXT) for name in ("a.txt", "b,[1].txt", "c.txt")]
    (tmp_path / "folder.txt").mkdir()
    a, b, c = map(str, files)
    for patterns in ([f"{tmp_path}/*.txt"], [c, b, a, a], [f"{c},{a}", b], [f"{tmp_path}/**/*t"]):
        assert find_files("--train", patterns) == files


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "", "a.txt is empty"),
        ("a.txt", " \n\n", "a.txt is empty"),
        ("a.jsonl", '{"text": ""}', "a.jsonl is empty"),
        ("a.jsonl", '{"text": "red"}\n{"body": "cat"}', "line 2 .* but body. .* --text_field"),
        ("a.jsonl", '{"text": ["red"]}', "line 1: text is .* string"),
        ("a.txt", '{"text": "red"}\nblue', "line 2 is not a JSON object"),
        ("a.txt", "red\nbl\0ue", "line 2 is not utf-8"),
        ("a.txt.gz", "red", "not a whole gzip"),
        ("a.npz", "red", "pickled"),
        ("a.CSV", "id,text\n1,red", "is CSV"),
        ("a.txt.bz2", "red", "Unpack"),
    ],
)
def test_a_bad_file_is_named_even_among_good_ones(save, name, content, message):
    files = [str(save("0.txt", TEXT)), str(save(name, content))]
    with pytest.raises(UserError, match=message):
        read(find_files("--train", files), vocabulary_of())


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("{}/*.txt", "matches no file"), ("", "matches no file"), ("{}", "a folder"), ("-", "once")],
)
def test_a_pattern_without_files_is_refused(tmp_path, pattern, message):
    with pytest.raises(UserError, match=f"--valid .*{message}"):
        find_files("--valid", [pattern.format(tmp_path)])
