"""`finetune_tagger`, and what is done with its models."""

import json
import re
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gluon_mp
from gluon_mp.encoders.windows import best_windows, windows

from support import spans
from support.commands import ROOT, events, finish, start


@pytest.fixture
def learnt(run, teachable_bert):
    recipe = "--max_updates 60 --valid_interval 60 --log_interval 60 --lr 0.01 --dropout 0"
    return run.reference("tagger", f"--bert_model {teachable_bert} {recipe}")


def cells(text):
    return [[tuple(row.split("\t")) for row in one.splitlines()] for one in text.split("\n\n")[:-1]]


@given(st.integers(1, 60), st.integers(1, 20), st.integers(1, 30))
def test_every_token_has_a_window_that_holds_it(tokens, room, step):
    cut = windows(tokens, room, step)
    assert all(0 < len(window) <= room for window in cut)
    assert all(at in cut[best] for at, best in enumerate(best_windows(np.arange(tokens), cut)))


def test_it_learns_and_tags_every_word_of_a_long_sentence(run, learnt, save):
    assert events(learnt, "valid")[-1]["f1"] == 1
    sentences = [sum(spans.tagged(40, seed=5), []), *spans.tagged(3, seed=6)]
    save("long.conll", spans.as_conll(sentences))
    assert cells(run(f"predict --model {learnt} --input long.conll").out) == sentences


def test_words_come_back_as_written_whatever_the_tokenizer_makes_of_them(run, learnt, save):
    words = ["=1+1", "\u200b", "", "Ünï", "-" * 300, "two words", "[SEP]", "a\tb", "cat"]
    save("odd.jsonl", spans.as_jsonl([{"words": words}, {"words": []}, {"words": ["red"]}]))
    out = run(f"predict --model {learnt} --input odd.jsonl").out
    written = [line.rpartition("\t")[0] for line in out.splitlines()]
    assert written == [*(word.replace("\t", " ") for word in words), "", "", "red", ""]


def test_the_loss_is_the_mean_over_words_each_counted_once(run, save):
    """Against the probabilities that `load` gives. Of two tags, one tells the other's."""
    sentences = [[(w, "B-X" if t != "O" else t) for w, t in one] for one in spans.tagged(6, 1, 15)]
    sentences[0].append(("a-b-c", "B-X"))
    save("two.conll", spans.as_conll(sentences))
    run.train("tagger", "--train two.conll --valid two.conll --lr 0 --dropout 0 --batch_size 99")
    found = gluon_mp.load("run").predict([[word for word, _ in one] for one in sentences])
    chances = [
        chance if tag == true else 1 - chance
        for one, tagged in zip(sentences, found)
        for (_, true), tag, chance in zip(one, tagged.tags, tagged.probabilities, strict=True)
    ]
    for event in ("train", "valid"):
        assert events("run", event)[0]["loss"] == pytest.approx(-np.log(chances).mean(), rel=1e-5)


def test_evaluate_load_and_an_export_agree_with_the_run(run, span_sets):
    folder = run.reference("tagger")
    run(f"export_bert --model {folder} --output exported")
    rows = cells((folder / "valid_predictions.conll").read_text())
    for model in (folder, "exported"):
        scores = json.loads(run(f"evaluate --model {model} --input {span_sets}/valid.conll").out)
        del scores["intervals"]
        assert scores == pytest.approx({k: events(folder, "valid")[-1][k] for k in scores})
        assert {"f1", "accuracy"} < scores.keys()
        texts = [" ".join(word for word, _, _ in one) for one in rows]
        found = gluon_mp.load(model, [mx.cpu(1), mx.cpu(2)]).predict(texts)
        assert [one.tags for one in found] == [[tag for _, _, tag in one] for one in rows]


def test_load_gives_entities(learnt):
    model = gluon_mp.load(learnt)
    found, empty = model.predict(["the red dog good sleeps", ""])
    red, pet = found.entities
    assert [red[:6], pet[:6]] == [("colour", "red", 1, 2, 4, 7), ("pet", "dog good", 2, 4, 8, 16)]
    assert pet.probability == pytest.approx(sum(found.probabilities[2:4]) / 2)
    assert empty.tags == []
    with pytest.raises(TypeError, match=r"texts\[0\] must be a string or a list of words"):
        model.predict([[1, 2]])


def test_entities_in_raw_text_have_their_characters(learnt):
    text = '😀 "red";  the\tdog\n good, 京'
    entities = gluon_mp.load(learnt).predict([text])[0].entities
    assert all(text[one.char_start : one.char_end] == one.text for one in entities)
    assert {"red", "dog\n good"} <= {one.text for one in entities}


def test_an_entity_at_any_place_in_a_long_document_is_found_once(learnt):
    texts = ["the " * before + "dog good" + " the" * 20 for before in range(20)]
    for before, found in enumerate(gluon_mp.load(learnt).predict(texts)):
        assert [(one.text, one.char_start) for one in found.entities] == [("dog good", 4 * before)]


@pytest.mark.parametrize("name", ["o.jsonl", "o.csv", "o.tsv"])
def test_what_predict_writes_is_read_again(run, learnt, save, name):
    save("a.txt", 'the "red" dog good, sleeps\nthe cat\n')
    run(f"predict --model {learnt} --input a.txt --output {name}")
    scores = json.loads(run(f"evaluate --model {learnt} --input {name}").out)
    assert scores["f1"] == scores["accuracy"] == 1


