"""The flags of `pretrain_bert`."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import arg

from gluon_mp.base.errors import UserError
from gluon_mp.base.flags import Free
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.encoders.flags import ModelFlags
from gluon_mp.training.flags import (
    RunFlags,
    UpdateFlags,
    at_least,
    at_most,
    named_flags,
    parse,
    refuse_left_out,
    with_our_names,
)


@dataclass(frozen=True)
class FieldFlags:
    text_field: Free[str | None] = None
    """The field of JSONL records that holds a document. Default: text."""


@dataclass(frozen=True)
class DataFlags(FieldFlags):
    """The text. Without --train, a built-in demonstration runs."""

    train: Annotated[Free[tuple[str, ...]], arg(aliases=["--data"])] = ()
    """Files or globs of text or JSONL, gzipped or not. In text, a blank line ends a document."""
    valid: Annotated[Free[tuple[str, ...]], arg(aliases=["--data_eval"])] = ()
    """The same. Without it, the end of --train is held out."""
    encoding: Free[str] = "utf-8"
    """Of your files."""
    max_len: Annotated[int, arg(aliases=["--max_seq_length"])] = 128
    """Tokens per row. No text is cut off."""
    dev_batch_size: Free[int] = 32
    """Rows that a device scores at once."""

    def __post_init__(self) -> None:
        at_least(self, 8, "max_len")
        at_most(self, 8192, "max_len")
        at_least(self, 1, "dev_batch_size")
        if self.valid and not self.train:
            raise UserError("--valid needs --train. To score a model on a text, use evaluate.")


@dataclass(frozen=True)
class ObjectiveFlags:
    """What the model has to guess. A resume needs the same values."""

    objective: Literal["mlm", "mlm+nsp"] = "mlm"
    """Masked words in packed rows, or BERT's masked words and next-sentence pairs."""
    masked_lm_prob: float = 0.15
    """The share of the tokens that is to be guessed."""
    max_predictions_per_seq: int | None = None
    """A limit on those in one row."""
    whole_word_mask: bool = False
    """Choose all the tokens of a word together."""

    def __post_init__(self) -> None:
        at_least(self, 1, "max_predictions_per_seq")
        if not 0 < self.masked_lm_prob < 1:
            raise UserError(f"--masked_lm_prob must be between 0 and 1, not {self.masked_lm_prob}.")


@dataclass(frozen=True)
class ScratchFlags:
    """A new model. With --bert_model it has that one's size and vocabulary, unless these say so."""

    from_scratch: bool = False
    """Start from random weights."""
    size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None
    """Layers x units: 2x128, 4x256, 4x512, 8x512, 12x768 or 24x1024. Default: base."""
    num_layers: int | None = None
    """In place of the size's."""
    num_units: int | None = None
    """In place of the size's. The feed-forward layers have four times as many."""
    num_heads: int | None = None
    """Default: one for each 64 units."""
    vocab: Path | None = None
    """A WordPiece vocab.txt. Without it or --bert_model, one is learnt from --train."""
    vocab_size: int | None = None
    """The most tokens to learn. Default: 30,000."""
    cased: bool = False
    """Keep capitals and accents. A --vocab that has capitals does so anyway."""

    def __post_init__(self) -> None:
        at_least(self, 1, "num_layers", "num_units", "num_heads", "vocab_size")
        at_most(self, 48, "num_layers")
        at_most(self, 64, "num_heads")
        at_most(self, 4096, "num_units")
        at_most(self, 1_000_000, "vocab_size")
        given = [flag.name for flag in fields(self) if getattr(self, flag.name)]
        if given and not self.from_scratch:
            raise UserError(f"--{given[0]} describes a new model, so it needs --from_scratch.")
        if self.vocab and self.vocab_size:
            raise UserError(
                "Give --vocab to use a vocabulary or --vocab_size to learn one, not both."
            )


@dataclass(frozen=True)
class GluonNLPFlags:
    """For command lines of GluonNLP's run_pretraining.py.

    Its --num_steps, --ckpt_dir, --ckpt_interval, --dataset_name and --total_batch_size_eval
    work too.
    """

    model: str | None = None
    """--bert_model, and --from_scratch unless there is --pretrained."""
    pretrained: bool = False
    """Start from the weights of --model."""
    total_batch_size: int | None = None
    """--batch_size times --accumulate."""
    comm_backend: Literal["device", "nccl", "horovod", "dist_sync_device"] | None = None
    """--kvstore."""
    raw: bool = False
    """No effect: the input is always text."""

    def __post_init__(self) -> None:
        at_least(self, 1, "total_batch_size")


