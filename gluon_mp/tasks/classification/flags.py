"""The flags of `finetune_bert`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gluon_mp.base.errors import UserError
from gluon_mp.config.schema import Free, at_least
from gluon_mp.data.flags import TableFlags
from gluon_mp.encoders.flags import FineTuningFlags, LabelledFlags, ScoringFlags
from gluon_mp.training.flags import SplitFlags, UpdateFlags


@dataclass(frozen=True)
class DataFlags(TableFlags, SplitFlags):
    """Tables: TSV, CSV, JSONL, .json, .xlsx or .parquet. With no data, a demonstration runs."""

    label_column: Free[str | None] = None
    """A name or a position from 0, or A,B,C for a column of 0 and 1 for each label."""
    label_type: Literal["class", "multi", "score"] | None = None
    """multi is any number of labels on a row. Default: multi for lists, score for fractions."""
    class_weights: str | None = None
    """For the loss: balanced, or as in fraud=30,ok=1. Default: all classes weigh the same."""
    task_name: Free[str | None] = None
    """CoLA, SST, MRPC, STS-B, QQP, MNLI, QNLI, RTE, WNLI, XNLI, LCQMC or ChnSentiCorp."""
    data_dir: Path | None = None
    """The task's folder. Without it, the task is downloaded."""
    max_len: int = 128
    """Tokens per row. Longer rows are truncated, and counted."""

    def __post_init__(self) -> None:
        at_least(self, 6, "max_len")
        if self.task_name and (self.train or self.valid or self.test):
            raise UserError("Give --task_name or your own --train, --valid and --test, not both.")
        if self.task_name and (self.text_columns or self.label_column):
            raise UserError(
                "--task_name fixes the columns. Drop --text_columns and --label_column."
            )
        if self.data_dir and not self.task_name:
            raise UserError("--data_dir needs --task_name. For your own files, use --train.")
        super().__post_init__()

    @property
    def is_demo(self) -> bool:
        return not (self.train or self.task_name)


@dataclass(frozen=True)
class ValidationFlags(ScoringFlags):
    """Scoring."""

    metric: str | None = None
    """Chooses the best model: accuracy, f1, macro_f1, mcc, micro_f1, average_precision, pearson,
    spearman, rmse, mae or loss. Default: accuracy, micro_f1 or pearson, or the GLUE task's own."""
    positive_label: str | None = None
    """The class whose F1 is `f1`. Default: the rarer of two, or 1 of 0 and 1. With more classes,
    `f1` is the mean over them."""


@dataclass(frozen=True)
class Flags(FineTuningFlags):
    """Fine-tune BERT or its kin to label or score texts, or pairs of texts."""

    data: DataFlags = DataFlags()
    update: UpdateFlags = replace(FineTuningFlags.update, lr=3e-5)
    validation: ValidationFlags = ValidationFlags()
    gluonnlp: LabelledFlags = LabelledFlags()
