"""Command lines, weights and data sets of GluonNLP's train_gnmt.py."""

import hashlib
import os
import re
import shutil
from pathlib import Path

import gluonnlp
import mxnet as mx
import pytest

from gluon_mp.tasks.translation import datasets

from support.commands import events, merged, resolved
from support.corpora import WORDS, pairs, write_pairs
from support.models import assert_close

PUBLISHED = (
    "--src_lang en --tgt_lang vi --batch_size 128 --optimizer adam --lr 0.001 "
    "--lr_update_factor 0.5 --beam_size 10 --bucket_scheme exp --num_hidden 512 "
    "--save_dir gnmt_en_vi_l2_h512_beam10 --epochs 12 --gpu 0"
)


def arrays(path):
    return {name: array.asnumpy() for name, array in mx.nd.load(str(path)).items()}


def test_its_weights_give_its_loss_and_translations(run, shared, off_cpu_0):
    theirs = shared / "gluonnlp-gnmt"
    run(
        f"train_gnmt --recipe gluonnlp --model_parameters {theirs}/valid_best.params "
        f"--src_vocab {theirs}/vocab.de.json --tgt_vocab {theirs}/vocab.en.json --max_updates 0 "
        f"--valid {theirs}/val --src_lang de --tgt_lang en --cpu_contexts 3"
    )
    assert events("out_dir")[0]["loss"] == pytest.approx(3.3945, abs=5e-5)
    lines = [Path(f, "best_valid_out.txt").read_text().splitlines() for f in ("out_dir", theirs)]
    assert sum(ours == wanted for ours, wanted in zip(*lines, strict=True)) >= 98
    assert_close(arrays("out_dir/valid_best.params"), arrays(theirs / "valid_best.params"), 0)


def test_weights_are_not_paired_with_a_newly_learnt_vocabulary(run):
    run.train("gnmt", "--save_dir first")
    shutil.copy("first/valid_best.params", ".")
    said = run.train("gnmt", "--model_parameters valid_best.params", 2).err
    assert "needs its --src_vocab" in said


def test_the_recipe_has_its_defaults():
    flags = resolved("train_gnmt --recipe gluonnlp --src_lang en")
    update, model, data = flags.update, flags.model, flags.data
    assert (update.batch_size, update.lr, update.clip, update.dropout) == (128, 0.001, 5, 0.2)
    assert (model.num_hidden, model.num_layers, model.num_bi_layers) == (128, 2, 1)
    assert (model.label_smoothing, data.subwords, data.src_max_len) == (0, 0, 50)
    assert (flags.run.epochs, data.languages) == (40, ("en", "vi"))


@pytest.fixture
def iwslt(tmp_path, monkeypatch):
    """A small stand-in for IWSLT15, in a folder from which GluonNLP's loader downloads it."""
    source, repository = tmp_path / "source", tmp_path / "repository"
    source.mkdir()
    for split, count in (("train", 20), ("tst2012", 3), ("tst2013", 2)):
        write_pairs(source / split, pairs(count, count))
    for language, words in (("en", WORDS), ("vi", map(str.upper, WORDS))):
        vocabulary = gluonnlp.Vocab(dict.fromkeys(words, 1))
        (source / f"vocab.{language}.json").write_text(vocabulary.to_json())
    sha1s = {path.name: hashlib.sha1(path.read_bytes()).hexdigest() for path in source.iterdir()}
    archive = Path(
        shutil.make_archive(repository / "gluon/dataset/iwslt2015/iwslt15", "zip", source)
    )
    sha1s[archive.name] = hashlib.sha1(archive.read_bytes()).hexdigest()
    base = gluonnlp.data.translation._TranslationDataset
    construct = base.__init__

    def with_our_checksums(self, *args, **kwargs):
        for table in (self._archive_file, *self._data_file.values()):
            table.update({key: (name, sha1s[name]) for key, (name, _) in table.items()})
        construct(self, *args, **kwargs)

    monkeypatch.setattr(base, "__init__", with_our_checksums)
    return repository


def test_the_published_command_line(run, iwslt, downloads_from):
    server = downloads_from(iwslt)
    assert "install_cuda" in run(f"train_gnmt {PUBLISHED}", status=2).err
    smaller = "--num_hidden 4 --epochs 3 --log_interval 1 --save_dir run --tgt_max_len 5"
    others = "--num_buckets 3 --bucket_ratio 0.5 --validate_on_test_data True --lp_k 4"
    line = f"train_gnmt {PUBLISHED.removesuffix('--gpu 0')} {smaller} {others} --recipe gluonnlp"
    out, err = run(merged(line))
    assert [event["lr"] for event in events("run", "train")] == [0.001, 0.001, 0.0005]
    assert (
        err.count("No effect") == 1
        and "too long, and are cut" in err
        and "Training rows: 20;" in err
    )
    written = {f"epoch{n}_{split}_out.txt" for n in range(3) for split in ("valid", "test")}
    written |= {"valid_best.params", "val_gt.txt", "test_gt.txt", "best_test_out.txt"}
    assert written | {"best_valid_out.txt"} <= set(os.listdir("run"))
    log, four, two = Path("run/train_gnmt.log").read_text(), r"\d+\.\d{4}", r"\d+\.\d\d"
    for pattern in (
        rf"\[Epoch 0 Batch 1/1\] loss={four}, ppl={four}, gnorm={four}, "
        rf"throughput={two}K wps, wc={two}K",
        rf"\[Epoch 2\] valid Loss={four}, valid ppl={four}, valid bleu={two}",
        rf"Best model test Loss={four}, test ppl={four}, test bleu={two}",
    ):
        assert re.search(pattern + "\n", log)
    assert "Best model test" in out
    assert "<pad>" in Path("run/vocab.src.json").read_text()  # The data set's own vocabulary.
    run(merged(f"{line} --save_dir again --epochs 0"))
    assert len(server.requests) == 1


@pytest.mark.parametrize("name", ["IWSLT2015", "WMT2014BPE", "WMT2016BPE"])
def test_a_failed_download_says_where_the_files_go(run, tmp_path, downloads_from, name):
    downloads_from(tmp_path)
    error = run(f"train_gnmt --dataset {name}", status=2).err
    assert f"into {os.environ['MXNET_HOME']}/datasets/" in error and "--train" in error


def test_multi30k_is_fetched_once_and_checked(run, shared, tmp_path, downloads_from, monkeypatch):
    served = tmp_path / "served"
    served.mkdir()
    for path in (shared / "data/multi30k/raw").iterdir():
        shutil.copyfile(path, served / path.name.replace("test2016", "test_2016_flickr"))
    server = downloads_from(served)
    monkeypatch.setattr(datasets, "MULTI30K_URL", server.url)
    monkeypatch.setenv("GLUON_MP_CACHE", str(tmp_path / "cache"))
    for _ in range(2):
        splits = datasets.fetch("Multi30k", ("de", "en")).splits
        assert [len(list(split)) for split in splits] == [29000, 1014, 1000]
    assert len(server.requests) == 6
    for folder in (served, tmp_path / "cache/multi30k"):
        (folder / "val.de.gz").write_bytes(b"damaged")
    assert f"into {tmp_path}/cache/multi30k" in run("train_gnmt --dataset Multi30k", 2).err
