"""Models that come from Transformers and GluonNLP, and go to CTranslate2 and Transformers."""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

import gluonnlp
import huggingface_hub
import mxnet as mx
import numpy as np
import pytest
from gluonnlp.model.translation import NMTModel
from mxnet import nd
from safetensors.numpy import load_file, save_file

import gluon_mp
from gluon_mp.models.weights import place_weights
from gluon_mp.ops.kernels import PLAIN
from gluon_mp.tasks.translation.stored import open_model

from support.commands import PROGRAMS, TAUGHT, events
from support.corpora import WORDS, pairs, write_pairs

LIKE_MARIAN = f"{TAUGHT} --norm post"
SOURCES = [source for source, _ in pairs(7, 1)]


def logits(path, kernels, sources, targets):
    """Before each of the target's ids."""
    model = open_model(Path(path))
    net, bos = model.network(kernels), model.vocabulary(1).bos
    place_weights(net, model.weights(), [mx.cpu()])
    for source, target in zip(sources, targets, strict=True):
        inputs = [source], [len(source)], [[bos, *target[:-1]]], range(len(target))
        yield net.output(net(*(nd.array(part, dtype="int32") for part in inputs))).asnumpy()


def ask_transformers(*requests):
    if not os.environ.get("GLUON_MP_PEER_PYTHON"):
        pytest.skip("GLUON_MP_PEER_PYTHON is not set")
    command = [os.environ["GLUON_MP_PEER_PYTHON"], PROGRAMS / "with_marian.py"]
    given = json.dumps(requests, default=str)
    child = subprocess.run(command, input=given, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return json.loads(child.stdout)


def assert_agrees(path, kernels, rows, theirs):
    model, (sources, targets) = open_model(Path(path)), map(list, zip(*rows))
    for side, (lines, key) in enumerate([(sources, "sources"), (targets, "targets")]):
        words = model.vocabulary(side)
        assert [[*ids, words.eos] for ids in words.encode(lines)] == theirs[key]
    ours = logits(path, kernels, theirs["sources"], theirs["targets"])
    for found, expected in zip(ours, theirs["logits"], strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)
    greedy = [" ".join(text.split()) for text in theirs["greedy"]]
    assert gluon_mp.load(path).translate(sources, beam_size=1) == greedy


def assert_ctranslate2_agrees(run, model, sources):
    """By the card's own program. Its limit of length is another, and it never ends at once."""
    run(f"export_translator --model {model} --output served")
    (program,) = re.findall(r"```python\n(.*?)```", Path("served/README.md").read_text(), re.S)
    ours, names = gluon_mp.load(model).translate(sources, beam_size=1), {}
    with contextlib.ExitStack() as stack:
        stack.callback(os.chdir, os.getcwd())
        os.chdir("served")
        exec(program, names)
    for our, their in zip(ours, names["translate"](sources, beams=1), strict=True):
        assert our in (their, "") or len(their) > 200 and their.startswith(our[:20])
    assert sum(map(bool, ours)) > len(ours) / 2


@pytest.fixture(scope="module")
def marians(tmp_path_factory):
    """Folders that Transformers trained and saved, with its results on some tagged pairs."""
    rows = pairs(600, 0)
    root, tagged = tmp_path_factory.mktemp("marian"), [(f">>en<< {a}", b) for a, b in rows[:12]]
    other = {"scale_embedding": False, "share_encoder_decoder_embeddings": False}
    kinds = {"older": {}, "zip": other | {"activation_function": "gelu"}}
    common = {"do": "train", "pairs": rows, "updates": 150, "units": 32, "pieces": 40}
    found = ask_transformers(
        *(common | {"folder": root / kind, "saved_as": kind} | kinds[kind] for kind in kinds),
        *({"do": "run", "folder": root / kind, "pairs": tagged} for kind in kinds),
    )
    return root, tagged, dict(zip(kinds, found[len(kinds) :]))


@pytest.mark.slow
def test_marian_comes_in_is_adapted_and_goes_out_to_both(run, marians):
    root, tagged, theirs = marians
    for kind, results in theirs.items():
        assert_agrees(root / kind, PLAIN, tagged, results)
    new = [(f"{source} £", f"{target} €") for source, target in tagged]
    write_pairs(Path("new"), new, ("de", "en"))
    run(f"train_transformer --init_from {root}/older --train new --valid new --save_dir run")
    first, *_, last = events("run", "valid")
    assert last["loss"] < first["loss"]
    assert json.loads(run("evaluate --model run --input new").out)["loss"] == last["loss"]
    assert_ctranslate2_agrees(run, "run", [source for source, _ in new])

    models = {"run": new}
    for flags in ("", "--vocabulary joint"):
        models[run.reference("transformer", f"{LIKE_MARIAN} {flags}")] = pairs(7, 1)
    folders = [Path(f"out{number}").absolute() for number in range(len(models))]
    for model, folder in zip(models, folders):
        run(f"export_translator --model {model} --format transformers --output {folder}")
    requests = [{"do": "run", "folder": f, "pairs": p} for f, p in zip(folders, models.values())]
    *results, carded = ask_transformers(
        *requests, {"do": "card", "folder": folders[0], "sentence": new[2][0]}
    )
    for (model, some), found in zip(models.items(), results):
        assert_agrees(model, PLAIN, some, found)
    assert carded == results[0]["greedy"][2:3]


@pytest.fixture
def marian(run):
    model = run.reference("transformer", f"{LIKE_MARIAN} --vocabulary joint")
    run(f"export_translator --model {model} --format transformers --output marian")
    return model


def test_a_marian_folder_serves_every_command(run, marian, corpus):
    def outputs(model):
        line = f"--model {model} --lp_k 2 --input {corpus}/valid"
        scores = json.loads(run(f"evaluate {line}").out)
        return run(f"translate {line}.en --nbest 2").out, scores | {
            "loss": round(scores["loss"], 4)
        }

    assert outputs("marian") == outputs(marian)
    run(f"train_transformer --init_from marian --valid {corpus}/valid --max_updates 0 --save_dir r")
    assert outputs("r") == outputs(marian)


@pytest.mark.parametrize("wanted", [None, "refs/pr/3"])
def test_a_hub_id_is_a_model_too(run, marian, corpus, monkeypatch, wanted):
    snapshot = Path("marian").rename("0123abcd").absolute()

    def download(repo_id, filename, revision, **_):
        assert (repo_id, revision) == ("owner/opus-mt-en-vi", wanted)
        if not (snapshot / filename).exists():
            raise huggingface_hub.errors.EntryNotFoundError(filename)
        return str(snapshot / filename)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    name = "owner/opus-mt-en-vi" + (f"@{wanted}" if wanted else "")
    assert gluon_mp.load(name).translate(SOURCES) == gluon_mp.load(snapshot).translate(SOURCES)
    run(f"train_transformer --init_from {name} --valid {corpus}/valid --max_updates 0 --save_dir r")
    assert f'model_parameters = "{name}"' in Path("r/config.toml").read_text()


def test_marians_decoder_table_wins_over_a_stale_output_layer(marian):
    expected = gluon_mp.load("marian").translate(SOURCES, nbest=2)
    weights = load_file("marian/model.safetensors")
    table = weights["model.decoder.embed_tokens.weight"] = weights.pop("model.shared.weight")
    save_file(weights | {"lm_head.weight": table[::-1].copy()}, "marian/model.safetensors")
    assert gluon_mp.load("marian").translate(SOURCES, nbest=2) == expected


def test_no_search_writes_the_unknown_token(run, marian):
    expected = gluon_mp.load("marian").translate(SOURCES, beam_size=1)
    weights = load_file("marian/model.safetensors")
    weights["final_logits_bias"][0, 0] = 30
    save_file(weights, "marian/model.safetensors")
    assert gluon_mp.load("marian").translate(SOURCES, beam_size=1) == expected
    assert [0] in json.loads(Path("marian/generation_config.json").read_text())["bad_words_ids"]
    assert_ctranslate2_agrees(run, "marian", SOURCES)


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("config.json", {"decoder_ffn_dim": 4}, "encoder_ffn_dim and decoder_ffn_dim"),
        ("config.json", {"activation_function": "mish"}, "activation_function must be"),
        ("config.json", {"encoder_layers": 2}, "lacks the weight model.encoder.layers.1"),
        ("config.json", {"d_model": None}, "needs d_model"),
        ("config.json", {"tie_word_embeddings": False}, "must be the target's embedding"),
        ("vocab.json", {"more": 9999}, "a token for each of the model's"),
    ],
)
def test_an_unusable_marian_model_is_named(run, marian, corpus, file, change, named):
    path = Path("marian", file)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert named in run(f"translate --model marian --input {corpus}/valid.en", status=2).err


