"""What is left out, cut, unknown or seen twice is counted, and a run that loses most stops."""

import json
import re
from pathlib import Path

import pytest

from gluon_mp.base.errors import UserError
from gluon_mp.data.account import Account, Fate

from support.commands import TASKS, assert_same_run, events
from support.encoders import write_headed
from support.splits import texts, train_on, write_rows


def test_losses_of_one_unit_add_up_and_half_may_be_lost():
    account = Account()
    blank, long, unknown = (
        Fate(*words, is_loss=True) for words in [("rows", "a"), ("rows", "b"), ("tokens", "c")]
    )
    for fate in (blank, unknown):
        account.count(fate, 5, of=10)
    account.count(Fate("rows", "are only cut"), 10, of=10)
    account.refuse_if_mostly_lost("x")
    account.count(long, 1, of=10)
    with pytest.raises(UserError, match=r"x: 5 of 10 rows \(50%\) a\. +x: 1 of 10 rows"):
        Account.from_record(json.loads(json.dumps(account.record()))).refuse_if_mostly_lost("x")


@pytest.mark.parametrize("task", TASKS[1:])
def test_validation_texts_that_are_trained_on_are_counted(run, task):
    train, valid = write_rows(task, "a", texts(8)), write_rows(task, "v", texts(3) + texts(1, 1))
    said = train_on(run, task, f"--train {train} --valid {valid}", "--max_updates 0").err
    assert "Warning: Validation data: 3 of 4 distinct " in said and "are trained on too" in said


def test_a_weighted_text_that_is_validated_on_is_left_out_unless_the_run_began_with_it(run):
    a, b = (write_rows("pretrain", name, texts(8, name)) for name in "ab")
    files = f"--train {a} --train {b} --train_weights 1,1 --valid {b}"
    assert "Left out of training" in train_on(run, "pretrain", files).err
    train_on(run, "pretrain", f"--train {a} --train_weights 1 --valid {b}", "--save_dir clean")
    assert_same_run("run", "clean", 0)
    record = json.loads(Path("run/run.json").read_text())
    record["settings"]["split"]["keeps_every_source"] = True
    Path("run/run.json").write_text(json.dumps(record))
    assert "data of --train is not the same" in train_on(run, "pretrain", files, "--resume", 2).err


@pytest.mark.parametrize("task", ["gnmt", "transformer"])
def test_a_run_whose_pairs_are_mostly_too_long_stops(run, task):
    files = f"--train {write_rows(task, 'a', [*texts(9), 'cat'])} --valid a.tsv"
    said = train_on(run, task, files, "--src_max_len 4", 2).err
    assert "9 of 10 pairs (90%) are too long" in said and "Raise --src_max_len" in said
    assert not Path("run/run.json").exists()


def test_a_vocabulary_that_lacks_most_tokens_stops_the_run(run, save):
    save("few.txt", "cat\n")
    files = f"--train {write_rows('gnmt', 'a', ['cat red dog blue'] * 4)} --valid a.tsv"
    said = train_on(run, "gnmt", files, "--src_vocab few.txt", 2).err
    assert "12 of 16 source tokens (75%) are unknown" in said and "--src_vocab" in said


@pytest.mark.parametrize("task", ["gnmt", "bert", "pretrain", "tagger", "squad", "embedder"])
def test_unknown_tokens_stop_a_run_and_are_counted_by_evaluate(run, task):
    file = write_rows(task, "a", ["cat" + " Ω" * 5, "blue" + " Ω" * 6])
    model = write_headed(Path("model"), classes=["0", "1"]) if task == "bert" else None
    whole = "--max_len 18" * (task != "gnmt")  # Windows would count some tokens twice.
    said = run(f"evaluate --model {model or run.reference(task)} --input {file} {whole}").err
    count = 22 if task == "embedder" else 11  # Its passage repeats its query.
    assert f"Warning: {file}: {count} of " in said and "are unknown" in said
    if whole:  # GNMT would learn a vocabulary.
        said = train_on(run, task, f"--train {file} --valid {file}", whole, 2).err
        assert f"Most of the data would be lost. Training data: {count} of " in said


