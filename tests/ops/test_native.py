"""Each native operator against its plain form: values, gradients, and what it refuses."""

import concurrent.futures
import math

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, nd

from gluon_mp.base.mxnet_private import optimizer_state
from gluon_mp.ops.choice import choose_kernels
from gluon_mp.ops.kernels import PLAIN
from gluon_mp.ops.norm import global_norm
from gluon_mp.optimizers.choice import create_optimizer
from gluon_mp.optimizers.grouped import group_updates

from support.operators import CASES, Draw, evaluate

SHAPES = [(1,), (19, 7), (16,), (601, 363)]  # Of the tensors of an update.


@pytest.fixture(scope="module")
def native():
    return choose_kernels("native", mx.cpu())


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        tolerance = 3e-5 * max(1, abs(values).max())
        np.testing.assert_allclose(found[name], values, atol=tolerance, rtol=0, err_msg=name)


@pytest.mark.parametrize("size", ["ones", "odd", "long", *range(6)])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_the_plain_forms(native, threads, name, size):
    case = CASES[name](Draw(size))
    expected = evaluate(PLAIN, *case)
    threads(1)
    found = evaluate(native, *case)
    assert_close(found, expected)
    if size == "long":
        threads(3)
        np.testing.assert_equal(evaluate(native, *case), found)
        threads(16)
        np.testing.assert_equal(evaluate(native, *case, graph=True), found)


@pytest.mark.parametrize("name", CASES)
def test_gradients_can_add_up(native, name):
    function, arrays = CASES[name](Draw("odd"))
    once = evaluate(native, function, arrays)
    twice = evaluate(native, function, arrays, graph=True, passes=2)
    np.testing.assert_equal(twice, {key: once[key] * (1 + key.startswith("d ")) for key in once})


@pytest.mark.parametrize("name", CASES)
def test_frozen_inputs_leave_the_other_gradients_alone(native, name):
    function, arrays = CASES[name](Draw("odd"))
    expected = evaluate(native, function, arrays)
    for key in [key for key in expected if key.startswith("d ")]:
        found = evaluate(native, function, arrays, graph=True, only=key[2:])
        np.testing.assert_array_equal(found[key], expected[key])


@pytest.mark.parametrize("name", CASES)
def test_inference_gives_what_training_does(native, name):
    function, arrays = CASES[name](Draw("long"))
    outputs = function(native, **{key: nd.array(v, dtype=v.dtype) for key, v in arrays.items()})
    expected = evaluate(native, function, arrays)
    for place, output in enumerate(outputs):
        np.testing.assert_array_equal(output.asnumpy(), expected[f"output {place}"])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", CASES)
def test_values_that_are_not_finite_reach_a_result(native, name, bad):
    function, arrays = CASES[name](Draw("odd"))
    for key in [key for key in evaluate(native, function, arrays) if key.startswith("d ")]:
        spoiled = arrays | {key[2:]: arrays[key[2:]].copy()}
        spoiled[key[2:]][0] = bad
        finite = [
            all(np.isfinite(values).all() for values in evaluate(ops, function, spoiled).values())
            for ops in (native, PLAIN)
        ]
        # An infinity may saturate a gate, or make a word impossible, and do no harm.
        assert not finite[0] or finite[1] and not np.isnan(bad), key


@pytest.mark.parametrize("name", CASES)
def test_a_wrong_shape_or_type_is_an_error(native, name):
    function, arrays = CASES[name](Draw("odd"))
    for key, values in arrays.items():
        wrong = [values.astype(np.float64)]
        if key != "ids":  # Those may have any shape.
            wrong.append(values[..., :2] if key == "bank" else values[:-1])
            wrong.append(values[..., :1])
        if (name, key) in {
            ("dense", "inputs"),
            ("best_words", "hidden"),
            ("add_positions", "tokens"),
        }:
            del wrong[1]  # Nothing else has their rows.
        for changed in wrong:
            given = {k: nd.array(v, dtype=v.dtype) for k, v in (arrays | {key: changed}).items()}
            with pytest.raises(mx.MXNetError, match="must be"):
                function(native, **given)


