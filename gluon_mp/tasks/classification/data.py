"""From the data flags to labelled rows."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.tasks.classification import glue
from gluon_mp.tasks.classification.examples import Examples, read_scored, read_training
from gluon_mp.tasks.classification.flags import Flags
from gluon_mp.tasks.classification.labels import Labels, find_labels

DEMO_FILE = Path(__file__).with_name("demo.tsv")


class Splits(NamedTuple):
    train: Examples
    valid: dict[str, Examples]  # By the prefix of its metrics. The first chooses the model.
    test: dict[str, Examples]  # By the file for its predictions.
    labels: Labels
    whole: Examples  # The training file, with the rows that are held out.
    task: glue.GlueTask | None = None


def read_splits(flags: Flags) -> Splits:
    data = flags.data
    if data.task_name:
        return _read_glue(glue.find_task(data.task_name), flags)
    multi = data.label_type == "multi"
    whole = read_training(data.train or DEMO_FILE, data, data.encoding, data.label_column, multi)
    labels = find_labels(whole, data.label_type)

    def read(path: Path, optional: bool) -> Examples:
        classes = labels.classes or []
        return read_scored(path, data, data.encoding, whole.columns, classes, optional=optional)

    if data.valid:
        train, valid = whole, read(data.valid, optional=False)
    else:
        train, valid = hold_out(whole, labels, flags.update.seed)
        log.info(f"There is no --valid, so {len(valid.texts):,} rows of --train are held out.")
        trained = set(train.texts)
        if seen := sum(texts in trained for texts in valid.texts):
            log.warning(
                f"{seen:,} of them repeat a training row's text, which flatters the scores. Remove "
                "the repeats, or give --valid."
            )
    test = {"test_predictions.tsv": read(data.test, optional=True)} if data.test else {}
    return Splits(train, {"": valid}, test, labels, whole)


def hold_out(train: Examples, labels: Labels, seed: int) -> tuple[Examples, Examples]:
    """A tenth of each class, or of each range of scores. Every class stays in the training part."""
    values, random = labels.targets(train), np.random.default_rng(seed)
    if labels.multi:  # A row counts for its rarest label.
        values = np.where(values, values.sum(axis=0), len(values) + 1).argmin(axis=1)
    order = random.permutation(len(values))
    order = order[np.argsort(values[order], kind="stable")]
    by_class = defaultdict(list)
    for row in order.tolist():
        by_class[values[row] if labels.classes else 0].append(row)
    spare = [row for rows in by_class.values() for row in rows[1:]]
    if not spare:
        raise UserError(f"{train.path} has too few rows to hold some out. Give --valid.")
    size = min(len(spare), max(1, round(len(values) / 10)))
    held = {spare[int((index + 0.5) * len(spare) / size)] for index in range(size)}
    kept = [row for row in range(len(values)) if row not in held]
    return train.subset(kept), train.subset(sorted(held))


def _read_glue(task: glue.GlueTask, flags: Flags) -> Splits:
    folder = glue.find_folder(task, flags.data.data_dir)

    def read(name: str) -> Examples:
        return glue.read_split(task, folder / f"{name}.tsv", flags.data.encoding)

    valid, test = {}, {}
    for index, (end, submitted) in enumerate(task.parts.items()):
        valid[f"{end[1:]}_" if index else ""] = read(f"dev{end}")
        if (folder / f"test{end}.tsv").exists():
            test[f"{task.name}{submitted}.tsv"] = read(f"test{end}")
    train = valid[""] if flags.run.max_updates == 0 else read("train")
    labels = Labels(list(task.classes) if task.classes else None)
    return Splits(train, valid, test, labels, train, task)
