"""Globs in every task, and a folder for each class."""

from pathlib import Path

import pytest
from safetensors.numpy import load_file

from gluon_mp.base.errors import UserError
from gluon_mp.tasks.classification.examples import as_one_file
from gluon_mp.tasks.tagging.reading import read_sentences
from gluon_mp.tasks.tagging.sentences import Choice

from support import spans
from support.files import read, rows_of
from support.models import assert_close


def write(files, folder=Path()):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def sets(task, seed):
    """A file's endings, each with its content."""
    if task == "tagger":
        return {"conll": spans.as_conll(spans.tagged(5, seed))}
    if task == "squad":
        return {"jsonl": spans.as_jsonl(spans.questions(4, seed))}
    texts = [" ".join(word for word, _ in one) for one in spans.tagged(5, seed)]
    if task == "gnmt":
        return dict.fromkeys(["en", "vi"], "\n".join(texts))
    return {"csv": "text,label\n" + "".join(f"{x},{n % 2}\n" for n, x in enumerate(texts))}


@pytest.mark.parametrize("task", ["bert", "tagger", "squad", "gnmt"])
def test_a_glob_trains_as_its_files_do_without_the_one_that_is_scored(run, task):
    write({f"d/{n}.{end}": text for n in range(3) for end, text in sets(task, n).items()})
    end = "" if task == "gnmt" else f".{next(iter(sets(task, 0)))}"
    flags = f"--max_updates 2 --valid d/2{end}" + " --src_lang en --tgt_lang vi" * (task == "gnmt")
    said = run.train(task, f"{flags} --train 'd/*' --test 'd/[12].*'").err
    assert "Left out of training, as it is scored: d/1" in said
    said = run.train(task, f"{flags} --train 'd/*' --save_dir glob").err
    run.train(task, f"{flags} --train d/0{end} d/1{end} --save_dir named")
    assert_close(*(load_file(f"{x}/model.safetensors") for x in ("glob", "named")), 0)
    assert "d/1" not in said


def test_a_projects_xliff_files_have_one_summary(run):
    unit = '<trans-unit><source>a {0}</source><target state="{1}">b {0}</target></trans-unit>'
    file = '<xliff><file source-language="en" target-language="vi"><body>{}</body></file></xliff>'
    units = [unit.format(n, "new") + unit.format(n, "final") * (n > 0) for n in range(9)]
    write({f"{n}.xlf": file.format(own) for n, own in enumerate(units)})
    said = run.train("gnmt", "--train '*.xlf' --src_lang en --tgt_lang vi --max_updates 1").err
    assert "*.xlf: 8 pairs" in said and said.count("not translated") == 1
    assert "9 not translated. The first is 0.xlf, line 1." in said


def test_a_glob_that_matches_nothing_is_named(run):
    assert "*.cvs matches no file" in run.train("bert", "--train '*.cvs'", 2).err


def test_the_rows_of_a_glob_are_numbered_through_and_keep_their_places(save):
    parts = [read(save(name, "text,label\na b,x\n,\nc d,y\n")) for name in ("a.csv", "b.csv")]
    whole = as_one_file(parts, Path("*.csv"))
    assert whole.indices == [0, 2, 3, 5] and whole.place(3).endswith("b.csv, line 4")


REVIEWS = {"pos/1.txt": "good,\r\nfilm\n", "pos/old/2": "a\tb", "bad, sad/1.txt": "not good"}


def test_each_folder_is_a_class(tmp_path):
    write(REVIEWS | {"README": "About", "pos/.DS_Store": "\0", ".git/a": "b"}, tmp_path)
    expected = [("not good", "bad, sad"), ("good,\nfilm", "pos"), ("a\tb", "pos")]
    assert rows_of(read(tmp_path)) == expected


def test_a_folder_is_trained_on_and_predicted(run):
    write(REVIEWS, Path("reviews"))
    run.train("bert", "--train reviews --valid reviews --max_updates 1")
    out = run("predict --model run --input reviews/pos/old --keep_columns id").out
    assert [line.split("\t")[-1] for line in out.splitlines()] == ["id", "2"]


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"a.csv": "", "b.csv": ""}, r"Name its files, as in '.*/\*\.csv'"),
        ({"train/pos/1.txt": "a", "test/pos/1.txt": "b"}, "holds splits"),
        ({"1.txt": "a", "2.txt": "b"}, "has no folder for each class"),
        ({"1.txt": "a", "2.txt": "b", "old/3.txt": "c"}, "beside them are not read: 2"),
        ({}, "no files"),
    ],
)
def test_another_folder_is_refused_with_the_way_to_name_it(tmp_path, files, said):
    write(files, tmp_path)
    with pytest.raises(UserError, match=said):
        read(tmp_path)


def test_a_task_without_classes_asks_for_a_glob(tmp_path):
    write({"a.txt": "Ada O\n"}, tmp_path)
    with pytest.raises(UserError, match=r"\*\.txt"):
        read_sentences(tmp_path, "utf-8", Choice())
