"""The account of the tokens that a vocabulary lacks."""

from gluon_mp.data.account import Account, Fate
from gluon_mp.tasks.translation.vocabulary import Vocabulary

_UNKNOWN = [
    Fate(
        f"{side} tokens",
        "are unknown to the vocabulary",
        f"Check the languages, and in training {flag}, --min_freq and --subwords.",
        tolerated=0.05,
        is_loss=True,
    )
    for side, flag in (("source", "--src_vocab"), ("target", "--tgt_vocab"))
]


def count_unknown(side: int, words: Vocabulary, rows: list[list[int]], account: Account) -> None:
    """The source is side 0."""
    unknown = sum(row.count(words.unknown) for row in rows)
    account.count(_UNKNOWN[side], unknown, of=sum(map(len, rows)))
