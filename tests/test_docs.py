"""The manual's examples run, and its commands and flags exist."""

import ast
import re
import runpy
import shlex
import sys

import gluonnlp
import mxnet as mx
import numpy as np
import pytest

import gluon_mp
from gluon_mp.cli import schemas
from gluon_mp.config.given import from_words

from support.commands import ROOT
from support.models import tagged

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


LOOPS = [page for page in PAGES if "TrainStep" in "".join(blocks(page, "python"))]


@pytest.mark.parametrize("page", LOOPS, ids=lambda page: page.name)
def test_python_examples_train(page, tmp_path, monkeypatch, strict_contexts):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    assert np.isfinite(names["result"].loss) and names["result"].applied


@pytest.mark.parametrize(
    ("example", "tolerance", "limit"),
    [
        ("own_loop.py", 1e-2, 0.5),
        pytest.param("fixed_shards.py", 1e-4, 2.5, marks=pytest.mark.slow),
    ],
)
def test_an_example_learns_the_same_on_any_contexts(
    monkeypatch, strict_contexts, example, tolerance, limit
):
    def last_loss(contexts):
        monkeypatch.setattr(sys, "argv", [example, contexts])
        return runpy.run_path(str(ROOT / "examples" / example))["loss"]

    one = last_loss("1")
    assert last_loss("4") == pytest.approx(one, rel=tolerance) and one < limit


def test_the_readmes_diff_keeps_the_updates(capsys):
    [diff] = blocks(ROOT / "README.md", "diff")
    batches = [tuple(map(mx.nd.array, tagged(rows, seed=rows)[:2])) for rows in (8, 3)]

    def run_without(mark, **devices):
        net = mx.gluon.nn.HybridSequential()
        net.add(mx.gluon.nn.Embedding(20, 6), mx.gluon.nn.Dense(9, flatten=False))
        names = {"net": net, "params": net.collect_params(), "batches": batches, **devices}
        names |= {"gluon_mp": gluon_mp, "gluonnlp": gluonnlp, "Trainer": mx.gluon.Trainer}
        names |= {"autograd": mx.autograd, "token_losses": token_losses}
        exec("\n".join(line[1:] for line in diff.splitlines() if line[0] != mark), names)
        return net

    def token_losses(net, words, tags):
        return -mx.nd.pick(net(words).log_softmax(), tags), words > 5

    gluon_mp.verify(
        lambda contexts: run_without("-", contexts=contexts),
        reference=lambda: run_without("+", context=mx.cpu()),
    )
    assert "2 updates have the same gradients as in the reference" in capsys.readouterr().out


def test_the_messages_to_troubleshoot_are_those_of_the_code():
    trees = (ast.parse(path.read_text("utf-8")) for path in ROOT.glob("gluon_mp/**/*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree))
    said = " ".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    page = (ROOT / "docs" / "troubleshooting.md").read_text("utf-8")
    quoted = re.findall("`(.+?)`", " ".join(re.findall(r"^\| (`.+?`) \|", page, re.MULTILINE)))
    of_others = ("module 'numpy'", "has not been updated by", "was not initialized on")
    ours = [message for message in quoted if not message.startswith(of_others)]
    assert len(ours) > 20
    parts = (part for message in ours for part in message.split("utf-8"))  # That is a variable.
    assert [part for part in parts if part not in said] == []


def test_commands_parse():
    text = "".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", "")
    commands = re.findall(r"(?:scripts/(\w+)\.py|gluon-mp (\w+))([^\n<>#|]*)", text)
    assert len(commands) > 20
    known = schemas()
    for script, installed, line in commands:
        name, words = script or installed, shlex.split(line.partition(" -- ")[0])
        from_words(name, known[name], words)  # It raises for a flag or value that is not there.


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    links = {
        page: {
            page.parent / to for to in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text("utf-8"))
        }
        for page in PAGES
    }
    assert [to for targets in links.values() for to in targets if not to.exists()] == []
    assert links[PAGES[0]] >= set(PAGES[1:])
