"""From --train, --valid and --test to a task's rows, with some held out if none are to validate."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.account import Account, Fate
from gluon_mp.data.cache import digest
from gluon_mp.data.globs import files_of
from gluon_mp.training.flags import SplitFlags, TrainingFlags

HELD_OUT = "Held out"
_DISPUTED = "Check those labels, and whether they depend on a column that is not read."
_FLATTERS = "Its scores flatter the model. Take them out of --train, or score other rows."


class SplitRule(NamedTuple):
    """How a run splits its data. Its settings hold this, so that it keeps its splits to the end."""

    seed: int = 2  # Not --seed, so that runs can be compared on the same rows.
    by_text: bool = True  # Nothing that is validated on is trained on, nor is a copy of it.
    must_validate: bool = False  # Also if only a few rows can be held out.
    keeps_every_source: bool = False  # Also a --train all of whose files are scored.

    @classmethod
    def of(cls, flags: TrainingFlags, resumed: dict[str, Any] | None) -> "SplitRule":
        if resumed:
            return cls(**resumed["settings"]["split"])
        run = flags.run
        asks = run.early_stop or run.valid_interval or run.max_updates == 0 or flags.data.is_demo
        return cls(must_validate=bool(asks))


class Reader(ABC):
    """How a task reads its files. The defaults are for rows in a list."""

    unit = "text"  # What `keys` gives.
    test_file = "test_predictions.tsv"
    scores_repeats = True  # Or only the first of the held-out rows that have one key.
    fewest_held = 100  # Keys. With fewer, an accuracy is uncertain by over 10 points either way.
    demonstration: Callable[[], tuple[Any, Any]]  # Rows to train and validate on, with no --train.

    def files(self, path: Path) -> list[Path]:
        """Those to read for one value of a flag."""
        return files_of(path)

    def joined(self, parts: list[Any], pattern: Path) -> Any:
        """The rows of a glob's files, as if they were one file's."""
        return [row for part in parts for row in part]

    @abstractmethod
    def training(self, path: Path) -> Any: ...

    def learn_from(self, train: list[Any]) -> None:  # noqa: B027
        """Such as the labels, from each training file's rows, before any other file is read."""

    @abstractmethod
    def scored(self, path: Path, is_test: bool) -> Any:
        """A test set needs no labels."""

    def as_rows(self, read: Any) -> Any:
        """For a task whose rows depend on what `learn_from` has learnt."""
        return read

    @abstractmethod
    def keys(self, rows: Any) -> Iterable[Hashable]:
        """Each row's text. Rows with one key are all held out, or none is."""

    def answers(self, rows: Any) -> Iterable[Hashable]:
        """Each row's label, in a task where one key should have only one."""
        return ()

    def digest(self, rows: Any) -> str:
        return rows.digest()

    def hold_out(self, train: list[Any], rule: SplitRule) -> tuple[list[Any], Any]:
        return hold_out(self, train, rule)

    def draw(self, firsts: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Those to hold out, of the rows with which a key comes first."""
        return random.permutation(firsts)[: max(1, round(len(firsts) / 10))]

    def without(self, rows: Any, numbers: set[int]) -> Any:
        return [row for number, row in enumerate(rows) if number not in numbers]

    def only(self, train: list[Any], numbers: set[int]) -> Any:
        """The numbers run on from file to file."""
        return [row for number, row in enumerate(itertools.chain(*train)) if number in numbers]

    def overlap(self, train: list[Any], scored: list[Any]) -> list[tuple[int, int]]:
        """For each scored set, how many of its keys are trained on too, and how many it has."""
        keys = [set(self.keys(rows)) for rows in scored]
        seen = set().union(*keys).intersection(itertools.chain(*map(self.keys, train)))
        return [(len(own & seen), len(own)) for own in keys]


class Splits(NamedTuple):
    train: list[Any]  # For each file.
    valid: dict[str, Any]  # By name. The first chooses the best model. With none, the last is kept.
    test: dict[str, Any]  # By the file for its predictions.
    digests: dict[str, str]  # Of those three.
    account: Account  # A task adds what becomes of the training rows.
    weights: Sequence[float] = ()

    @classmethod
    def of(cls, reader: Reader, train: list[Any], valid: dict, test: dict) -> "Splits":
        parts = {"train": train, "valid": valid.values(), "test": test.values()}
        digests = {name: digest(list(map(reader.digest, part))) for name, part in parts.items()}
        return cls(train, valid, test, digests, Account())

    @property
    def every_set(self) -> list[Any]:
        return [*self.train, *self.valid.values(), *self.test.values()]

    @property
    def chooser(self) -> Any:
        return next(iter(self.valid.values()), None)

    def title(self, name: str) -> str:
        """Of a validation or test set, for the account."""
        kind, sets = ("Test", self.test) if name in self.test else ("Validation", self.valid)
        return f"{kind} data" + f" ({name})" * (len(sets) > 1)


def read_splits(reader: Reader, data: SplitFlags, rule: SplitRule) -> Splits:
    if data.is_demo:
        rows, held = reader.demonstration()
        reader.learn_from([rows])
        return Splits.of(reader, [rows], {HELD_OUT: held}, {})
    others = [*data.valid, *filter(None, [data.test])]
    files = {path: reader.files(path) for path in (*data.train, *others)}
    every, scored = ([x for path in paths for x in files[path]] for paths in (data.train, others))
    used = set(trainable(every, scored) if rule.by_text else every)
    sources = {path: [file for file in files[path] if file in used] for path in data.train}
    if rule.keeps_every_source:
        sources = {path: own or files[path] for path, own in sources.items()}

    def read(path: Path, own: list[Path], how: Callable[..., Any], **role: bool) -> Any:
        parts = [how(file, **role) for file in own]
        return parts[0] if own == [path] else reader.joined(parts, path)

    train = [read(path, sources[path], reader.training) for path in data.train if sources[path]]
    reader.learn_from(train)
    named = zip(short_names(data.valid), data.valid)
    valid = {name: read(path, files[path], reader.scored, is_test=False) for name, path in named}
    test = {}
    if data.test:
        test[reader.test_file] = read(data.test, files[data.test], reader.scored, is_test=True)
    train = list(map(reader.as_rows, train))
    valid, test = ({name: reader.as_rows(x[name]) for name in x} for x in (valid, test))
    given = valid | test
    if not valid:
        train, held = reader.hold_out(train, rule)
        valid = {} if held is None else {HELD_OUT: held}
    weights = [weight for path, weight in zip(data.train, data.train_weights) if sources[path]]
    splits = Splits.of(reader, train, valid, test)._replace(weights=weights)
    _count_repeats(reader, splits, given)
    return splits


def _count_repeats(reader: Reader, splits: Splits, scored: dict[str, Any]) -> None:
    unit, train, first, disputed = f"distinct {reader.unit}s", splits.train, dict[Any, Any](), set()
    for rows in train:
        for answer, key in zip(reader.answers(rows), reader.keys(rows)):
            if first.setdefault(key, answer) != answer:
                disputed.add(key)
    fate = Fate(unit, "come again with other labels", _DISPUTED, tolerated=0.05)
    splits.account.count(fate, len(disputed), of=len(first))
    fate = Fate(unit, "are trained on too", _FLATTERS, tolerated=0.05)
    for name, counts in zip(scored, reader.overlap(train, list(scored.values())) if scored else ()):
        splits.account.count(fate, *counts, source=splits.title(name))


def hold_out(reader: Reader, train: list[Any], rule: SplitRule) -> tuple[list, Any]:
    """What is left of each file, and the rows to validate on: None, if they would be too few."""
    by_file = [np.fromiter(map(hash, reader.keys(rows)), np.int64) for rows in train]
    ends = np.cumsum([0, *map(len, by_file)])
    keys = np.concatenate(by_file) if rule.by_text else np.arange(ends[-1])
    firsts, unit = np.sort(np.unique(keys, return_index=True)[1]), reader.unit
    if len(firsts) < 10 * reader.fewest_held and not rule.must_validate:
        log.info(
            f"There is no --valid, and a tenth of {len(firsts):,} {unit}s is too few to choose a "
            "model by. So all rows are trained on, and the last model is kept."
        )
        return train, None
    if len(firsts) < 2:
        raise UserError(f"--train has only one {unit}, so none can be held out. Give --valid.")
    drawn = reader.draw(firsts, np.random.default_rng(rule.seed))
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
    return [path for path in train if path.resolve() not in taken]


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
