"""The command, from its start to what its run folder is good for."""

import json
import math
import os
import re
import signal
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from mxnet.gluon import Trainer
from safetensors.numpy import load_file

from gluon_mp.tasks.pretraining import learning, task
from gluon_mp.tasks.pretraining.scratch import learn_word_pieces

from support.commands import (
    EXACT,
    assert_same_run,
    checkpoints,
    events,
    finish,
    merged,
    resolved,
    start,
)
from support.corpora import WORDS, as_text, documents
from support.models import assert_close

NEW = "--from_scratch --num_layers 1 --num_units 8 --max_len 16 --batch_size 8 --reports"


def scores(event):
    return {k: v for k, v in event.items() if k.endswith(("loss", "accuracy")) and "base" not in k}


def ruinous(trainer, rate):
    trainer.optimizer.lr = 5.0


def test_the_plan_shows_the_first_example_and_the_log_whether_it_learns(run, save):
    texts = (" ".join(WORDS[at:] + WORDS[:at]) for at in range(9))
    save("a.jsonl", "".join(json.dumps({"body": text}) + "\n" for text in texts))
    out, err = run(f"pretrain_bert --train a.jsonl --text_field body {NEW} --log_interval 1")
    assert "First line of a.jsonl (the field body): red blue cat" in err
    assert re.search(r"as the model sees it: \[CLS\] (red|.* blue)", err)
    assert re.search(r"Update 1/3\] mlm_loss=\S+ by_frequency=2.48", err)  # log(12)
    assert re.search(r"Filled in.*\n .*\[\S+\|\w+\]", err)
    assert re.fullmatch(r"Best model: masked LM loss .* \(by word frequency .*\n", out)


def test_validation_has_fixed_masks_and_the_baseline_counts_training_words(run, save, corpus):
    save("valid.txt", "red " * 40)
    run.train("pretrain", "--objective mlm --valid valid.txt --lr 0 --epochs 2")
    first, *later = events("run", "valid")
    assert len(later) == 2 and all(scores(event) == scores(first) for event in later)
    counts = Counter((corpus / "train.txt").read_text().split())
    chance = counts["red"] / counts.total()
    assert first["baseline_loss"] == pytest.approx(-math.log(chance), abs=0.005)  # Smoothed.
    assert first["baseline_accuracy"] == (counts["red"] == max(counts.values()))


def test_each_epoch_has_other_masks(run):
    run.train("pretrain", "--objective mlm --lr 0 --dropout 0 --batch_size 99 --epochs 3")
    assert len({round(event["loss"], 5) for event in events("run", "train")}) == 3


def test_evaluate_gives_the_lowest_validation_loss_from_the_run_and_its_export(
    run, corpus, after_update, monkeypatch
):
    after_update(3, lambda: monkeypatch.setattr(Trainer, "set_learning_rate", ruinous))
    run.train("pretrain", "--valid_interval 1 --whole_word_mask --masked_lm_prob 0.3")
    valid = events("run", "valid")
    best = min(valid, key=lambda event: event["loss"])
    assert best not in (valid[0], valid[-1])
    assert best["loss"] == pytest.approx(best["mlm_loss"] + best["nsp_loss"])
    run("export_bert --model run --output exported")
    cached = set(Path(os.environ["GLUON_MP_CACHE"]).rglob("*"))
    for model in ("run", "exported --cpu_contexts 2 --batch_size 3"):
        out = run(f"evaluate --model {model} --input {corpus}/valid.txt").out
        found = json.loads(out)
        assert found.pop("intervals").keys() == found.keys()
        assert found == pytest.approx(scores(best), rel=1e-5)
    run(f"evaluate --model run --input {corpus}/test.txt")
    assert set(Path(os.environ["GLUON_MP_CACHE"]).rglob("*")) == cached
    assert "fine-tun" in run(f"predict --model run --input {corpus}/test.txt", status=2).err


