from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from mxnet import gluon

from gluon_mp import BucketSampler

length = st.integers(0, 30)
lengths = st.lists(length, min_size=1, max_size=60) | st.lists(
    st.tuples(length, length), min_size=1, max_size=60
)
last_batches = st.sampled_from(["keep", "discard", "rollover"])
FIVE_AND_THREE = [2] * 5 + [50] * 3


def rows_of(batches):
    return sorted(row for batch in batches for row in batch)


@given(lengths, st.integers(1, 9), last_batches, st.booleans())
def test_batch_sizes_are_those_of_gluons_sampler(lengths, size, last_batch, shuffle):
    assume(len(lengths) >= size)
    ours = BucketSampler(lengths, size, last_batch=last_batch, shuffle=shuffle)
    theirs = gluon.data.BatchSampler(gluon.data.SequentialSampler(len(lengths)), size, last_batch)
    for _ in range(4):
        announced, batches = len(ours), list(ours)
        assert list(map(len, batches)) == list(map(len, theirs))
        assert announced == len(batches)
        if last_batch == "keep":
            assert rows_of(batches) == list(range(len(lengths)))
        if last_batch == "discard":
            assert len(set(rows_of(batches))) == len(lengths) - ours.discarded


@given(
    lengths, st.integers(1, 4), st.integers(30, 200), st.none() | st.integers(1, 5), last_batches
)
def test_limits_are_hard(lengths, multiple, tokens, size, last_batch):
    assume(len(lengths) >= multiple and 30 * multiple <= tokens)
    size = size and size * multiple
    sampler = BucketSampler(
        lengths, size, max_tokens=tokens, multiple_of=multiple, last_batch=last_batch
    )
    announced, batches = len(sampler), list(sampler)
    assert announced == len(batches)
    for batch in batches:
        assert 0 < len(batch) <= (size or np.inf)
        assert len(batch) * np.array(lengths)[batch].max() <= tokens
    assert sum(len(batch) % multiple > 0 for batch in batches) <= (last_batch == "keep")
    assert len(set(rows_of(batches))) == len(rows_of(batches)) > len(lengths) - multiple


@given(lengths, st.integers(1, 9), st.integers(1, 6))
def test_rollover_loses_nothing(lengths, size, epochs):
    assume(len(lengths) >= size)
    sampler = BucketSampler(lengths, size, last_batch="rollover")
    seen = Counter(row for epoch in range(epochs) for row in rows_of(sampler.batches(epoch)))
    owed = [epochs - seen[row] for row in range(len(lengths))]
    assert set(owed) <= {0, 1}
    assert sum(owed) == epochs * len(lengths) % size


@given(lengths, last_batches, st.integers(0, 2**32))
def test_an_epoch_depends_only_on_the_seed_and_its_number(lengths, last_batch, seed):
    assume(len(lengths) >= 3)
    used, fresh = (BucketSampler(lengths, 3, last_batch=last_batch, seed=seed) for _ in range(2))
    third = [list(used) for _ in range(3)][-1]
    fresh.epoch = 2
    assert third == fresh.batches(2) == list(fresh)


def test_discard_leaves_out_other_rows_each_epoch():
    sampler = BucketSampler(range(1, 104), 10, last_batch="discard")
    left_out = [frozenset(range(103)) - set(rows_of(sampler.batches(epoch))) for epoch in range(5)]
    assert len(set(left_out)) == 5
    assert {len(rows) for rows in left_out} == {sampler.discarded} == {3}


@pytest.mark.parametrize("last_batch", ["keep", "discard", "rollover"])
def test_buckets_leave_no_short_batches(last_batch):
    batches = BucketSampler(FIVE_AND_THREE, 4, last_batch=last_batch, multiple_of=4).batches(0)
    assert (list(map(len, batches)), rows_of(batches)) == ([4, 4], list(range(8)))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"batch_size": 9, "last_batch": "discard"}, "no batch"),
        ({"batch_size": 9, "last_batch": "rollover"}, "no batch"),
        ({"max_tokens": 49}, "Row 5 has 50 tokens"),
        ({"batch_size": 6, "multiple_of": 4}, "not a multiple"),
        ({"batch_size": 2, "last_batch": "drop"}, "one of"),
        ({"batch_size": 0}, "at least 1"),
        ({}, "batch_size or max_tokens"),
    ],
)
def test_impossible_settings_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        BucketSampler(FIVE_AND_THREE, **settings)


def test_it_is_a_batch_sampler_of_gluons_loader():
    sampler = BucketSampler(FIVE_AND_THREE, 3)
    loader = gluon.data.DataLoader(gluon.data.ArrayDataset(np.arange(8)), batch_sampler=sampler)
    for epoch in range(2):
        assert [batch.asnumpy().tolist() for batch in loader] == sampler.batches(epoch)
    assert len(loader) == 3


@pytest.mark.parametrize("settings", [{"batch_size": 128}, {"max_tokens": 4000}])
def test_padding_on_multi30k(shared, settings):
    lines = (shared / "data/multi30k/tok/train.de").read_text("utf-8").splitlines()
    sizes = np.array([len(line.split()) for line in lines])
    padded = sum(len(batch) * sizes[batch].max() for batch in BucketSampler(sizes, **settings))
    assert 1 - sizes.sum() / padded < 0.05
