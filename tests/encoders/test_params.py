"""Models that GluonNLP built and saved give its probabilities, on its own tokenizer."""

import json
import re
import shutil
from pathlib import Path

import gluonnlp as nlp
import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon, nd

import gluon_mp
from gluon_mp.encoders.source import open_stored

from support.commands import events
from support.corpora import WORDS
from support.encoders import our_results, write_definition
from support.gluonnlp_files import CASED, TEXTS, UNCASED, Theirs, randomize
from support.models import assert_close

LABELS = ["cancel", "age", "activate"]
TAGS = ["X", "O", "B-PER", "S-LOC"]
THEIRS = "--model_parameters theirs.params --num_heads 4"


def write_rows(labels, name="rows.tsv"):
    rows = (f"{TEXTS[at % 3]} {WORDS[at]}\t{labels[at % len(labels)]}\n" for at in range(6))
    Path(name).write_text("text\tlabel\n" + "".join(rows))
    return f"finetune_bert --train {name} --valid {name} --reports --save_dir run"


@pytest.mark.parametrize(("tokens", "dropout"), [(UNCASED, 0.1), (CASED, 0)])
def test_a_classifier_goes_in_and_out(run, tokens, dropout):
    theirs = Theirs("classes", 3, tokens, dropout)
    run(f"{write_rows(sorted(LABELS))} {THEIRS} --labels {','.join(LABELS)} --only_inference")
    theirs.assert_is("run")
    expected = [LABELS[int(theirs.logits([text]).argmax(0).asscalar())] for text in TEXTS]
    assert [answer.label for answer in gluon_mp.load("run").predict(TEXTS)] == expected

    assert not run("export_bert --model run --format gluonnlp --output out").err
    before, after = (mx.nd.load(name) for name in ("theirs.params", "out/model.params"))
    for name, values in before.items():
        assert (after.pop(name.replace("classifier.0", "classifier.1")) == values).asnumpy().all()
    assert not after
    vocabulary = nlp.vocab.BERTVocab.from_json(Path("out/gluonnlp.vocab").read_text())
    assert vocabulary.idx_to_token == theirs.vocab.idx_to_token
    line = write_rows(LABELS[1:]).replace("save_dir run", "save_dir again")
    run(f"{line} --model_parameters out/model.params --only_inference")
    theirs.assert_is("again")
    assert open_stored("again").config.classes == LABELS


def test_a_regressor(run):
    theirs = Theirs("classes", 1)
    run(f"{write_rows([0.5, 1.25, 4.5])} {THEIRS} --only_inference")
    theirs.assert_is("run")


def test_a_regressor_is_not_lost_to_whole_scores(run):
    theirs, line = Theirs("classes", 1), f"{write_rows([1, 3, 5])} {THEIRS} --max_updates 0"
    assert "--label_type score" in run(line, 2).err
    run(f"{line} --label_type score")
    theirs.assert_is("run")


def test_a_mistyped_file_is_not_looked_for_on_the_hub(run):
    assert "no file thiers.params" in run("export_bert --model thiers.params --output out", 2).err


def test_a_tagger_with_the_scripts_null_tag(run):
    theirs = Theirs("tags", len(TAGS), CASED)
    Path("rows.conll").write_text("The B-PER\nCafé O\n\ncat O\n")
    line = f"finetune_tagger --train rows.conll --valid rows.conll {THEIRS} --only_inference"
    assert "4 tags" in run(line, 2).err
    run(f"{line} --labels {','.join(TAGS)} --save_dir run --reports")
    theirs.assert_is("run")
    assert open_stored("run").config.classes == TAGS


def test_an_answerer(run, span_sets):
    theirs, files = Theirs("answers", 2), f"--train {span_sets}/valid.json"
    run(f"finetune_squad {files} {THEIRS} --only_inference --save_dir run --reports")
    theirs.assert_is("run")


