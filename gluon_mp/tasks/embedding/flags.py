"""The flags of `finetune_embedder`."""

from dataclasses import dataclass, replace

from gluon_mp.config.schema import Free, NameOrFolder, at_least
from gluon_mp.data.flags import TableFlags
from gluon_mp.encoders.flags import DEMO_MODEL, FineTuningFlags, ModelFlags
from gluon_mp.training.flags import SplitFlags, UpdateFlags


@dataclass(frozen=True)
class ColumnFlags(TableFlags):
    text_columns: Free[str | None] = None
    """QUERY,PASSAGE and any hard negatives; a scored pair as A,B; or one text with a class. Names,
    or positions from 0. Default: found from the header."""
    label_column: Free[str | None] = None
    """A pair's score or a text's class, or none. Default: found from the header."""


@dataclass(frozen=True)
class PromptFlags:
    query_prompt: str | None = None
    """Put before each query, as in 'query: ', or before every text if the rows have scores or
    classes. Default: the model's."""
    passage_prompt: str | None = None
    """Put before each passage and hard negative. Default: the model's."""


@dataclass(frozen=True)
class DataFlags(PromptFlags, ColumnFlags, SplitFlags):
    """Tables of queries with their passages, of pairs with a score, or of texts with a class. With
    no data, a demonstration runs."""

    max_len: int | None = None
    """Tokens per text. Longer texts are truncated, and counted. Default: the model's."""

    def __post_init__(self) -> None:
        at_least(self, 6, "max_len")
        super().__post_init__()


@dataclass(frozen=True)
class EmbedderFlags(ModelFlags):
    """The model and its schedule. A resume needs the same values."""

    bert_model: NameOrFolder = DEMO_MODEL
    """An embedding model or any encoder: a Hugging Face id, a folder, or a GluonNLP name."""


@dataclass(frozen=True)
class Flags(FineTuningFlags):
    """Fine-tune a sentence embedding model, for search, retrieval or finding duplicates."""

    data: DataFlags = DataFlags()
    model: EmbedderFlags = EmbedderFlags()  # type: ignore[assignment]
    # A row is at least two texts, so there are twice as many shards as in other tasks.
    update: UpdateFlags = replace(FineTuningFlags.update, optimizer="adamw", lr=2e-5, shards=8)
