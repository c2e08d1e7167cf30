import contextlib
import ctypes
import os
import secrets

# The models are tiny, so more threads would only wait for each other. Child processes inherit it.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from pathlib import Path

import pytest
from hypothesis import settings

from gluon_mp.base.mxnet_private import in_worker_of
from gluon_mp.cluster import devices
from gluon_mp.ops.choice import choose_kernels
from gluon_mp.training.loop import Loop

import mxnet as mx  # isort: skip  After gluon_mp, which prepares its import.

from standin import machine
from support import contexts, corpora, pretrained, spans
from support.commands import Commands, without
from support.server import serving

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_caches(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLUON_MP_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("GLUON_MP_KEY", secrets.token_hex())  # In place of the home's key file.
        patch.setenv("MXNET_HOME", str(tmp_path_factory.mktemp("mxnet")))
        patch.setenv("PYTHONPATH", str(Path(__file__).parent))
        # No test may fall through to GluonNLP's real download site.
        patch.setenv("MXNET_GLUON_REPO", f"file://{tmp_path_factory.mktemp('empty')}/")
        yield


@pytest.fixture
def save(tmp_path):
    def write(name, content, encoding="utf-8"):
        (tmp_path / name).write_bytes(content.encode(encoding))
        return tmp_path / name

    return write


@pytest.fixture
def strict_contexts(monkeypatch):
    """Operators refuse inputs on different contexts, as they do on GPUs."""
    contexts.enforce(monkeypatch)


@pytest.fixture
def off_cpu_0(strict_contexts, monkeypatch):
    """The commands get cpu(1) and up, as with --gpus 1,2, so the default context is not theirs."""

    def shifted(*args):
        return [mx.cpu(context.device_id + 1) for context in devices.choose_contexts(*args)]

    monkeypatch.setattr("gluon_mp.cluster.job.choose_contexts", shifted)
    monkeypatch.setattr("gluon_mp.training.predictor.choose_contexts", shifted)


@pytest.fixture(scope="session")
def standin(_own_caches):
    """The environment of a machine with four GPUs that compute nothing."""
    return without("CUDA_VISIBLE_DEVICES") | machine.variables()


@pytest.fixture
def threads():
    """Sets the number of threads, here and in MXNet's worker for cpu(0), which runs operators."""
    openmp = ctypes.CDLL("libgomp.so.1")
    usual = openmp.omp_get_max_threads()

    def use(count):
        openmp.omp_set_num_threads(count)
        in_worker_of(mx.cpu(), lambda: openmp.omp_set_num_threads(count))

    yield use
    use(usual)


@pytest.fixture(params=["plain", "auto"])
def kernels(request):
    return choose_kernels(request.param, mx.cpu())


@pytest.fixture
def after_update(monkeypatch):
    """Calls a function once, when the run has made that many updates."""

    def arrange(count, action):
        update, pending = Loop.update, [action]

        def noticing(self, *args):
            made = update(self, *args)
            if made == count and pending:
                pending.pop()()
            return made

        monkeypatch.setattr(Loop, "update", noticing)

    return arrange


@pytest.fixture
def downloads_from(tmp_path, monkeypatch):
    """Serves a folder on loopback, in place of GluonNLP's site."""
    with contextlib.ExitStack() as stack:

        def serve(folder):
            server = stack.enter_context(serving(folder))
            monkeypatch.setenv("MXNET_GLUON_REPO", server.url)
            monkeypatch.setenv("MXNET_HOME", str(tmp_path / "mxnet"))
            return server

        yield serve


@pytest.fixture(scope="session")
def shared():
    """The real data, which is not part of the project. See docs/development.md."""
    if not os.environ.get("GLUON_MP_TEST_DATA"):
        pytest.skip("GLUON_MP_TEST_DATA is not set")
    return Path(os.environ["GLUON_MP_TEST_DATA"])


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return corpora.write_parallel(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def reviews(tmp_path_factory):
    return corpora.write_reviews(tmp_path_factory.mktemp("reviews"))


@pytest.fixture(scope="session")
def span_sets(tmp_path_factory):
    return spans.write_sets(tmp_path_factory.mktemp("spans"))


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    return pretrained.write_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="session")
def teachable_bert(tmp_path_factory):
    """Its tokens start as their words' embeddings, so a few updates teach it to tell them apart."""
    weights = {
        name: values if "word_" in name or "Norm.weight" in name else values / 20
        for name, values in pretrained.random_weights().items()
    }
    return pretrained.write_model(tmp_path_factory.mktemp("models") / "teachable", weights)


@pytest.fixture(scope="session")
def references(tmp_path_factory):
    return tmp_path_factory.mktemp("references")


@pytest.fixture
def run(tmp_path, capfd, monkeypatch, references, corpus, reviews, span_sets, tiny_bert):
    """The commands, in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Commands(capfd, references, corpus, reviews, span_sets, tiny_bert)
