"""The tutorials run as they are written, on the real data, and print what they show.

A block with a title is saved under that name, a diff makes its second file from its first, and a
shell block is run. Each line of a `text` block must be in the last output, but for its numbers.
Output whose words depend on the training stands in a block with no language.
"""

import gzip
import itertools
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.commands import ROOT

BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)
DOWNLOAD_FOLDER = re.compile(r"https://raw\.githubusercontent\.com/\S+/")
NUMBER = re.compile(r"\b[0-9a-f]{16}\b|\d[\d,.]*(?:e-\d+)?")


def follow(page, downloads, shorter):
    """Returns the output of each shell block. `downloads` is a folder in place of the web."""
    text = DOWNLOAD_FOLDER.sub(f"{downloads.as_uri()}/", (ROOT / "docs" / page).read_text("utf-8"))
    for usual, short in shorter.items():
        assert usual in text
        text = text.replace(usual, short)
    outputs = []
    for language, title, block in BLOCK.findall(text):
        if title:
            Path(title).write_text(block, "utf-8")
        elif language == "diff":
            apply(block)
        elif language == "sh":
            outputs.append(shell(block))
        elif language == "text":
            for line in block.splitlines():
                shown = line.removesuffix("...").rstrip()
                assert NUMBER.sub("0", shown) in NUMBER.sub("0", outputs[-1]), outputs[-1]
    return outputs


def apply(diff):
    source, target, *lines = diff.splitlines()
    before, after = ("\n".join(x[1:] for x in lines if not x.startswith(mark)) for mark in "+-")
    text = Path(source.removeprefix("--- ")).read_text()
    assert before in text
    Path(target.removeprefix("+++ ")).write_text(text.replace(before, after))


def shell(block):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    process = subprocess.Popen(
        ["bash", "-ec", block.strip()],
        **{"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"},
        env=os.environ | {"PATH": path},
        start_new_session=True,
        # A shell's background job, as CI may be, inherits an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    output, will_stop = "", "# Press Ctrl-C" in block
    status = 130 if will_stop else int("# This fails" in block)
    for line in process.stdout:
        output += line
        if will_stop and " Batch " in line:
            os.killpg(process.pid, signal.SIGINT)
            will_stop = False
    assert process.wait() == status, output
    return output


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.mark.slow
def test_from_one_gpu_to_four(shared):
    *_, resumed, unbroken = follow("tutorial-loop.md", shared / "data/ud_partut", {})
    losses = [re.findall(r"last loss (\S+)", output) for output in (resumed, unbroken)]
    assert losses[0] == losses[1] and float(losses[0][1]) < 0.3


@pytest.mark.hub
def test_a_classifier_from_a_spreadsheet(shared):
    shorter = {
        "--save_dir runs/tickets": "--save_dir runs/tickets --max_updates 2",
        " --max_updates 40 --valid_interval 10": "",  # So the run does not choose those.
    }
    outputs = follow("tutorial-classifier.md", shared / "data/banking77", shorter)
    worst = [int(line.split(",")[0]) for line in Path("worst.csv").read_text().splitlines()[1:13]]
    assert set(worst) >= set(range(10))
    predicted, served = (re.findall(r"\s(0\.\d+)$", outputs[at], re.MULTILINE) for at in (-4, -1))
    assert len(served) == 2
    assert list(map(float, served)) == pytest.approx(list(map(float, predicted)), abs=2e-4)


@pytest.mark.slow
def test_a_translator(shared, tmp_path):
    splits = [("train", "train", 1280), ("val", "val", 20), ("test2016", "test_2016_flickr", 20)]
    for (ours, published, rows), language in itertools.product(splits, ("de", "en")):
        with gzip.open(shared / f"data/multi30k/raw/{ours}.{language}.gz") as whole:
            first = b"".join(itertools.islice(whole, rows))
        (tmp_path / f"{published}.{language}.gz").write_bytes(gzip.compress(first))
    shorter = {"log_interval = 100": "log_interval = 5", "num_hidden = 128": "num_hidden = 32"}
    *_, resumed, unbroken, translated = follow("tutorial-translator.md", tmp_path, shorter)
    digest = re.compile(r"weights: (\w+)")
    assert digest.search(resumed)[1] == digest.search(unbroken)[1]
    assert len(translated.splitlines()) == 2
