"""What a new run keeps of the model that it starts from."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gluon_mp.encoders.model_config import match_labels
from gluon_mp.encoders.source import open_stored

from support.commands import EXACT, assert_same_run, events
from support.encoders import write_headed
from support.models import assert_close


@pytest.mark.parametrize(
    ("task", "form"),
    [("bert", "run"), ("bert", "transformers"), ("tagger", "mxnet"), ("squad", "mxnet")],
)
def test_a_trained_model_goes_on_from_its_own_score(run, task, form):
    source = trained = run.reference(task)
    if form != "run":
        source = "exported"
        run(f"export_bert --model {trained} --format {form} --output {source}")
    said = run.train(task, f"--bert_model {source} --only_inference").err
    assert f"The trained head of {source} is kept." in said
    assert_close(open_stored("run").weights, open_stored(str(trained)).weights, 0)
    assert events("run")[0]["loss"] == pytest.approx(events(trained, "valid")[0]["loss"])


@pytest.mark.parametrize(
    ("theirs", "flags", "rows", "said"),
    [
        ("good bad", "", {"good": 0, "bad": 1}, "is kept."),
        ("GOOD so-so BAD", "", {"good": 0, "so-so": 1, "bad": 2}, ": good is its GOOD, bad is"),
        ("so-so good", "", {"so-so": 0, "good": 1, "bad": None}, "random at first: bad."),
        ("good so-so bad", "--labels bad", {"bad": 2, "good": 0}, "without so-so."),
    ],
)
def test_known_classes_keep_their_rows_and_new_ones_are_named(run, theirs, flags, rows, said):
    write_headed(Path("model"), classes=theirs.split())
    assert said in run.train("bert", f"--bert_model model --max_updates 0 {flags}").err
    assert_rows(rows)


def assert_rows(rows):
    before, after = open_stored("model"), open_stored("run")
    assert after.config.classes == list(rows) and after.config.new_head == (None in rows.values())
    for name in ("head.weight", "head.bias"):
        old, new = before.weights.pop(name), after.weights.pop(name)
        for found, row in zip(new, rows.values()):
            assert abs(found).max() < 0.1 if row is None else (found == old[row]).all()
    assert_close(after.weights, before.weights, 0)


def test_several_labels_keep_their_rows(run):
    write_headed(Path("model"), head="multi")
    Path("rows.tsv").write_text("text\tlabels\ncat\tc,d\ndog\ta\n")
    flags = "--train rows.tsv --valid rows.tsv --label_type multi --max_updates 0 --save_dir run"
    run(f"finetune_bert {flags} --bert_model model --reports")
    assert_rows({"a": 0, "b": 1, "c": 2, "d": None})


def test_known_tags_keep_their_rows_and_are_scored_though_training_lacks_them(run):
    write_headed(Path("model"), head="tags")
    Path("train.conll").write_text("cat B-Y\ndog O\n")
    Path("valid.conll").write_text("cat B-X\nfilm I-X\ndog O\n")
    flags = "--train train.conll --valid valid.conll --max_updates 0 --save_dir run"
    said = run(f"finetune_tagger {flags} --bert_model model --reports").err
    assert "random at first: B-Y." in said and "the model lacks" not in said
    assert_rows({"O": 0, "B-X": 1, "I-X": 2, "B-Y": None})


@pytest.mark.parametrize(
    ("head", "classes", "reason"),
    [
        ("classes", ["ham", "spam"], "model has the labels ham, spam, not bad, good"),
        ("tags", ["bad", "good"], "model gives tags, not one class per row"),
        ("words", None, "model has no trained head for this task"),
    ],
)
def test_a_new_head_is_announced_and_never_scored_as_trained(run, reviews, head, classes, reason):
    write_headed(Path("model"), head=head, classes=classes)
    refused = run.train("bert", "--bert_model model --only_inference", status=2)
    assert "would score a random head" in refused.err and not refused.out
    said = run.train("bert", "--bert_model model --max_updates 0").err
    assert f"The head is new, and starts at random: {reason}." in said
    assert not np.any(open_stored("run").weights["head.bias"])
    for command in ("evaluate", "predict"):
        refused = run(f"{command} --model run --input {reviews}/valid.tsv", 2)
        assert "no trained head" in refused.err and not refused.out
    assert "head is random" in run("export_bert --model run --output exported").err


@pytest.mark.parametrize("model_type", ["distilbert", "xlm-roberta"])
def test_other_families_train_alike_on_any_contexts(run, off_cpu_0, model_type):
    flags = f"{EXACT} --bert_model {write_headed(Path('model'), model_type, 'words')}"
    run.train("bert", f"{flags} --save_dir one")
    run.train("bert", f"{flags} --cpu_contexts 3")
    assert_same_run("run", "one")


@pytest.mark.parametrize(
    ("ours", "theirs", "places"),
    [
        (["0", "1"], ["NEGATIVE", "POSITIVE"], [0, 1]),
        (["1", "2"], ["NEGATIVE", "POSITIVE"], None),
        (["0", "1"], ["1", "2"], None),
        (["0", "1"], ["a", "b", "c"], None),
        (["1", "0"], ["LABEL_0", "LABEL_1"], [1, 0]),
        (["0.0", "2.0"], ["0", "1", "2"], [0, 2]),
        (["a", "A"], ["a", "b"], None),
        (["a", "b", "c"], ["a", "b"], None),
    ],
)
def test_which_labels_are_the_same(ours, theirs, places):
    assert match_labels(ours, theirs) == places


@given(st.lists(st.text("aA01", max_size=2), min_size=1, unique=True), st.randoms())
def test_a_heads_own_labels_match_in_any_order(theirs, random):
    ours = random.sample(theirs, random.randint(1, len(theirs)))
    assert [theirs[at] for at in match_labels(ours, theirs)] == ours
