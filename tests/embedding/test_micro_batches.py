"""How an update's texts are cut, and what stays in memory between its passes."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

from gluon_mp.base.slices import bounds_by_tokens
from gluon_mp.core import gradient_cache

from support.commands import events
from support.embedders import distinct_texts, write_rows


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8).map(sorted), st.integers(1, 4))
def test_no_other_cut_has_a_smaller_largest_part(lengths, parts):
    def largest(bounds):
        return max((b - a) * lengths[b - 1] for a, b in itertools.pairwise(bounds))

    found, count = bounds_by_tokens(lengths, parts), len(lengths)
    assert (found[0], found[-1]) == (0, count) and found == sorted(set(found))
    every = itertools.combinations_with_replacement(range(count + 1), parts - 1)
    assert len(found) <= parts + 1
    assert largest(found) == min(largest([0, *inner, count]) for inner in every)


@pytest.mark.parametrize("kind", ["classes", "scores"])
def test_a_large_update_keeps_no_graph_and_has_the_same_bits(run, monkeypatch, threads, kind):
    texts = [distinct_texts(24, seed) for seed in range(1 + (kind == "scores"))]
    header = ["text1", "text2", "score"] if kind == "scores" else ["text", "label"]
    table = write_rows(Path("rows.jsonl"), header, zip(*texts, [0, 1, 2] * 8))
    flags, kept, with_graph = f"--train {table} --batch_size 12", [], gradient_cache._with_graph
    monkeypatch.setattr(gradient_cache, "_with_graph", lambda *x: kept.append(1) or with_graph(*x))
    run.train("embedder", f"{flags} --save_dir small")
    assert kept
    kept.clear()
    monkeypatch.setattr("gluon_mp.training.loop.MOST_KEPT_TOKENS", 20)
    threads(2)
    run.train("embedder", flags)
    assert not kept and events("run") == events("small")
    np.testing.assert_equal(*(load_file(f"{x}/model.safetensors") for x in ("run", "small")))
