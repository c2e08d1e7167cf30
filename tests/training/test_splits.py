"""Several files, their weights, and what is held out."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gluon_mp.training.plan import mixed_rows, shares
from gluon_mp.training.splits import Reader, SplitRule, hold_out

from support.commands import TASKS, assert_same_run, events
from support.splits import texts, train_on, write_rows


@pytest.mark.parametrize("task", TASKS)
def test_two_files_train_as_their_rows_in_one_and_each_valid_has_its_name(run, task):
    rows = texts(24)
    a, b, both = (
        write_rows(task, *pair) for pair in [("a", rows[:9]), ("b", rows[9:]), ("c", rows)]
    )
    news, chat = (write_rows(task, name, texts(4, name)) for name in ("news", "chat"))
    said = train_on(run, task, f"--train {a} --train {b} --valid {news} --valid {chat}").out
    assert "(news)" in said and "(chat)" in said
    valid = events("run", "valid")[-1]
    for name, file in (("news", news), ("chat", chat)):
        train_on(run, task, f"--train {both} --valid {file}", f"--save_dir {name}")
        assert events(name, "train") == events("run", "train")
        assert valid[f"{name}_loss"] == events(name, "valid")[-1]["loss"]
    assert valid["loss"] == valid["news_loss"] != valid["chat_loss"]


@pytest.mark.parametrize("task", TASKS[1:])
def test_weights_are_shares_of_an_epoch_on_any_devices_and_a_resume_keeps_them(run, task):
    a, b, valid = (
        write_rows(task, n, texts(size, n)) for n, size in [("a", 6), ("b", 18), ("v", 4)]
    )
    files = f"--train {a} --train {b} --valid {valid} --train_weights"
    said = train_on(run, task, f"{files} 3 1", "--epochs 2").err
    assert "from each --train: 18 (it has 6), 6 (it has 18)" in said
    train_on(run, task, f"{files} 3,1", "--epochs 2 --cpu_contexts 2 --save_dir two")
    assert_same_run("two", "run")
    assert "--train_weights is" in train_on(run, task, f"{files} 1,1", "--resume", 2).err


@given(st.lists(st.tuples(st.integers(1, 30), st.floats(0.1, 10)), min_size=1, max_size=4))
def test_a_mix_has_its_shares_and_favours_no_row_of_a_source(mix):
    sizes, weights = np.array(mix).T
    epochs = [mixed_rows(shares(*zip(*mix), once=False), 0, epoch) for epoch in range(5)]
    assert {len(rows) for rows in epochs} == {sizes.sum()}
    counts = np.bincount(np.concatenate(epochs), minlength=int(sizes.sum()))
    for own, weight in zip(np.split(counts, sizes.cumsum().astype(int)[:-1]), weights):
        assert np.ptp(own) <= 1
        assert own.sum() / 5 == pytest.approx(sizes.sum() * weight / weights.sum(), abs=1)


class Letters(Reader):
    training = scored = None

    def keys(self, rows):
        return rows


@given(st.lists(st.lists(st.sampled_from("abcdefgh"), min_size=1), max_size=3), st.integers(0, 9))
def test_holding_out_loses_no_row_and_keeps_equal_ones_together(files, seed):
    files = [["x", "y"], *files]
    kept, held = hold_out(Letters(), files, SplitRule(seed, must_validate=True))
    assert held and not set(held) & set(sum(kept, []))
    assert Counter(sum(kept, held)) == Counter(sum(files, []))


@pytest.mark.parametrize("task", ["gnmt", "bert", "tagger", "squad"])
def test_no_copy_of_a_held_out_text_is_trained_on(run, task):
    file = write_rows(task, "a", texts(10) * 20)
    said = train_on(run, task, f"--train {file}", "--max_updates 0").err
    assert "so 1 of 10 " in said and "Training rows: 180;" in said


def test_pretraining_validates_on_no_copy_of_its_training_text(run):
    def validation(rows, name, status=0):
        flags = f"--max_updates 0 --save_dir {name}"
        return train_on(
            run, "pretrain", f"--train {write_rows('pretrain', name, rows)}", flags, status
        ).err

    assert "Validation rows: 5," in validation(texts(100), "new")
    assert "Validation rows: 2," in validation(texts(97) + texts(3), "some")
    assert "only repeats one line" in validation(texts(1) * 200, "one", 2)


@pytest.mark.parametrize("objective", ["mlm", "mlm+nsp"])
def test_pretraining_on_repeats_alone_holds_out_every_copy_of_a_line(run, objective):
    rows, flags = texts(10), f"--objective {objective} --max_updates 2"
    train_on(run, "pretrain", f"--train {write_rows('pretrain', 'all', rows * 20)}", flags)
    rest, held = (
        write_rows("pretrain", "a", rows[:9] * 20),
        write_rows("pretrain", "b", rows[9:] * 20),
    )
    train_on(run, "pretrain", f"--train {rest} --valid {held}", f"{flags} --save_dir clean")
    assert_same_run("run", "clean", 0)


@pytest.mark.parametrize("task", TASKS[1:])
def test_a_file_that_is_validated_on_is_left_out_of_training(run, task):
    a, valid = write_rows(task, "a", texts(16)), write_rows(task, "valid", texts(4, 1))
    both = "'*.txt'" if task == "pretrain" else f"{a} {valid}"
    assert "Left out of training" in train_on(run, task, f"--train {both} --valid {valid}").err
    train_on(run, task, f"--train {a} --valid {valid}", "--save_dir clean")
    assert_same_run("run", "clean", 0)


def test_a_mistake_in_a_second_file_names_that_file(run, save):
    save("a.csv", "text,label\nred,x\nblue,x\n")
    save("b.csv", "label,text\ny,cat\n,dog\n")
    save("pairs.csv", "text,text_pair,label\nred,cat,x\n")
    assert "b.csv, line 3 has no label" in train_on(run, "bert", "--train a.csv b.csv", "", 2).err
    assert "of one kind" in train_on(run, "bert", "--train a.csv pairs.csv", "", 2).err
