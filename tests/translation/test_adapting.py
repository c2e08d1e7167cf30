"""`--init_from` on new data: its defaults, its vocabularies, and the report on the corpus."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
from safetensors.numpy import load_file

import gluon_mp
from gluon_mp.tasks.translation.extension import extended
from gluon_mp.tasks.translation.vocabulary import Subwords, learn_subwords

from support.commands import events, resolved
from support.corpora import pairs, write_pairs

SOURCES, TARGETS = zip(*pairs(60, 0))
NEW = [(f"{source} £2", "THE DOG €2 °C m²") for source in SOURCES[:24]]


def without_bytes(lines, **settings):
    """As other toolkits learn one."""
    model = io.BytesIO()
    settings |= {"vocab_size": 50, "hard_vocab_limit": False, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, **settings
    )
    return model.getvalue()


@pytest.fixture
def adapt(run):
    """`adapt(task, flags)` trains a model with no byte pieces, and goes on from it."""
    Path("src.model").write_bytes(without_bytes(SOURCES))
    Path("tgt.model").write_bytes(without_bytes(TARGETS))
    write_pairs(Path("new"), NEW), write_pairs(Path("few"), NEW[:2])

    def line(task, flags):
        if not Path("old").exists():
            run.train(task, "--src_vocab src.model --tgt_vocab tgt.model --save_dir old")
        return run(f"train_{task} --init_from old --train new --valid few --reports {flags}")

    return line


@pytest.mark.parametrize("verbatim", [False, True])
def test_a_new_vocabulary_has_no_unknown_character(verbatim):
    words = Subwords(learn_subwords(SOURCES, 40, verbatim))
    assert words.decode(words.encode(["the €2 {猫}"])[0]) == "the €2 {猫}"


@pytest.mark.parametrize("learn", [lambda lines: learn_subwords(lines, 40, False), without_bytes])
@pytest.mark.parametrize(
    ("one", "other"), [("10³", "103"), ("1½", "11⁄2"), ("10₂", "102"), ("2⁻¹", "2−1")]
)
def test_another_number_is_another_input(learn, one, other):
    first, second, wide = Subwords(learn([*SOURCES, "0 1 2 3 ⁄ −"])).encode([one, other, "１０３"])
    assert first != second and (wide == second) == (other == "103")


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
@pytest.mark.parametrize("shared", [False, True])
def test_an_extended_vocabulary_keeps_its_ids_and_writes_every_character(kind, shared):
    old = Subwords(without_bytes(SOURCES + TARGETS, model_type=kind))
    source, target = "the dog ℃ 10³", "THE €2，m²\xa0{猫}"
    other = Subwords(old.data + b"\xc0\x3e\x00")  # The same pieces in another file.
    new = extended([old, other], [set(source), set(target)], shared)
    assert (new[0].tokens == new[1].tokens) == shared
    for words in new:
        assert words.tokens[: old.size] == old.tokens
        assert words.encode([*SOURCES, *TARGETS]) == old.encode([*SOURCES, *TARGETS])
    assert new[0].unknown not in new[0].encode([source])[0]
    assert new[1].decode(new[1].encode([target])[0]) == target


@pytest.mark.parametrize("task", ["gnmt", "transformer"])
def test_old_rows_keep_their_weights(run, adapt, task):
    err = adapt(task, "--max_updates 0 --save_dir run").err
    assert "The target vocabulary gains 5 characters: 2m°²€" in err
    old, new = (load_file(f"{name}/model.safetensors") for name in ("old", "run"))
    assert len(new["output.bias"]) == len(old["output.bias"]) + 5
    for name, values in old.items():
        np.testing.assert_array_equal(new[name][: len(values)], values)

    def scores(model):
        write_pairs(Path("two"), [("red", "€2"), ("red", "°2")])
        out, err = run(f"translate --model {model} --input two.en --references two.vi")
        return len({row.split("\t")[0] for row in out.splitlines()}), "lacks a character" in err

    assert (scores("old"), scores("run")) == ((1, True), (2, False))


@pytest.mark.slow
def test_new_characters_are_learnt_and_a_resume_keeps_them(adapt):
    flags = "--lr 0.03 --batch_size 4 --save_dir run --valid_interval 30"
    adapt("transformer", f"{flags} --epochs 10")
    assert gluon_mp.load("run").translate(["red cat £2"]) == [NEW[0][1]]
    assert "Resuming after update 60" in adapt("transformer", f"{flags} --epochs 11 --resume").err


def test_a_given_vocabulary_is_extended_too_and_resumes(run, adapt):
    flags = "--train new --valid few --src_vocab src.model --tgt_vocab tgt.model"
    run.train("transformer", flags)
    run.train("transformer", f"{flags} --epochs 2 --resume")
    assert "€" in Subwords(Path("run/vocab.tgt.model").read_bytes()).tokens


@pytest.mark.parametrize("recipe", [pytest.param("small", marks=pytest.mark.slow), "base"])
def test_the_defaults_fit_the_new_data_whatever_the_recipe(run, corpus, recipe):
    start = run.reference("transformer", f"--recipe {recipe} --num_averages 1")
    write_pairs(Path("new"), pairs(300, 7))
    line = f"train_transformer --init_from {start} --train new --valid {corpus}/valid --reports"
    run(f"{line} --log_interval 1 --save_dir run")
    rates = [event["lr"] for event in events("run", "train")]
    assert 10 <= len(rates) <= 25 and max(rates) == pytest.approx(4e-4, rel=0.2)
    losses = [event["loss"] for event in events("run", "valid")]
    assert losses == sorted(losses, reverse=True) and len(losses) == 6


@pytest.mark.parametrize(
    ("flags", "peak"),
    [("", 4e-4 * 15 / 20), ("--lr 0.01", 0.01), ("--train more --train_weights 1,1", 4e-4)],
)
def test_a_larger_domain_gets_a_lower_rate_unless_it_is_given_or_mixed(run, corpus, flags, peak):
    write_pairs(Path("new"), pairs(40, 7)), write_pairs(Path("more"), pairs(900, 8))
    line = f"train_transformer --init_from {run.reference('transformer')} --train new {flags}"
    others = f"--valid {corpus}/valid --batch_size 2 --epochs 1 --log_interval 1 --save_dir run"
    run(f"{line} {others} --reports")
    rates = [event["lr"] for event in events("run", "train")]
    assert (len(rates), max(rates)) == (40 if "more" in flags else 20, pytest.approx(peak))


def test_a_run_from_before_these_defaults_resumes_with_its_own(run, corpus):
    start = run.reference("transformer")
    record = json.loads(Path(shutil.copytree(start, "run"), "run.json").read_text())
    line = f"train_transformer --init_from {start} --train {corpus}/train --save_dir run --resume"
    for adapts, defaults in ((False, (0.002, 10)), (True, (0.0004, 5))):
        record["settings"]["adapts"] = adapts
        Path("run/run.json").write_text(json.dumps(record))
        assert (resolved(line).update.lr, resolved(line).run.epochs) == defaults


@pytest.mark.parametrize("flags", ["--src_lang vi --tgt_lang en", "--src_lang vi"])
def test_a_joint_model_is_not_turned_round(run, flags):
    start = run.reference("transformer", "--vocabulary joint")
    error = run.train("transformer", f"--init_from {start} {flags}", status=2).err
    assert "translates the other way, from en to vi" in error


def test_one_language_may_be_named_anew(run):
    start = run.reference("transformer", "--vocabulary joint")
    data = resolved(f"train_transformer --init_from {start} --train new --src_lang en_US").data
    assert data.languages == ("en_US", "vi")


@pytest.mark.parametrize("name", ["vocab.json", "vocab.txt"])
def test_json_from_tokens_to_ids_is_named(run, save, name):
    path = save(name, '{"red":0,"cat":1}')
    assert "no idx_to_token" in run.train("gnmt", f"--src_vocab {path}", status=2).err


def test_the_corpus_is_reported_on(run):
    clean = [(f"red cat {n}", f"CAT RED {n}") for n in range(20)]
    faults = [("dog", ""), clean[0], clean[0], ("Oslo", "Oslo"), ("dog", "DOG RUNS " * 9)]
    write_pairs(Path("a"), clean + faults), write_pairs(Path("b"), [("red cat 7", "OTHER")])
    err = run.train("transformer", "--train a --valid b").err
    for line in (
        "a.en and a.vi: 25 pairs, of which",
        "1 with an empty side, such as: dog | \n",
        "2 repeated, such as: red cat 0 | CAT RED 0",
        "1 equal on both sides, such as: Oslo | Oslo",
        "1 far apart in length, such as: dog | DOG RUNS",
        "distinct source sentences",
    ):
        assert line in err
