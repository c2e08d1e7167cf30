"""A graph whose native operators are joined gives the bits of the graph itself."""

import json

import mxnet as mx
import numpy as np
import pytest
from mxnet import nd

from gluon_mp.ops.arrays import constant_named
from gluon_mp.ops.choice import choose_kernels
from gluon_mp.ops.native.sequence import in_sequences

from support.operators import CASES, Draw


@pytest.fixture(scope="module")
def native():
    return choose_kernels("native", mx.cpu())


def outputs(symbol, arrays):
    given = {name: nd.array(values, dtype=values.dtype) for name, values in arrays.items()}
    names = symbol.list_inputs()
    found = nd.CachedOp(symbol)(
        *(given[n] if n in given else constant_named(n, mx.cpu()) for n in names)
    )
    return [each.asnumpy() for each in (found if isinstance(found, list) else [found])]


@pytest.mark.parametrize("name", CASES)
def test_each_operator(native, name):
    function, arrays = CASES[name](Draw("odd"))
    symbol = mx.sym.Group(function(native, **{key: mx.sym.var(key) for key in arrays}))
    np.testing.assert_equal(outputs(in_sequences(symbol), arrays), outputs(symbol, arrays))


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
    joined = in_sequences(symbol)
    np.testing.assert_equal(outputs(joined, arrays), outputs(symbol, arrays))
    left = {node["op"] for node in json.loads(joined.tojson())["nodes"] if "gluon_mp" in node["op"]}
    assert left == {"_gluon_mp_sequence"}
