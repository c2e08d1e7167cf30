"""BLEU and chrF, as sacreBLEU computes and signs them."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import sacrebleu
from sacrebleu.metrics.base import Metric

from gluon_mp.training.intervals import RowScores, summed

BleuTokenizer = Literal["13a", "none", "intl", "char", "zh"]
# As Unicode's names begin. These scripts put no spaces between words, or few.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_LONGEST_NGRAM = 4


class _BySentence(Metric):
    """sacreBLEU's own bootstrap rests on these two methods, but pairs no systems with a loss."""

    def statistics(self, translations: list[str], references: Sequence[Sequence[str]]) -> Any:
        return self._extract_corpus_statistics(translations, references)

    def of_sums(self, sums: list[float]) -> float:
        return self._compute_score_from_stats(list(map(round, sums))).score


class _Bleu(_BySentence, sacrebleu.BLEU):
    pass


class _Chrf(_BySentence, sacrebleu.CHRF):
    pass


class Scorer:
    def __init__(self, tokenizer: str) -> None:
        self._has_scored, self._tokenizer = False, tokenizer
        self._metrics = {"bleu": _Bleu(tokenize=tokenizer, force=True), "chrf": _Chrf()}

    def row_scores(
        self,
        translations: list[str],
        references: Sequence[Sequence[str]],
        losses: Sequence[tuple[float, int]],
    ) -> RowScores:
        """`losses` has each target's cross-entropy, and the tokens that it is the sum over."""
        metrics, self._has_scored = self._metrics, True
        bleu, chrf = (each.statistics(translations, references) for each in metrics.values())

        def of_sums(sums: np.ndarray) -> dict[str, float]:
            (loss, tokens), *own = (x.tolist() for x in np.split(sums, [2, 2 + len(bleu[0])]))
            scores = {name: metrics[name].of_sums(x) for name, x in zip(metrics, own)}
            return {"loss": loss / tokens, **scores}

        rows = [[*loss, *first, *second] for loss, first, second in zip(losses, bleu, chrf)]
        return summed(rows, of_sums, f"translations with --bleu_tokenizer {self._tokenizer}")

    def signatures(self) -> dict[str, str]:
        if not self._has_scored:  # A signature needs the number of references.
            self.row_scores([""], [[""]], [(0.0, 1)])
        return {name: str(metric.get_signature()) for name, metric in self._metrics.items()}


def suitable_tokenizer(references: list[str], tokenised: bool) -> BleuTokenizer:
    """By the script, since a file's ending need not name its language."""
    scripts: Counter[str] = Counter()
    for character, count in Counter("".join(references)).items():
        if character.isalpha():
            scripts[unicodedata.name(character, "?").split()[0]] += count
    unspaced = sum(scripts[script] for script in _UNSPACED)
    if 5 * unspaced <= scripts.total():  # One such character says as much as several letters.
        return "none" if tokenised else "13a"
    words = sum(len(line.split()) for line in references)
    if tokenised and words >= _LONGEST_NGRAM * len(references):
        return "none"
    return "zh" if scripts["CJK"] > 0.95 * unspaced else "char"
