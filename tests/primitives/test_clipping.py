import math

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon, nd

from gluon_mp import clip_grad_global_norm

from support.models import cpus

pytestmark = pytest.mark.usefixtures("strict_contexts")


def parameter(*replicas, dtype="float32", **settings):
    grads = [np.asarray(values, dtype) for values in replicas]
    param = gluon.Parameter("weight", shape=grads[0].shape, dtype=dtype, **settings)
    param.initialize(mx.init.Zero(), cpus(len(grads)))
    for grad, values in zip(param.list_grad(), grads):
        nd.array(values, grad.context, dtype).tostype(grad.stype).copyto(grad)
    return param


def gradients(param):
    return np.array([grad.asnumpy() for grad in param.list_grad()])


@pytest.mark.parametrize(
    ("replicas", "norm", "clipped"),
    [(([3, 0], [0, 4]), 5, [0.6, 0.8]), (([10, 0], [-10, 0]), 0, [0, 0])],
)
def test_it_clips_the_reduced_gradient_on_every_context(replicas, norm, clipped):
    param = parameter(*replicas)
    with pytest.raises(RuntimeError, match="allreduce_grads"):
        clip_grad_global_norm([param], 1)
    gluon.Trainer([param], "sgd", update_on_kvstore=False).allreduce_grads()
    assert clip_grad_global_norm([param], 1) == pytest.approx(norm)
    np.testing.assert_allclose(gradients(param), [clipped] * 2, rtol=1e-6)


@pytest.mark.parametrize("wrap", [list, iter, lambda params: dict(zip("abcd", params))])
def test_any_iterable_with_tied_and_frozen_parameters(wrap):
    tied, other, frozen = parameter([3]), parameter([4]), parameter([100])
    frozen.grad_req = "null"
    assert clip_grad_global_norm(wrap([tied, other, tied, frozen]), 1) == pytest.approx(5)
    assert (gradients(tied), gradients(other)) == pytest.approx((0.6, 0.8))


@pytest.mark.parametrize(
    ("dtype", "size"), [("float16", 1e4), ("float32", 2e19), ("float32", 1e-25), ("float64", 1.0)]
)
def test_squares_outside_the_type(dtype, size):
    param = parameter([3 * size, 4 * size], dtype=dtype)
    assert clip_grad_global_norm([param], 1e-3) / size == pytest.approx(5, rel=1e-3)
    expected = np.array([[0.6, 0.8]]) * min(1e-3, 5 * size)
    np.testing.assert_allclose(gradients(param), expected, rtol=2e-3)


def test_sparse_gradients_stay_sparse():
    param, empty = (parameter([[0, 0], row], grad_stype="row_sparse") for row in ([3, 4], [0, 0]))
    assert clip_grad_global_norm([param, empty], 1) == pytest.approx(5)
    assert param.list_grad()[0].indices.asnumpy().tolist() == [1]
    np.testing.assert_allclose(gradients(param), [[[0, 0], [0.6, 0.8]]], rtol=1e-6)


@pytest.mark.parametrize("deviation", [1, 0])
def test_the_norm_of_23_million_values_is_that_of_float64(deviation):
    values = np.random.default_rng(0).standard_normal((30522, 768), "float32") * deviation + 0.1
    expected = math.sqrt(np.square(values, dtype=float).sum())
    assert clip_grad_global_norm([parameter(values)], 1e9) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_non_finite_gradient_is_reported_and_zeroed(bad):
    param = parameter([1, bad], [1, bad])
    with pytest.warns(UserWarning, match="zeroed"):
        assert not math.isfinite(clip_grad_global_norm([param], 1))
    assert not gradients(param).any()


def test_a_used_up_iterator_is_an_error():
    with pytest.raises(ValueError, match="iterator"):
        clip_grad_global_norm(iter([]), 1)
