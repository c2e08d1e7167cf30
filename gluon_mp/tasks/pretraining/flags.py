"""The flags of `pretrain_bert`."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from gluon_mp.base.errors import UserError
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.config.schema import Free, Values, at_least, at_most
from gluon_mp.encoders.flags import ModelFlags, ParamsFlags
from gluon_mp.training.flags import RunFlags, SourceFlags, UpdateFlags


@dataclass(frozen=True)
class FieldFlags:
    text_field: Free[str | None] = None
    """The field of JSONL records that holds a document. Default: text."""


@dataclass(frozen=True)
class DataFlags(FieldFlags, SourceFlags):
    """The text. Without --train, a built-in demonstration runs."""

    train: tuple[tuple[Path, ...], ...] = ()
    """Files or globs of text or JSONL, gzipped or not. In text, a blank line ends a document."""
    valid: tuple[tuple[Path, ...], ...] = ()
    """The same. Those after one --valid are one text, scored under its name. The first text
    chooses the best model. Without any, the end of --train is held out."""
    max_len: int = 128
    """Tokens per row. No text is cut off."""
    dev_batch_size: Free[int] = 32
    """Rows that a device scores at once."""

    def __post_init__(self) -> None:
        at_least(self, 8, "max_len")
        at_most(self, 8192, "max_len")
        at_least(self, 1, "dev_batch_size")
        super().__post_init__()


@dataclass(frozen=True)
class ObjectiveFlags:
    """What the model has to guess. A resume needs the same values."""

    objective: Literal["mlm", "mlm+nsp"] = "mlm"
    """A masked LM on packed rows, or BERT's masked LM with next-sentence prediction."""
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
    """Default: one for each 64 units. Also those of --model_parameters."""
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
        given = [name for name in given if name != "num_heads"]
        if given and not self.from_scratch:
            raise UserError(f"--{given[0]} describes a new model, so it needs --from_scratch.")
        if self.vocab and self.vocab_size:
            raise UserError(
                "Give --vocab to use a vocabulary or --vocab_size to learn one, not both."
            )


@dataclass(frozen=True)
class Flags:
    """Pre-train BERT on plain text: go on with a model, or train a new one."""

    data: DataFlags = DataFlags()
    guessing: ObjectiveFlags = ObjectiveFlags()
    start: ModelFlags = ModelFlags()
    scratch: ScratchFlags = ScratchFlags()
    update: UpdateFlags = UpdateFlags(batch_size=32, optimizer="adamw", lr=1e-4)
    run: RunFlags = RunFlags(save_dir=Path("ckpt_dir"), keep_checkpoints=1)
    devices: DeviceFlags = DeviceFlags()
    params: ParamsFlags = ParamsFlags()

    def __post_init__(self) -> None:
        if self.scratch.from_scratch and self.params.model_parameters:
            raise UserError("Give --from_scratch or --model_parameters, not both.")
        if self.scratch.num_heads and not (
            self.scratch.from_scratch or self.params.model_parameters
        ):
            raise UserError("--num_heads needs --from_scratch or --model_parameters.")


_DEMO = {"max_len": 16, "epochs": 6}
_DEMO_MODEL = {"from_scratch": True, "size": "tiny", "num_units": 64, "num_heads": 2, "lr": 4e-3}


def layers(given: Values) -> list[Values]:
    """A model from scratch that is like no other has an empty `bert_model`."""
    has_model = any(map(given.get, ("bert_model", "model_parameters")))
    if has_model and any(map(given.get, ("vocab", "vocab_size", "cased"))):
        raise UserError(
            "--bert_model brings its vocabulary, so --vocab, --vocab_size and --cased have no "
            "effect. Drop them, or give --size in place of --bert_model."
        )
    demo = {} if given.get("train") else _DEMO if has_model else _DEMO | _DEMO_MODEL
    is_new = (demo | given).get("from_scratch") and not has_model
    return [demo, given, {"bert_model": ""} if is_new else {}]
