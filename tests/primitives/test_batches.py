"""The structures that `split_batch` keeps."""

import collections

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mxnet import nd

from gluon_mp import split_batch

from support.models import cpus, on_cpu_0

Pair = collections.namedtuple("Pair", "words mask")
ROWS = 5


def nested(leaves):
    def wrap(parts):
        several = st.lists(parts, min_size=1, max_size=3)
        return several | several.map(tuple) | st.dictionaries(st.sampled_from("abc"), parts)

    return st.recursive(leaves, wrap, max_leaves=6)


def assert_joined(shards, whole, axis):
    if isinstance(whole, np.ndarray):
        joined = np.concatenate([shard.asnumpy() for shard in shards], axis % whole.ndim)
        np.testing.assert_array_equal(joined, whole)
    elif whole is None:
        assert shards == [None] * len(shards)
    else:
        assert {(type(shard), len(shard)) for shard in shards} == {(type(whole), len(whole))}
        for key in whole if isinstance(whole, dict) else range(len(whole)):
            assert_joined([shard[key] for shard in shards], whole[key], axis)


@settings(max_examples=30)
@given(st.data(), st.sampled_from([0, 1, -1]), st.integers(1, 7))
def test_the_shards_of_any_structure_join_to_the_batch(data, axis, contexts):
    cube = np.moveaxis(np.arange(ROWS * 6, dtype="int32").reshape(ROWS, 2, 3), 0, axis)
    batch = cube, data.draw(nested(st.sampled_from([cube, np.arange(ROWS), None])))
    assert_joined(split_batch(batch, cpus(contexts), batch_axis=axis), batch, axis)


@pytest.mark.parametrize("convert", [lambda batch: batch, on_cpu_0])
def test_each_part_may_have_its_own_axis(convert):
    words, table = np.arange(6).reshape(3, 2), np.ones((7, 7))
    batch = convert({"time_major": words, "row_major": words.T, "table": table})
    axes = {"time_major": 1, "row_major": 0, "table": None}
    _, last = split_batch(batch, cpus(2), batch_axis=axes)
    assert last["time_major"].asnumpy().tolist() == [[1], [3], [5]]
    assert last["row_major"].asnumpy().tolist() == [[1, 3, 5]]
    assert (last["table"].shape, last["table"].context) == ((7, 7), cpus(2)[1])


def test_named_tuples_scalars_and_plain_lists():
    batch = Pair(np.arange(3), np.ones(3)), 0.5, "task", ["a", "b", "c"], [7, 8, 9]
    _, (pair, scalar, name, texts, labels) = split_batch(batch, cpus(2))
    assert (pair.words.asscalar(), scalar, name, texts) == (2, 0.5, "task", ["c"])
    assert isinstance(labels, nd.NDArray) and labels.asscalar() == 9


@pytest.mark.parametrize(
    ("batch", "axis", "named"),
    [
        ((np.ones((6, 2)), np.ones(2)), 0, "batch_axis says where"),
        ((np.ones((6, 2)),), 2, r"not an axis of an array of shape \(6, 2\)"),
        ((np.ones(2), np.ones(2)), (0,), "one entry for each"),
        ((None, 1), 0, "one or more arrays"),
    ],
)
def test_a_batch_with_no_clear_rows_is_refused(batch, axis, named):
    with pytest.raises(ValueError, match=named):
        split_batch(batch, cpus(2), batch_axis=axis)


def test_a_range_and_a_list_of_row_arrays_are_rows():
    table = np.arange(6).reshape(3, 2)
    shards = split_batch((list(table), range(3), table), cpus(2))
    assert_joined(shards, (table, np.arange(3), table), 0)
