"""MPNet's relative position bias. Its logits are compared with Transformers' among the encoders."""

import mxnet as mx
import numpy as np
from mxnet import autograd

from gluon_mp.models.bert import Architecture
from gluon_mp.models.bert_heads import Classifier
from gluon_mp.models.weights import place_weights, set_weights, weight_shapes


def test_the_gradient_of_the_bias_is_its_slope(kernels):
    net = Classifier(kernels, Architecture("mpnet", 20, 130, 0, 8, 16, 2, 2, 1e-5, 1), 1)
    random = np.random.default_rng(0)
    weights = {
        name: random.normal("norm.weight" in name, 0.5, shape).astype("float32")
        for name, shape in weight_shapes(net).items()
    }
    place_weights(net, weights, [mx.cpu()])
    ids = mx.nd.array(random.integers(0, 20, (2, 100)), dtype="int32")
    inputs = ids, ids * 0, mx.nd.array([100, 7], dtype="int32")
    with autograd.record():
        scores = net(*inputs)
    scores.backward()
    gradient, name = (
        net.encoder.relative_bias.weight.grad().asnumpy(),
        "encoder.relative_bias.weight",
    )
    assert np.flatnonzero(~gradient.any(axis=1)).tolist() == [16]  # No later key has distance 0.

    def total(change):
        set_weights(net, weights | {name: weights[name] + change})
        return net(*inputs).asnumpy().sum()

    step = 0.02 * np.sign(gradient)
    np.testing.assert_allclose(total(step) - total(-step), 2 * (step * gradient).sum(), rtol=0.02)
