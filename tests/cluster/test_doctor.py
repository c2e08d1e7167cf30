"""The doctor passes good devices, and finds each fault that it looks for."""

import dataclasses
import re

import mxnet as mx
import pytest

from gluon_mp.cluster.job import Job
from gluon_mp.comm.workers import Workers
from gluon_mp.commands.doctor import checks, timing, trial
from gluon_mp.commands.doctor.test_models import Labeller, Translator
from gluon_mp.models.seq2seq import Stepper
from gluon_mp.ops.kernels import PLAIN
from gluon_mp.replicas import gradients
from gluon_mp.training import micro_batches

from support.models import cpus

THREE = Job(Workers(), cpus(3))


@pytest.fixture(autouse=True)
def _small_timing(monkeypatch):
    shape = dataclasses.replace(trial.MODELS["BERT-Tiny"], words=30, positions=8, layers=1)
    monkeypatch.setitem(trial.MODELS, "BERT-Tiny", shape)


def test_good_devices_pass(run, off_cpu_0):
    out = run("doctor --cpu_contexts 3").out
    assert "mxnet 1.9.1" in out and re.search(r"Reduction: 1 MB in \d+ ms", out)
    assert re.findall(r"\n(\w+) +(GNMT|BERT)", out) == [("ok", "GNMT")] * 4 + [("ok", "BERT")] * 3
    assert re.search(r"\d+ ms on one device and \d+ ms on 3.*\nOf that: host.*\nLimit: the", out)


def test_a_stale_gradient_is_found(run, monkeypatch):
    monkeypatch.setattr(gradients, "zero", lambda _: None)
    monkeypatch.setattr(checks, "_FIT_UPDATES", 1)
    out = run("doctor --cpu_contexts 3", status=1).out
    assert "FAILED GNMT on 3 devices" in out and "FAILED BERT on 3 devices" in out
    assert "FAILED GNMT fits one batch" in out


def test_dropout_that_follows_the_cut_is_found(monkeypatch):
    keys = micro_batches.noise_keys
    monkeypatch.setattr(
        micro_batches, "noise_keys", lambda s, u, at, time: keys(s, u, at - at[0], time)
    )
    assert [passed for passed, _ in checks._same_updates(THREE, Labeller)] == [True, False]


def test_a_kernel_that_is_wrong_on_every_device_is_found():
    wrong = PLAIN._replace(dense=lambda *given, **named: PLAIN.dense(*given, **named) * 1.01)
    found = checks._same_updates(THREE._replace(kernels=wrong), Labeller)
    assert [passed for passed, _ in found] == [False, True]


def test_a_device_that_searches_wrongly_is_named(monkeypatch):
    advance = Stepper.advance

    def off_by_one(self, *given):
        log_p, ids, state = advance(self, *given)
        return log_p, (ids + 1) % 30 if given[-1] == mx.cpu(2) else ids, state

    monkeypatch.setattr(Stepper, "advance", off_by_one)
    passed, finding = checks._same_search(THREE, Translator(THREE, 6))
    assert not passed and finding.endswith("other sentences on cpu(2)")


@pytest.mark.parametrize(
    ("limit", "seconds", "advice"),
    [
        ("host", {"device": 0.5}, "--processes 4, which is 2.0 times as fast."),
        ("host", {"device": 1.5}, "keep your flags."),
        ("links", {"local": 0.9, "tree": 0.25}, "--kvstore tree, which is 4.0 times as fast."),
        ("links", {}, "keep your flags."),
    ],
)
def test_a_flag_is_advised_only_if_it_was_timed_and_faster(monkeypatch, limit, seconds, advice):
    def attempt(one):
        return trial.Outcome(seconds[one.kvstore], 0) if one.kvstore in seconds else "no NCCL"

    monkeypatch.setattr(timing, "attempt", attempt)
    *timed, last = timing.other_flags(trial.Trial("BERT-Tiny", 32, 8, gpus=4), limit, 1.0)
    assert last == f"Advice: {advice}"
    assert sum("rows/s" in line for line in timed) == len(seconds)
