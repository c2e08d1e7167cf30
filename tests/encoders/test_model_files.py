"""Tokenizers, and models in folders, in the hub's cache and behind a mirror."""

import functools
import json
import math
import os
import subprocess
import sys
from pathlib import Path

import huggingface_hub.constants
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from gluon_mp.encoders.source import open_stored, read_definition
from gluon_mp.encoders.tokenizer import Tokenizer
from gluon_mp.interop.heads import SINGLE_LABEL

from support.commands import checkpoints, events
from support.encoders import write_definition, write_headed, write_json
from support.models import assert_close
from support.pretrained import TOKENS, random_weights, write_model
from support.server import serving


def tokenizer_of(folder, max_len=32):
    found = read_definition(str(folder))
    return Tokenizer(found.tokenizer, max_len, found.tokenizer_config)


def tokens(folder, text):
    tokenizer = tokenizer_of(folder)
    return [tokenizer.whole.id_to_token(at) for at in tokenizer.encode([[text]]).ids[0][1:-1]]


@pytest.fixture(scope="module", params=["bert", "roberta", "xlm-roberta"])
def definition(request, tmp_path_factory):
    write_definition(folder := tmp_path_factory.mktemp("definition") / "model", request.param)
    return read_definition(str(folder)).tokenizer


texts = st.builds(
    lambda part, times: part * times,
    st.sampled_from([" the film", " dog", "a.b ", " ", "東", "x" * 120 + " cat "]),
    st.sampled_from([0, 1, 3, 8, 30, 400]),
)


@settings(max_examples=40)
@example(row=[" sleeps" * 450, " sleeps" * 440], max_len=32)
@example(row=[" sleeps" * 450, " sleeps" * 440], max_len=33)
@given(row=st.lists(texts, min_size=1, max_size=2), max_len=st.integers(30, 41))
def test_a_row_is_cut_as_the_library_cuts_it(definition, row, max_len):
    ours, theirs = Tokenizer(definition, max_len), Tokenizer(definition, max_len).whole
    # The library's memory grows with the product of a pair's lengths.
    assume(math.prod(len(theirs.encode(text)) for text in row) < 250_000)
    uncut = len(theirs.encode(*row))
    theirs.enable_truncation(max_len)
    expected = theirs.encode(*row)
    assert ours.encode([row]) == ([expected.ids], [expected.type_ids], uncut > max_len)


@pytest.mark.slow
def test_a_huge_line_costs_little_memory(tmp_path):
    write_definition(tmp_path / "model", "bert")
    program = f"""
from gluon_mp.encoders.source import Tokenizer, read_definition
tokenizer = Tokenizer(read_definition({str(tmp_path / "model")!r}).tokenizer, 128)
rows = [["a " * 2**21], ["a" * 2**22], [" " * 2**22], ["a." * 2**21, "b"]] + [["a " * 999] * 2] * 50
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
before = peak()
print(tokenizer.encode(rows).truncated, peak() - before)
"""
    truncated, kilobytes = map(
        int, subprocess.check_output([sys.executable, "-c", program]).split()
    )
    assert truncated == 54 and kilobytes < 100_000


def test_added_tokens_and_settings_count(tmp_path):
    write_definition(folder := tmp_path / "model", "bert", spare_words=1)
    assert tokens(folder, "É Ab") == ["e", "a", "##b"]
    write_json(folder / "added_tokens.json", {"ab": 900})
    write_json(folder / "tokenizer_config.json", {"strip_accents": False})
    assert tokens(folder, "É Ab") == ["é", "ab"]


@pytest.mark.parametrize(
    ("file", "content", "named"),
    [
        ("tokenizer_config.json", '{"tokenizer_class": "BertJapaneseTokenizer"}', "BertJapanese"),
        ("tokenizer_config.json", '{"auto_map": {"AutoTokenizer": ["own.Code"]}}', "own.Code"),
        ("tokenizer_config.json", '{"truncation_side": "left"}', "truncation_side left"),
        (
            "tokenizer_config.json",
            '{"tokenizer_class": "XLMRobertaTokenizer"}',
            "no tokenizer.json",
        ),
        ("tokenizer_config.json", '{"do_lower_case": tr', "tokenizer_config.json is not"),
        ("added_tokens.json", '{"more": 900}', f"has {len(TOKENS) + 1} tokens"),
        ("tokenizer.json", '{"version": "1.0", "mod', "tokenizer.json is damaged"),
        ("vocab.txt", "", "cannot be read"),
        ("config.json", "", "config.json is not"),
        ("model.safetensors", "cut", "model.safetensors is damaged"),
    ],
)
def test_files_that_cannot_be_followed_are_named(run, file, content, named):
    (write_model(Path("model")) / file).write_text(content)
    assert named in run.train("bert", "--bert_model model", status=2).err


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("num_hidden_layers", 100_000_000, "100,000,000 layers"),
        ("id2label", ["no", "yes"], "as id2label"),
        ("architectures", [1], "as architectures"),
        ("hidden_dropout_prob", "none", "a number as hidden_dropout_prob"),
    ],
)
def test_a_config_with_an_impossible_value_is_refused_at_once(run, key, value, named):
    config = write_model(Path("model")) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {key: value}))
    assert named in run.train("bert", "--bert_model model", status=2).err


