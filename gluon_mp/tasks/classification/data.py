"""From the data flags to labelled rows."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.tasks.classification import glue
from gluon_mp.tasks.classification.examples import (
    Examples,
    Texts,
    as_one_file,
    joined,
    read_scored,
    read_training,
)
from gluon_mp.tasks.classification.flags import DataFlags, Flags
from gluon_mp.tasks.classification.label_sets import LabelSets
from gluon_mp.tasks.classification.labels import Labels, find_labels
from gluon_mp.tasks.classification.notation import plain
from gluon_mp.training.splits import Reader, SplitRule, Splits, read_splits

DEMO_FILE = Path(__file__).with_name("demo.tsv")


class TableReader(Reader):
    whole: Examples  # The training files, with the rows that are held out.
    labels: Labels

    def __init__(self, data: DataFlags) -> None:
        self._data, self.task = data, glue.find_task(data.task_name) if data.task_name else None

    def splits(self, flags: Flags, rule: SplitRule) -> Splits:
        if self.task:
            return self._glue_splits(self.task, trains=flags.run.max_updates != 0)
        data = replace(flags.data, train=flags.data.train or (DEMO_FILE,))
        return read_splits(self, data, rule)

    def joined(self, parts: list[Examples], pattern: Path) -> Examples:
        return as_one_file(parts, pattern)

    def training(self, path: Path) -> Examples:
        data = self._data
        return read_training(
            path, data, data.encoding, data.label_column, data.label_type == "multi"
        )

    def learn_from(self, train: list[Examples]) -> None:
        self.whole = joined(train)
        self.labels = find_labels(self.whole, self._data.label_type)

    def scored(self, path: Path, is_test: bool) -> Examples:
        data, trained = self._data, (self.whole.columns, self.labels.classes or [])
        return read_scored(path, data, data.encoding, *trained, optional=is_test)

    def keys(self, rows: Examples) -> list[Texts]:
        return rows.texts

    def answers(self, rows: Examples) -> Iterator[str]:
        return map(plain, rows.labels or [])

    def draw(self, firsts: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """A tenth of each class, or of each range of scores. Every class stays in training."""
        targets = self.labels.compact_targets(self.whole)
        values = targets.rarest(firsts) if isinstance(targets, LabelSets) else targets[firsts]
        order = random.permutation(len(values))
        order = order[np.argsort(values[order], kind="stable")]
        spare = order[1:][(np.diff(values[order]) == 0) | (self.labels.classes is None)]
        if not len(spare):
            raise UserError(f"{self.whole.path} has too few texts to hold some out. Give --valid.")
        size = min(len(spare), max(1, round(len(values) / 10)))
        return firsts[spare[((np.arange(size) + 0.5) * len(spare) / size).astype(int)]]

    def without(self, rows: Examples, numbers: set[int]) -> Examples:
        return rows.subset(super().without(range(len(rows.texts)), numbers))

    def only(self, train: list[Examples], numbers: set[int]) -> Examples:
        return self.whole.subset(sorted(numbers))

    def _glue_splits(self, task: glue.GlueTask, trains: bool) -> Splits:
        folder = glue.find_folder(task, self._data.data_dir)

        def read(name: str) -> Examples:
            return glue.read_split(task, folder / f"{name}.tsv", self._data.encoding)

        valid = {end[1:]: read(f"dev{end}") for end in task.parts}
        there = [end for end in task.parts if (folder / f"test{end}.tsv").exists()]
        test = {f"{task.name}{task.parts[end]}.tsv": read(f"test{end}") for end in there}
        if "SST.tsv" in test:  # GluonNLP's name, which the leaderboard does not take.
            test["SST-2.tsv"] = test["SST.tsv"]
        self.whole = read("train") if trains else next(iter(valid.values()))
        self.labels = Labels(list(task.classes) if task.classes else None)
        return Splits.of(self, [self.whole], valid, test)
