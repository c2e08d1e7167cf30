import json

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon

from gluon_mp import TrainStep, initialize
from gluon_mp.base import storage
from gluon_mp.core import checkpoint

from support.commands import ROOT
from support.models import (
    assert_close,
    column,
    cpus,
    every_row,
    scalar_net,
    tagged,
    tagger,
    weights,
)

pytestmark = pytest.mark.usefixtures("strict_contexts")


def adam_step(contexts, **settings):
    net = scalar_net(contexts)
    return net, TrainStep(net, mx.optimizer.Adam(0.1), every_row(net), **settings)


@pytest.mark.parametrize(("before", "after"), [(cpus(1, 0), cpus(2, 0)), (cpus(2, 2), cpus(2, 0))])
def test_adam_resumes_on_other_contexts(tmp_path, before, after):
    _, step = adam_step(before)
    for _ in range(10):
        step(column(1, 1))
    step.save(tmp_path / "state", {"epoch": 4})
    net, step = adam_step(after)
    assert step.load(tmp_path / "state") == {"epoch": 4}
    step(column(1, 1))
    assert step.updates == 11
    assert [weights(net, at)["weight"] for at in (0, 1)] == [pytest.approx(-1.1, rel=1e-4)] * 2


@pytest.mark.parametrize("name", ["adam", "sgd", "nag", "rmsprop", "adagrad", "adadelta", "lamb"])
def test_a_resume_is_bit_exact_with_dropout(tmp_path, name):
    def build(seed):
        net, loss_fn = tagger(cpus(3), dropout=0.3, seed=seed)
        return net, TrainStep(net, mx.optimizer.create(name), loss_fn, seed=seed)

    (whole, step), (resumed, later) = build(0), build(1)
    for update in range(6):
        step(*tagged(7, update))
        if update == 2:
            step.save(tmp_path / "state")
    later.load(tmp_path / "state")
    for update in range(3, 6):
        later(*tagged(7, update))
    assert_close(weights(resumed, 2), weights(whole), 0)


def test_moments_follow_structure_not_automatic_names(tmp_path):
    def build(*prefixes):
        net = gluon.nn.Sequential()
        net.add(*(gluon.nn.Dense(1, in_units=1, prefix=prefix) for prefix in prefixes))
        initialize(net, cpus(1), init=mx.init.Normal(1), seed=0)
        return net, TrainStep(net, mx.optimizer.Adam(0.1), every_row(net))

    (first, step), (second, later) = build("dense8_", "dense9_"), build("dense9_", "dense10_")
    step(column(3))
    step.save(tmp_path / "state")
    later.load(tmp_path / "state")
    step(column(-2))
    later(column(-2))
    assert_close(weights(second), weights(first), 0)


def test_the_loss_scale_is_restored(tmp_path):
    _, step = adam_step(cpus(1), loss_scale=64)
    step(column(1e37))
    step.save(tmp_path / "state")
    _, later = adam_step(cpus(2), loss_scale=64)
    later.load(tmp_path / "state")
    assert later.loss_scale == 32


def test_no_damage_to_any_byte_goes_unnoticed(tmp_path):
    path, (_, step) = tmp_path / "state", adam_step(cpus(1))
    step(column(1))
    step.save(path)
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(storage.DamagedFile):
                step.load(path)


def test_another_model_optimizer_or_version_is_refused(tmp_path):
    path, (net, step) = tmp_path / "state", adam_step(cpus(1))
    step.save(path)
    with pytest.raises(ValueError, match="Adam, not SGD"):
        TrainStep(net, mx.optimizer.SGD(), every_row(net)).load(path)
    wider = scalar_net(cpus(1), size=2)
    with pytest.raises(ValueError, match=r"\(1, 1\) in the checkpoint and \(1, 2\)"):
        TrainStep(wider, mx.optimizer.Adam(), every_row(wider)).load(path)
    later = checkpoint.FORMAT._replace(migrations=[*checkpoint.FORMAT.migrations, None])
    storage.write_tensors(path, later, {}, None)
    with pytest.raises(ValueError, match="Upgrade"):
        step.load(path)


def test_scalars_and_arrays_in_extra_come_back(tmp_path):
    _, step = adam_step(cpus(1))
    arrays = [np.array(2.5), np.arange(6, dtype="int32").reshape(2, 3).T, np.zeros(0)]
    best = mx.nd.array([0.5])
    step.save(tmp_path / "state", {"best": best.asscalar(), "ema": arrays, 3: (best, None)})
    found = step.load(tmp_path / "state")
    assert found["best"] == 0.5 and found["3"][0].asscalar() == 0.5 and found["3"][1] is None
    for one, expected in zip(found["ema"], arrays, strict=True):
        assert one.dtype == expected.dtype and np.array_equal(one, expected)


def test_a_transposed_view_is_stored_by_value(tmp_path):
    kind, view = storage.Format("test"), np.arange(6.0).reshape(2, 3).T
    storage.write_tensors(tmp_path / "file", kind, {"view": view}, None)
    np.testing.assert_array_equal(storage.read_tensors(tmp_path / "file", kind)[0]["view"], view)


@pytest.mark.parametrize(
    ("contexts", "dropout", "curve"),
    [(2, 0.3, "later_losses"), (3, 0.0, "later_losses_without_dropout")],
)
def test_a_released_file_follows_its_curve(contexts, dropout, curve):
    stored = ROOT / "tests/stored/step-1"
    net, loss_fn = tagger(cpus(contexts), dropout, seed=1)
    step = TrainStep(net, mx.optimizer.Adam(0.01), loss_fn, max_norm=1.0, loss_scale=1)
    step.load(stored / "state.safetensors")
    assert (step.updates, step.loss_scale) == (4, 64)
    losses = [step(*tagged(7, update)).loss for update in range(4, 8)]
    assert losses == pytest.approx(json.loads((stored / "expected.json").read_text())[curve])


def test_no_optimizer_state_is_made_or_stored_before_the_first_update(tmp_path, monkeypatch):
    monkeypatch.delattr(mx.optimizer.Optimizer, "create_state_multi_precision")
    _, step = adam_step(cpus(2))
    step.save(tmp_path / "state")
    step.load(tmp_path / "state")
    tensors, _ = storage.read_tensors(tmp_path / "state", checkpoint.FORMAT)
    assert list(tensors) == ["weights/weight"]
