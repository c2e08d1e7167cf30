"""Flags go one way: from a command line, a file or a call, to one run."""

import json
import logging
import os
import re
import shlex
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gluon_mp
from gluon_mp.cli import schemas
from gluon_mp.config.given import as_words, from_words
from gluon_mp.config.schema import flags_of, values_of
from gluon_mp.tasks.all import TRAINING
from gluon_mp.training.config import Config, resolve

from support.commands import TASKS, assert_same_run, checkpoints, events, resolved


def as_keywords(line):
    command, *words = shlex.split(line)
    return command, from_words(command, TRAINING[command].schema, words)


@pytest.mark.parametrize("task", TASKS)
def test_a_runs_config_alone_repeats_it_from_any_folder(run, task, monkeypatch):
    first = run.reference(task)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    run(f"{run.lines[task].split()[0]} --config {first}/config.toml --save_dir again")
    assert_same_run("again", first, 0)


def test_a_runs_own_config_resumes_it_or_repeats_it_beside_it(run, reviews):
    os.symlink(reviews / "train.tsv", "mine.tsv")
    run.train("bert", "--train mine.tsv")
    assert f'train = ["{Path.cwd()}/mine.tsv"]' in Path("run/config.toml").read_text()
    run("finetune_bert --config run/config.toml")
    assert_same_run("run/run-2", "run", 0)
    Path("run").rename("moved")
    said = run("finetune_bert --config moved/config.toml --resume --epochs 2").err
    assert "after update 5" in said and "epochs = 2" in Path("moved/config.toml").read_text()


def test_a_users_config_in_the_run_folder_is_left_alone(run):
    Path("run").mkdir()
    Path("run/config.toml").write_text(mine := "seed = 5  # The lucky one.\n")
    for flags in ("", "--resume"):
        run.train("bert", f"--config run/config.toml {flags}")
    assert Path("run/config.toml").read_text() == mine
    assert "seed = 5" in Path("run/resolved.toml").read_text()


@pytest.mark.parametrize(
    "line",
    [
        "train_gnmt",
        "train_gnmt --recipe gluonnlp --src_lang en --max_tokens 900 --average_checkpoint",
        "train_transformer --recipe base",
        "train_transformer --recipe base --train a --batch_size 7 --epochs 2 --reports",
        "train_transformer --dataset WMT2014BPE --validate_on_test_data True",
        "finetune_bert --task_name MRPC --only_inference --gpus 0,1",
        "finetune_tagger --train-path a --train-path b --train_weights 1,2.5 --tag_column -1",
        "finetune_squad --null_score_diff_threshold -1e-3",
        "pretrain_bert",
        "pretrain_bert --data a b --data c --model bert_12_768_12 --total_batch_size 8",
    ],
)
def test_a_config_is_the_same_as_toml_and_as_json(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, stated = as_keywords(line)
    config = resolve(TRAINING[name], stated)
    assert Config.from_json(config.as_json(), TRAINING) == config
    Path("c.toml").write_bytes(config.as_toml())
    again = values_of(resolved(f"{name} --config c.toml"))
    assert repr(again).replace(f"{tmp_path}/", "") == repr(values_of(config.flags))


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "train": st.lists(st.sampled_from(["a", "b c", "-", "é=1"]).map(Path), min_size=1).map(
                tuple
            ),
            "lr": st.floats(-1e9, 1e9),
            "only_inference": st.booleans(),
            "reports": st.sampled_from([(), ("plots",), ("plots", "tensorboard")]),
            "separator": st.sampled_from([";", " ", "-", "="]),
        },
    )
)
def test_values_survive_the_line_that_resumes(values):
    assert from_words("", TRAINING["finetune_bert"].schema, as_words(values)) == values


def test_the_command_line_beats_the_file_which_beats_the_recipe(save):
    file = save(
        "c.toml", 'recipe = "base"\ntrain = "a"\nlr = 0.5\nseed = 7\ngpus = [0, 1]', "utf-8-sig"
    )
    flags = resolved(f"train_transformer --config {file} --seed 8 --cpu_contexts 2 --epochs 1")
    assert (flags.model.num_units, flags.update.lr, flags.update.seed) == (512, 0.5, 8)
    assert (flags.devices.gpus, flags.run.max_updates, flags.run.epochs) == (None, None, 1)
    assert resolved(f"train_transformer --config {file}").devices.gpus == "0,1"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("lr = ", "c.toml: .* line 1"),
        ("lr = 1\nlr = 2", "c.toml: .*lr"),
        ("learning_rat = 1", "--learning_rat is no flag"),
        ("epochs = 1.5", "--epochs takes a whole number"),
        ("command = 'finetune_bert'", "It is for finetune_bert"),
        ("config = 'c.toml'", "cannot name another"),
    ],
)
def test_a_wrong_config_file_is_named(save, text, said):
    with pytest.raises(ValueError, match=said):
        resolved(f"train_gnmt --config {save('c.toml', text)}")


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("train_gnmt --lr 1 --lr 2", "--lr 1.0 and --lr 2.0"),
        ("train_gnmt --lr 1 2", "--lr takes one value"),
        ("train_gnmt --save_dir a --output_dir b", "--save_dir a and --output_dir b"),
        ("train_gnmt --train a --src_vocab a --tgt_vocab b --subwords 9", "--subwords --src_vocab"),
        ("train_gnmt --train a --min_freq 2", "--min_freq --subwords"),
        ("train_gnmt --train a --train b --train_weights 1", "--train_weights 2 --train"),
        ("pretrain_bert --bert_model runs/mine --model bert_12_768_12", "--bert_model --model"),
        ("pretrain_bert --batch_size 8 --total_batch_size 256", "--batch_size --total_batch_size"),
        ("pretrain_bert --kvstore local --comm_backend nccl", "--kvstore --comm_backend"),
        ("finetune_bert --task_name MRPC --label_column a", "--task_name --label_column"),
        ("predict --model m --input a --input b", "--input a and --input b"),
    ],
)
def test_two_values_for_one_setting_are_refused(run, line, names):
    said = run(line, status=2).err
    assert all(name in said for name in names.split()), said


