"""The layouts of GLUE's tasks, and of the three Chinese tasks of GluonNLP's script."""

from dataclasses import dataclass
from pathlib import Path

import gluonnlp

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.downloads import downloading, mxnet_home
from gluon_mp.data.tables import read_rows
from gluon_mp.tasks.classification.columns import Columns, Examples, Layout, take_examples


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
    test, rows = path.name.startswith("test"), list(read_rows(path, encoding))
    width = len(rows[0].cells)
    header = rows.pop(0).cells if test or task.name != "CoLA" else []
    if task.name == "QQP" and (broken := sum(len(row.cells) < width for row in rows)) and not test:
        log.warning(f"{path}: {broken} rows are left out, which GLUE's first release has broken.")
        rows = [row for row in rows if len(row.cells) >= width]
    if not rows:
        raise UserError(f"{path} has a header and no rows.")
    texts, label = (
        (task.test_texts, None) if test else (task.texts, task.label % max(width, task.label + 1))
    )
    columns = Columns(tuple(map(str, texts)), str(label))
    examples = take_examples(path, rows, Layout(list(texts), label, width), columns)
    if task.name == "XNLI" and examples.labels:
        examples.labels = [
            text.replace("contradictory", "contradiction") for text in examples.labels
        ]
    if len(header) > max(texts):  # By name, since files to predict have them in other places.
        names = tuple(header[at] for at in texts)
        examples.columns = Columns(names, columns.label, known_names=tuple(header))
    return examples
