"""The flags that say which model a BERT task starts from, and how it is optimized."""

from dataclasses import dataclass
from pathlib import Path

from gluon_mp.base.errors import UserError
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.config.schema import Free, NameOrFolder, at_least
from gluon_mp.training.flags import RunFlags, SplitFlags, UpdateFlags


@dataclass(frozen=True)
class ModelFlags:
    """The model and its schedule. A resume needs the same values."""

    bert_model: NameOrFolder = "bert_12_768_12"
    """A Hugging Face id, a folder, or a GluonNLP name. The default is BERT-base uncased."""
    bert_dataset: Free[str | None] = None
    """The corpus of a GluonNLP name, such as book_corpus_wiki_en_cased."""
    warmup_ratio: float = 0.1
    """The warm-up: the share of the updates in which the learning rate rises, before it falls."""
    epsilon: float = 1e-6
    """Adam's."""
    weight_decay: float = 0.01
    """Of all weights but biases and LayerNorm's."""

    def __post_init__(self) -> None:
        at_least(self, 0, "epsilon", "warmup_ratio", "weight_decay")
        if not self.epsilon:
            raise UserError("--epsilon must be above 0, or Adam divides by 0.")
        if self.warmup_ratio > 1:
            raise UserError("--warmup_ratio is a share, from 0 to 1.")


@dataclass(frozen=True)
class HeadFlags(ModelFlags):
    """The model and its schedule. A resume needs the same values.

    With --train and a new head, the defaults of --lr and --epochs are fitted to the data and the
    model, and the log says how.
    """

    linear_probe: bool | None = None
    """Start the head from a linear model of the frozen encoder's features. Default: for a new head
    on --train, unless both --lr and a length are given, or there are many pairs or questions."""


DEMO_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class LengthFlags:
    max_len: int | None = None
    """The most tokens in an encoder's row. Default: as in training."""


@dataclass(frozen=True)
class ScoringFlags:
    """Scoring."""

    dev_batch_size: Free[int] = 32
    """Rows that a device scores at once."""
    only_inference: Free[bool] = False
    """Score and predict with a model that is trained already. See also the evaluate command."""

    def __post_init__(self) -> None:
        at_least(self, 1, "dev_batch_size")


@dataclass(frozen=True)
class ParamsFlags:
    """For files from GluonNLP."""

    model_parameters: Path | None = None
    """Start from this .params file, with its head. Its sizes are the model's."""
    bert_vocab: Path | None = None
    """Its vocabulary. Default: gluonnlp.vocab beside it, or else that of --bert_dataset."""


@dataclass(frozen=True)
class GluonNLPFlags(ParamsFlags):
    """For files and command lines from GluonNLP."""

    pretrained_bert_parameters: Path | None = None
    """Start from the encoder in this .params file."""
    num_heads: int | None = None
    """The attention heads of a .params file whose size is not that of a model with a name."""
    round_to: Free[int | None] = None
    """No effect: each micro-batch is as long as its longest row."""

    def __post_init__(self) -> None:
        at_least(self, 1, "num_heads")
        if self.model_parameters and self.pretrained_bert_parameters:
            raise UserError("Give --model_parameters or --pretrained_bert_parameters, not both.")
        if self.num_heads and not (self.model_parameters or self.pretrained_bert_parameters):
            raise UserError("--num_heads describes a .params file, so it needs --model_parameters.")


@dataclass(frozen=True)
class LabelledFlags(GluonNLPFlags):
    """For files and command lines from GluonNLP."""

    labels: str | None = None
    """A,B,C: the classes or tags of --model_parameters, in order. Without that, the run's."""


@dataclass(frozen=True)
class FineTuningFlags:
    """A task replaces the groups to which it adds."""

    data: SplitFlags = SplitFlags()
    model: HeadFlags = HeadFlags()
    update: UpdateFlags = UpdateFlags(batch_size=32, optimizer="bertadam", lr=5e-5)
    run: RunFlags = RunFlags(
        save_dir=Path("output_dir"), epochs=3, log_interval=10, keep_checkpoints=1
    )
    validation: ScoringFlags = ScoringFlags()
    devices: DeviceFlags = DeviceFlags()
    gluonnlp: GluonNLPFlags = GluonNLPFlags()
