"""`encode`, `predict` and the exports, and a cross-encoder's activation."""

import json
from pathlib import Path

import mxnet as mx
import numpy as np
import onnx
import onnxruntime
import pytest
from safetensors.numpy import load_file
from scipy.special import expit
from tokenizers import Tokenizer

import gluon_mp
from gluon_mp.cluster.job import Job
from gluon_mp.comm.workers import Workers
from gluon_mp.encoders.source import open_stored

from support.embedders import distinct_texts, write_embedder
from support.encoders import write_headed, write_json

TEXTS = ["the red cat", "", "film " * 500, "Bad dog"]
MODES = ["max", "cls", "mean", "mean_sqrt_len_tokens"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_embedder(tmp_path_factory.mktemp("embedder") / "model")


@pytest.mark.parametrize("include_prompt", [True, False])
def test_the_modules_run_in_order_on_a_texts_own_tokens(tmp_path, include_prompt):
    prompts = {"prompts": {"query": "very good "}, "default_prompt_name": "query"}
    folder = write_embedder(
        tmp_path / "model", MODES, "Tanh", include_prompt=include_prompt, truncate_dim=4, **prompts
    )
    stored, dense = open_stored(str(folder)), load_file(folder / "2_Dense/model.safetensors")
    plain = stored.place(Job(Workers(), [mx.cpu()]), 1)
    loaded = gluon_mp.load(folder)
    for prompt, words in ((None, "very good "), ("not ", "not "), ("", "")):
        for text, found in zip(TEXTS, loaded.encode(TEXTS, prompt=prompt)):
            ids = mx.nd.array(plain.tokenizer.encode([(words + text,)]).ids, dtype="int32")
            assert ids.size <= 20
            tokens = plain.net.encoder(
                ids, ids * 0, mx.nd.array([ids.size], dtype="int32")
            ).asnumpy()[0]
            tokens = tokens[1 + len(words.split()) :] if words and not include_prompt else tokens
            pooled = [tokens.max(0), tokens[0], tokens.mean(0), tokens.sum(0) / len(tokens) ** 0.5]
            vector = np.tanh(dense["linear.weight"] @ np.concatenate(pooled) + dense["linear.bias"])
            np.testing.assert_allclose(found, (vector / np.linalg.norm(vector))[:4], atol=1e-5)


def test_encode_takes_a_list_of_strings(model):
    loaded = gluon_mp.load(model)
    assert loaded.encode([]).shape == (0, 8) and loaded.encode(iter(TEXTS)).dtype == np.float32
    for call, cure in {
        lambda: loaded.encode("the cat"): "takes a list",
        lambda: loaded.encode(["a", None]): r"texts\[1\]",
        lambda: loaded.predict(TEXTS): "Call encode",
    }.items():
        with pytest.raises(TypeError, match=cure):
            call()


@pytest.mark.parametrize(
    ("file", "change", "name"),
    [
        ("modules.json", lambda old: [*old, {"type": "a.b.LayerNorm", "path": "4"}], "LayerNorm"),
        ("modules.json", lambda old: [old[0], old[1], old[3], old[2]], "Normalize"),
        ("1_Pooling/config.json", lambda old: {"pooling_mode": "weightedmean"}, "weightedmean"),
        ("2_Dense/config.json", lambda old: old | {"activation_function": "os.system"}, "system"),
        ("2_Dense/config.json", lambda old: old | {"use_residual": True}, "use_residual"),
    ],
)
def test_what_we_lack_is_refused_by_name(tmp_path, file, change, name):
    path = write_embedder(tmp_path / "model", dense="Tanh") / file
    write_json(path, change(json.loads(path.read_text())))
    with pytest.raises(ValueError, match=name):
        gluon_mp.load(tmp_path / "model")


def test_predict_writes_a_vector_for_each_row(run, model, save, monkeypatch):
    monkeypatch.setattr("gluon_mp.tasks.embedding.spec._CHUNK", 5)
    texts = [*distinct_texts(6, 0), "", "the cat, the dog", "red"]
    expected, line = gluon_mp.load(model).encode(texts, prompt="not "), f"predict --model {model}"
    lines = save("lines.txt", "".join(f"{text}\n" for text in texts))
    run(f"{line} --prompt 'not ' --input {lines} --output out.npy")
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-6)
    table = save("rows.tsv", "id\tText\n" + "".join(f"d{n}\t{x}\n" for n, x in enumerate(texts)))
    out = run(f"{line} --prompt 'not ' --input {table} --keep_columns id").out
    records = list(map(json.loads, out.splitlines()))
    assert [(x["index"], x["id"]) for x in records] == [(n, f"d{n}") for n in range(9)]
    assert (np.float32([x["embedding"] for x in records]) == np.load("out.npy")).all()
    assert "FILE.npy" in run(f"{line} --input {table} --output out.csv", 2).err
    pair = save("pair.csv", "query,passage\na,b\n")
    assert "--text_columns" in run(f"{line} --input {pair} --output none.npy", 2).err
    assert not Path("none.npy").exists()


@pytest.mark.filterwarnings("ignore:Cannot decide type")
def test_exports_have_the_pooling_inside(run):
    write_embedder(Path("model"), MODES, "GELU", truncate_dim=4)
    expected = gluon_mp.load("model").encode(TEXTS)
    for form in ("transformers", "mxnet", "onnx"):
        run(f"export_bert --model model --format {form} --output {form}")
    for form in ("transformers", "mxnet"):
        assert (gluon_mp.load(form).encode(TEXTS) == expected).all()
    rows = Tokenizer.from_file("onnx/tokenizer.json").encode_batch(TEXTS)
    ids, mask, types = np.array([(x.ids, x.attention_mask, x.type_ids) for x in rows]).swapaxes(
        0, 1
    )
    onnx.checker.check_model("onnx/model.onnx", full_check=True)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
    (found,) = onnxruntime.InferenceSession("onnx/model.onnx").run(["sentence_embedding"], inputs)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    names = ["data0", "data1", "data2"]
    net = mx.gluon.SymbolBlock.imports("mxnet/model-symbol.json", names, "mxnet/model-0000.params")
    found = net(*map(mx.nd.array, (ids, types, mask.sum(axis=1)))).asnumpy()
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert "--format mxnet" in run("export_bert --model model --format gluonnlp --output x", 2).err


def test_a_cross_encoder_has_the_activation_that_it_states(tmp_path):
    path = write_headed(tmp_path / "model", head="score") / "config.json"

    def score(**stated):
        write_json(path, json.loads(path.read_text()) | {"sentence_transformers": stated})
        return gluon_mp.load(path.parent).predict([("the cat", "a dog")])[0].score

    assert score(activation_fn="torch.nn.Sigmoid") == pytest.approx(expit(score()))
    with pytest.raises(ValueError, match="Softplus"):
        score(activation_fn="torch.nn.Softplus")
