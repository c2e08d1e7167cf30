"""A graph for updates, with its working weights made outside it, against one that makes them."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, nd
from programs.emulated_amp import emulate

from gluon_mp.models import bert
from gluon_mp.models.bert_heads import Pretrainer
from gluon_mp.models.graph import Graph
from gluon_mp.models.layers import WordOutput
from gluon_mp.models.weights import place_weights, set_weights, weight_shapes
from gluon_mp.ops.kernels import HALF, PLAIN


@pytest.mark.parametrize("ops", [PLAIN, HALF], ids=["float32", "float16"])
@pytest.mark.parametrize(("units", "heads", "layers"), [(9, 3, 1), (16, 2, 13)])
def test_working_weights_change_no_value_or_gradient(monkeypatch, ops, units, heads, layers):
    """With a tied weight, a frozen one, and weights that change between the passes."""
    if ops is HALF:
        emulate(monkeypatch.setattr, monkeypatch.setenv)
    random, context = np.random.default_rng(0), mx.cpu(1)
    shape = bert.Architecture("bert", 21, 6, 2, units, 10, layers, heads, 1e-5, 0)
    net = Pretrainer(ops, shape, pairs=False)
    place_weights(net, None, [context])
    net.encoder.layers[0].attention.key.bias.grad_req = "null"
    trained = [param for param in net.collect_params().values() if param.grad_req != "null"]
    ids = random.integers(21, size=(2, 6), dtype=np.int32)
    inputs = {"ids": ids, "types": ids % 2, "lengths": np.int32([6, 4]), "at": np.int32([1, 8])}

    def losses(ids, types, lengths, at):
        return {"losses": net.output.losses(net.masked(net(ids, types, lengths), at), at, 0.1)}

    def run(graph):
        for param in trained:
            param.grad()[:] = np.nan
        with autograd.record():
            found = graph(context, **inputs)["losses"]
        found.backward()
        graph.hand_back(context)
        return [array.asnumpy() for array in (found, *(param.grad() for param in trained))]

    outside, inside = Graph(net, losses, for_updates=True), Graph(net, losses)
    for _ in range(2):
        set_weights(net, {k: random.normal(0, 0.4, s) for k, s in weight_shapes(net).items()})
        for found, expected in zip(run(outside), run(inside)):
            assert np.isfinite(expected).all()
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-7)


def test_logits_that_mxnet_cannot_count_are_taken_for_a_full_device():
    net = WordOutput(PLAIN, 1, 250_002)
    place_weights(net, None, [mx.cpu()])
    graph = Graph(net, lambda hidden, ids: {"losses": net.losses(hidden, ids)}, for_updates=True)
    with pytest.raises(MemoryError, match=r"\(9000, 250002\)"):
        graph(mx.cpu(), hidden=nd.zeros((9000, 1)), ids=np.zeros(9000, np.int32))
