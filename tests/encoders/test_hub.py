"""A hub on loopback: its revisions, and each way in which it fails."""

import functools
import hashlib
import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub.constants
import pytest

from gluon_mp.encoders.source import open_stored

from support.commands import assert_same_run, events
from support.models import assert_close
from support.pretrained import random_weights, write_model

OLD, NEW = "a" * 40, "b" * 40


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        revision, file = self.path.split("/")[-2:]
        hub.requests.append(file)
        commit = hub.refs.get(revision, revision)
        if status := hub.status(file, self.headers):
            return self.answer(status)
        if not (hub.folder / commit).is_dir():
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        if not (path := hub.folder / commit / file).is_file():
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        data = path.read_bytes()
        tag = hashlib.sha1(data).hexdigest()
        self.answer(200, {"X-Repo-Commit": commit, "ETag": tag, "Content-Length": len(data)})
        return data[: len(data) // 2] if file == hub.cut_off else data

    def do_GET(self):
        self.wfile.write(self.do_HEAD() or b"")

    def answer(self, status, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": 0} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.folder, hub.refs, hub.requests = tmp_path, {"main": NEW, "v1": OLD}, []
        hub.status, hub.cut_off = lambda file, headers: None, None
        write_model(tmp_path / OLD)
        write_model(tmp_path / NEW, {name: -values for name, values in random_weights().items()})
        url = f"http://127.0.0.1:{hub.server_port}"
        download = functools.partial(huggingface_hub.hf_hub_download, endpoint=url)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        for name, value in (("HF_HUB_CACHE", "cache"), ("HF_TOKEN_PATH", "token")):
            monkeypatch.setattr(huggingface_hub.constants, name, str(tmp_path / value))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        sleep = time.sleep
        monkeypatch.setattr(time, "sleep", lambda seconds: sleep(seconds / 1000))  # Of retries.
        threading.Thread(target=hub.serve_forever, args=(0.01,)).start()
        yield hub
        hub.shutdown()


def assert_is(name, hub, commit):
    assert_close(open_stored(name).weights, open_stored(str(hub.folder / commit)).weights, 0)


@pytest.mark.parametrize("file", ["config.json", "model.safetensors"])
@pytest.mark.parametrize(
    ("status", "cure"),
    [
        (401, "Set HF_TOKEN"),
        (403, "Accept the model's terms"),
        (429, "Try again later"),
        (503, "Try again later"),
    ],
)
def test_each_status_has_its_cause_and_cure(run, hub, file, status, cure):
    hub.status = lambda asked, _: status * (asked == file)
    said = run.train("bert", "--bert_model some/model", status=2).err.partition("Error: ")[2]
    assert f"(status {status})" in said and cure in said and "no such model" not in said


def test_the_token_opens_a_private_model(hub, monkeypatch):
    hub.status = lambda _, headers: 401 * (headers["Authorization"] != "Bearer made-up")
    monkeypatch.setenv("HF_TOKEN", "made-up")
    assert_is("some/model", hub, NEW)


def test_a_download_that_is_cut_off_is_named_and_can_be_repeated(run, hub):
    hub.cut_off = "model.safetensors"
    said = run.train("bert", "--bert_model some/model", status=2).err
    assert "The download of model.safetensors of some/model was cut off" in said
    hub.cut_off = None
    assert_is("some/model", hub, NEW)


def test_a_revision_pins_the_model_and_is_cached_apart(hub, monkeypatch):
    for offline in (False, True):
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", offline)
        for name, commit in (("some/model", NEW), ("some/model@v1", OLD), (f"a/b@{OLD}", OLD)):
            assert_is(name, hub, commit)
    with pytest.raises(ValueError, match="HF_HUB_OFFLINE is set"):
        open_stored("some/model@v2")


def test_a_wrong_revision_is_named(hub):
    with pytest.raises(ValueError, match="some/model has no branch, tag or commit v2"):
        open_stored("some/model@v2")


def test_a_cached_model_opens_while_the_hub_is_down(hub):
    assert_is("some/model", hub, NEW)
    hub.status = lambda *_: 503
    assert_is("some/model", hub, NEW)


def test_files_of_two_commits_are_not_mixed(hub):
    hub.status = lambda file, _: hub.refs.update(main=OLD) if file == "vocab.txt" else None
    with pytest.raises(ValueError, match="changed on the hub"):
        open_stored("some/model")


def test_a_run_records_its_commit_and_resumes_without_the_hub(run, hub, tmp_path):
    assert f"Model: some/model@{NEW}" in run.train("bert", "--bert_model some/model").err
    shutil.rmtree(tmp_path / "cache")
    hub.status, asked = lambda *_: 503, len(hub.requests)
    run.train("bert", "--bert_model some/model --epochs 2 --resume")
    assert len(events("run", "valid")) == 2 and len(hub.requests) == asked
    recorded = json.loads(Path("run/run.json").read_text())["model"]["config"]["hub_model"]
    assert recorded == f"some/model@{NEW}"
    run("finetune_bert --config run/config.toml --epochs 3 --resume")
    assert len(events("run", "valid")) == 3 and len(hub.requests) == asked


def test_a_runs_config_repeats_it_after_the_hub_has_moved_on(run, hub):
    run.train("bert", "--bert_model some/model --save_dir first")
    hub.refs["main"] = OLD
    run("finetune_bert --config first/config.toml --save_dir run")
    assert_same_run("run", "first")
    said = run.train("bert", f"--bert_model some/model@{OLD} --epochs 2 --resume", status=2).err
    assert "cannot be resumed" in said
    run.train("bert", "--bert_model some/model --epochs 2 --resume")
