"""Weights that are packed once give what they gave, and only while they are frozen."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import nd

from gluon_mp.ops.choice import choose_kernels
from gluon_mp.ops.native import library
from gluon_mp.ops.native.operators import BFLOAT16, NATIVE

from support.operators import CASES, Draw


class Owner:
    pass


@pytest.fixture(autouse=True)
def _loaded():
    choose_kernels("native", mx.cpu())


@pytest.mark.parametrize("ops", [NATIVE, BFLOAT16], ids=["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["dense", "encoder_lstm", "attention_lstm", "best_words"])
def test_the_bits_stay(threads, name, ops):
    function, arrays = CASES[name](Draw("long"))
    given = {key: nd.array(values, dtype=values.dtype) for key, values in arrays.items()}
    expected = [output.asnumpy() for output in function(ops, **given)]
    library.freeze([given[key] for key in given if "weight" in key], owner := Owner())
    for count in (3, 1):
        threads(count)
        np.testing.assert_equal([output.asnumpy() for output in function(ops, **given)], expected)
    del owner


def test_a_weight_is_packed_once_while_its_owner_lives():
    weight, other = nd.ones((40, 1100)), nd.ones((40, 1100))

    def sums():
        found = (NATIVE.dense(nd.ones((1, 1100)), w, None, outputs=40) for w in (weight, other))
        return [each.mean().asscalar() for each in found]

    library.freeze([weight], owner := Owner())
    assert sums() == [1100, 1100]
    weight[:] = other[:] = 2
    assert sums() == [1100, 2200]
    del owner
    assert sums() == [2200, 2200]
