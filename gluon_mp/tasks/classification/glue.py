"""The layouts of GLUE's tasks, and of the three Chinese tasks of GluonNLP's script."""

from dataclasses import dataclass, replace
from pathlib import Path

import gluonnlp
import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.cache import downloading, mxnet_home
from gluon_mp.data.flags import TableFlags
from gluon_mp.data.formats import TSV, open_file
from gluon_mp.data.output import as_tsv
from gluon_mp.data.table import Table
from gluon_mp.tasks.classification.columns import Layout
from gluon_mp.tasks.classification.examples import Examples, take_examples


@dataclass(frozen=True)
class GlueTask:
    name: str
    loader: str | None  # In gluonnlp.data.
    texts: tuple[int, ...]
    label: int
    test_texts: tuple[int, ...]
    classes: tuple[str, ...] | None = ("0", "1")  # In GluonNLP's order, which its weights need.
    metrics: tuple[str, ...] = ("accuracy",)  # Those of the log. The first chooses the model.

    @property
    def parts(self) -> dict[str, str]:
        """How each dev and test file's name ends, and how its submission file's does."""
        return {"_matched": "-m", "_mismatched": "-mm"} if self.name == "MNLI" else {"": ""}


_ENTAILS = ("not_entailment", "entailment")
_THREE_WAY = ("neutral", "entailment", "contradiction")
_TASKS = (
    GlueTask("CoLA", "GlueCoLA", (3,), 1, (1,), metrics=("mcc",)),
    GlueTask("SST", "GlueSST2", (0,), 1, (1,)),
    GlueTask("SST-2", "GlueSST2", (0,), 1, (1,)),
    GlueTask("MRPC", "GlueMRPC", (3, 4), 0, (3, 4), metrics=("accuracy", "f1")),
    GlueTask("STS-B", "GlueSTSB", (7, 8), 9, (7, 8), None, ("pearson",)),
    GlueTask("QQP", "GlueQQP", (3, 4), 5, (1, 2), metrics=("accuracy", "f1")),
    GlueTask("MNLI", "GlueMNLI", (8, 9), -1, (8, 9), _THREE_WAY),
    GlueTask("QNLI", "GlueQNLI", (1, 2), 3, (1, 2), _ENTAILS),
    GlueTask("RTE", "GlueRTE", (1, 2), 3, (1, 2), _ENTAILS),
    GlueTask("WNLI", "GlueWNLI", (1, 2), 3, (1, 2)),
    GlueTask("XNLI", "BaiduErnieXNLI", (0, 1), 2, (0, 1), _THREE_WAY),
    GlueTask("LCQMC", None, (0, 1), 2, (0, 1)),
    GlueTask("ChnSentiCorp", "BaiduErnieChnSentiCorp", (1,), 0, (1,)),
)


def find_task(name: str) -> GlueTask:
    for task in _TASKS:
        if task.name.lower().replace("-", "") == name.lower().replace("-", ""):
            return task
    raise UserError(f"--task_name {name} is not one of {', '.join(t.name for t in _TASKS)}.")


def find_folder(task: GlueTask, data_dir: Path | None) -> Path:
    """`data_dir` is the task's folder, or the one above it. Without it, the task is downloaded."""
    if data_dir is not None:
        inner = data_dir / ("SST-2" if task.name == "SST" else task.name)
        return inner if inner.is_dir() else data_dir
    cure = "Put its train.tsv, dev.tsv and test.tsv into a folder, and give that as --data_dir."
    if task.loader is None:
        raise UserError(f"{task.name} cannot be downloaded. {cure}")
    glue = task.loader.startswith("Glue")
    name = f"glue_{task.loader[4:].lower().rstrip('2')}" if glue else "baidu_ernie_data"
    root = mxnet_home() / "datasets" / name
    with downloading(task.name, root, cure):
        for segment in ["train", *(split + end for split in ("dev", "test") for end in task.parts)]:
            getattr(gluonnlp.data, task.loader)(segment, root=str(root))
    return root if glue else root / "task_data" / task.name.lower()


def read_split(task: GlueTask, path: Path, encoding: str = "utf-8") -> Examples:
    test = path.name.startswith("test")
    form = TableFlags("yes" if test or task.name != "CoLA" else "no", separator="tab", quotes="no")
    table = Table(open_file(path, encoding, [TSV]), form, whole=True)
    if task.name == "QQP" and not test and (broken := table.leave_out_short_rows()):
        log.warning(f"{path}: {broken} rows are left out, which GLUE's first release has broken.")
    label = task.label % max(table.width, task.label + 1)
    layout = Layout(list(task.test_texts), []) if test else Layout(list(task.texts), [label])
    examples = replace(take_examples(table, layout), unread=())  # The task fixes the columns.
    if task.name == "XNLI" and examples.labels:
        examples.labels = [
            text.replace("contradictory", "contradiction") for text in examples.labels
        ]
    return examples


def submission(classes: list[str] | None, outputs: np.ndarray) -> bytes:
    if classes:
        predicted = [classes[index] for index in outputs.argmax(axis=1)]
    else:  # GLUE's server refuses a score outside STS-B's range.
        predicted = [f"{value:.3f}" for value in outputs[:, 0].clip(0, 5)]
    return as_tsv(["index", "prediction"], enumerate(predicted))
