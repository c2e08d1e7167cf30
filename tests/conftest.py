import os

# The models are tiny, so more threads would only wait for each other. Child processes inherit it.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from pathlib import Path

import pytest
from hypothesis import settings

import gluon_mp  # noqa: F401  Before any test imports MXNet.

from support import contexts, corpora, pretrained
from support.commands import Commands

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_caches(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLUON_MP_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("MXNET_HOME", str(tmp_path_factory.mktemp("mxnet")))
        patch.setenv("PYTHONPATH", str(Path(__file__).parent))
        # No test may fall through to GluonNLP's real download site.
        patch.setenv("MXNET_GLUON_REPO", f"file://{tmp_path_factory.mktemp('empty')}/")
        yield


@pytest.fixture
def strict_contexts(monkeypatch):
    """Operators refuse inputs on different contexts, as they do on GPUs."""
    contexts.enforce(monkeypatch)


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
def tiny_bert(tmp_path_factory):
    return pretrained.write_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture
def run(tmp_path, capfd, monkeypatch, corpus, reviews, tiny_bert):
    """The commands, in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Commands(capfd, corpus, reviews, tiny_bert)
