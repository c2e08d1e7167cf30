"""Ids and logits against Transformers, which runs in an environment of its own."""

import itertools
import json
import os
import subprocess
from pathlib import Path

import mxnet as mx
import pytest
import tokenizers

from gluon_mp.encoders.source import read_definition
from gluon_mp.encoders.tokenizer import Tokenizer
from gluon_mp.ops.choice import choose_kernels

from support.commands import PROGRAMS
from support.encoders import (
    CLASSES,
    HEADS,
    MODEL_TYPES,
    assert_same_logits,
    our_results,
    write_definition,
    write_json,
)
from support.gluonnlp_files import CASED, Theirs

pytestmark = pytest.mark.hub
MAX_LEN = 32
ROWS = [
    ("Héllo, wörld! It's 3.14 o'clock.", "東京 is big 🙂"),
    ("The red cat", "a [MASK] or <mask>  with   spaces "),
    ("Unbelievably long sentences get cut. " * 9, "So do their partners, somewhat. " * 4),
    ("the film " * 400, "not good"),
    ("COVID19 and covid19,[E1]café[E1] <ent> é\tthe\u200bdog\x00 ﬁlm",),
    ("",),
    ("a <pad> in [PAD] the text", "<pad>"),
]
KINDS = dict.fromkeys(["classes", "multi", "score"], "SequenceClassification")
KINDS |= {"tags": "TokenClassification", "answers": "QuestionAnswering", "words": "MaskedLM"}