def test_a_run_starts_a_second_phase_and_fine_tuning(run, corpus):
    run(f"pretrain_bert --train {corpus}/train.txt {NEW} --lr 0.01 --save_dir first")
    first = load_file("first/model.safetensors")
    err = run.train("pretrain", "--bert_model first --objective mlm --max_len 200 --epochs 0").err
    assert "head of first is kept" in err
    assert_close(load_file("run/model.safetensors"), first, 0)
    run.train("bert", "--bert_model first --epochs 0 --save_dir tuned")
    tuned = load_file("tuned/model.safetensors")
    assert all((tuned[name] == first[name]).all() for name in first if name.startswith("encoder."))


def test_a_new_model_resumes_with_its_learnt_vocabulary(run, corpus, after_update, monkeypatch):
    line = f"pretrain_bert --train '{corpus}/t*.txt' {NEW} --log_interval 1 --whole_word_mask"
    run(f"{line} --save_dir whole")
    after_update(4, lambda: signal.raise_signal(signal.SIGTERM))
    run(line, status=143)
    monkeypatch.setattr(task, "new_definition", None)
    run(f"{line} --resume")
    assert_same_run("ckpt_dir", "whole", 0)
    assert "--masked_lm_prob is" in run(f"{line} --resume --masked_lm_prob 0.2", status=2).err
    assert "data of --train" in run(merged(f"{line} --resume --train {corpus}/train.txt"), 2).err


@pytest.mark.slow
def test_two_processes_learn_one_processs_vocabulary_and_weights(run, corpus):
    line = (
        f"pretrain_bert --train {corpus}/train.txt {NEW} {EXACT} --log_interval 1 --vocab_size 70"
    )
    run(f"{line} --save_dir one")
    finish(start(f"{line} --processes 2"))
    assert_same_run("ckpt_dir", "one")


def test_lamb_gives_one_curve_on_any_contexts(run, off_cpu_0):
    lamb = "--optimizer lamb --epsilon 1e-3"  # A key's bias has no gradient but rounding.
    run.train("pretrain", f"{lamb} --cpu_contexts 3 --kernels plain")
    assert_same_run("run", run.reference("pretrain", lamb), 1e-4)


def test_a_learnt_vocabulary_is_always_the_same_and_spells_its_text():
    texts = [*map(" ".join, documents(50, seed=0)), "Café 中文, CAFÉ!"]
    tokens = learn_word_pieces(texts, 70, cased=False)
    assert len(set(tokens)) == len(tokens) == 70
    assert {"中", ",", "c", "##f"} <= set(tokens) and not {"##中", "##,", "C", "##é"} & set(tokens)
    assert all(learn_word_pieces(texts, 70, cased=False) == tokens for _ in range(3))
    assert {*WORDS, "C", "##é"} <= set(learn_word_pieces(texts, 999, cased=True))


@pytest.mark.parametrize(
    ("flags", "units", "first_row"),
    [
        ("--vocab vocab.txt --num_units 4 --num_layers 1", 4, r"\[CLS\] Red"),
        ("--cased --num_units 4 --num_layers 1", 4, r"\[CLS\] Red"),
        ("--bert_model {model}", 8, r"\[CLS\] red"),
        ("--bert_model {model} --num_units 6 --num_heads 2", 6, r"\[CLS\] red"),
    ],
)
def test_sizes_and_vocabularies_of_a_new_model(run, save, tiny_bert, flags, units, first_row):
    save("vocab.txt", "Red\r\ncat\r\n[UNK]\r\n[PAD]\r\n[CLS]\r\n[SEP]\r\n[MASK]\r\n\r\n")
    save("a.txt", "Red cat " * 99)
    line = "pretrain_bert --train a.txt --from_scratch --epochs 0 --masked_lm_prob 0.01 --reports"
    assert re.search(first_row, run(f"{line} {flags.format(model=tiny_bert)}").err)
    words = load_file("ckpt_dir/model.safetensors")["encoder.words.weight"]
    assert words.shape[1] == units and words.std() == pytest.approx(0.02, rel=0.4)


