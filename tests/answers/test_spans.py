"""The choice of a span, and its scores."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gluon_mp.data.account import Account
from gluon_mp.encoders.source import read_definition
from gluon_mp.encoders.tokenizer import Tokenizer
from gluon_mp.tasks.answers.answerer import best_span
from gluon_mp.tasks.answers.reading import Marked, Question, read_questions
from gluon_mp.tasks.answers.review import squad_scores as score
from gluon_mp.tasks.answers.rows import NOWHERE, Windowing


@given(st.integers(1, 12), st.integers(1, 15), st.integers(0, 999))
def test_the_best_span_is_the_best_of_all(tokens, longest, seed):
    starts, ends = np.random.default_rng(seed).normal(size=(2, tokens))
    every = [(a, b) for a in range(tokens) for b in range(a, min(a + longest, tokens))]
    assert best_span(starts, ends, longest) == max(every, key=lambda s: starts[s[0]] + ends[s[1]])


@pytest.mark.parametrize(
    ("true", "predicted", "f1", "exact"),
    [
        (["The U.S. Army"], "us  army!", 1, 1),
        (["red cat", "a cat cat"], "cat cat dog", 0.8, 0),
        (["theatre"], "atre", 0, 0),
        (["“cat”"], "cat", 0, 0),  # Only ASCII's punctuation is dropped.
        (["北京大学"], "北京", 0, 0),  # Words are what spaces divide.
        (["cat"], "", 0, 0),
        ([], "", 1, 1),
        ([], "the", 1, 1),
        ([], "cat", 0, 0),
        (["the"], "the", 0, 1),  # As the script of SQuAD 1.1 has it.
    ],
)
def test_scores_by_the_official_method(true, predicted, f1, exact):
    assert score([true], [predicted]) == pytest.approx({"f1": f1, "exact_match": exact})


def test_questions_with_and_without_answers_are_scored_apart_too():
    found = score([["red cat"], ["dog", "."], [], []], ["cat", "", "", "dog"])
    expected = {"f1": 5 / 12, "exact_match": 1 / 4, "has_answer_f1": 1 / 3}
    expected |= {"has_answer_exact_match": 0, "no_answer_accuracy": 1 / 2}
    assert found == pytest.approx(expected)


def tokenizer_of(model):
    _, definition, settings = read_definition(str(model))
    return Tokenizer(definition, 64, settings)


def targets(rows, context):
    ends = [
        row.characters[np.array(row.target) - row.offset] for row in rows if row.target != NOWHERE
    ]
    return {context[first[0] : last[1]] for first, last in ends}


@pytest.mark.parametrize("place", [0, 5, 6, 7, 20])
def test_some_window_holds_the_answer_wherever_it_is(tiny_bert, place):
    before = "Ünï " * place
    context = f"{before}Red  cat{' 东京' * (20 - place)}"
    question = Question("", "a " * 50, context, [Marked("Red  cat", len(before))])
    (cut,) = Windowing(max_len=16).cut(tokenizer_of(tiny_bert), [question], Account())
    assert max(len(row.ids) for row in cut.rows) == 16
    assert targets(cut.rows, context) == {"Red  cat"}


@pytest.mark.hub
@pytest.mark.parametrize(
    ("model", "language"),
    [("google-bert/bert-base-multilingual-cased", "zh"), ("FacebookAI/roberta-base", "en")],
)
def test_real_answers_are_found_among_real_tokens(shared, model, language):
    path = shared / f"data/xquad/xquad.{language}.json"
    questions, exact = read_questions(path, "utf-8", need_answers=True)[::4], 0
    for question, cut in zip(
        questions, Windowing(200).cut(tokenizer_of(model), questions, Account())
    ):
        found, true = targets(cut.rows, question.context), question.answers[0].text.strip()
        assert found and all(true in text for text in found)
        exact += found == {true}
    assert exact > 0.95 * len(questions)  # The others end inside a token.
