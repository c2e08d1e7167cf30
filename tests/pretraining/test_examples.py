"""Rows, pairs and masks."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gluon_mp.tasks.pretraining.examples import ExampleForm, Examples
from gluon_mp.tasks.pretraining.masking import Masking

from support.corpora import as_text, documents
from support.streams import stream_of, vocabulary_of

SHAPES = st.lists(st.lists(st.integers(2, 20), min_size=1, max_size=5), min_size=4, max_size=8)


def examples_of(text, family="bert", **form):
    stream = stream_of(text, family)
    return Examples.of(stream, vocabulary_of(family), ExampleForm(**form), "--train")


def numbered(shape):
    """Documents with lines of these lengths. Each token is its own number in the text."""
    numbers = itertools.count()
    return [[list(itertools.islice(numbers, size)) for size in sizes] for sizes in shape]


def written(numbers):
    return as_text([[" ".join(map(str, line)) for line in lines] for lines in numbers])


def spelt(ids):
    return list(map(vocabulary_of().spell, ids))


def halves(example):
    tokens = spelt(example.ids)
    split = tokens.index("[SEP]")
    assert example.types == [0] * (split + 1) + [1] * (len(tokens) - split - 1)
    return list(map(int, tokens[1:split])), list(map(int, tokens[split + 1 : -1]))


@settings(max_examples=25)
@given(SHAPES, st.integers(8, 30))
def test_packed_rows_are_full_and_hold_the_text_once(shape, max_len):
    text = written(numbered(shape))
    examples = examples_of(text, max_len=max_len)
    rows = [spelt(examples.draw(row, 0, 0).ids) for row in range(len(examples.lengths))]
    assert list(map(len, rows)) == examples.lengths.tolist()
    assert set(map(len, rows[:-1])) <= {max_len}
    assert {(row[0], row[-1]) for row in rows} == {("[CLS]", "[SEP]")}
    assert [t for row in rows for t in row[1:-1]] == text.replace("\n\n", " [SEP] ").split()


@settings(max_examples=25)
@given(SHAPES, st.integers(8, 30), st.integers(0, 99))
def test_pairs_are_what_their_labels_say_and_stay_in_their_split(shape, max_len, seed):
    numbers = numbered([*shape, [2], [2, 3]])
    document = {n: at for at, lines in enumerate(numbers) for line in lines for n in line}
    covered = []
    for examples in examples_of(written(numbers), max_len=max_len, pairs=True).split():
        rows = [list(map(int, spelt(examples.rows.text(n)))) for n in range(len(examples.lengths))]
        own = [number for row in rows for number in row]
        covered += own
        for row, text in enumerate(rows):
            example = examples.draw(row, seed, 0)
            first, second = halves(example)
            assert len(example.ids) <= examples.lengths[row] <= max_len
            assert first == text[: len(first)] and first and set(second) <= set(own)
            assert second == list(range(second[0], second[-1] + 1))
            assert document[second[0]] == document[second[-1]]
            if example.is_random:
                assert document[second[0]] != document[first[0]]
            else:
                assert first + second == text and document[second[0]] == document[first[0]]
    assert covered == list(document)


def test_neither_length_nor_line_breaks_tell_true_pairs_from_others():
    numbers = numbered(np.random.default_rng(0).integers(3, 9, (5, 30)))
    line_starts = {line[0] for lines in numbers for line in lines}
    examples = examples_of(written(numbers), max_len=24, pairs=True)
    rows = range(len(examples.lengths))
    drawn = [(row, examples.draw(row, 0, epoch)) for row in rows for epoch in range(20)]
    others = [(row, example) for row, example in drawn if example.is_random]
    assert len(others) / len(drawn) == pytest.approx(0.5, abs=0.05)
    assert np.mean([halves(example)[1][0] in line_starts for _, example in others]) > 0.98
    assert np.mean([len(example.ids) == examples.lengths[row] for row, example in others]) > 0.9


@pytest.mark.parametrize("max_len", [12, 128])
@pytest.mark.parametrize("whole_words", [False, True])
def test_fifteen_percent_are_chosen_and_shown_by_the_80_10_10_rule(max_len, whole_words):
    text = as_text(documents(200, seed=0)).replace("red", "red \u03a9").replace("cat", "ox")
    masking = Masking(whole_words=whole_words)
    examples = examples_of(text, max_len=max_len, masking=masking)
    rows, vocabulary = range(len(examples.lengths)), vocabulary_of()
    drawn = [examples.draw(row, 0, epoch) for row in rows for epoch in range(15)]
    ids = np.concatenate([example.ids for example in drawn])
    words = np.concatenate([example.ids[example.chosen] for example in drawn])
    shown = np.concatenate([example.shown[example.chosen] for example in drawn])
    assert vocabulary.unknown in ids and words.min() > vocabulary.mask == shown.min()
    assert len(words) / np.sum(ids > vocabulary.mask) == pytest.approx(0.15, abs=0.005)
    assert np.mean(shown == vocabulary.mask) == pytest.approx(0.8, abs=0.02)
    assert np.mean(shown == words) == pytest.approx(0.1, abs=0.02)
    for example in drawn:
        assert set(np.flatnonzero(example.shown != example.ids)) <= set(example.chosen)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_whole_words_are_chosen_together(family):
    text = "the zebra runs. a yak sleeps. the quick emu runs. " * 2
    examples = examples_of(text, family, max_len=128, masking=Masking(whole_words=True))
    words = np.array(examples.vocabulary.tokenizer.whole.encode(text.strip()).word_ids)
    taken = []
    for example in (examples.draw(0, 0, epoch) for epoch in range(40)):
        taken += words[example.chosen].tolist()
        assert np.flatnonzero(np.isin(words, words[example.chosen])).tolist() == [*example.chosen]
    assert set(taken) == set(words) - {None}


@pytest.mark.parametrize("whole_words", [False, True])
def test_the_limit_on_predictions_holds_even_within_a_word(whole_words):
    examples = examples_of("zebras " * 20, max_len=128, masking=Masking(0.15, 3, whole_words))
    assert len(examples.draw(0, 0, 0).chosen) == 3


def test_an_example_follows_from_the_seed_the_epoch_and_the_row():
    examples = examples_of(as_text([["red cat " * 20] * 2] * 9), max_len=128, pairs=True)
    keys = list(itertools.product(range(3), range(3), range(3)))
    forth = [tuple(examples.draw(*key).shown) for key in keys]
    assert len(set(forth)) == len(keys)
    assert forth[::-1] == [tuple(examples.draw(*key).shown) for key in keys[::-1]]


def test_rows_of_any_length_hold_out_the_same_end():
    text = written(numbered([[10] * 10] * 10))
    for max_len in (8, 30):
        train, held = examples_of(text, max_len=max_len).split()
        assert 0 <= held.rows.starts[0] - 0.95 * 1010 < max_len
        assert (train.rows.end, held.rows.end) == (held.rows.starts[0], 1009)
