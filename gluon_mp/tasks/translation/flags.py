"""The flags that `train_gnmt` and `train_transformer` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Protocol

from gluon_mp.base.errors import UserError
from gluon_mp.config.schema import Free, Values, at_least, at_most, fractions
from gluon_mp.data.flags import TableFlags
from gluon_mp.tasks.translation.beam_search import SENTENCES_AT_ONCE, check_search
from gluon_mp.tasks.translation.scores import BleuTokenizer
from gluon_mp.training.checkpoints import Averaging
from gluon_mp.training.flags import SplitFlags, TrainingFlags

# Far beyond any published model. Above them, a run would only fill the memory.
MOST_UNITS, MOST_LAYERS = 8192, 200


def names_data(values: Values) -> bool:
    return any(map(values.get, ("train", "valid", "test", "dataset", "src_lang", "tgt_lang")))


@dataclass(frozen=True)
class DataFlags(TableFlags, SplitFlags):
    """The text. With no data and no languages, a built-in demonstration runs."""

    train: tuple[Path, ...] = ()
    """Each a prefix (PREFIX.de and PREFIX.en, perhaps .gz), or one file of two columns."""
    valid: tuple[Path, ...] = ()
    """The same, each scored under its name. The first chooses the best model. Without any, a
    twentieth of --train is held out, up to 1,000 pairs."""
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
    subwords: int = 8000
    """The most SentencePiece subwords in a vocabulary, besides 256 bytes. 0 splits on spaces."""
    fit_subwords: Free[bool] = True
    """If words seldom repeat, learn only frequent subwords. Default: unless --subwords is given."""
    vocabulary: Literal["separate", "joint"] = "separate"
    """joint is one for both languages. A Transformer then has one embedding too."""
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
        super().__post_init__()
        at_least(self, 0, "subwords")
        at_most(self, 1_000_000, "subwords")
        at_least(self, 1, "min_freq")
        if self.dataset and self.train:
            raise UserError("Give --train or --dataset, not both.")

    @property
    def is_demo(self) -> bool:
        return not names_data(vars(self))

    @property
    def languages(self) -> tuple[str, str]:
        other = "vi" if self.dataset in (None, "IWSLT2015") else "de"
        source = self.src_lang or (other if self.tgt_lang == "en" else "en")
        return source, self.tgt_lang or ("en" if source == other else other)


@dataclass(frozen=True)
class ModelFlags:
    """Each command extends these."""

    model_parameters: Annotated[Path, "name or folder"] | None = None
    """Adapt this model: a run folder or a weights file in one, a Marian model's folder or Hugging
    Face id, or GluonNLP's .params. The learning rate, batch, length and metric get other
    defaults."""
    full_lr_batches: int | None = None
    """If an epoch has more batches, the learning rate is lowered: by half at twice as many, and to
    a tenth at most. Default: 15 with --init_from and neither --lr nor --train_weights, so that the
    model forgets little."""
    label_smoothing: float = 0.1
    """The probability that training spreads over all words."""

    def __post_init__(self) -> None:
        fractions(self, "label_smoothing")
        at_least(self, 1, "full_lr_batches")


@dataclass(frozen=True)
class ValidationFlags:
    """Decoding, scoring and the choice of the best model."""

    beam_size: int = 4
    """Hypotheses per sentence."""
    lp_alpha: float = 1.0
    """The length penalty is ((lp_k + length) / (lp_k + 1)) ** lp_alpha."""
    lp_k: float = 5.0
    """See --lp_alpha."""
    metric: Literal["bleu", "chrf", "loss"] = "bleu"
    """What chooses the best model."""
    bleu_tokenizer: BleuTokenizer | None = None
    """sacreBLEU's. Default: none for tokenised text, zh or char for Asian scripts, else 13a."""
    num_averages: Free[int] = 1
    """End by averaging this many validated checkpoints. If that validates best, it is the model."""
    average: Free[Literal["last", "best"]] = "last"
    """Which checkpoints."""
    test_batch_size: Free[int] = SENTENCES_AT_ONCE
    """Sentences that a device decodes at once."""
    validate_on_test_data: bool = False
    """Also score the test set after each epoch."""

    def __post_init__(self) -> None:
        check_search(self)
        at_least(self, 1, "num_averages", "test_batch_size")

    @property
    def averaging(self) -> Averaging:
        return Averaging(self.num_averages, self.average == "best")


@dataclass(frozen=True)
class BucketFlags:
    """GluonNLP's bucket flags. They have nothing to tune, as batches are cut from sorted rows."""

    num_buckets: int | None = None
    """No effect."""
    bucket_scheme: Literal["constant", "linear", "exp"] | None = None
    """No effect."""
    bucket_ratio: float | None = None
    """No effect. For larger batches of short sentences, use --max_tokens."""


class TranslationFlags(TrainingFlags, Protocol):
    @property
    def data(self) -> DataFlags: ...
    @property
    def model(self) -> ModelFlags: ...
    @property
    def validation(self) -> ValidationFlags: ...
    @property
    def gluonnlp(self) -> BucketFlags: ...
