import gzip
import re
import shutil
import sys
from pathlib import Path

import pytest
import sacrebleu

from gluon_mp.tasks.translation import demo
from gluon_mp.tasks.translation.vocabulary import Subwords, learn_subwords

from support.commands import EXACT, ROOT, assert_same_run, events, finish, start
from support.corpora import pairs, write_pairs


@pytest.mark.parametrize(
    ("whole", "cut"),
    [
        ("", "--cpu_contexts 4 --batch_size 4 --accumulate 2"),
        ("--max_tokens 30", "--cpu_contexts 3 --max_tokens 15 --batch_size 4 --accumulate 2"),
    ],
)
def test_the_devices_do_not_change_the_run(run, strict_contexts, whole, cut):
    run.train("gnmt", f"{EXACT} {whole} --save_dir one")
    run.train("gnmt", f"{EXACT} {cut}")
    assert_same_run("run", "one")
    assert Path("run/best_valid_out.txt").read_text() == Path("one/best_valid_out.txt").read_text()


def test_nothing_lands_on_cpu_0(run, off_cpu_0, corpus):
    assert "cpu(1), cpu(2), cpu(3)" in run.train("gnmt", "--cpu_contexts 3").err
    lines = run(f"translate --model run --input {corpus}/valid.en --cpu_contexts 2 --batch_size 2")
    assert lines.out == Path("run/best_valid_out.txt").read_text()


def test_an_update_holds_batch_size_times_accumulate_rows(run):
    write_pairs(Path("same"), [("red cat", "CAT RED")] * 10)
    run.train("gnmt", "--train same --batch_size 2 --accumulate 2 --lr 0 --dropout 0")
    first, *others = [(event["loss"], event["grad_norm"]) for event in events("run", "train")]
    assert others == [pytest.approx(first, rel=1e-5)] * 2
    run.train("gnmt", "--train same --batch_size 5 --accumulate 3 --save_dir short")
    assert [event["tokens"] for event in events("short", "train")] == [60]


def test_translation_keeps_lines_and_needs_only_the_folder(run, tmp_path, monkeypatch):
    run.train("gnmt", "--subwords 40 --epochs 0")
    moved = shutil.move("run", "moved")
    monkeypatch.setenv("GLUON_MP_CACHE", str(tmp_path / "empty"))
    long, short = "the very red cat\tsleeps\u2028 not\x85 good", "dog"
    Path("in.txt").write_text(f"{long}\n\n \n{short}", "utf-8")
    Path("back.txt").write_text(f"\ufeff{short}\r\n{long}\r\n", "utf-8")
    with open("in.txt") as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        first, empty, space, last = run(f"translate --model {moved}").out.split("\n")[:-1]
    assert (empty, space) == ("", "") and first and last and first != last and "▁" not in first
    run(f"translate --model {moved} --input back.txt --output out.txt")
    assert Path("out.txt").read_text("utf-8") == f"{last}\n{first}\n"
    assert "is the input" in run(f"translate --model {moved} --input in.txt --output in.txt", 2).err


def test_blank_and_long_pairs_are_left_out_and_counted(run):
    write_pairs(Path("mine"), [*pairs(9, 0), ("cat", " "), ("", "DOG"), ("cat " * 9, "CAT")])
    plan = run.train("gnmt", "--train mine --src_max_len 8 --last_batch discard").err
    assert "2 of 12 pairs (16%) have a blank side" in plan
    assert "1 of 12 pairs (8.3%) are too long, and are left out" in plan
    assert "Training rows: 9;" in plan and "Left out of each epoch: 1 rows" in plan


def test_a_run_whose_bleu_stays_0_leaves_its_best_model(run):
    write_pairs(Path("other"), [("cat", "unseen")])
    run.train("gnmt", "--valid other --epochs 3")
    valid = events("run", "valid")
    assert [event["bleu"] for event in valid] == [0, 0, 0]
    run.train(
        "gnmt",
        "--valid other --max_updates 0 --model_parameters run/valid_best.params --save_dir again "
        "--src_vocab run/vocab.src.json --tgt_vocab run/vocab.tgt.json",
    )
    assert events("again")[0]["loss"] == min(event["loss"] for event in valid)


def test_cached_ids_follow_the_content(run):
    def tokens(text, folder):
        write_pairs(Path("mine"), [(text, "CAT")] * 4)
        plan = run.train("gnmt", f"--train mine --save_dir {folder}").err
        return events(folder, "train")[0]["tokens"], "Building the vocabulary" in plan

    assert tokens("a b c", "first") == (24, True)
    assert tokens("a b c", "second") == (24, False)
    assert tokens("ab cd", "third") == (20, True)  # A file of the same size.


