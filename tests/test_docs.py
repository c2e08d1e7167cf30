"""The manual's examples run, and its commands and flags exist."""

import re
import runpy
import shlex
import sys

import numpy as np
import pytest

from gluon_mp.cli import schemas
from gluon_mp.config.given import from_words

from support.commands import ROOT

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
