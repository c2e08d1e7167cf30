"""From --train, --valid and --test to a task's rows, with some held out if none are to validate."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.cache import digest
from gluon_mp.training.flags import SplitFlags


class Reader(ABC):
    """How a task reads its files. The defaults are for rows in a list."""

    unit = "text"  # What `keys` gives.
    test_file = "test_predictions.tsv"
    scores_repeats = True  # Or only the first of the held-out rows that have one key.
    demonstration: Callable[[], tuple[Any, Any]]  # Rows to train and validate on, with no --train.

    @abstractmethod
    def training(self, path: Path) -> Any: ...

    def learn_from(self, train: list[Any]) -> None:  # noqa: B027
        """Such as the labels, from each training file's rows, before any other file is read."""

    @abstractmethod
    def scored(self, path: Path, is_test: bool) -> Any:
        """A test set needs no labels."""

    @abstractmethod
    def keys(self, rows: Any) -> Iterable[Hashable]:
        """Each row's text. Rows with one key are all held out, or none is."""

    def digest(self, rows: Any) -> str:
        return rows.digest()

    def draw(self, firsts: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Those to hold out, of the rows with which a key comes first."""
        return random.permutation(firsts)[: max(1, round(len(firsts) / 10))]

    def without(self, rows: Any, numbers: set[int]) -> Any:
        return [row for number, row in enumerate(rows) if number not in numbers]

    def only(self, train: list[Any], numbers: set[int]) -> Any:
        """The numbers run on from file to file."""
        return [row for number, row in enumerate(itertools.chain(*train)) if number in numbers]


class Splits(NamedTuple):
    train: list[Any]  # For each file.
    valid: dict[str, Any]  # By name. The first chooses the best model.
    test: dict[str, Any]  # By the file for its predictions.
    digests: dict[str, str]  # Of those three.
    weights: Sequence[float] = ()

    @classmethod
    def of(cls, reader: Reader, train: list[Any], valid: dict, test: dict) -> "Splits":
        parts = {"train": train, "valid": valid.values(), "test": test.values()}
        digests = {name: digest(list(map(reader.digest, part))) for name, part in parts.items()}
        return cls(train, valid, test, digests)

    @property
    def every_set(self) -> list[Any]:
        return [*self.train, *self.valid.values(), *self.test.values()]

    @property
    def chooser(self) -> Any:
        return next(iter(self.valid.values()))


def read_splits(reader: Reader, data: SplitFlags, seed: int, apart: bool) -> Splits:
    """With `apart`, nothing that is validated on is trained on, nor is a copy of it."""
    if data.is_demo:
        rows, held = reader.demonstration()
        reader.learn_from([rows])
        return Splits.of(reader, [rows], {"Held out": held}, {})
    others = [*data.valid, *filter(None, [data.test])]
    used = set(trainable(data.train, others) if apart else data.train)
    train = [reader.training(path) for path in data.train if path in used]
    reader.learn_from(train)
    named = zip(short_names(data.valid), data.valid)
    valid = {name: reader.scored(path, is_test=False) for name, path in named}
    test = {reader.test_file: reader.scored(data.test, is_test=True)} if data.test else {}
    if not valid:
        train, valid["Held out"] = hold_out(reader, train, seed, apart)
    weights = [weight for path, weight in zip(data.train, data.train_weights) if path in used]
    return Splits.of(reader, train, valid, test)._replace(weights=weights)


def hold_out(reader: Reader, train: list[Any], seed: int, apart: bool = True) -> tuple[list, Any]:
    """What is left of each file, and the rows to validate on."""
    by_file = [np.fromiter(map(hash, reader.keys(rows)), np.int64) for rows in train]
    ends = np.cumsum([0, *map(len, by_file)])
    keys = np.concatenate(by_file) if apart else np.arange(ends[-1])
    firsts, unit = np.sort(np.unique(keys, return_index=True)[1]), reader.unit
    if len(firsts) < 2:
        raise UserError(f"--train has only one {unit}, so none can be held out. Give --valid.")
    drawn = reader.draw(firsts, np.random.default_rng(seed))
    log.info(f"There is no --valid, so {len(drawn):,} of {len(firsts):,} {unit}s are held out.")
    is_held = np.isin(keys, keys[drawn])
    held = (set(np.flatnonzero(part).tolist()) for part in np.split(is_held, ends[1:-1]))
    scored = np.flatnonzero(is_held) if reader.scores_repeats else drawn
    return list(map(reader.without, train, held)), reader.only(train, set(scored.tolist()))


def trainable(train: Sequence[Path], scored: Iterable[Path]) -> list[Path]:
    """Without the files that are scored, which a glob easily takes in, if any others are left."""
    taken = {path.resolve() for path in scored}
    both = [path for path in train if path.resolve() in taken]
    if both and len(both) == len(train):
        log.warning(f"{both[0]} is all that --train has, so its scores will flatter the model.")
        return list(train)
    if both:
        log.info(f"Left out of training, as it is scored: {', '.join(map(str, both))}")
    return [path for path in train if path not in both]


def short_names(paths: Sequence[Path]) -> list[str]:
    """
    >>> short_names([Path("a/news.tsv.gz"), Path("a/chat.tsv")])
    ['news', 'chat']
    >>> short_names([Path("news/valid.tsv"), Path("chat/valid.tsv")])
    ['news', 'chat']
    """
    whole = [path.absolute() for path in paths]
    spellings = [(p.name.split(".")[0], p.name, p.parent.name, str(p)) for p in whole]
    for names in zip(*spellings):
        if len(set(names)) == len(names):
            return list(names)
    if paths:
        raise UserError("--valid names one file twice.")
    return []