def test_a_starting_model_fixes_its_vocabulary_flags(run):
    said = run.train("gnmt", f"--init_from {run.reference('gnmt')} --subwords 4000", 2).err
    assert "--init_from" in said and "--subwords 0, not 4000" in said


def test_help_shows_each_flag_and_gluonnlps_names(run):
    assert "finetune_squad" in run("--help").out
    said = " ".join(run("pretrain_bert --help").out.split())
    assert "Also --training_steps, --num_steps." in said and "--total_batch_size N" in said


@pytest.mark.parametrize("command", schemas())
def test_help_describes_every_flag_and_the_common_ones_first(run, command):
    said = run(f"{command} --help").out
    listed = dict(re.findall(r"^  --(\w+)(.*(?:\n   .*)*)", said, re.MULTILINE))
    assert listed.keys() >= flags_of(schemas()[command]).keys()
    assert [name for name, text in listed.items() if not text.endswith((".", "?"))] == []
    if command in TRAINING:
        first = " ".join(said.lower().split()[:330])
        assert all(
            w in first for w in ("learning rate", "gradient accumulation", "mixed precision")
        )


def test_an_alias_takes_what_it_needs_from_the_config_file(save):
    file = save("c.toml", "accumulate = 4\ngpu = 1\npretrained = false\nraw = false")
    flags = resolved(f"pretrain_bert --config {file} --total_batch_size 64")
    assert (flags.update.batch_size, flags.devices.gpus) == (16, "1")


@pytest.mark.parametrize(
    ("task", "processes"),
    [("bert", 1), *(pytest.param(task, 2, marks=pytest.mark.slow) for task in TASKS)],
)
def test_train_gives_the_commands_run_off_the_main_thread(run, corpus, reviews, task, processes):
    test = {"bert": f"--test {reviews}/valid.tsv", "gnmt": f"--test {corpus}/test"}.get(task, "")
    flags, heard, results = f"--optimizer sgd --lr 0.1 {test}", [], []
    command, keywords = as_keywords(run.line(task, f"{flags} --processes {processes}"))
    before = dict(os.environ), logging.getLogger("gluon_mp").handlers[:]

    def work():
        results.append(gluon_mp.train(command, on_event=heard.append, **keywords))

    (thread := threading.Thread(target=work)).start()
    thread.join()
    assert (dict(os.environ), logging.getLogger("gluon_mp").handlers) == before
    assert_same_run("run", run.reference(task, flags))
    assert heard == list(map(json.loads, Path("run/metrics.jsonl").read_text().splitlines()))
    (result,), place = results, {"update": results[0].update, "epoch": 0}
    assert result.path == Path("run") and {"event": "valid"} | place | result.valid in heard
    assert events("run", "test") == [{"event": "test"} | place | result.test] * bool(test)


def test_train_takes_rows_in_memory_as_it_takes_their_files(run, reviews):
    train, valid = (pd.read_csv(reviews / f"{name}.tsv", sep="\t") for name in ("train", "valid"))
    rows = [row | {"unused": np.float32(1)} for row in valid.to_dict("records")]
    command, keywords = as_keywords(run.line("bert"))
    gluon_mp.train(command, **keywords | {"train": train, "valid": rows})
    assert_same_run("run", run.reference("bert"), 0)
    assert "after update 5" in run("finetune_bert --config run/config.toml --resume").err


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([], "train has no rows"),
        (pd.DataFrame({"text": []}), "train has no rows"),
        ({"text": ["a"]}, "a dict for each row"),
        ([{"text": "a"}, "b"], "train, row 2 is not a dict"),
        ([{"text": {"a"}}], "row 1 .* it has a set"),
    ],
)
def test_rows_in_memory_of_another_form_are_refused(rows, said):
    with pytest.raises(ValueError, match=said):
        gluon_mp.train("finetune_bert", train=rows)


def test_a_mistake_in_train_is_a_value_error(run):
    with pytest.raises(ValueError, match="no training command"):
        gluon_mp.train("predict")
    with pytest.raises(ValueError, match="--epoch is no flag of train_gnmt. Is it --epochs"):
        gluon_mp.train("train_gnmt", epoch=1)
    with pytest.raises(ValueError, match="missing.csv: No such file"):
        gluon_mp.train("finetune_bert", train="missing.csv")


@pytest.mark.slow
def test_an_exception_of_on_event_saves_and_stops_the_run(run):
    command, keywords = as_keywords(run.line("gnmt", "--epochs 9999 --valid_interval 99999"))
    with pytest.raises(ZeroDivisionError):
        gluon_mp.train(command, on_event=lambda _: 1 / 0, **keywords)
    assert checkpoints("run")[-1].stem.endswith(str(events("run")[-1]["update"]))
