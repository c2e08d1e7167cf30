"""Intervals and the paired test, against SciPy, and `evaluate` for every task."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
from scipy import stats

from gluon_mp.tasks.tagging.entities import TagTally
from gluon_mp.tasks.translation.scores import Scorer
from gluon_mp.training.intervals import differences, intervals, summed

from support.commands import events
from support.corpora import pairs


def means(values, proportions=()):
    def of_sums(sums):
        return {"mean": sums[0] / sums[1]}

    return summed([[value, 1] for value in values], of_sums, "numbers", proportions)


@pytest.mark.parametrize(("right", "rows"), [(8, 8), (0, 3), (55, 60)])
def test_a_proportion_has_wilsons_interval(right, rows):
    expected = stats.binomtest(right, rows).proportion_ci(method="wilson")
    found = intervals(means(np.arange(rows) < right, ["mean"]))["mean"]
    assert found == pytest.approx(list(expected), abs=1e-6)


def test_a_mean_has_about_students_interval_and_few_or_equal_rows_have_none():
    values = np.random.default_rng(0).normal(size=400)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert intervals(means(values))["mean"] == pytest.approx(list(expected), abs=0.01)
    assert intervals(means(values[:5])) == intervals(means([0.3] * 50)) == {"mean": None}


@pytest.mark.parametrize(("won", "lost"), [(4, 0), (15, 5), (6, 6), (0, 0)])
def test_the_paired_test_is_mcnemars_on_rows_that_are_right_or_wrong(won, lost):
    first, second = ([1] * 60 + [at] * won + [1 - at] * lost for at in (0, 1))
    found = differences(means(first), means(second))["mean"]
    assert found.value == pytest.approx((won - lost) / len(first))
    expected = stats.binomtest(won, won + lost).pvalue if won else 1
    assert found.p_value == pytest.approx(expected, abs=0.025)
    assert not won or found.interval[0] <= found.value <= found.interval[1]


def test_a_row_that_counts_twice_is_as_two_rows():
    random = np.random.default_rng(0)
    weights, tags = random.integers(3, size=30), random.choice(["O", "B-X", "I-X"], (30, 2, 5))
    drawn = np.repeat(range(30), weights)
    for by_entity in (True, False):
        whole, again = TagTally(by_entity), TagTally(by_entity)
        for tally, rows in ((whole, tags), (again, tags[drawn])):
            for row in rows.tolist():
                tally.add(*row)
        rows, measure, *_ = whole.row_scores()
        assert measure(rows)(weights) == pytest.approx(again.metrics())

    references = [source for source, _ in pairs(30, 0)]
    translations = [text.replace("red", "cat") for text in references]
    rows, measure, *_ = Scorer("13a").row_scores(translations, [references], [(1, 2)] * 30)
    ours, theirs = ([texts[at] for at in drawn] for texts in (translations, references))
    assert measure(rows)(weights) == {
        "loss": 0.5,
        "bleu": sacrebleu.corpus_bleu(ours, [theirs]).score,
        "chrf": sacrebleu.corpus_chrf(ours, [theirs]).score,
    }


@pytest.mark.parametrize("task", ["gnmt", "bert", "pretrain", "tagger", "squad", "embedder"])
def test_evaluate_gives_intervals_the_worst_rows_and_a_comparison(run, task, monkeypatch):
    monkeypatch.setattr("gluon_mp.training.intervals.FEWEST_ROWS", 2)
    monkeypatch.setattr("gluon_mp.training.intervals.DRAWS", 50)
    model, valid = run.reference(task), re.search(r"--valid (\S+)", run.lines[task])[1]
    assert "95% interval" in next(model.glob("*.log")).read_text()
    line = f"evaluate --input {valid} --model {model}"
    alone = json.loads(run(f"{line} --output rows.csv").out)
    low, high = alone["intervals"]["loss"]
    assert low < alone["loss"] < high
    assert alone["loss"] == pytest.approx(events(model, "valid")[-1]["loss"], rel=1e-4)
    rows = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
    losses = [float(row["loss"]) for row in rows]
    assert losses == sorted(losses, reverse=True) and losses[0] > losses[-1]
    assert sorted(int(row["index"]) for row in rows) == list(range(len(rows)))

    out, err = run(f"{line} {model}")
    both = json.loads(out)
    assert both["models"] == [{"model": str(model)} | alone] * 2 and "no more than chance" in err
    assert both["difference"]["loss"] == {"value": 0, "interval": None, "p_value": 1}


def test_what_two_models_cannot_do_is_refused_before_any_is_opened(run):
    assert "one model, or two" in run("evaluate --input a --model a b c", 2).err
    assert "--output is for one" in run("evaluate --input a --model a b --output o", 2).err
    assert "not a pipe" in run("evaluate --input - --model a b", 2).err
