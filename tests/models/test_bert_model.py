"""Our BERT against GluonNLP's, through the .params files that go between them."""

import gluonnlp
import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, nd

from gluon_mp import TrainStep, split_batch
from gluon_mp.interop.bert_params import export_params, import_params, read_saved
from gluon_mp.models import bert as model
from gluon_mp.models.bert_heads import Classifier, cross_entropy
from gluon_mp.models.weights import place_weights, write_params
from gluon_mp.ops.dropout import Noise, noise_keys
from gluon_mp.ops.kernels import PLAIN
from gluon_mp.optimizers.choice import create_optimizer

from support.models import assert_close, assert_replicas_equal, cpus, plain_loop, sgd, weights
from support.pretrained import HEADS, HIDDEN, LAYERS, POSITIONS, TOKENS, UNITS, gluonnlp_classifier

IDS = {token: index for index, token in enumerate(TOKENS)}


def architecture(family="bert"):
    positions, types, pad = (POSITIONS, 2, 0) if family == "bert" else (POSITIONS + 2, 1, 1)
    sizes = (positions, types, UNITS, HIDDEN, LAYERS, HEADS)
    return model.Architecture(family, len(TOKENS), *sizes, 1e-12, pad)


def both(tmp_path, contexts, family="bert", dropout=0.0, kernels=PLAIN):
    theirs, shape = gluonnlp_classifier(family, outputs=3), architecture(family)
    theirs.save_parameters(str(tmp_path / "theirs.params"))
    ours = Classifier(kernels, shape, 3, model.Dropout(dropout, dropout, dropout))
    loaded = import_params(read_saved(tmp_path / "theirs.params"), shape, TOKENS, IDS)
    place_weights(ours, loaded, contexts)
    return ours, theirs


def batch(rows, types=2):
    random = np.random.default_rng(rows)
    limits = [(0, len(TOKENS), (rows, 9)), (0, types, (rows, 9)), (1, 10, rows), (0, 3, rows)]
    return [random.integers(*limit, dtype="int32") for limit in limits]


def loss_of(net):
    def losses(ids, types, lengths, labels, *keys):
        logits = net(ids, types, lengths, *[Noise(*keys)] if keys else [])
        return cross_entropy(PLAIN, logits, labels), np.ones(len(labels), "float32")

    return losses


@pytest.mark.parametrize("hybridize", [False, True])
def test_logits_and_gradients_are_gluonnlps(tmp_path, kernels, hybridize):
    (ours, theirs), arrays = both(tmp_path, [mx.cpu()], kernels=kernels), batch(5)
    ours.hybridize(hybridize)
    with autograd.record(train_mode=False):
        expected = loss_of(theirs)(*map(nd.array, arrays))[0]
    expected.backward(train_mode=False)
    (shard,) = split_batch(arrays, mx.cpu())
    with autograd.record():
        found = loss_of(ours)(*shard)[0]
    found.backward()
    for losses in (found, loss_of(ours)(*shard)[0]):
        np.testing.assert_allclose(losses.asnumpy(), expected.asnumpy(), rtol=1e-5)

    def gradients(net):
        return {name: p.grad().asnumpy() for name, p in net._collect_params_with_prefix().items()}

    assert_close(export_params(gradients(ours), ours.shape, TOKENS, IDS), gradients(theirs), 2e-5)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_weights_go_both_ways(tmp_path, family):
    (ours, theirs), (ids, types, lengths, _) = both(tmp_path, [mx.cpu()], family), batch(4, types=1)
    found = ours(*split_batch((ids, types, lengths), mx.cpu())[0]).asnumpy()
    write_params(tmp_path / "ours.params", export_params(weights(ours), ours.shape, TOKENS, IDS))
    again = gluonnlp_classifier(family, outputs=3, seed=1)
    again.load_parameters(str(tmp_path / "ours.params"))
    inputs = (ids, types, lengths) if family == "bert" else (ids, lengths)
    for net in (theirs, again):
        np.testing.assert_allclose(found, net(*map(nd.array, inputs)).asnumpy(), atol=1e-5)


@pytest.mark.parametrize(("contexts", "accumulate"), [(1, 2), (4, 2), (8, 1)])
def test_any_cut_matches_a_plain_loop(tmp_path, strict_contexts, contexts, accumulate):
    batches = [[*batch(rows), *noise_keys(0, rows, np.arange(rows), 9)] for rows in (16, 9, 3)]
    (reference, _), (net, _) = (
        both(tmp_path, on, dropout=0.2) for on in (mx.cpu(), cpus(contexts))
    )
    expected = plain_loop(reference, loss_of(reference), batches, sgd(), 1.0)
    step = TrainStep(net, sgd(), loss_of(net), max_norm=1.0, accumulate=accumulate)
    found = [step(*arrays) for arrays in batches]
    np.testing.assert_allclose([(r.loss, r.grad_norm) for r in found], expected, rtol=1e-5)
    assert_close(weights(net), weights(reference))
    assert_replicas_equal(net)


def test_only_matrices_decay(tmp_path):
    net, _ = both(tmp_path, cpus(2))
    before, loss = weights(net), loss_of(net)
    optimizer = create_optimizer("bertadam", wd=0.5, learning_rate=0.1)
    TrainStep(net, optimizer, lambda *shard: (loss(*shard)[0] * 0, np.ones(1)))(*batch(2))
    assert_close(weights(net), {k: v * (0.95 if v.ndim == 2 else 1) for k, v in before.items()})


@pytest.mark.parametrize("name", ["bertadam", "adamw"])
def test_optimizers_follow_their_definitions(name):
    grads = np.random.default_rng(0).normal(size=(5, 4))
    ours = mx.optimizer.get_updater(create_optimizer(name, wd=0.1, learning_rate=0.1, epsilon=0.01))
    theirs = gluonnlp.optimizer.BERTAdam(learning_rate=0.1, wd=0.1, epsilon=0.01)
    theirs, found, bert = mx.optimizer.get_updater(theirs), nd.ones(4), nd.ones(4)
    adamw, mean, square = np.ones(4), 0, 0
    for count, grad in enumerate(grads, 1):
        ours(0, nd.array(grad), found)
        theirs(0, nd.array(grad), bert)
        mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad**2
        change = mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.999**count)) + 0.01)
        adamw -= 0.1 * (change + 0.1 * adamw)
    expected = adamw if name == "adamw" else bert.asnumpy()
    np.testing.assert_allclose(found.asnumpy(), expected, atol=2e-5)
