"""Running the commands, and reading what they leave."""

import hashlib
import itertools
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest
from safetensors.numpy import load_file

from gluon_mp.cli import main
from gluon_mp.config.given import from_words
from gluon_mp.config.gluonnlp import other_names
from gluon_mp.tasks.all import TRAINING
from gluon_mp.training.config import resolve

from support.models import assert_close

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "tests" / "programs"
# For comparing devices. Adam would hide a gradient of the wrong scale.
EXACT = "--optimizer sgd --lr 0.1"
# For a Transformer of subwords that writes something.
TAUGHT = "--subwords 60 --epochs 14 --lr 0.02 --dropout 0 --valid_interval 99 --num_averages 1"
# The keys of `Commands.lines`. The promises are tested on each.
TASKS = ["gnmt", "transformer", "bert", "pretrain", "tagger", "squad", "embedder"]


class Outcome(NamedTuple):
    out: str
    err: str


def merged(line):
    """A later flag replaces an earlier one, as in a test that changes a usual line."""
    command, *words = shlex.split(line)
    flags, names = {}, other_names(command)
    for word in words:
        if word.startswith("--"):
            flags[names.get(word[2:], word[2:])] = latest = []
        latest.append(word)
    return shlex.join([command, *itertools.chain(*flags.values())])


class Commands:
    def __init__(self, capture, references, corpus, reviews, spans, model):
        self._capture, self._references = capture, references
        self.lines = {
            "gnmt": f"train_gnmt --train {corpus}/train --valid {corpus}/valid --subwords 0 "
            "--num_hidden 8 --beam_size 2 --test_batch_size 2",
            "transformer": f"train_transformer --train {corpus}/train --valid {corpus}/valid "
            "--subwords 0 --num_units 16 --hidden_size 8 --num_heads 2 --num_layers 1 "
            "--beam_size 2 --test_batch_size 2",
            "bert": f"finetune_bert --train {reviews}/train.tsv --valid {reviews}/valid.tsv "
            f"--bert_model {model} --lr 0.01 --dev_batch_size 2",
            "pretrain": f"pretrain_bert --train {corpus}/train.txt --valid {corpus}/valid.txt "
            f"--bert_model {model} --objective mlm+nsp --max_len 16 --lr 0.01 --dev_batch_size 2",
            # The longer sentences and contexts take several windows.
            "tagger": f"finetune_tagger --train {spans}/train.conll --valid {spans}/valid.conll "
            f"--bert_model {model} --lr 0.01 --dev_batch_size 2 --max_len 8",
            "squad": f"finetune_squad --train {spans}/train.json --valid {spans}/valid.json "
            f"--bert_model {model} --lr 0.01 --dev_batch_size 2 --max_len 18",
            "embedder": f"finetune_embedder --train {spans}/train.tsv --valid {spans}/valid.tsv "
            f"--bert_model {model} --lr 0.01 --dev_batch_size 2",
        }

    def __call__(self, line, status=0):
        self._capture.readouterr()
        try:
            found = main(shlex.split(line))
        except SystemExit as parser:
            found = parser.code
        outcome = Outcome(*self._capture.readouterr())
        assert found == status, outcome.err
        return outcome

    def line(self, task, flags=""):
        common = "--reports --batch_size 8 --epochs 1 --log_interval 1 --save_dir run"
        return merged(f"{self.lines[task]} {common} {flags}")

    def reference(self, task, flags=""):
        """The folder of a finished run that all tests share. Do not change it."""
        folder = self._references / hashlib.sha1(self.line(task, flags).encode()).hexdigest()
        if not folder.exists():
            self.train(task, f"{flags} --save_dir {folder}")
        return folder

    def train(self, task, flags="", status=0):
        return self(self.line(task, flags), status)


def start(line, program=("-m", "gluon_mp"), before=(), **settings):
    return subprocess.Popen(
        [*before, sys.executable, *map(str, program), *shlex.split(line)],
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | settings,
    )


def finish(process, status=0, seconds=300, text=None):
    try:
        outcome = Outcome(*process.communicate(text, timeout=seconds))
    finally:
        process.kill()
    assert process.returncode == status, outcome.err
    return outcome


def wait_until(condition, process, seconds=200, pause=0.01):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        if time.monotonic() > deadline:
            process.kill()
            pytest.fail("The process did not get there.")
        time.sleep(pause)


def descendants(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [found for child in children for found in (int(child), *descendants(child))]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ")[-1][0] != "Z"
    except OSError:
        return False


def without(*names):
    return {name: value for name, value in os.environ.items() if name not in names}


def resolved(line):
    """The flags of a training command."""
    name, *words = shlex.split(line)
    command = TRAINING[name]
    return resolve(command, from_words(name, command.schema, words)).flags


def events(folder, kind=None):
    """Without the times, which differ from run to run."""
    path = Path(folder, "metrics.jsonl")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    found = [{k: v for k, v in json.loads(line).items() if k != "seconds"} for line in lines]
    return [event for event in found if kind in (None, event["event"])]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def checkpoints(folder):
    return sorted(Path(folder, "checkpoints").glob("*.safetensors"))


def assert_same_run(found, expected, tolerance=1e-5):
    assert len(events(found)) == len(events(expected)) > 0
    for ours, theirs in zip(events(found), events(expected)):
        assert ours.pop("event") == theirs.pop("event")
        assert ours == pytest.approx(theirs, rel=tolerance, abs=tolerance)
    for name in (checkpoints(expected)[-1].relative_to(expected), "model.safetensors"):
        assert_close(load_file(Path(found, name)), load_file(Path(expected, name)), tolerance)
