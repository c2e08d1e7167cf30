"""BLEU and chrF, as sacreBLEU computes and signs them."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import sacrebleu

BleuTokenizer = Literal["13a", "none", "intl", "char", "zh"]
# As Unicode's names begin. These scripts put no spaces between words, or few.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_LONGEST_NGRAM = 4


class Scorer:
    def __init__(self, tokenizer: str) -> None:
        self._has_scored = False
        self._metrics = {
            "bleu": sacrebleu.BLEU(tokenize=tokenizer, force=True),
            "chrf": sacrebleu.CHRF(),
        }

    def scores(self, translations: list[str], *references: Sequence[str]) -> dict[str, float]:
        metrics, self._has_scored = self._metrics.items(), True
        return {name: each.corpus_score(translations, references).score for name, each in metrics}

    def signatures(self) -> dict[str, str]:
        if not self._has_scored:  # A signature needs the number of references.
            self.scores([""], [""])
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
