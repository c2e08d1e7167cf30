"""What released versions stored. Never make these folders again; add new ones beside them."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from gluon_mp.config.schema import Free
from gluon_mp.training.flags import UpdateFlags
from gluon_mp.training.formats import RUN
from gluon_mp.training.resuming import settings_of

from support.commands import ROOT, TASKS, checkpoints, events, merged
from support.models import assert_close

WITH_DROPOUT = ["gnmt-1-dropout", "bert-1-dropout"]
WITHOUT_DROPOUT = ["gnmt-1", "bert-1", "bert-1-scores"]
# From version 2 on, a run follows its curve with dropout on.
LATER = [f"{task}-{version}" for task in TASKS if task != "embedder" for version in (2, 3)]
LATER += [f"{task}-4" for task in TASKS]
# These validate on copies of training rows, and one of them started from another run.
WITH_REPEATS = [f"{task}-2-repeats" for task in ("gnmt", "bert", "pretrain")]
# These hold rows out by their --seed. Those that fine-tune have their release's learning rate.
WITH_DEFAULTS = [f"{task}-3-defaults" for task in ("gnmt", "bert", "pretrain", "tagger", "squad")]


def unpack(name):
    shutil.copytree(ROOT / "tests/stored" / name, ".", dirs_exist_ok=True)
    stored = json.loads(Path("commands.json").read_text())
    return stored | {"train": merged(stored["train"])}


def numbers_and_words(line):
    parts = re.split(r"(-?\d+\.\d+)", line)
    return [float(part) if at % 2 else part for at, part in enumerate(parts)]


def assert_same_output(run, stored):
    """Earlier releases' `evaluate` gave no intervals."""
    found, expected = (
        [numbers_and_words(re.sub(', "intervals": .*', "}", line)) for line in text.splitlines()]
        for text in (run(stored["use"]).out, stored["output"])
    )
    assert found == [pytest.approx(line, abs=1e-5) for line in expected]


@pytest.mark.parametrize("name", WITHOUT_DROPOUT + LATER + WITH_REPEATS + WITH_DEFAULTS)
def test_a_run_gives_its_output_and_follows_its_curve(run, name):
    stored = unpack(name)
    assert_same_output(run, stored)
    run(merged(f"{stored['train']} --resume --reports"))
    losses = [event["loss"] for event in events("run")]
    assert losses == pytest.approx(stored["losses"], rel=1e-4)
    assert (
        "after update" in run(f"{stored['train'].split()[0]} --config run/config.toml --resume").err
    )


@pytest.mark.parametrize("name", WITH_DROPOUT)
def test_a_run_with_dropout_gives_its_output_and_keeps_its_moments(run, name):
    stored = unpack(name)
    assert_same_output(run, stored)
    stop, before = stored["stopped_at"], load_file(checkpoints("run")[-1])
    # Without a new update, the last checkpoint is written again in today's format.
    run(f"{stored['train']} --resume --reports --max_updates {stop}")
    after = load_file(checkpoints("run")[-1])
    assert before.keys() != after.keys()
    for slot in ("/0", "/1"):
        old, new = (
            np.concatenate([v.ravel() for k, v in file.items() if k.endswith(slot)])
            for file in (before, after)
        )
        assert np.count_nonzero(old) > 1000
        np.testing.assert_array_equal(np.sort(new[new != 0]), np.sort(old[old != 0]))
    said = run(f"{stored['train']} --resume --reports --cpu_contexts 2").err
    assert f"Resuming after update {stop}" in said and events("run")[-1]["update"] > stop


def test_a_table_that_now_needs_flags_resumes_with_those_that_read_it_as_before(run):
    line = f"{unpack('gnmt-2-table')['train']} --resume"
    assert "--header yes or --header no" in run(line, 2).err
    other = "the data of --train is not the same"
    for flags in ("no --text_columns 1,0", "yes --text_columns 0,1"):
        assert other in run(f"{line} --header {flags}", 2).err
    line, table = f"{line} --header no --text_columns 0,1", Path("train.tsv")
    rows = table.read_text()
    table.write_text(rows.replace("good", "bad", 1))
    assert other in run(line, 2).err
    table.write_text(rows)
    assert "Resuming after update 2" in run(line).err
    assert "Resuming after update 4" in run(line).err


def test_a_run_exports_what_it_did(run):
    unpack("bert-1-dropout")
    run("export_bert --model run --output again")
    assert_close(load_file("again/model.safetensors"), load_file("exported/model.safetensors"), 0)
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        new, old = (json.loads(Path(folder, name).read_text()) for folder in ("again", "exported"))
        assert new.items() >= old.items()


def test_a_flag_that_a_run_predates_has_its_old_value(run):
    line = f"{unpack('bert-1')['train']} --resume"
    said = run(f"{line} --weight_decay 0.1", 2).err
    assert "--weight_decay is 0.01 in the checkpoint and 0.1 now" in said


def test_every_flag_is_a_setting_unless_it_is_marked():
    @dataclass(frozen=True)
    class Group:
        new: float = 0.5
        path: Path | None = None
        encoding: Free[str] = "utf-8"

    @dataclass
    class Flags:
        group: Group = Group()
        other: Free[UpdateFlags] = UpdateFlags()

    assert settings_of(Flags(Group(new=2), UpdateFlags())) == {"new": 2}


@pytest.mark.parametrize(("tags", "metric"), [("O,PER-B,PER-I", "accuracy"), ("O,B-PER", None)])
def test_a_tagger_goes_on_choosing_its_best_model_as_it_did(tags, metric):
    run = json.loads((ROOT / "tests/stored/tagger-3/run/run.json").read_text())
    run["settings"]["tag_names"] = tags
    assert RUN.upgrade("run.json", run, {}, run)[1]["settings"]["metric"] == metric
