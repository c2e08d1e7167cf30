"""The flags of `finetune_squad`."""

from dataclasses import dataclass

from gluon_mp.config.schema import Free, at_least
from gluon_mp.data.flags import CellFlags
from gluon_mp.encoders.flags import FineTuningFlags, GluonNLPFlags
from gluon_mp.training.flags import SplitFlags


@dataclass(frozen=True)
class DataFlags(CellFlags, SplitFlags):
    """SQuAD 1.1 or 2.0 JSON, or a table of questions. With no --train, a demonstration runs."""

    max_len: int = 384
    """Tokens per row. A longer context is read through several windows."""
    doc_stride: int | None = None
    """The step between windows, in tokens. Default: 128, or half of a small window."""
    max_query_length: int = 64
    """A question is cut to this many tokens, and to half of a row."""

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self, 8, "max_len")
        at_least(self, 1, "doc_stride", "max_query_length")


@dataclass(frozen=True)
class SpanFlags:
    """How an answer is chosen. A model keeps the values that it trained with."""

    max_answer_length: int | None = None
    """The most tokens of an answer. Default: as in training, or 30."""
    version_2: bool = False
    """Let a model say that there is no answer. It may anyway if it trained on such questions."""
    null_score_diff_threshold: float | None = None
    """There is no answer if its score beats the best span's by more. Default: as in training,
    or 0."""


@dataclass(frozen=True)
class TheirFlags(GluonNLPFlags):
    """For files and command lines from GluonNLP."""

    n_best_size: Free[int | None] = None
    """No effect: the best of all spans is found."""


@dataclass(frozen=True)
class Flags(FineTuningFlags):
    """Fine-tune an encoder to find the answer to a question in its context."""

    data: DataFlags = DataFlags()
    spans: SpanFlags = SpanFlags()
    gluonnlp: TheirFlags = TheirFlags()
