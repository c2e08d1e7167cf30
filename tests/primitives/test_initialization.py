import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon, nd

from gluon_mp import initialize, split_batch

from support.contexts import MixedContexts
from support.models import assert_close, assert_replicas_equal, cpus, tagger, weights

pytestmark = pytest.mark.usefixtures("strict_contexts")


def test_one_seed_gives_the_same_weights_on_any_contexts():
    nets = [tagger(cpus(count), dropout=0.5)[0] for count in (1, 3, 8)]
    for net in nets:
        assert_close(weights(net), weights(nets[0]), 0)
        assert_replicas_equal(net)
    assert (weights(tagger(cpus(1), seed=1)[0])["2.weight"] != weights(nets[0])["2.weight"]).all()


def test_deferred_weights_do_not_depend_on_the_sample():
    def drawn(rows):
        net = gluon.nn.Sequential()
        net.add(gluon.nn.Dropout(0.5), gluon.nn.Dense(3, weight_initializer=mx.init.Orthogonal()))
        initialize(net, cpus(2), seed=0, sample=np.ones((rows, 4), "float32"))
        return weights(net)

    assert_close(drawn(1), drawn(50), 0)


def test_loaded_weights_are_kept_and_moved_exactly():
    net, _ = tagger(cpus(7, first=0))
    before = weights(net)
    net.add(gluon.nn.Dense(2, in_units=11))
    initialize(net, cpus(2, first=8), init=mx.init.One())
    assert all(param.list_ctx() == cpus(2, first=8) for param in net.collect_params().values())
    after = weights(net, replica=1)
    assert after.pop("4.weight").all() and not after.pop("4.bias").any()
    assert_close(after, before, 0)


def test_deferred_shapes_without_a_sample_are_named():
    with pytest.raises(ValueError, match="weight are deferred. Pass sample="):
        initialize(gluon.nn.Dense(2), cpus(2))


@pytest.mark.parametrize("contexts", [[], [mx.cpu(1), mx.cpu(1)]])
def test_unusable_contexts_are_refused(contexts):
    with pytest.raises(ValueError, match="different device ids"):
        initialize(gluon.nn.Dense(2, in_units=1), contexts)


@pytest.mark.parametrize("rows", [1, 3, 4, 11])
@pytest.mark.parametrize(
    "convert", [np.asarray, lambda array: nd.array(array, dtype=array.dtype.name)]
)
def test_shards_keep_rows_order_and_types(rows, convert):
    ids, scores = np.arange(rows, dtype="int64") + 2**40 + 1, np.ones((rows, 2), "float16")
    shards = split_batch((convert(ids), convert(scores)), cpus(2), accumulate=2)
    assert [part.context for part, _ in shards] == (cpus(2) * 2)[:rows]
    assert np.concatenate([part.asnumpy() for part, _ in shards]).tolist() == ids.tolist()
    assert {(a.dtype, b.dtype) for a, b in shards} == {(np.int64, np.float16)}


def test_arrays_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match=r"share axis 0; these have \[2, 3\]"):
        split_batch((np.ones(2), np.ones(3)), cpus(2))


def test_the_fixture_catches_planted_faults_and_allows_copies():
    net, loss_fn = tagger(cpus(2))
    words = nd.zeros((1, 3), mx.cpu(1))
    with pytest.raises(MixedContexts, match="pick"):
        loss_fn(words, nd.zeros((1, 3)), None)
    with pytest.raises(MixedContexts):
        nd.relu(words, out=nd.zeros((1, 3)))
    assert words.as_in_context(mx.cpu(2)).context == mx.cpu(2)
