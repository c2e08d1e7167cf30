"""GLUE's folders, and the command lines and files of GluonNLP's finetune_classifier.py."""

import hashlib
import re
import shutil
from pathlib import Path

import gluonnlp
import numpy as np
import pytest
from mxnet import nd
from safetensors.numpy import load_file

from gluon_mp.tasks.classification import glue

from support.commands import events
from support.corpora import labelled
from support.pretrained import TOKENS, gluonnlp_classifier

PUBLISHED = "--task_name MRPC --batch_size 32 --optimizer bertadam --epochs 3 --gpu 0 --lr 2e-5"
ROWS = {
    "CoLA": {"train": 8551, "dev": 1043, "test": 1063},
    "MRPC": {"train": 3668, "dev": 408, "test": 1725},
    "STS-B": {"train": 5749, "dev": 1500, "test": 1379},
    "WNLI": {"train": 635, "dev": 71, "test": 146},
    "QNLI": {"dev": 5463},
}


@pytest.mark.parametrize("name", [*ROWS, "MNLI", "QQP"])
def test_every_file_is_read_with_its_exact_row_count(shared, name):
    paths = list((shared / "data/glue" / name).glob("*.tsv"))
    assert len(paths) >= 3
    for path in paths:
        task, lines = glue.find_task(name), len(path.read_bytes().splitlines())
        rows = glue.read_split(task, path)
        assert len(rows.texts) == ROWS.get(name, {}).get(path.stem, lines - 1)
        assert (rows.labels is None) == path.stem.startswith("test")
        assert not task.classes or set(rows.labels or []) <= set(task.classes)


def write_task(name, header, row, test_header, test_row):
    Path(name).mkdir()
    rows = [(at, text, at % 2) for at, (text, _) in enumerate(labelled(12, 0))]
    for split in ("train", "dev", "test"):
        first, line = (test_header, test_row) if split == "test" else (header, row)
        Path(name, f"{split}.tsv").write_text("\n".join([first, *(line(*r) for r in rows)]) + "\n")
    return [text for _, text, _ in rows]


def write_mrpc():
    header = "Quality\t#1 ID\t#2 ID\t#1 String\t#2 String"

    def row(at, text, label):
        return f'{label}\t{at}\t{at}\t{text}\t"the film'

    return write_task("MRPC", header, row, header.replace("Quality", "index"), row)


def test_the_published_command_line(run, tiny_bert):
    write_mrpc()
    assert "install_cuda" in run(f"finetune_bert {PUBLISHED}", status=2).err
    line = f"finetune_bert {PUBLISHED.replace('--gpu 0', '')} --data_dir . --bert_model {tiny_bert}"
    others = "--round_to 8 --dev_batch_size 8 --epsilon 1e-6 --seed 2 --early_stop 5 --accumulate 2"
    assert run(f"{line} {others} --log_interval 1").err.count("No effect") == 1
    log, metrics = Path("output_dir/log_MRPC.txt").read_text(), r"accuracy:\d\.\d{4},f1:\d\.\d{4}\n"
    assert re.search(
        rf"\[Epoch 1 Batch 1/1\] loss=\d\.\d{{4}}, lr=0\.\d{{7}}, metrics:{metrics}", log
    )
    assert len(re.findall(f"validation metrics:{metrics}", log)) == 3
    best = int(re.search(rf"Best model at epoch (\d)\. Validation metrics:{metrics}", log)[1])
    submission = Path("output_dir/MRPC.tsv").read_text()
    assert re.fullmatch(r"index\tprediction\n(\d+\t[01]\n){12}", submission)

    run(f"{line} --only_inference --model_parameters output_dir/model_bert_MRPC_{best}.params")
    assert Path("output_dir/run-2/MRPC.tsv").read_text() == submission
    expected = events("output_dir", "valid")[best]["loss"]
    assert events("output_dir/run-2")[0]["loss"] == pytest.approx(expected)
    run(f"{line} --training_steps 2 --output_dir short")
    assert events("short")[-1]["update"] == 2


def test_predict_finds_a_tasks_columns_in_other_places(run, tiny_bert):
    layouts = ("sentence\tlabel", lambda _, text, label: f"{text} é\t{label}")
    layouts += ("index\tsentence", lambda at, text, _: f"{at}\t{text} é")
    write_task("SST-2", *layouts)
    for path in Path("SST-2").iterdir():
        path.write_bytes(path.read_text().encode("cp1252"))
    run(f"finetune_bert --task_name SST --data_dir . --bert_model {tiny_bert} --encoding cp1252")
    line = "predict --model output_dir --encoding cp1252 --input SST-2"
    assert run(f"{line}/test.tsv").out == run(f"{line}/dev.tsv").out


def test_weights_that_only_gluonnlp_has_are_asked_for(run):
    line = "--bert_model bert_12_768_12 --bert_dataset openwebtext_book_corpus_wiki_en_uncased"
    assert "--pretrained_bert_parameters" in run.train("bert", line, 2).err