@dataclass(frozen=True)
class Flags:
    """Pre-train BERT on plain text: go on with a model, or train a new one."""

    data: DataFlags = DataFlags()
    guessing: ObjectiveFlags = ObjectiveFlags()
    start: ModelFlags = ModelFlags()
    scratch: ScratchFlags = ScratchFlags()
    update: UpdateFlags = UpdateFlags(batch_size=32, optimizer="adamw", lr=1e-4)
    run: RunFlags = RunFlags(save_dir=Path("ckpt_dir"))
    devices: DeviceFlags = DeviceFlags()
    gluonnlp: Free[GluonNLPFlags] = GluonNLPFlags()


_DEMO = Flags(
    data=DataFlags(max_len=16),
    run=replace(Flags().run, epochs=6),
)
_DEMO_FROM_SCRATCH = replace(
    _DEMO,
    scratch=ScratchFlags(from_scratch=True, size="tiny", num_units=64, num_heads=2),
    update=replace(_DEMO.update, lr=4e-3),
)
_OUR_NAMES = {
    "num_steps": "max_updates",
    "ckpt_dir": "save_dir",
    "ckpt_interval": "checkpoint_interval",
    "dataset_name": "bert_dataset",
    "total_batch_size_eval": "dev_batch_size",
}
_LEFT_OUT = {
    "phase2 phase1_num_steps": "is not needed. For a second phase, start a new run with the "
    "first one's folder as --bert_model, and a larger --max_len.",
    "start_step": "is not needed: --resume goes on from the run folder's last checkpoint.",
    "short_seq_prob": "is not offered, so drop it. For short rows, train a phase with a low "
    "--max_len. With --objective mlm+nsp, short documents make short rows.",
    "sentencepiece": "is not offered. Give a WordPiece --vocab, or let --from_scratch learn one.",
    "num_buckets num_dataset_workers num_batch_workers circle_length repeat dataset_cached "
    "num_max_dataset_cached eval_use_npz no_compute_acc": "is not needed, so drop it: text is "
    "tokenised once, and rows are batched by length.",
}


def parse_flags(argv: Sequence[str]) -> Flags:
    """A model from scratch that is like no other has an empty `bert_model`."""
    refuse_left_out(argv, _LEFT_OUT)
    argv, named = with_our_names(argv, _OUR_NAMES), named_flags(argv)
    has_model = bool({"bert_model", "model", "pretrained"} & named)
    defaults = None
    if not {"train", "data"} & named:
        defaults = _DEMO if has_model else _DEMO_FROM_SCRATCH
    flags = _in_our_names(parse("pretrain_bert", argv, Flags, defaults))
    if not (defaults or flags.data.train):
        raise UserError("--train needs one or more files, or a glob.")
    scratch = flags.scratch
    if has_model and (scratch.vocab or scratch.vocab_size or scratch.cased):
        raise UserError(
            "--bert_model brings its vocabulary, so --vocab, --vocab_size and --cased have no "
            "effect. Drop them, or give --size in place of --bert_model."
        )
    if scratch.from_scratch and not has_model:
        return replace(flags, start=replace(flags.start, bert_model=""))
    return flags


def _in_our_names(flags: Flags) -> Flags:
    theirs, accumulate = flags.gluonnlp, flags.update.accumulate
    if theirs.pretrained and flags.scratch.from_scratch:
        raise UserError("Give --pretrained or --from_scratch, not both.")
    if (total := theirs.total_batch_size) and total % accumulate:
        raise UserError(f"--total_batch_size {total} must be a multiple of --accumulate.")
    if theirs.model:
        scratch = replace(flags.scratch, from_scratch=not theirs.pretrained)
        flags = replace(flags, start=replace(flags.start, bert_model=theirs.model), scratch=scratch)
    if total:
        flags = replace(flags, update=replace(flags.update, batch_size=total // accumulate))
    if theirs.comm_backend:
        kvstore: Any = theirs.comm_backend.removesuffix("_device")
        flags = replace(flags, devices=replace(flags.devices, kvstore=kvstore))
    return flags