@pytest.mark.parametrize("deduplicate", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_pretraining_model_goes_in_and_out(run, corpus, deduplicate):
    theirs = Theirs("words", deduplicate=deduplicate)
    flags = "--objective mlm+nsp --max_updates 0 --save_dir run --reports"
    run(f"pretrain_bert --train {corpus}/valid.txt --valid {corpus}/train.txt {THEIRS} {flags}")
    theirs.assert_is("run")
    run("export_bert --model run --format gluonnlp --output out")
    before = {name: param.data().asnumpy() for name, param in theirs.net.collect_params().items()}
    theirs.net.initialize(force_reinit=True)
    theirs.net.load_parameters("out/model.params")
    assert_close({k: p.data().asnumpy() for k, p in theirs.net.collect_params().items()}, before, 0)


def test_a_roberta_classifier(run):
    """GPT2BPETokenizer would download its merges, so the tokens are those of --bert_model."""
    write_definition(Path("like"), "roberta")
    tokens = json.loads(Path("like/vocab.json").read_text())
    vocab = nlp.Vocab(dict.fromkeys(tokens, 1), bos_token="<s>", eos_token="</s>")
    encoder = nlp.model.BERTEncoder(
        num_layers=1, units=12, hidden_size=20, max_length=128, num_heads=4, layer_norm_eps=1e-5
    )
    net = nlp.model.RoBERTaClassifier(
        nlp.model.RoBERTaModel(encoder, len(vocab), 12, 12, use_decoder=False)
    )
    net.initialize()
    ids = nd.array([vocab[["<s>", "Ġcat", "Ġsleeps", "</s>", "Ġdog", "</s>"]]])
    net(ids, nd.array([6]))
    randomize(net)
    net.save_parameters("theirs.params")
    Path("gluonnlp.vocab").write_text(vocab.to_json())
    run(f"{write_rows([0, 1])} {THEIRS} --bert_model like --only_inference")
    found = our_results("run", [[" cat sleeps", " dog"]])
    assert found[0] == ids.asnumpy().tolist()
    np.testing.assert_allclose(found[1], net(ids, nd.array([6])).asnumpy(), atol=1e-5)


def test_a_file_becomes_a_model_with_no_data(run):
    theirs = Theirs("classes")
    assert (
        "export_bert --model theirs.params" in run("predict --model theirs.params --input -", 2).err
    )
    line = "export_bert --model theirs.params --num_heads 4 --output out"
    assert "--labels" in run(line, 2).err
    run(f"{line} --labels a,b,c")
    theirs.assert_is("out")


def test_what_a_file_does_not_say_is_asked_for(run):
    Theirs("classes", tokens=[*UNCASED, "Paris"])
    line, labels = write_rows(LABELS) + " --model_parameters theirs.params", "--labels a,b,age"
    uncased = "--bert_dataset scibert_scivocab_uncased"
    Path("short.vocab").write_text(nlp.vocab.BERTVocab({"a": 1}).to_json())
    Path("vocab.txt").write_text("[UNK]\n[CLS]\n")
    for flags, named in [
        (f"{labels} {uncased}", "3 layers of 12 units.*Give --num_heads"),
        (f"{labels} {uncased} --num_heads 5", "which 5 cannot be"),
        (f"{labels} --num_heads 4", "whether texts were lower-cased"),
        (f"{uncased} --num_heads 4", "3 classes, and does not say which is which.*--labels"),
        (f"{uncased} --num_heads 4 --labels a,b,a", "each label once"),
        (f"{uncased} --num_heads 4 {labels} --only_inference", "random at first: activate, cancel"),
        (f"{labels} --num_heads 4 --bert_vocab short.vocab", "its vocabulary 6"),
        (f"{labels} --num_heads 4 --bert_vocab vocab.txt", r"vocab\.to_json"),
    ]:
        assert re.search(named, run(f"{line} {flags}", 2).err)


@pytest.mark.parametrize(("labels", "status"), [([2, 0, 1], 0), ([1, 2, 3], 2), ([0, 1], 2)])
def test_only_the_numbers_of_all_outputs_need_no_labels(run, labels, status):
    theirs = Theirs("classes")
    run(f"{write_rows(labels)} {THEIRS} --only_inference", status)
    if not status:
        theirs.assert_is("run")


def test_a_head_of_ones_own_is_refused_and_its_encoder_is_not(run):
    theirs = Theirs("classes")
    theirs.net.classifier.add(gluon.nn.Dense(2, in_units=3))
    theirs.net.classifier[-1].initialize()
    theirs.net.save_parameters("theirs.params")
    line = f"{write_rows([0, 1])} --max_updates 0"
    assert "--pretrained_bert_parameters" in run(f"{line} {THEIRS}", 2).err
    run(f"{line} --pretrained_bert_parameters theirs.params --num_heads 4")
    assert (
        open_stored("run").weights["pooler.bias"] == theirs.bert.pooler.bias.data().asnumpy()
    ).all()


@pytest.mark.slow
def test_it_trains_on_with_a_new_class_and_resumes_without_its_files(run):
    Theirs("classes")
    line = f"{write_rows(['age', 'refund'])} {THEIRS} --labels {','.join(LABELS)}"
    run(f"{line} --epochs 1")
    for name in ("theirs.params", "gluonnlp.vocab"):
        shutil.move(name, f"{name}.away")
    run(f"{line} --epochs 2 --resume")
    assert len(events("run", "valid")) == 2
    assert open_stored("run").config.classes == [*LABELS, "refund"]