def test_evaluate_counts_long_rows_and_long_questions(run, save):
    rows = write_rows("bert", "a", ["cat " * 200, "dogs"])
    model = write_headed(Path("model"), classes=["0", "1"])
    assert "1 of 2 rows (50%) are truncated" in run(f"evaluate --model {model} --input {rows}").err
    save("q.jsonl", json.dumps({"question": "red " * 99, "context": "cat", "answers": ["cat"]}))
    for command in ("evaluate", "predict"):
        said = run(f"{command} --model {run.reference('squad')} --input q.jsonl").err
        assert "Warning: q.jsonl: 1 of 1 questions (100%) are cut short" in said


def test_unread_columns_are_named_and_texts_with_two_labels_counted(run, save):
    save("a.csv", "text,span,n,label\nred cat,red,7,x\nred cat,cat,3,y\ndog,dog,7,x\ncat,cat,3,y\n")
    said = train_on(run, "bert", "--train a.csv", "--max_updates 1").err
    assert "not read: span. See --text_columns" in said
    assert "Warning: Training data: 1 of 3 distinct texts (33%) come again with other" in said
    for command in ("predict", "evaluate"):
        assert "not read: span." in run(f"{command} --model run --input a.csv").err


@pytest.mark.parametrize(
    ("task", "name", "rows"),
    [
        ("embedder", "a.csv", "text,label\nred cat,x\nred cat,y\ndog,x\ncat,y\n"),
        ("tagger", "a.conll", "cat B-X\n\ncat O\n\ndog B-X\n\nred O\n"),
    ],
)
def test_other_tasks_count_a_text_with_two_labels_too(run, save, task, name, rows):
    said = train_on(run, task, f"--train {save(name, rows)} --valid {name}", "--max_updates 0").err
    assert re.search(r"1 of 3 distinct \w+ \(33%\) come again with other labels", said)


def test_a_model_from_elsewhere_reads_a_query_with_its_passage(run, save):
    line = f"predict --model {write_headed(Path('model'), head='score')} --input"
    save("a.jsonl", '{"passage": "red dog", "query": "cat"}\n')
    save("b.jsonl", '{"text": "cat", "text_pair": "red dog"}\n')
    save("c.jsonl", '{"text": "cat", "evidence": "red dog"}\n')
    assert run(f"{line} a.jsonl").out == run(f"{line} b.jsonl").out
    assert "Warning: Columns of text that are not read: evidence" in run(f"{line} c.jsonl").err


def test_the_held_out_rows_do_not_depend_on_the_seed(run):
    file = write_rows("bert", "a", texts(40))
    for seed in (1, 7):
        train_on(run, "bert", f"--train {file}", f"--max_updates 0 --seed {seed} --save_dir {seed}")
    first, second = (
        Path(f"{seed}/valid_predictions.tsv").read_text().splitlines() for seed in (1, 7)
    )
    assert [row.split("\t")[0] for row in first] == [row.split("\t")[0] for row in second]


@pytest.mark.parametrize("task", ["bert", "tagger", "squad", "embedder"])
def test_a_few_rows_are_all_trained_on_and_the_last_model_is_kept(run, task):
    file = write_rows(task, "a", texts(16))
    out, err = train_on(run, task, f"--train {file}")
    assert "Training rows: 16;" in err and "The last model, of update 2, is kept" in err
    assert "estimate" in out and not events("run", "valid")
    before = run(f"evaluate --model run --input {file}").out
    said = train_on(run, task, f"--train {file}", "--resume --epochs 2 --early_stop 1").err
    assert "Training rows: 16;" in said and "The last model, of update 4, is kept" in said
    assert run(f"evaluate --model run --input {file}").out != before
