"""The flags of `train_gnmt`, and the defaults that each recipe gives them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import tyro

from gluon_mp.base.errors import UserError
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.data.flags import TableFlags
from gluon_mp.interop.gnmt_params import shape_flags
from gluon_mp.models.weights import read_params
from gluon_mp.training.flags import RunFlags, UpdateFlags, at_least, fractions, parse
from gluon_mp.training.settings import Free


@dataclass(frozen=True)
class DataFlags(TableFlags):
    """The text. With no data and no languages, a built-in demonstration runs."""

    train: Path | None = None
    """A prefix (PREFIX.de and PREFIX.en, perhaps .gz), or one file of two columns."""
    valid: Path | None = None
    """The same. Without it, a twentieth of --train is held out, up to 1,000 pairs."""
    test: Path | None = None
    """The same. The best model is scored on it at the end."""
    dataset: Free[Literal["Multi30k", "IWSLT2015", "WMT2014BPE", "WMT2016BPE"] | None] = None
    """Download this, in place of --train. With only languages given, it is IWSLT2015."""
    src_lang: Free[str | None] = None
    """The source files' ending, or the source column's name. Default: en."""
    tgt_lang: Free[str | None] = None
    """The same for the target. Default: vi, or de for the German data sets."""
    text_columns: Free[str | None] = None
    """A table's source and target as A,B: names, or positions from 0. Default: by language."""
    encoding: Free[str] = "utf-8"
    """Of your files."""
    subwords: int = 8000
    """The most SentencePiece subwords for each language. 0 splits on spaces."""
    min_freq: int = 1
    """With --subwords 0, rarer words are unknown."""
    src_vocab: Path | None = None
    """A GluonNLP .json, a SentencePiece .model, or one token per line."""
    tgt_vocab: Path | None = None
    """The same for the target."""
    src_max_len: int = 100
    """Longer training pairs are left out; the gluonnlp recipe cuts them. -1 is no limit."""
    tgt_max_len: int = 100
    """The same for the target."""

    def __post_init__(self) -> None:
        at_least(self, 0, "subwords")
        at_least(self, 1, "min_freq")
        if self.dataset and self.train:
            raise UserError("Give --train or --dataset, not both.")

    @property
    def is_demo(self) -> bool:
        given = (self.train, self.valid, self.test, self.dataset, self.src_lang, self.tgt_lang)
        return not any(given)

    @property
    def languages(self) -> tuple[str, str]:
        other = "vi" if self.dataset in (None, "IWSLT2015") else "de"
        source = self.src_lang or (other if self.tgt_lang == "en" else "en")
        return source, self.tgt_lang or ("en" if source == other else other)


@dataclass(frozen=True)
class ModelFlags:
    """The model and its schedule. A resume needs the same values."""

    recipe: Literal["residual", "gluonnlp"] = "residual"
    """gluonnlp is the model, schedule and defaults of GluonNLP's script."""
    num_hidden: int = 256
    """Units of each layer."""
    num_layers: int = 2
    """Layers of the encoder, and of the decoder."""
    num_bi_layers: int = 1
    """How many encoder layers are bidirectional."""
    label_smoothing: float = 0.1
    """The probability that training spreads over all words."""
    lr_update_factor: float | None = None
    """Multiply the rate by this after each epoch of the last third, in place of a linear fall."""
    model_parameters: Path | None = None
    """Start from this .params file, with --src_vocab and --tgt_vocab."""

    def __post_init__(self) -> None:
        at_least(self, 1, "num_hidden", "num_layers")
        at_least(self, 0, "num_bi_layers", "lr_update_factor")
        fractions(self, "label_smoothing")
        if self.num_bi_layers > self.num_layers:
            raise UserError("--num_bi_layers cannot be more than --num_layers.")


@dataclass(frozen=True)
class ValidationFlags:
    """Decoding and scoring."""

    beam_size: int = 4
    """Hypotheses per sentence."""
    lp_alpha: float = 1.0
    """The length penalty is ((lp_k + length) / (lp_k + 1)) ** lp_alpha."""
    lp_k: float = 5
    """See --lp_alpha."""
    bleu_tokenizer: Literal["13a", "none", "intl", "char", "zh"] | None = None
    """sacreBLEU's. Default: none for tokenised text (--subwords 0, GluonNLP's sets), else 13a."""
    test_batch_size: Free[int] = 64
    """Sentences that a device decodes at once."""
    validate_on_test_data: tyro.conf.FlagConversionOff[bool] = False
    """Also score the test set after each epoch."""

    def __post_init__(self) -> None:
        at_least(self, 1, "beam_size", "test_batch_size")
        at_least(self, 0, "lp_alpha", "lp_k")


@dataclass(frozen=True)
class BucketFlags:
    """GluonNLP's bucket flags. They have nothing to tune, as batches are cut from sorted rows."""

    num_buckets: int | None = None
    """No effect."""
    bucket_scheme: Literal["constant", "linear", "exp"] | None = None
    """No effect."""
    bucket_ratio: float | None = None
    """No effect. For larger batches of short sentences, use --max_tokens."""


@dataclass(frozen=True)
class Flags:
    """Train a GNMT translation model. The defaults shown are the residual recipe's."""

    data: DataFlags = DataFlags()
    model: ModelFlags = ModelFlags()
    update: UpdateFlags = UpdateFlags(lr=0.003, dropout=0.2)
    run: RunFlags = RunFlags(epochs=10)
    validation: ValidationFlags = ValidationFlags()
    devices: DeviceFlags = DeviceFlags()
    gluonnlp: Free[BucketFlags] = BucketFlags()


_GLUONNLP = Flags(
    data=DataFlags(subwords=0, src_max_len=50, tgt_max_len=50),
    model=ModelFlags("gluonnlp", num_hidden=128, label_smoothing=0, lr_update_factor=0.5),
    update=UpdateFlags(lr=0.001, dropout=0.2, clip=5.0),
    run=RunFlags(epochs=40),
    validation=ValidationFlags(test_batch_size=32),
)
_DEMO = Flags(
    model=ModelFlags(num_hidden=96),
    update=UpdateFlags(lr=0.005, dropout=0.1),
    run=RunFlags(epochs=4, log_interval=25),
)


def parse_flags(argv: Sequence[str]) -> Flags:
    """Twice, because some flags choose the defaults of the others."""
    given = parse("train_gnmt", argv, Flags)
    saved = given.model.model_parameters
    shape = shape_flags(read_params(saved), saved) if saved else {}
    gluonnlp = "gluonnlp" in (given.model.recipe, shape.get("recipe"))
    defaults = _GLUONNLP if gluonnlp else _DEMO if given.data.is_demo else Flags()
    defaults = replace(defaults, model=replace(defaults.model, **shape))
    if given.data.is_demo:
        defaults = replace(defaults, run=_DEMO.run)
    if given.data.dataset in ("WMT2014BPE", "WMT2016BPE"):
        defaults = replace(defaults, data=replace(defaults.data, subwords=0))
    if given.update.max_tokens is None:
        batch_size = 128 if gluonnlp else 64
        defaults = replace(defaults, update=replace(defaults.update, batch_size=batch_size))
    return parse("train_gnmt", argv, Flags, defaults)
