"""The flags of `finetune_bert`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gluon_mp.base.errors import UserError
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.encoders.flags import GluonNLPFlags, ModelFlags
from gluon_mp.training.flags import RunFlags, UpdateFlags, at_least, parse, refuse_left_out
from gluon_mp.training.settings import Free


@dataclass(frozen=True)
class TableFlags:
    """How to read your files."""

    text_columns: Free[str | None] = None
    """One column, or two as A,B: names, or positions from 0. Default: found from the header."""
    header: Free[Literal["yes", "no"] | None] = None
    """Whether the files have one. Needed only where that is ambiguous."""

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(map(str.strip, self.text_columns.split(","))) if self.text_columns else ()

    @property
    def has_header(self) -> bool | None:
        return None if self.header is None else self.header == "yes"


@dataclass(frozen=True)
class DataFlags(TableFlags):
    """The rows. With neither --train nor --task_name, a built-in demonstration runs."""

    train: Path | None = None
    """A TSV, CSV or JSONL file."""
    valid: Path | None = None
    """The same. Without it, a stratified tenth of --train is held out."""
    test: Path | None = None
    """The same, with or without labels. The best model predicts it at the end."""
    label_column: Free[str | None] = None
    """A name, or a position from 0. Default: found from the header."""
    label_type: Literal["class", "score"] | None = None
    """Default: score if the labels are numbers and some have a fraction."""
    encoding: Free[str] = "utf-8"
    """Of your files."""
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
        if self.data_dir and not self.task_name:
            raise UserError("--data_dir needs --task_name. For your own files, use --train.")
        if (self.valid or self.test) and not self.train:
            raise UserError("--valid and --test need --train. To label a file, use predict.py.")

    @property
    def is_demo(self) -> bool:
        return not (self.train or self.task_name)


@dataclass(frozen=True)
class ValidationFlags:
    """Scoring."""

    dev_batch_size: Free[int] = 32
    """Rows that a device scores at once."""
    only_inference: Free[bool] = False
    """Score and predict without training, as --max_updates 0 does."""

    def __post_init__(self) -> None:
        at_least(self, 1, "dev_batch_size")


@dataclass(frozen=True)
class Flags:
    """Fine-tune BERT or RoBERTa to label or score texts, or pairs of texts."""

    data: DataFlags = DataFlags()
    model: ModelFlags = ModelFlags()
    update: UpdateFlags = UpdateFlags(optimizer="bertadam", lr=3e-5)
    run: RunFlags = RunFlags(save_dir=Path("output_dir"), epochs=3, log_interval=10)
    validation: ValidationFlags = ValidationFlags()
    devices: DeviceFlags = DeviceFlags()
    gluonnlp: GluonNLPFlags = GluonNLPFlags()


_DEMO = Flags(
    model=ModelFlags("sentence-transformers/all-MiniLM-L6-v2"),
    update=replace(Flags().update, lr=1e-4),
    run=replace(Flags().run, epochs=6, log_interval=4),
)
_LEFT_OUT = {
    "deploy model_prefix only_calibration num_calib_batches quantized_dtype calib_mode": (
        "is for MXNet's INT8 deployment, which is not offered. To serve a model, run "
        "scripts/export_bert.py (gluon-mp export_bert)."
    )
}


def parse_flags(argv: Sequence[str]) -> Flags:
    """Twice, because some flags choose the defaults of the others."""
    refuse_left_out(argv, _LEFT_OUT)
    given = parse("finetune_bert", argv, Flags)
    defaults = _DEMO if given.data.is_demo else Flags()
    if given.update.max_tokens is None:
        batch_size = 16 if given.data.is_demo else 32
        defaults = replace(defaults, update=replace(defaults.update, batch_size=batch_size))
    flags = parse("finetune_bert", argv, Flags, defaults)
    only_inference = flags.validation.only_inference
    return replace(flags, run=replace(flags.run, max_updates=0)) if only_inference else flags
