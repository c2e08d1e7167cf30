"""The rescaler in a user's own loop, with their own Trainer."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, nd

from gluon_mp import LossRescaler, clip_grad_global_norm, initialize, split_batch

from support.models import (
    assert_close,
    assert_replicas_equal,
    column,
    cpus,
    plain_loop,
    scalar_net,
    sgd,
    tagged,
    tagger,
    trainer_of,
    weights,
)

pytestmark = pytest.mark.usefixtures("strict_contexts")


@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize("record_all_first", [False, True])
def test_an_own_loop_matches_a_plain_one(grad_req, record_all_first):
    batches = [tagged(rows, rows) for rows in (13, 3, 1, 9)]
    reference, loss_fn = tagger(mx.cpu())
    expected = plain_loop(reference, loss_fn, batches, sgd(), 0.5)
    net, loss_fn = tagger(cpus(4))
    net.collect_params().setattr("grad_req", grad_req)
    trainer = trainer_of(net, sgd())
    rescaler, found = LossRescaler(trainer), []

    def forward(shard):
        with autograd.record():
            return loss_fn(*shard)

    for batch in batches:
        passes = map(forward, split_batch(batch, cpus(4), accumulate=2))
        for losses, mask in list(passes) if record_all_first else passes:
            rescaler.backward(losses, mask)
        loss, _ = rescaler.allreduce_grads()
        found.append((loss, clip_grad_global_norm(net.collect_params(), 0.5)))
        trainer.update(1)
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert_close(weights(net), weights(reference))
    assert_replicas_equal(net)


def test_an_idle_context_adds_zero_and_still_updates():
    net = scalar_net(cpus(2))
    trainer = trainer_of(net, sgd(1, 0))
    rescaler = LossRescaler(trainer)
    for batch in (column(1, 10), column(1)):
        for x in split_batch(batch, cpus(2)):
            with autograd.record():
                losses = net(x)
            rescaler.backward(losses, nd.ones_like(losses))
        rescaler.allreduce_grads()
        trainer.update(1)
    assert [replica.asscalar() for replica in net.weight.list_data()] == [-6.5, -6.5]


def two_heads():
    net = gluon.nn.Sequential()
    net.add(*(gluon.nn.Dense(1, in_units=1, use_bias=False, prefix=p) for p in ("a_", "b_")))
    initialize(net, cpus(2), init=mx.init.Zero())
    trainer = trainer_of(net, sgd(1, 0))
    return net, trainer, LossRescaler(trainer)


def test_a_parameter_that_only_one_context_uses_does_not_drift():
    net, trainer, rescaler = two_heads()
    for heads in (net, list(net)[::-1], net):
        for head, x in zip(heads, split_batch(column(2, 4), cpus(2))):
            with autograd.record():
                losses = head(x)
            rescaler.backward(losses, np.ones((1, 1)))
        rescaler.allreduce_grads()
        trainer.update(1)
    assert weights(net) == {"0.weight": -4, "1.weight": -5}
    assert_replicas_equal(net)


def test_a_parameter_that_no_shard_uses_is_named():
    net, _, rescaler = two_heads()
    with autograd.record():
        losses = net[0](nd.ones((1, 1), mx.cpu(1)))
    rescaler.backward(losses, np.ones((1, 1)))
    with pytest.raises(RuntimeError, match='b_weight.*grad_req = "null"'):
        rescaler.allreduce_grads()


@pytest.mark.parametrize("contexts", [1, 2])
def test_a_trainer_that_updates_on_the_kvstore_is_refused_on_any_contexts(contexts):
    with pytest.raises(ValueError, match="update_on_kvstore=False"):
        LossRescaler(gluon.Trainer(scalar_net(cpus(contexts)).collect_params(), "sgd"))