def ask_transformers(do, models):
    """`models` are the heads by name. One process answers for all, as it is slow to start."""
    if not os.environ.get("GLUON_MP_PEER_PYTHON"):
        pytest.skip("GLUON_MP_PEER_PYTHON is not set")
    shared = {"do": do, "rows": ROWS, "max_len": MAX_LEN}
    requests = [shared | {"model": name, "kind": KINDS.get(head)} for name, head in models.items()]
    command = [os.environ["GLUON_MP_PEER_PYTHON"], PROGRAMS / "with_transformers.py"]
    child = subprocess.run(command, input=json.dumps(requests), capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return dict(zip(models, json.loads(child.stdout), strict=True))


def assert_agrees(name, theirs, tolerance=1e-4):
    ids, logits = our_results(name, ROWS, MAX_LEN, choose_kernels("auto", mx.cpu()))
    assert ids == theirs["ids"], name
    first_words = [row if isinstance(row, list) else row[:, :50] for row in logits]
    assert_same_logits(first_words, theirs["logits"], tolerance)


def test_every_family_and_head_comes_in_and_goes_out(run):
    models = {}
    for model_type, head in itertools.product(MODEL_TYPES, HEADS):
        write_definition(Path(f"{model_type}-{head}"), model_type, head)
        models[f"{model_type}-{head}"] = head
    for name, theirs in ask_transformers("create", models).items():
        assert_agrees(name, theirs)
        run(f"export_bert --model {name} --output {name}.out")
    exports = {f"{name}.out": head for name, head in models.items()}
    for name, theirs in ask_transformers("logits", exports).items():
        assert_agrees(name.removesuffix(".out"), theirs)
        assert theirs["missing"] == theirs["unexpected"] == []
        assert theirs["labels"] == CLASSES.get(exports[name], theirs["labels"])


def test_token_types_come_in_and_go_out_as_transformers_gives_them(run):
    cases = {
        "listed": {"model_input_names": ["input_ids", "attention_mask"]},
        "distilled": {"tokenizer_class": "DistilBertTokenizer"},
        "plain": {"tokenizer_class": "PreTrainedTokenizerFast"},
    }
    for name, settings in cases.items():
        write_definition(Path(name), "bert")
        tokenizers.BertWordPieceTokenizer(f"{name}/vocab.txt").save(f"{name}/tokenizer.json")
        write_json(Path(name, "tokenizer_config.json"), settings | {"pad_token": "[PAD]"})
    for name, theirs in ask_transformers("create", dict.fromkeys(cases, "classes")).items():
        assert_agrees(name, theirs)
        run(f"export_bert --model {name} --output {name}.out")
    exports = {f"{name}.out": "classes" for name in cases}
    for name, theirs in ask_transformers("readme", exports).items():
        assert_agrees(name, theirs)
        assert_agrees(name.removesuffix(".out"), theirs)


def test_published_models_give_their_logits_untrained_and_a_run_after_export(run):
    tiny = "google/bert_uncased_L-2_H-128_A-2"
    run.train("bert", f"--bert_model {tiny} --lr 1e-3 --max_len {MAX_LEN}")
    run("export_bert --model run --output exported")
    models = {
        "dslim/bert-base-NER": "tags",
        "distilbert/distilbert-base-cased-distilled-squad": "answers",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "classes",
        tiny: "words",
        "exported": "classes",
    }
    for name, theirs in ask_transformers("logits", models).items():
        assert_agrees("run" if name == "exported" else name, theirs, 2e-4)


def added(content, **options):
    return {"content": content, "special": False, "normalized": True} | options


def write_tokenizers():
    """The ways in which Transformers' versions and users have saved one."""
    settings, older = "tokenizer_config.json", "added_tokens.json"
    special = added("[E1]", special=True, normalized=False)
    cases = {
        "added": {older: {"[E1]": 901, "covid19": 900}},
        "added-special": {
            older: {"[E1]": 901, "COVID19": 900},
            "special_tokens_map.json": {"additional_special_tokens": ["[E1]"]},
        },
        "decoder": {
            settings: {"added_tokens_decoder": {901: special, 900: added("<ent>", lstrip=True)}},
            older: {"covid19": 900},
        },
        "extra": {settings: {"extra_special_tokens": ["<ent>", "[E1]"]}},
        "accents": {settings: {"strip_accents": False, "tokenize_chinese_chars": False}},
        "cased": {settings: {"do_lower_case": False, "strip_accents": True}},
        "space": {settings: {"add_prefix_space": True}},
        "no-space": {settings: {"add_prefix_space": False}},
        "split": {settings: {"split_special_tokens": True}},
        "roles": {settings: {"mask_token": "<ent>", "cls_token": "[E1]"}},
    }
    for model_type, (case, files) in itertools.product(MODEL_TYPES, cases.items()):
        write_definition(folder := Path(f"{model_type}-{case}"), model_type, spare_words=2)
        for name, content in files.items():
            write_json(folder / name, content)
        yield folder.name
    for named in ("BertTokenizerFast", "PreTrainedTokenizerFast"):  # One overrides the file.
        write_definition(folder := Path(named), "bert", spare_words=1)
        saved = tokenizers.BertWordPieceTokenizer(str(folder / "vocab.txt"), lowercase=False)
        saved.add_tokens(["covid19"])
        saved.enable_truncation(5)
        saved.save(str(folder / "tokenizer.json"))
        write_json(folder / settings, {"tokenizer_class": named})
        yield named


def test_token_ids(run):
    published = [
        "google-bert/bert-base-multilingual-cased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "sentence-transformers/all-mpnet-base-v2",
    ]
    theirs = ask_transformers("ids", dict.fromkeys([*write_tokenizers(), *published]))

    def ours(name):
        _, definition, settings = read_definition(name)
        return Tokenizer(definition, MAX_LEN, settings).encode(ROWS).ids

    assert [name for name in theirs if ours(name) != theirs[name]] == []


def test_a_model_from_gluonnlp_keeps_its_tokenizer_in_transformers(run):
    Theirs("classes", tokens=CASED)
    run("export_bert --model theirs.params --num_heads 4 --labels a,b,c --output out")
    theirs = ask_transformers("logits", {"out": "classes"})["out"]
    ids, logits = our_results("out", ROWS, MAX_LEN)
    assert ids == theirs["ids"] and theirs["labels"] == ["a", "b", "c"]
    assert_same_logits(logits, theirs["logits"])