def test_gzip_and_two_columns_give_the_same_run(run, corpus):
    for language in ("en", "vi"):
        Path(f"zip.{language}.gz").write_bytes(
            gzip.compress((corpus / f"train.{language}").read_bytes())
        )
    Path("both.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in pairs(35, 0)))
    run.train("gnmt")
    for name in ("zip", "both.tsv"):
        run.train("gnmt", f"--train {name} --save_dir from_{name}")
        assert_same_run(f"from_{name}", "run", 0)


def test_without_valid_some_pairs_are_held_out(run):
    write_pairs(Path("mine"), [(f"w{n}", f"W{n}") for n in range(60)])
    plan = run("train_gnmt --train mine --subwords 0 --num_hidden 4 --epochs 0").err
    held = Path("out_dir/val_gt.txt").read_text().split()
    vocabulary = Path("out_dir/vocab.tgt.json").read_text()
    assert len(held) == 3 and "Training rows: 57;" in plan
    assert not any(f'"{word}"' in vocabulary for word in held)


def test_it_learns_and_scores_as_sacrebleu_does(run, corpus):
    flags = f"--valid {corpus}/train --num_hidden 32 --batch_size 35 --lr 0.03 --dropout 0"
    Path("all.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in pairs(35, 0)) * 80)
    log = run.train("gnmt", f"{flags} --train all.tsv --test_batch_size 35").err
    found, wanted = (
        Path("run", n).read_text().splitlines() for n in ("best_valid_out.txt", "val_gt.txt")
    )
    (valid,) = events("run", "valid")
    assert valid["bleu"] == sacrebleu.corpus_bleu(found, [wanted], tokenize="none").score > 80
    assert valid["chrf"] == sacrebleu.corpus_chrf(found, [wanted]).score
    assert "nrefs:1|case:mixed|eff:no|tok:none" in log


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--gpus 0,1,2,3", "CUDA build.*install_cuda.*--cpu_contexts 4"),
        ("--gpus 0,0", "different GPU numbers"),
        ("--gpu 0 --cpu_contexts 2", "only one of"),
        ("--dtype float16", "needs --gpus"),
        ("--train missing", "missing.en and missing.vi"),
        ("--train uneven", "uneven.en has 3 lines and uneven.vi has 2"),
        ("--batch_size 0", "--batch_size must be at least 1"),
        ("--batch_size 36 --last_batch discard", "no batch"),
        ("--max_tokens 3", "max_tokens=3"),
        ("--optimizer nadam", "--optimizer nadam is not one of"),
        ("--num_bi_layers 3", "--num_bi_layers"),
        ("--model_parameters uneven.en", "uneven.en is not a whole"),
    ],
)
def test_mistakes_are_named_and_leave_the_folder_usable(run, flags, named):
    Path("uneven.en").write_text("a\nb\nc\n")
    Path("uneven.vi").write_text("A\nB\n")
    assert re.search(named, run.train("gnmt", flags, status=2).err)
    assert not Path("run/run.json").exists()


@pytest.mark.parametrize("size", [5, 50, 8000])
def test_subwords_fit_any_corpus_and_give_the_text_back(size):
    lines = ["Grüße, Welt!", "a cat's (red) hat."]
    words = Subwords(learn_subwords(lines, size))
    assert [words.decode(ids) for ids in words.encode(lines)] == lines


def test_the_demonstration_tests_on_unseen_sentences():
    train, valid, test = ({source for source, _ in rows} for rows in demo.generate().values())
    assert len(train | valid | test) == sum(demo.SIZES.values())


@pytest.mark.slow
def test_the_demonstration(tmp_path):
    out, err = finish(start("", [ROOT / "scripts/train_gnmt.py"], cwd=tmp_path), seconds=900)
    assert "demonstration" in err.splitlines()[0] and "--train" in err.splitlines()[0]
    assert "Warning" not in err and "\r" not in err
    assert out.count("Translation:") == 3
    assert events(tmp_path / "out_dir", "test")[0]["bleu"] > 90
    [promised] = re.findall("Digest of .*", (ROOT / "README.md").read_text("utf-8"))
    assert promised in out + err or "Kernels: native" not in err


def test_real_files(run, shared):
    small = "--num_hidden 4 --max_updates 0 --beam_size 1 --subwords 0"
    write_pairs(Path("few"), pairs(2, 0), ("de", "en"))
    raw = f"--train {shared}/data/multi30k/raw/train --src_lang de --tgt_lang en --valid few"
    assert "Training rows: 29,000;" in run(f"train_gnmt {small} {raw}").err
    write_pairs(Path("few"), pairs(2, 0))
    columns = f"--train {shared}/data/tatoeba/en-vi.tsv --valid few --save_dir other"
    assert "Training rows: 6,140;" in run(f"train_gnmt {small} {columns}").err
