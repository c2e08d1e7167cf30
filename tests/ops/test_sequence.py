"""A graph that runs in the caller's thread gives the bits that MXNet's engine gives."""

from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest
from mxnet import nd

from gluon_mp.ops.arrays import constant_named
from gluon_mp.ops.choice import choose_kernels
from gluon_mp.ops.native.sequence import HostGraph

from support.operators import CASES, Draw


@pytest.fixture(scope="module")
def native():
    return choose_kernels("native", mx.cpu())


def assert_as_in_engine(symbol, arrays, weights=()):
    names = symbol.list_inputs()
    given = {name: nd.array(values, dtype=values.dtype) for name, values in arrays.items()}
    constants = {name: constant_named(name, mx.cpu()) for name in names if name not in given}
    expected = nd.CachedOp(symbol)(*((given | constants)[name] for name in names))
    expected = expected if isinstance(expected, list) else [expected]
    found = HostGraph(symbol, constants | {name: given[name] for name in weights})(arrays)
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_array_equal(ours, theirs.asnumpy())


@pytest.mark.parametrize("name", CASES)
def test_each_operator(native, name):
    function, arrays = CASES[name](Draw("odd"))
    symbol = mx.sym.Group(function(native, **{key: mx.sym.var(key) for key in arrays}))
    assert_as_in_engine(symbol, arrays)


def test_each_of_mxnets_operators_that_numpy_does_and_their_other_forms():
    F, tokens, rows = mx.sym, mx.sym.var("tokens"), mx.sym.var("rows")
    steps = F.contrib.arange_like(tokens, axis=1)
    symbol = F.Group(
        [
            *(F.take(tokens, rows, **more) for more in ({}, {"axis": 1}, {"mode": "wrap"})),
            *(F.stack(tokens, -tokens, **more) for more in ({}, {"axis": 2}, {"axis": -1})),
            *(F.slice_axis(tokens, axis=axis, begin=-1, end=None) for axis in (0, 1, -1)),
            *(F.reshape(tokens, shape=shape) for shape in [(0, -1), (1, -1), (-3, 0)]),
            F.reshape(tokens, shape=(-1, 0), reverse=True),
            F.elemwise_add(tokens, F.stop_gradient(tokens)),
            F.contrib.arange_like(rows, axis=0),
            F.contrib.arange_like(tokens),
            F.contrib.arange_like(tokens, axis=1, start=2),
            F.broadcast_like(F.reshape(steps, shape=(1, -1, 1)), tokens),
            F.cast(F.minimum(9 * tokens, 2), "int32"),
            F.minimum(rows, 1),
            F.minimum(tokens, 0.1),
        ]
    )
    arrays = {"tokens": Draw(0).floats(2, 3, 5), "rows": np.array([1, 0, 7, -1], np.int32)}
    assert_as_in_engine(symbol, arrays)


@pytest.mark.parametrize("seed", range(20))
def test_a_random_graph_of_ours_and_mxnets(native, seed):
    draw, weight = Draw(seed), mx.sym.var("weight")
    operators = [
        lambda a, b: native.drop_and_add(a, None, b),
        lambda a, b: native.dense(a, weight, None, outputs=5, activation="tanh"),
        lambda a, b: native.attention(a, b, b, None, heads=1, units=5),
        lambda a, b: mx.sym.split(mx.sym.concat(a, b, dim=0), 2, axis=0)[1] - a / 2,
    ]
    made = [mx.sym.var("tokens")]
    for _ in range(25):
        kind, *chosen = draw.random.integers([len(operators), *[min(len(made), 5)] * 2])
        made.append(operators[kind](*(made[-1 - back] for back in chosen)))
    symbol = mx.sym.Group([made[-1], made[9], made[-2]])
    arrays = {"tokens": draw.floats(2, 3, 5), "weight": draw.weight(5, 5)}
    assert_as_in_engine(symbol, arrays, ["weight"])


def embedding(native, table):
    ids = mx.sym.var("ids")
    return HostGraph(native.embed(ids, mx.sym.var("table"), words=4, units=3), {"table": table})


def test_it_waits_for_an_update_of_its_weights(native):
    table, large = nd.zeros((4, 3)), nd.ones((1000, 1000))
    graph = embedding(native, table)
    table += nd.dot(large, large)[:4, :3]
    assert graph({"ids": np.array([2], np.int32)})[0].tolist() == [[1000] * 3]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (np.array([4], np.int32), "ids must be from 0 to 3, but one is 4"),
        (np.array([1], np.float32), "ids must be int32"),
        (np.array([], np.int32), "ids is empty"),
    ],
)
def test_a_wrong_input_is_an_error_and_the_next_call_works(native, ids, message):
    graph = embedding(native, nd.ones((4, 3)))
    with pytest.raises(mx.MXNetError, match=message):
        graph({"ids": ids})
    assert graph({"ids": np.array([3], np.int32)})[0].tolist() == [[1] * 3]


def test_several_threads_may_call_it_at_once(native):
    draw, inputs = Draw(0), mx.sym.var("inputs")
    weight, batches = draw.weight(300, 200), [draw.floats(rows, 200) for rows in range(1, 200)]
    symbol = native.dense(inputs, mx.sym.var("weight"), None, outputs=300)
    graph = HostGraph(symbol, {"weight": nd.array(weight)})
    with ThreadPoolExecutor(5) as threads:
        for batch, (found,) in zip(batches, threads.map(lambda x: graph({"inputs": x}), batches)):
            np.testing.assert_allclose(found, batch @ weight.T, atol=1e-4)
