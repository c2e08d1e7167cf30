"""The account of the data: how much of it was left out, cut, unknown or suspect, and why."""

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError


class Fate(NamedTuple):
    """Something that befalls a part of the data."""

    unit: str  # In the plural.
    what: str  # It follows "3 of 40 rows".
    cure: str = ""  # A sentence that names the flag.
    tolerated: float = 0.0  # The share up to which it is a plain line, and no warning.
    is_loss: bool = False  # Nothing right is learnt from that part, so it must not be the most.


class Account:
    """
    >>> account, long = Account(), Fate("rows", "are cut", "Raise --max_len.")
    >>> account.count(long, 1, of=30)
    >>> account.count(long, 2, of=10)
    >>> list(account.lines("a.csv"))
    [(30, 'a.csv: 3 of 40 rows (7.5%) are cut. Raise --max_len.')]
    """

    def __init__(self) -> None:
        self._counts: dict[tuple[str, Fate], tuple[int, int]] = {}

    def count(self, fate: Fate, some: int, of: int, source: str = "") -> None:
        """Call it for all of the data, also where none is affected. A report names the source."""
        earlier, total = self._counts.get((source, fate), (0, 0))
        self._counts[source, fate] = earlier + int(some), total + int(of)

    def __getitem__(self, fate: Fate) -> int:
        return sum(some for (_, known), (some, _) in self._counts.items() if known == fate)

    def add(self, other: "Account", source: str = "") -> None:
        for own, fate, some, total in other.record():
            self.count(fate, some, total, own or source)

    def clear(self) -> None:
        self._counts.clear()

    def lines(self, source: str) -> Iterator[tuple[int, str]]:
        """Each with its level in the log. `source` is that of the counts that name none."""
        for (own, fate), (some, total) in self._counts.items():
            if some:
                line = _in_words(own or source, fate, some, total)
                is_grave = some > fate.tolerated * total
                yield (logging.WARNING, f"{line} {fate.cure}") if is_grave else (logging.INFO, line)

    def report(self, source: str) -> None:
        """Logs the counts, and starts anew."""
        for level, line in self.lines(source):
            log.log(level, line.rstrip())
        self.clear()

    def refuse_if_mostly_lost(self, source: str) -> None:
        """Losses of one unit add up, as a row is left out for one reason."""
        losses = [(*key, *counts) for key, counts in self._counts.items() if key[1].is_loss]
        for kind in dict.fromkeys((own, fate.unit) for own, fate, _, _ in losses):
            alike = [loss for loss in losses if (loss[0], loss[1].unit) == kind and loss[2]]
            if sum(some / total for _, _, some, total in alike) > 0.5:
                causes = (
                    f"{_in_words(own or source, fate, some, total)} {fate.cure}"
                    for own, fate, some, total in alike
                )
                raise UserError(f"Most of the data would be lost. {' '.join(causes)}")

    def record(self) -> list[Any]:
        """As JSON, for the cache."""
        return [[*key, *counts] for key, counts in self._counts.items()]

    @classmethod
    def from_record(cls, record: list[Any]) -> "Account":
        account = cls()
        for source, fate, some, total in record:
            account.count(Fate(*fate), some, total, source)
        return account


def _in_words(source: str, fate: Fate, some: int, total: int) -> str:
    share = f"{100 * some / total:.2g}" if some < total / 10 else f"{100 * some // total}"
    return f"{source}: {some:,} of {total:,} {fate.unit} ({share}%) {fate.what}."