def test_its_weights_predict_what_it_predicts_with_its_own_token_order(run, tiny_bert):
    texts, theirs = write_mrpc(), gluonnlp_classifier("bert", outputs=2)
    vocabulary = gluonnlp.vocab.BERTVocab(dict.fromkeys(TOKENS[5:], 1))
    assert list(vocabulary.idx_to_token) != TOKENS
    theirs.save_parameters("theirs.params")
    Path("theirs.vocab").write_text(vocabulary.to_json())
    run(
        f"finetune_bert --task_name MRPC --data_dir MRPC --bert_model {tiny_bert} "
        "--only_inference --model_parameters theirs.params --bert_vocab theirs.vocab"
    )
    table = run("predict --model output_dir --input MRPC/test.tsv").out.splitlines()[1:]
    transform = gluonnlp.data.BERTSentenceTransform(gluonnlp.data.BERTTokenizer(vocabulary), 20)
    for text, line in zip(texts, table, strict=True):
        ids, length, types = (nd.array([part]) for part in transform((text, '"the film')))
        chances = theirs(ids, types, length).softmax().asnumpy()[0]
        assert list(map(float, line.split()[1:])) == pytest.approx(
            [chances.argmax(), max(chances)], abs=1e-5
        )

    theirs.bert.save_parameters("encoder.params")
    run.train(
        "bert", "--pretrained_bert_parameters encoder.params --bert_vocab theirs.vocab --lr 0"
    )
    run("export_bert --model run --output exported")
    pooler = load_file("exported/model.safetensors")["bert.pooler.dense.weight"]
    np.testing.assert_array_equal(pooler, theirs.bert.pooler.weight.data().asnumpy())


def test_layouts_that_the_real_data_lacks(run, tiny_bert):
    write_task(
        "SST-2",
        "sentence\tlabel",
        lambda _, text, label: f"{text}\t{label}",
        "index\tsentence",
        lambda at, text, _: f"{at}\t{text}",
    )
    write_task(
        "RTE",
        "index\tsentence1\tsentence2\tlabel",
        lambda at, text, label: f"{at}\t{text}\tcat\t{'not_' * label}entailment",
        "index\tsentence1\tsentence2",
        lambda at, text, _: f"{at}\t{text}\tcat",
    )
    for task, labels in (("SST", "[01]"), ("RTE", "(not_)?entailment")):
        flags = f"--bert_model {tiny_bert} --epochs 1 --output_dir out_{task}"
        run(f"finetune_bert --task_name {task} --data_dir . {flags}")
        written = Path(f"out_{task}/{task}.tsv").read_text()
        assert re.fullmatch(rf"index\tprediction\n(\d+\t{labels}\n){{12}}", written)
    assert Path("out_SST/SST-2.tsv").read_text() == Path("out_SST/SST.tsv").read_text()


def test_mnli_has_two_dev_sets_and_sts_b_three_decimals(run, shared, tiny_bert):
    flags = f"--data_dir {shared}/data/glue --bert_model {tiny_bert} --max_updates 0 --max_len 12"
    run(f"finetune_bert --task_name MNLI {flags} --output_dir mnli")
    assert {"accuracy", "mismatched_accuracy"} < events("mnli", "valid")[0].keys()
    assert Path("mnli/MNLI-m.tsv").exists() and Path("mnli/MNLI-mm.tsv").exists()
    run(f"finetune_bert --task_name STS-B {flags} --output_dir sts")
    assert re.fullmatch(
        r"index\tprediction\n(\d+\t\d\.\d{3}\n){1379}", Path("sts/STS-B.tsv").read_text()
    )


def test_a_task_is_downloaded_once_and_checked(
    run, tiny_bert, tmp_path, downloads_from, monkeypatch
):
    header = "index\tsentence1\tsentence2\tlabel"
    write_task("WNLI", header, "{}\t{}\tcat\t{}".format, header[:-6], "{}\t{}\tcat".format)
    served = tmp_path / "served/gluon/dataset/GLUE/WNLI"
    served.mkdir(parents=True)
    server, construct = (
        downloads_from(tmp_path / "served"),
        gluonnlp.data.glue._GlueDataset.__init__,
    )
    line = f"finetune_bert --task_name WNLI --bert_model {tiny_bert} --epochs 1"
    assert "give that as --data_dir" in run(line, status=2).err

    def sha1(path):
        return hashlib.sha1(Path(path).read_bytes()).hexdigest()

    files = {}
    for split in ("train", "dev", "test"):
        archive = shutil.make_archive(split, "zip", "WNLI", f"{split}.tsv")
        files[split] = (split, sha1(archive), sha1(f"WNLI/{split}.tsv"))
        shutil.move(archive, served / f"{split}-{files[split][2][:8]}.zip")

    def with_our_checksums(self, root, data_file, **kwargs):
        construct(self, root, files[data_file[0]], **kwargs)

    monkeypatch.setattr(gluonnlp.data.glue._GlueDataset, "__init__", with_our_checksums)
    assert "Training rows: 12;" in run(line).err
    asked = len(server.requests)
    run(f"{line} --output_dir again")
    assert len(server.requests) == asked
