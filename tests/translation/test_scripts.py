"""Targets in any script: their characters come back, and BLEU finds their words."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gluon_mp.tasks.translation.scores import Scorer, suitable_tokenizer
from gluon_mp.tasks.translation.vocabulary import Subwords, learn_subwords, one_line

from support.corpora import write_pairs

CHINESE = ["你好，这是什么（书）？", "我们今天去北京看朋友。"]
WRITTEN = [
    *CHINESE,
    "It is 5 m² … ½ ﬁne™",
    "Quoi\u202f? Là\u00a0!",
    "ｶﾀｶﾅ\u3000ＡＢ e\u0301 می\u200cروم",
]


@pytest.mark.parametrize("vocabulary", ["separate", "joint"])
def test_a_targets_characters_come_back_as_written(run, vocabulary):
    write_pairs(Path("mine"), [("cat", line) for line in WRITTEN])
    run.train(
        "gnmt", f"--train mine --valid mine --subwords 200 --epochs 0 --vocabulary {vocabulary}"
    )
    words = Subwords(Path("run/vocab.tgt.model").read_bytes())
    assert [words.decode(ids) for ids in words.encode(WRITTEN)] == WRITTEN
    assert Path("run/val_gt.txt").read_text("utf-8").splitlines() == WRITTEN


@settings(max_examples=20)
@given(
    st.lists(
        st.text(st.characters(categories=["L", "M", "N", "P", "Zs"], include_characters="\t"))
    ),
    st.sampled_from([10, 500]),
)
def test_any_training_text_comes_back(lines, size):
    lines = [*lines, "a" * 5000 + "𠀀"]  # A rare character, and beyond what is sampled of a line.
    words = Subwords(learn_subwords(lines, size))
    assert [words.decode(ids) for ids in words.encode(lines)] == list(map(one_line, lines))


@pytest.mark.parametrize(
    ("references", "tokenised", "expected"),
    [
        (CHINESE, False, "zh"),
        (CHINESE, True, "zh"),
        (["我们 今天 去 北京 。"], True, "none"),
        (["今日は東京へ行きます。"], False, "char"),
        (["วันนี้อากาศดีมาก"], False, "char"),
        (["오늘 날씨가 좋다"], False, "char"),
        (["We went to 北京 for the weekend."], False, "13a"),
        (["мы идём домой ."], True, "none"),
    ],
)
def test_a_perfect_translation_scores_100(references, tokenised, expected):
    assert suitable_tokenizer(references, tokenised) == expected
    assert Scorer(expected).row_scores(
        references, [references], [(0, 1)] * len(references)
    ).metrics()["bleu"] == pytest.approx(100)


def test_the_run_names_its_tokenizer_and_a_resume_keeps_it(run):
    write_pairs(Path("mine"), [("cat", line) for line in CHINESE], ("en", "zh"))
    flags = "--train mine --valid mine --tgt_lang zh --subwords 100 --epochs 0"
    plan = run.train("gnmt", flags).err
    assert "tok:zh" in plan and f"Target (zh, mine.zh): {CHINESE[0]}" in plan
    run.train("gnmt", f"{flags} --bleu_tokenizer 13a --save_dir early")
    run.train("gnmt", f"{flags} --save_dir early --resume --epochs 1")
    assert json.loads(Path("early/run.json").read_text())["settings"]["bleu_tokenizer"] == "13a"
