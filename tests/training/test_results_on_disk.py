"""The outputs of `predict`, `translate` and the exports: whole or absent, and never an input."""

import errno
import itertools
import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import new_folder

from support.commands import TASKS, TAUGHT, contents, finish, start, wait_until

USES = [("predict", "bert"), ("translate", "gnmt")]
ESCAPE = "\x1b[31m\x07"


@pytest.mark.parametrize(("command", "task"), USES)
def test_an_output_is_no_input_model_or_workbook(run, command, task):
    shutil.copytree(run.reference(task), "run")
    for name in ("f.csv", "book.xlsx"):
        Path(name).write_text("text\ngood film\n")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    line, usual = f"{command} --model run --input - --output", os.dup(0)
    with open("f.csv") as file:
        os.dup2(file.fileno(), 0)
    try:
        assert "is the input" in run(f"{line} f.csv", 2).err
        assert "ends in .csv" in run(f"{line} book.xlsx", 2).err
        assert "a file of the model" in run(f"{line} run/run.json", 2).err
    finally:
        os.dup2(usual, 0)
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


@pytest.mark.parametrize("task", TASKS)
def test_no_command_replaces_a_file_that_it_reads(run, task):
    shutil.copytree(run.reference(task), "run")
    words = run.lines[task].split()
    given = Path(words[words.index("--valid") + 1])
    inputs = [shutil.copy(path, ".") for path in given.parent.glob(f"{given.name}*")]
    lines = [f"{command} --input {given.name}" for command in ("evaluate", "predict")]
    if task in ("gnmt", "transformer"):
        inputs = ["valid.en", "valid.vi"]
        both = "--input valid.en --references valid.vi"
        lines = [lines[0], f"evaluate {both}", f"translate {both}"]
    needed = ["run.json", "*.safetensors", "vocab.*", "tokenizer.json", "config.toml", "*.params"]
    own = [path for pattern in needed for path in Path("run").rglob(pattern)]
    before = contents(".")
    for line, output in itertools.product(lines, [*inputs, *own]):
        assert "Choose another file" in run(f"{line} --model run --output {output}", 2).err
    assert contents(".") == before


def test_an_output_is_no_text_of_a_folder_of_classes(run):
    Path("texts/good").mkdir(parents=True)
    Path("texts/good/1.txt").write_text("good film")
    for command in ("predict", "evaluate"):
        line = f"{command} --model {run.reference('bert')} --input texts --output texts"
        assert "is the input" in run(f"{line}/good/1.txt", 2).err
        run(f"{line}/beside.tsv")
    assert Path("texts/good/1.txt").read_text() == "good film"


@pytest.mark.parametrize(
    ("command", "task", "flags"),
    [("export_bert", "bert", ""), ("export_translator", "transformer", TAUGHT)],
)
def test_an_export_leaves_a_users_file_under_any_of_its_names(run, command, task, flags):
    line = f"{command} --model {run.reference(task, flags)} --output"
    run(f"{line} whole")
    for name in os.listdir("whole"):
        Path(name).mkdir()
        Path(name, name).write_text("mine")
        assert "not empty" in run(f"{line} {name}", 2).err
        run(f"{line} {name}/{name}", 2)
        assert contents(name) == {Path(name, name): b"mine"}


@pytest.mark.parametrize("exists", [False, True])
def test_an_export_that_meets_a_full_disk_can_be_tried_again(run, monkeypatch, exists):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if exists:
        Path("out").mkdir()
    line = f"export_bert --model {run.reference('bert')} --output out"
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)  # After the weights.
        assert "No space left" in run(line, 1).err
    assert list(Path().rglob("*")) == [Path("out")] * exists
    run(line)
    assert {"config.json", "model.safetensors"} <= set(os.listdir("out"))
    assert "not empty" in run(line, 2).err


def test_a_folder_that_is_being_built_is_not_taken_for_abandoned(tmp_path):
    with new_folder(tmp_path) as folder:
        (folder / "file").touch()
        with pytest.raises(UserError, match="not empty"), new_folder(tmp_path):
            pass
    assert os.listdir(tmp_path) == ["file"]


@pytest.mark.slow
@pytest.mark.parametrize(("number", "exists"), [(15, False), (9, False), (9, True)])
def test_an_export_that_is_ended_by_a_signal_can_be_tried_again(run, number, exists):
    if exists:
        Path("out").mkdir()
    line = f"export_translator --model {run.reference('transformer', TAUGHT)} --output out"
    program = (
        "import pathlib, signal, sys, gluon_mp.cli; "
        f"pathlib.Path.write_bytes = lambda *_: signal.raise_signal({number}); gluon_mp.cli.main()"
    )
    finish(start(line, program=("-c", program)), status=-number)
    assert bool(list(Path().rglob("*.partial"))) == (number == signal.SIGKILL)
    assert not Path("out/model.bin").exists()
    run(line)
    assert Path("out/model.bin").exists() and not list(Path().rglob("*.partial"))


@pytest.mark.slow
def test_sigterm_leaves_nothing_of_an_output(run):
    line = f"translate --model {run.reference('gnmt')} --output out.txt"
    process = start(line, stdin=subprocess.PIPE)
    wait_until(os.listdir, process)
    process.terminate()
    process.wait(60)
    finish(process, status=-signal.SIGTERM)
    assert not os.listdir()


def test_a_read_only_folder_is_named(run, monkeypatch, reviews):
    def refuse(path, *_, **__):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    line = f"predict --model {run.reference('bert')} --input {reviews}/valid.tsv --output out.tsv"
    monkeypatch.setattr(Path, "touch", refuse)
    said = run(line, 2).err
    assert "out.tsv: Read-only file system" in said and "disk is full" not in said


def test_escape_codes_are_text_on_a_terminal_and_raw_in_a_pipe(run, monkeypatch):
    Path("in.csv").write_text(f"text,id{ESCAPE}\ngood film,a{ESCAPE}\n")
    line = f"predict --model {run.reference('bert')} --keep_columns 1 --input"
    assert run(f"{line} in.csv").out.count(ESCAPE) == 2
    screen, terminal = pty.openpty()
    with open(terminal, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream)
        patch.setattr(sys, "stderr", stream)
        run(f"{line} in.csv")
        run(f"{line} '{ESCAPE}.csv'", 2)
    shown = b""
    while b"Error" not in shown or not shown.endswith(b"\n"):
        shown += os.read(screen, 4096)
    os.close(screen)
    assert shown.count(rb"\x1b[31m\x07") >= 3 and b"\x1b[31m" not in shown


def test_a_table_of_scored_translations_guards_its_formulas(run):
    Path("in.txt").write_text("good film\n")
    Path("given.txt").write_text("=1+1\n")
    line = f"translate --model {run.reference('gnmt')} --input in.txt --references given.txt"
    assert run(line).out.endswith("\t=1+1\n")
    run(f"{line} --output o.tsv")
    assert Path("o.tsv").read_text().endswith("\t'=1+1\n")
