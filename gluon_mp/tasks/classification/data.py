"""From the data flags to labelled rows."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gluon_mp.base.console import log
from gluon_mp.tasks.classification import glue
from gluon_mp.tasks.classification.columns import Columns, Examples, read_examples
from gluon_mp.tasks.classification.flags import Flags
from gluon_mp.tasks.classification.labels import find_classes, hold_out

DEMO_FILE = Path(__file__).with_name("demo.tsv")


class Splits(NamedTuple):
    train: Examples
    valid: dict[str, Examples]  # By the prefix of its metrics. The first chooses the model.
    test: dict[str, Examples]  # By the file for its predictions.
    classes: list[str] | None
    task: glue.GlueTask | None = None


def read_splits(flags: Flags) -> Splits:
    data = flags.data
    if data.task_name:
        return _read_glue(glue.find_task(data.task_name), flags)
    asked = Columns(data.texts, data.label_column, data.has_header)
    train = read_examples(data.train or DEMO_FILE, asked, data.encoding, labelled=True)
    classes = find_classes(train, data.label_type)
    same = replace(train.columns, header=data.has_header)
    kind = f"{len(classes):,} classes" if classes else "a score"
    log.info(f"Label: column {same.label}, {kind}.")
    if data.valid:
        valid = read_examples(data.valid, same, data.encoding, labelled=True)
    else:
        train, valid = hold_out(train, classes, flags.update.seed)
        log.info(f"There is no --valid, so {len(valid.texts):,} rows of --train are held out.")
    test = {}
    if data.test:
        test["test_predictions.tsv"] = read_examples(data.test, same, data.encoding, labelled=None)
    return Splits(train, {"": valid}, test, classes)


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
    return Splits(train, valid, test, task.classes and list(task.classes) or None, task)
