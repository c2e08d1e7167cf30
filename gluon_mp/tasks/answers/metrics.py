"""Exact match and F1, by the method of SQuAD's scripts (Rajpurkar et al. 2016 and 2018)."""

import re
import string
from collections import Counter
from collections.abc import Sequence

import numpy as np

from gluon_mp.training.task import Metrics

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


def score(true: Sequence[Sequence[str]], predicted: Sequence[str]) -> Metrics:
    """A question with no true answers is unanswerable, and an empty prediction says so."""
    answerable = np.array([bool(answers) for answers in true])
    version_2 = not answerable.all()
    pairs = zip(true, predicted, strict=True)
    f1, exact = np.array([_best(answers, text, version_2) for answers, text in pairs]).T
    metrics = {"f1": f1.mean(), "exact_match": exact.mean()}
    if version_2 and answerable.any():
        metrics |= {
            "has_answer_f1": f1[answerable].mean(),
            "has_answer_exact_match": exact[answerable].mean(),
            "no_answer_accuracy": exact[~answerable].mean(),
        }
    return {name: float(value) for name, value in metrics.items()}


def _best(answers: Sequence[str], text: str, version_2: bool) -> tuple[float, float]:
    found, wanted = _words(text), list(map(_words, answers))
    if version_2:  # The two scripts differ only on answers with no words left, such as "the".
        wanted = [words for words in wanted if words] or [[]]
        if not found or wanted == [[]]:
            return (float(found in wanted),) * 2
    return max(_f1(words, found) for words in wanted), float(found in wanted)


def _f1(wanted: list[str], found: list[str]) -> float:
    shared = (Counter(wanted) & Counter(found)).total()
    return shared and 2 * shared / (len(wanted) + len(found))


def _words(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()
