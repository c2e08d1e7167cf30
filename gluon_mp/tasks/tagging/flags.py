"""The flags of `finetune_tagger`."""

from dataclasses import dataclass, replace
from typing import Literal

from gluon_mp.config.schema import Free, at_least
from gluon_mp.data.flags import CellFlags
from gluon_mp.encoders.flags import FineTuningFlags, LabelledFlags
from gluon_mp.tasks.tagging.sentences import Choice
from gluon_mp.training.flags import RunFlags, SplitFlags


@dataclass(frozen=True)
class WordFlags(CellFlags):
    word_column: Free[str | None] = None
    """The column or JSON key of the words or the text. Default: found from names and content."""


@dataclass(frozen=True)
class TagFlags(WordFlags):
    tag_column: Free[str | None] = None
    """The column or JSON key of the tags or the spans: a name such as xpos, or a position from
    0. Default: found from names and content."""
    tag_names: Free[str | None] = None
    """For tags that are numbers: their names from 0 on, as in O,B-PER,I-PER."""
    tag_scheme: Free[Literal["io"] | None] = None
    """With io, each run of one bare tag, as in PER PER O, is an entity. It is learnt as I-PER."""

    @property
    def choice(self) -> Choice:
        return Choice(self.word_column, self.tag_column, self.tag_names, scheme=self.tag_scheme)


@dataclass(frozen=True)
class DataFlags(TagFlags, SplitFlags):
    """Texts with spans, CoNLL, or tables of words and tags. Without --train, a demonstration."""

    max_len: int = 128
    """Tokens per row. A longer sentence is read through several windows."""

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self, 4, "max_len")


@dataclass(frozen=True)
class Flags(FineTuningFlags):
    """Fine-tune an encoder to tag each word: named entities, parts of speech, chunks."""

    data: DataFlags = DataFlags()
    run: RunFlags = replace(FineTuningFlags.run, epochs=4)
    gluonnlp: LabelledFlags = LabelledFlags()
