"""Entities and their scores, in every scheme."""

import json
import os
import random
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gluon_mp.tasks.tagging.entities import TagTally, find_entities, marks_entities

from support.commands import PROGRAMS

PARTS = st.lists(st.tuples(st.sampled_from([None, "PER", "creative-work"]), st.integers(1, 3)))


def written(parts, scheme):
    """The tags of some stretches of words, and the entities among those."""
    tags, entities, last = [], set(), None
    for kind, size in parts:
        letters = ["B", *"I" * (size - 1)]
        if scheme == "IOB1" and kind != last:
            letters[0] = "I"
        if scheme in ("BIOES", "BILOU"):
            end, single = "ES" if scheme == "BIOES" else "LU"
            letters[-1] = end if size > 1 else single
        entities |= {(kind, len(tags), len(tags) + size - 1)} if kind else set()
        tags += [f"{letter}-{kind}" if kind else "O" for letter in letters]
        last = kind
    return tags, entities


@given(PARTS, st.sampled_from(["IOB1", "BIO", "BIOES", "BILOU"]))
def test_every_scheme_gives_back_its_entities(parts, scheme):
    tags, entities = written(parts, scheme)
    assert find_entities(tags) == entities
    assert find_entities([tag[0].lower() + tag[1:] for tag in tags]) == entities


def test_an_entity_counts_only_with_its_type_and_both_ends():
    tally = TagTally(by_entity=True)
    tally.add(["B-PER", "I-PER", "O", "B-LOC"], ["B-PER", "O", "O", "B-LOC"])
    tally.add(["I-LOC", "B-ORG", "O"], ["B-LOC", "B-LOC", "I-ORG"])
    expected = {"f1": 4 / 9, "precision": 2 / 5, "recall": 2 / 4, "accuracy": 3 / 7}
    assert tally.metrics() == pytest.approx(expected)
    assert tally.rows()[0] == ("LOC", 2 / 3, 1, 0.8, 2)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("O I-PER", True),
        ("O B I", True),
        ("B M E S", True),
        ("NOUN INTJ SYM X", False),
        ("S E A V", False),
        ("-LRB- NN IN LS", False),
        ("0 1 2", False),
    ],
)
def test_which_tags_mark_entities(tags, expected):
    assert marks_entities(tags.split()) == expected


@pytest.mark.parametrize(
    ("by_entity", "true", "predicted", "said"),
    [
        (True, "B-PER O O", "O O O", "one class, outside any entity"),
        (True, "B-PER B-LOC O", "B-PER B-PER O", "one class, 'PER', for every entity"),
        (False, "N N V", "N N N", "one class, 'N', for every word"),
        (False, "N N V", "N V V", "majority class, 'N'"),
        (False, "N N V", "N N V", None),
        (True, "B-PER O O", "B-PER O B-PER", None),
    ],
)
def test_a_model_that_has_learnt_nothing_is_named(by_entity, true, predicted, said):
    tally = TagTally(by_entity)
    tally.add(true.split(), predicted.split())
    assert said in tally.weakness() if said else tally.weakness() is None


@pytest.mark.slow
def test_f1_is_seqevals_on_any_tags():
    if not os.environ.get("GLUON_MP_PEER_PYTHON"):
        pytest.skip("GLUON_MP_PEER_PYTHON is not set")
    draw, pairs, ours = random.Random(0), [], []
    for letters in ("I", "BI", "BIES") * 100:
        tags = ["O", *(f"{letter}-{kind}" for letter in letters for kind in ("A", "b-c"))]
        true = [draw.choices(tags, k=draw.randint(1, 9)) for _ in range(4)]
        predicted = [[draw.choice([t, t, draw.choice(tags)]) for t in one] for one in true]
        tally = TagTally(by_entity=True)
        for pair in zip(true, predicted):
            tally.add(*pair)
        pairs.append((true, predicted))
        ours.append(tally.metrics()["f1"])
    command = [os.environ["GLUON_MP_PEER_PYTHON"], PROGRAMS / "with_seqeval.py"]
    theirs = subprocess.check_output(command, input=json.dumps(pairs), text=True)
    assert ours == pytest.approx(json.loads(theirs))