def gluonnlp_transformer(shared):
    vocab = gluonnlp.Vocab(gluonnlp.data.count_tokens([*WORDS, *map(str.upper, WORDS)]))
    Path("vocab.json").write_text(vocab.to_json())
    parts = gluonnlp.model.transformer.get_transformer_encoder_decoder(2, 2, True, 8, 12)
    settings = {"embed_size": 8, "share_embed": shared, "tie_weights": True}
    net, random = (
        NMTModel(vocab, vocab, *parts, **settings),
        np.random.default_rng(0),
    )
    net.initialize()
    net(nd.ones((1, 2)), nd.ones((1, 2)))
    for name, param in net.collect_params().items():
        if param.grad_req != "null":
            param.set_data(nd.array(random.normal("gamma" in name, 0.4, param.shape)))
    net.save_parameters("theirs.params")
    return net


@pytest.mark.parametrize("shared", [False, True])
def test_gluonnlps_transformer_comes_in_with_its_logits(run, corpus, shared):
    net = gluonnlp_transformer(shared)
    line = (
        "train_transformer --model_parameters theirs.params --max_updates 0 --save_dir run "
        f"--src_vocab vocab.json --tgt_vocab vocab.json --valid {corpus}/valid --reports"
    )
    assert "Give --num_heads" in run(line, status=2).err
    run(f"{line} --num_heads 2")
    source, target = [5, 9, 7, 11, 3], [8, 6, 20, 3]
    expected = net(nd.array([source]), nd.array([[2, *target[:-1]]]))[0].asnumpy()[0]
    np.testing.assert_allclose(*logits("run", PLAIN, [source], [target]), expected, atol=1e-4)
    assert_ctranslate2_agrees(run, "run", SOURCES)
    refused = run("export_translator --model run --format transformers --output no", status=2)
    assert "GluonNLP's positions" in refused.err


def test_the_default_model_goes_to_ctranslate2_alone_and_gnmt_to_neither(run):
    model = run.reference("transformer", TAUGHT)
    assert_ctranslate2_agrees(run, model, SOURCES)
    error = run(f"export_translator --model {model} --format transformers --output no", 2).err
    assert "LayerNorm comes before" in error and "--format ctranslate2 holds it" in error
    error = run(f"export_translator --model {run.reference('gnmt')} --output no", 2).err
    assert "hold only Transformers" in error and not Path("no").exists()
    assert "not empty" in run(f"export_translator --model {model} --output served", 2).err