def test_a_model_that_does_not_beat_word_frequency_gets_a_warning_with_causes(
    run, save, monkeypatch
):
    monkeypatch.setattr(learning, "PATIENCE", 3)
    save("a.txt", as_text(documents(60, seed=0)).replace(" ", " \u03a9 "))
    err = run.train("pretrain", "--train a.txt --lr 0 --max_updates 6 --warmup_ratio 0.2").err
    assert re.search(r"Warning: Training data: .* tokens \(4\d%\) are unknown", err)
    warnings = re.findall(r"Warning: (.*), the model has not beaten.*4\d% is unknown.*--lr", err)
    assert warnings == ["After 4 updates", "On the validation text"]


@pytest.mark.slow
def test_the_demonstration_clearly_beats_word_frequency(run):
    out, err = run("pretrain_bert")
    last = events("ckpt_dir", "valid")[-1]
    assert last["loss"] < last["baseline_loss"] / 2 and last["mlm_accuracy"] > 0.5
    assert "demonstration" in err and "Warning" not in err and "Filled in" in out
    assert len(checkpoints("ckpt_dir")) > 0


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("red cat\nblue dog\n", "--objective mlm+nsp", "--train has too few documents"),
        ("red cat\n\nblue\n", "--objective mlm+nsp", "--train has too few documents"),
        ("red cat\n\n" * 3, "--objective mlm+nsp", "too few documents .* Give --valid"),
        ("red cat\n", "", "only one row"),
        ("\u03a9 \u03a9\n", "", "no token that the vocabulary knows"),
        ("red " * 126 + "\u03a9", "", "held-out .* no token that the vocabulary knows"),
        ("red", "--max_len 999", "past the model's"),
        ("red", "--size tiny", "--size describes a new model"),
        ("red", "--from_scratch --num_units 10 --num_heads 4", "do not divide"),
        ("red", "--from_scratch --vocab_size 99", "brings its vocabulary"),
        ("red", "--masked_lm_prob 15", "between 0 and 1"),
        ("red", "--train", "--train needs one or more values"),
        ("red", "--phase2", "as --bert_model"),
        ("red", "--total_batch_size 10 --accumulate 4", "multiple"),
    ],
)
def test_what_cannot_be_trained_is_refused(run, save, tiny_bert, text, flags, message):
    save("a.txt", text)
    err = run(f"pretrain_bert --train a.txt --bert_model {tiny_bert} {flags}", status=2).err
    assert re.search(message, err) and not Path("ckpt_dir/run.json").exists()


def test_rows_without_a_word_to_guess_add_nothing(run, save):
    save("a.txt", "red cat " * 7 + "\u03a9 " * 14 + "blue dog " * 7)
    flags = f"--objective mlm --train a.txt --valid a.txt {EXACT}"
    run.train("pretrain", f"{flags} --cpu_contexts 3 --dev_batch_size 1")
    run.train("pretrain", f"{flags} --save_dir one")
    assert_same_run("run", "one")
    assert np.isfinite(events("run", "train")[0]["grad_norm"])


def test_gluonnlps_flags_mean_ours():
    def meaning(line):
        return resolved(f"pretrain_bert {line}")

    theirs = (
        "--data a* --data_eval b --raw --model bert_24_1024_16 --dataset_name wiki_cn_cased "
        "--total_batch_size 64 --accumulate 4 --total_batch_size_eval 2 --num_steps 9 "
        "--max_seq_length 512 --ckpt_dir c --ckpt_interval 3 --eval_interval 5 "
        "--comm_backend dist_sync_device"
    )
    ours = (
        "--train a* --valid b --bert_model bert_24_1024_16 --bert_dataset wiki_cn_cased "
        "--batch_size 16 --accumulate 4 --dev_batch_size 2 --max_updates 9 --max_len 512 "
        "--save_dir c --checkpoint_interval 3 --valid_interval 5 --kvstore dist_sync"
    )
    assert meaning(f"{theirs} --pretrained") == meaning(ours)
    assert meaning(theirs) == meaning(f"{ours} --from_scratch")
