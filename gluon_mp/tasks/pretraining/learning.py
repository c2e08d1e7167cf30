"""Is it learning? What guessing by word frequency would score, and the model's guesses to read."""

from collections.abc import Iterator, Sequence

import numpy as np

from gluon_mp.data.account import Account
from gluon_mp.data.text import excerpt
from gluon_mp.encoders.model import UNKNOWN
from gluon_mp.tasks.pretraining.examples import FIXED, Example, Examples
from gluon_mp.tasks.pretraining.masking import Vocabulary

_UNKNOWN = UNKNOWN._replace(cure=f"{UNKNOWN.cure} --from_scratch learns a vocabulary.")
PATIENCE = 300  # Updates after the warm-up.
_MARGIN = 0.99  # A model that has learnt the frequencies and no more stays near their loss.
_SHOWN_ROWS, _SHOWN_TOKENS = 3, 24


class Frequencies:
    """Of the tokens that can be masked, in the training rows."""

    def __init__(self, train: Sequence[Examples]) -> None:
        vocabulary, counts = train[0].vocabulary, np.sum([e.rows.stream.counts for e in train], 0)
        self.unknown_share = np.divide(*_unknown_and_all(train))
        held = train[0].rows.stream.ids[train[0].rows.end :]
        for start in range(0, len(held), 2**20):  # bincount makes a copy.
            counts -= np.bincount(held[start : start + 2**20], minlength=len(counts))
        counts *= vocabulary.is_ordinary
        shares, self._commonest = counts / max(counts.sum(), 1), counts.argmax()
        self.training_loss = float(-shares[counts > 0] @ np.log(shares[counts > 0]))
        # After Good and Turing: new tokens are as likely as those that were seen once.
        new = (np.sum(counts == 1) + 1) / (counts.sum() + 1)
        self._losses = -np.log((1 - new) * shares + new / len(vocabulary.ordinary))

    def metrics(self, words: np.ndarray) -> dict[str, float]:
        return {
            "baseline_loss": float(self._losses[words].mean()),
            "baseline_accuracy": float(np.mean(words == self._commonest)),
        }


def count_unknown(texts: Sequence[Examples], account: Account) -> None:
    account.count(_UNKNOWN, *_unknown_and_all(texts))


def _unknown_and_all(texts: Sequence[Examples]) -> tuple[int, int]:
    vocabulary, counts = texts[0].vocabulary, np.sum([e.rows.stream.counts for e in texts], 0)
    unknown = counts[vocabulary.unknown]
    return unknown, unknown + counts[vocabulary.ordinary].sum()


def beats(loss: float, baseline: float) -> bool:
    return loss < _MARGIN * baseline


def likely_causes(frequencies: Frequencies, lr: float) -> str:
    causes = [
        f"an --lr that is too high or too low (it is {lr:g}; a small model likes 1e-3, BERT-base "
        "1e-4), or too short a warm-up",
        "too few updates, or too little text",
        "text whose words are in no natural order, such as a list",
    ]
    if frequencies.unknown_share > UNKNOWN.tolerated:
        causes.insert(0, f"text of which {frequencies.unknown_share:.0%} is unknown tokens")
    return f"The likely causes: {'; '.join(causes)}."


def as_shown(example: Example, vocabulary: Vocabulary) -> str:
    return _spelt([vocabulary.spell(token) for token in example.shown[: 2 * _SHOWN_TOKENS]])


def filled_in(examples: Examples, guesses: Sequence[Sequence[int]]) -> Iterator[str]:
    """Parts of a few rows."""
    rows = [row for row, some in enumerate(guesses) if some]
    for row in rows[:: -(-len(rows) // _SHOWN_ROWS)]:
        example = examples.draw(row, *FIXED)
        start = max(1, example.chosen[0] - _SHOWN_TOKENS // 3)
        tokens = with_guesses(example, guesses[row], examples.vocabulary)
        yield _spelt(tokens[start : start + _SHOWN_TOKENS])


def with_guesses(example: Example, guesses: Sequence[int], vocabulary: Vocabulary) -> list[str]:
    """Its tokens, with [right guess] or [wrong guess|word] in place of each mask."""
    tokens = list(map(vocabulary.spell, example.ids))
    for step, guess in zip(example.chosen, guesses):
        if example.shown[step] != example.ids[step]:  # Else the model could read it.
            wrong = f"{vocabulary.spell(guess)}|" * int(guess != example.ids[step])
            tokens[step] = f"[{wrong}{tokens[step]}]"
    return tokens


def _spelt(tokens: list[str]) -> str:
    return excerpt(" ".join(tokens), 400)
