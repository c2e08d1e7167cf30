"""The flags of `finetune_bert`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gluon_mp.base.errors import UserError
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.training.flags import RunFlags, UpdateFlags, at_least, parse


@dataclass(frozen=True)
class TableFlags:
    """How to read your files."""

    text_columns: str | None = None
    """One column, or two as A,B: names, or positions from 0. Default: found from the header."""
    header: Literal["yes", "no"] | None = None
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
    label_column: str | None = None
    """A name, or a position from 0. Default: found from the header."""
    label_type: Literal["class", "score"] | None = None
    """Default: score if the labels are numbers and some have a fraction."""
    encoding: str = "utf-8"
    """Of your files."""
    task_name: str | None = None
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
class ModelFlags:
    """The model and its schedule. A resume needs the same values."""

    bert_model: str = "bert_12_768_12"
    """A Hugging Face id, a folder, or a GluonNLP name. The default is BERT-base uncased."""
    bert_dataset: str | None = None
    """The corpus of a GluonNLP name, such as book_corpus_wiki_en_cased."""
    warmup_ratio: float = 0.1
    """The share of the updates in which the rate rises. It then falls to 0."""
    epsilon: float = 1e-6
    """Adam's."""

    def __post_init__(self) -> None:
        at_least(self, 0, "epsilon", "warmup_ratio")
        if not self.epsilon:
            raise UserError("--epsilon must be above 0, or Adam divides by 0.")
        if self.warmup_ratio > 1:
            raise UserError("--warmup_ratio is a share, from 0 to 1.")


@dataclass(frozen=True)
class ValidationFlags:
    """Scoring."""

    dev_batch_size: int = 32
    """Rows that a device scores at once."""
    only_inference: bool = False
    """Score and predict without training, as --max_updates 0 does."""

    def __post_init__(self) -> None:
        at_least(self, 1, "dev_batch_size")


@dataclass(frozen=True)
class GluonNLPFlags:
    """For files and command lines from GluonNLP."""

    model_parameters: Path | None = None
    """Start from a fine-tuned classifier's .params file."""
    pretrained_bert_parameters: Path | None = None
    """Start from an encoder's .params file."""
    bert_vocab: Path | None = None
    """Their vocabulary. Default: gluonnlp.vocab beside them, or else that of --bert_dataset."""
    round_to: int | None = None
    """No effect: each piece of a batch is as long as its longest row."""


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
_INT8 = "deploy model_prefix only_calibration num_calib_batches quantized_dtype calib_mode"


def parse_flags(argv: Sequence[str]) -> Flags:
    """Twice, because some flags choose the defaults of the others."""
    for word in argv:
        if word.startswith("--") and word[2:].split("=")[0].replace("-", "_") in _INT8.split():
            raise UserError(
                f"{word} is for MXNet's INT8 deployment, which is not offered. To serve a model, "
                "run scripts/export_bert.py (gluon-mp export_bert) and load it in Transformers."
            )
    given = parse("finetune_bert", argv, Flags)
    defaults = _DEMO if given.data.is_demo else Flags()
    if given.update.max_tokens is None:
        batch_size = 16 if given.data.is_demo else 32
        defaults = replace(defaults, update=replace(defaults.update, batch_size=batch_size))
    flags = parse("finetune_bert", argv, Flags, defaults)
    only_inference = flags.validation.only_inference
    return replace(flags, run=replace(flags.run, max_updates=0)) if only_inference else flags