@pytest.mark.parametrize("bad", [-1, 2**30])
@pytest.mark.parametrize("name", CASES)
def test_an_index_out_of_range_is_an_error(native, name, bad):
    function, arrays = CASES[name](Draw("odd"))
    for key in arrays.keys() & {"ids", "labels", "lengths", "starts", "strides"}:
        spoiled = arrays | {key: arrays[key].copy()}
        spoiled[key].flat[-1] = bad
        given = {k: nd.array(v, dtype=v.dtype) for k, v in spoiled.items()}
        with pytest.raises(mx.MXNetError, match=f"{key}.* must be"):
            function(native, **given)[0].asnumpy()


def test_equally_likely_words_come_in_the_order_of_their_ids(native):
    bias = nd.zeros(300)
    bias[[7, 200, 299]] = 1
    _, ids = native.best_words(nd.ones((1, 2)), nd.ones((300, 2)), bias, words=300, count=5)
    assert ids.asnumpy().tolist() == [[7, 200, 299, 0, 1]]


def test_a_graph_can_be_kept_for_a_second_backward_pass(native):
    function, arrays = CASES["attention_lstm"](Draw("odd"))
    given = {key: nd.array(values, dtype=values.dtype) for key, values in arrays.items()}
    given["inputs"].attach_grad()
    with autograd.record():
        outputs = function(native, **given)
    autograd.backward(outputs, retain_graph=True)
    first = given["inputs"].grad.asnumpy()
    autograd.backward(outputs)
    np.testing.assert_array_equal(given["inputs"].grad.asnumpy(), first)


def test_threads_may_call_at_once(native):
    cases = [case(Draw("odd")) for case in CASES.values()]
    expected = [evaluate(native, *case) for case in cases]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda case: evaluate(native, *case, graph=True), cases * 3)
    np.testing.assert_equal(list(found), expected * 3)


@pytest.mark.parametrize("name", ["adam", "adamw", "bertadam"])
def test_adam_is_its_plain_form(native, threads, name):
    def train(kernel):
        random = np.random.default_rng(0)
        optimizer = create_optimizer(name, wd=0.1, beta2=0.98, epsilon=1e-3)
        params = [gluon.Parameter(f"p{at}", shape=shape) for at, shape in enumerate(SHAPES)]
        for param in params:
            param.initialize(mx.init.Constant(nd.array(random.standard_normal(param.shape))))
        params[2].wd_mult, trainer = 0.0, gluon.Trainer(params, optimizer)
        if kernel:
            group_updates(trainer, kernel)
        for _ in range(3):
            for param in params:
                param.grad()[:], param.data()._fresh_grad = random.normal(size=param.shape), True
            trainer.step(3)
        states = [part for param in params for part in optimizer_state(trainer, param)[1]]
        arrays = [param.data() for param in params] + states
        return np.concatenate([array.asnumpy().ravel() for array in arrays])

    calls = []
    threads(3)
    found = train(lambda *tensors, **rest: calls.append(native.adam(*tensors, **rest)))
    assert calls
    np.testing.assert_allclose(found, train(None), rtol=2e-6, atol=1e-7)


def test_adam_refuses_a_state_of_another_shape(native):
    names = "rate", "epsilon", "shrink", "penalty", "rescale", "beta1", "beta2"
    with pytest.raises(mx.MXNetError, match="each variance must be"):
        native.adam([[nd.ones(size) for size in (4, 4, 4, 3)]], **dict.fromkeys(names, 0.5))


@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_the_norm_is_exact_at_any_scale(native, threads, scale):
    random = np.random.default_rng(0)
    grads = [random.standard_normal(shape, np.float32) * np.float32(scale) for shape in SHAPES]
    expected = math.sqrt(sum(np.square(grad, dtype=float).sum() for grad in grads))
    found = set()
    for count in (1, 3):
        threads(count)
        found.add(global_norm(list(map(nd.array, grads))))
    assert list(found) == [pytest.approx(expected, 1e-12, 0)] * len(found)
    assert len(found) == 1 or scale < 1  # So small a norm is MXNet's, and clips nothing.


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_reaches_the_norm(native, bad):
    grads = [nd.ones(shape) for shape in SHAPES]
    grads[1][-1, -1] = bad
    assert not math.isfinite(global_norm(grads))