def test_doubtful_vocabularies_get_a_warning(run):
    write_definition(Path("model"), "bert", spare_words=1000)
    said = run.train("bert", "--bert_model model", status=2).err
    assert "has 72 tokens, and its model 1,072. Its vocabulary file is cut short" in said
    Path("model/vocab.txt").write_text("\n".join([*TOKENS, "Paris", *map(str, range(600))]))
    said = run.train("bert", "--bert_model model", status=2).err  # It has no weights.
    assert '"do_lower_case": false' in said and "cut short?" in said


@pytest.mark.parametrize("file", ["tokenizer.json", "model.safetensors"])
def test_a_runs_damaged_file_is_named_by_every_command(run, reviews, file):
    run.train("bert", "--max_updates 1")
    before = events("run")
    os.truncate(Path("run", file), 300)
    resumes = [run.line("bert", "--resume")] * (file == "tokenizer.json")  # It restores a model.
    for line in (
        *resumes,
        run.line("bert", "--bert_model run --save_dir next"),
        f"predict --model run --input {reviews}/test.tsv",
        f"evaluate --model run --input {reviews}/test.tsv",
        "export_bert --model run --output exported",
    ):
        assert f"run/{file} is damaged" in run(line, 2).err
    assert events("run") == before and not Path("exported").exists()


def test_a_run_without_updates_stores_no_optimizer_state(run):
    run.train("bert", "--max_updates 0")
    stored = load_file(checkpoints("run")[-1])
    assert {name.removeprefix("weights/") for name in stored} == set(
        load_file("run/model.safetensors")
    )


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """The folder of some/model, in two shards, in the cache of a machine with no network."""
    home, commit = tmp_path / "cache" / "models--some--model", "0" * 40
    for name in ("refs", "snapshots"):
        (home / name).mkdir(parents=True)
    (home / "refs/main").write_text(commit)
    folder = write_model(home / "snapshots" / commit)
    (folder / "model.safetensors").unlink()
    weights = random_weights()
    shards = {name: f"part{at % 2}.safetensors" for at, name in enumerate(weights)}
    for shard in set(shards.values()):
        save_file({k: v for k, v in weights.items() if shards[k] == shard}, folder / shard)
    write_json(folder / "model.safetensors.index.json", {"weight_map": shards})
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(home.parent))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return folder


def test_a_cached_model_in_shards_loads_offline(cached, tiny_bert):
    found = open_stored("some/model", SINGLE_LABEL)
    assert_close(found.weights, open_stored(str(tiny_bert)).weights, 0)


@pytest.mark.parametrize(
    ("file", "named"),
    [
        ("part1.safetensors", "part1.safetensors"),
        ("model.safetensors.index.json", "model.safetensors"),
        ("vocab.txt", "tokenizer.json"),
    ],
)
def test_an_uncached_file_is_not_taken_for_an_absent_one(run, cached, file, named):
    (cached / file).unlink()
    said = run.train("bert", "--bert_model some/model", status=2).err
    assert f"Error: {named} of some/model is not cached" in said


def test_a_cased_model_needs_its_settings_cached(run, cached):
    (cached / "vocab.txt").write_text("\n".join([*TOKENS[:-1], "Paris"]))
    said = run.train("bert", "--bert_model some/model", status=2).err
    assert "Error: tokenizer_config.json of some/model is not cached" in said


def test_a_mirrors_plain_404_means_an_absent_file(run, cached, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    with serving(tmp_path) as mirror:
        download = functools.partial(huggingface_hub.hf_hub_download, endpoint=mirror.url)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        assert "not cached" not in run.train("bert", "--bert_model some/model --max_updates 0").err
        assert "no such model" in run.train("bert", "--bert_model a/b --save_dir b", status=2).err
    assert mirror.requests


def test_an_export_that_was_given_another_head_opens(run):
    write_headed(Path("model"))
    config = json.loads(Path("model/config.json").read_text())
    write_json(Path("model/config.json"), config | {"gluon_mp": {"tags": {"scheme": "BIO"}}})
    assert open_stored("model").config.own == {}