def test_a_word_in_a_tsv_is_no_formula(run, learnt, save):
    save("a.jsonl", spans.as_jsonl([{"words": ["=1+1", '"=2"']}]))
    run(f"predict --model {learnt} --input a.jsonl --output o.tsv")
    assert [word for word, _ in cells(Path("o.tsv").read_text())[0]] == ["'=1+1", '"""=2"""']


def test_spans_train_as_their_tags_do_and_a_word_without_a_tag_is_not_in_the_loss(run, save):
    marked = {"text": "red dog, good cat", "label": [[0, 7, "X"], [9, 11, "X"]]}
    save("a.jsonl", spans.as_jsonl([marked]))
    flags = "--train a.jsonl --valid a.jsonl --lr 0 --dropout 0"
    assert "inside a word: 1" in run.train("tagger", flags).err
    save("a.conll", "red B-X\ndog I-X\n, O\ngood -100\ncat O\n")
    scores = json.loads(run("evaluate --model run --input a.conll").out)
    assert scores["accuracy"] in (0, 0.25, 0.5, 0.75, 1)
    for event in ("train", "valid"):
        assert events("run", event)[0]["loss"] == pytest.approx(scores["loss"], rel=1e-5)


def test_it_shows_what_it_understood_and_warns_of_one_class(run, save):
    save("pos.conll", "the DET\ncat NOUN\nfilm NOUN\n\n" + "dog NOUN\nfilm NOUN\n\n" * 20)
    save("dev.conll", "the DET\ncat noun\nruns VERB\n")
    save("test.conll", "cat _\n\ndog _\n")
    flags = "--train pos.conll --valid dev.conll --test test.conll --epochs 3 --lr 0.05"
    err = run.train("tagger", flags).err
    assert "from line 1, as word/tag: the/DET cat/NOUN film/NOUN" in err
    assert "2 tags, with their training words: NOUN (42), DET (1)" in err
    assert "dev.conll has tags that the model lacks: VERB (1)" in err
    assert "predicts one class, 'NOUN'" in err
    assert events("run", "valid")[-1]["accuracy"] == 1 / 3 and not events("run", "test")
    assert Path("run/test_predictions.conll").read_text() == "cat\tNOUN\n\ndog\tNOUN\n\n"


def test_gluonnlps_flags_and_a_held_out_tenth(run, span_sets, tiny_bert):
    data = span_sets / "train.conll"
    line = f"finetune_tagger --train-path {data} --test-path={data} --bert-model {tiny_bert}"
    err = run(
        f"{line} --seq-len 20 --batch-size 99 --num-epochs 1 --learning-rate 0.01 --reports "
        "--valid_interval 9"
    ).err
    assert "Held out: " in err and "updates in all: 1;" in err
    assert json.loads(Path("output_dir/run.json").read_text())["settings"]["max_len"] == 20
    assert events("output_dir", "test")
    assert "--save_dir" in run(f"{line} --save-checkpoint-prefix x", status=2).err


def test_a_run_goes_on_from_a_trained_head(run, learnt):
    assert "is kept" in run.train("tagger", f"--bert_model {learnt} --only_inference").err
    assert events("run", "valid")[0]["f1"] == 1


def test_tags_of_another_kind_are_not_scored(run, learnt, save):
    save("numbers.jsonl", '{"tokens": ["the", "cat"], "ner_tags": [0, 1]}')
    line = f"evaluate --model {learnt} --input numbers.jsonl"
    assert "--tag_names" in run(line, status=2).err
    assert json.loads(run(f"{line} --tag_names O,B-pet").out)["f1"] == 1


@pytest.mark.hub
def test_a_model_from_the_hub_needs_no_training(run, save):
    text = "My O\nname O\nis O\nWolfgang B-PER\nand O\nI O\nlive O\nin O\nNew B-LOC\nYork I-LOC\n\n"
    save("a.conll", text)
    assert run("predict --model dslim/bert-base-NER --input a.conll").out == text.replace(" ", "\t")
    assert json.loads(run("evaluate --model dslim/bert-base-NER --input a.conll").out)["f1"] == 1


@pytest.mark.hub
def test_the_demonstration(tmp_path):
    out, err = finish(start("", [ROOT / "scripts/finetune_tagger.py"], cwd=tmp_path), seconds=900)
    assert "model-written, model-labelled" in err.splitlines()[0] and "Warning" not in err
    assert "->  PER " in out and events(tmp_path / "output_dir", "valid")[-1]["f1"] > 0.8


@pytest.mark.parametrize(("tag", "flag"), [(r"\2-\1", ""), (r"\2", "--tag_scheme io")])
def test_other_schemes_are_scored_by_entity_also_in_a_later_file(run, save, tag, flag):
    save("a.conll", re.sub(r"([BI])-(\w+)", tag, spans.as_conll(spans.tagged(9, seed=0))))
    said = run.train("tagger", f"--train a.conll --valid a.conll {flag}").err
    assert "They mark entities" in said
    assert "recall" in json.loads(run("evaluate --model run --input a.conll").out)
