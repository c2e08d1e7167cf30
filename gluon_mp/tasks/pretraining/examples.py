"""Rows as the model gets them. All that is random follows from the seed, the epoch and the row."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.encoders.model_config import ModelConfig
from gluon_mp.tasks.pretraining.masking import Masking, Vocabulary
from gluon_mp.tasks.pretraining.rows import (
    Rows,
    document_rows,
    draw_pair,
    hold_out,
    packed_rows,
    unseen,
)
from gluon_mp.tasks.pretraining.stream import Stream
from gluon_mp.training.task import Batch, real_places

# Validation's seed and epoch. They are the same in all runs, so that their losses compare.
FIXED = (0, 2**32 - 1)


@dataclass(frozen=True)
class ExampleForm:
    max_len: int
    pairs: bool = False
    masking: Masking = Masking()

    def record(self) -> dict[str, Any]:
        """The model config's `own`."""
        return {"pairs": self.pairs, "masking": asdict(self.masking)}

    @classmethod
    def of(cls, config: ModelConfig) -> "ExampleForm":
        """A model that was trained elsewhere is scored on masked words alone."""
        if "masking" not in config.own:
            return cls(config.max_len)
        return cls(config.max_len, config.own["pairs"], Masking(**config.own["masking"]))


class Example(NamedTuple):
    ids: np.ndarray
    types: list[int]
    shown: np.ndarray
    chosen: np.ndarray  # The steps at which `ids` is to be guessed from `shown`.
    is_random: bool  # The second text does not follow the first. Class 1, as in BERT.


class Examples:
    def __init__(self, rows: Rows, vocabulary: Vocabulary, form: ExampleForm) -> None:
        self.rows, self.vocabulary, self.form = rows, vocabulary, form
        self.lengths = rows.sizes + sum(vocabulary.tokenizer.frame(form.pairs))

    @classmethod
    def of(cls, stream: Stream, vocabulary: Vocabulary, form: ExampleForm, flag: str) -> "Examples":
        if not stream.counts[vocabulary.ordinary].any():
            raise _nothing_to_guess(flag)
        room = form.max_len - sum(vocabulary.tokenizer.frame(form.pairs))
        rows = (document_rows if form.pairs else packed_rows)(stream, room)
        if form.pairs and not rows.spans_documents():
            raise UserError(
                f"{flag} has too few documents for next-sentence pairs, which need two of two or "
                "more tokens. Put a blank line between documents, or train with --objective mlm."
            )
        return cls(rows, vocabulary, form)

    def split(self, apart: bool = True) -> tuple["Examples", "Examples"] | None:
        """For training and for validation. None if, to be kept `apart`, the end only repeats."""
        train, held = hold_out(self.rows, self.form.pairs)
        if self.form.pairs and not train.spans_documents():
            raise UserError(
                "--train has too few documents for next-sentence pairs once two are held out for "
                "validation. Give --valid, or train with --objective mlm."
            )
        if not len(train.starts):
            raise UserError(
                "--train fills only one row, so none can be held out for validation. Give more "
                "text, a lower --max_len, or --valid."
            )
        held = unseen(held) if apart else held
        if not (held.spans_documents() if self.form.pairs else len(held.starts)):
            return None
        if not self.vocabulary.is_ordinary[held.stream.ids[held.starts[0] :]].any():
            raise _nothing_to_guess("The held-out end of --train")
        alike = self.vocabulary, self.form
        return Examples(train, *alike), Examples(held, *alike)

    def draw(self, row: int, seed: int, epoch: int) -> Example:
        random, vocabulary = np.random.default_rng([seed, epoch, row]), self.vocabulary
        texts, is_random = [self.rows.text(row)], False
        if self.form.pairs:
            *texts, is_random = draw_pair(self.rows, row, vocabulary.continues_word, random)
        wrapped, types = vocabulary.tokenizer.wrap(*(text.tolist() for text in texts))
        ids = np.array(wrapped, np.int32)
        return Example(ids, types, *self.form.masking.apply(ids, vocabulary, random), is_random)


def _nothing_to_guess(text: str) -> UserError:
    return UserError(
        f"{text} has no token that the vocabulary knows, so there is nothing to guess. Check "
        "--encoding, and that the model is for this language."
    )


def collate(examples: Sequence[Example], pairs: bool, multiple: int = 1) -> Batch:
    lengths = np.array([len(example.ids) for example in examples], np.int32)
    shape = len(examples), -(-lengths.max() // multiple) * multiple
    ids, shown, types, is_chosen = (np.zeros(shape, np.int32) for _ in range(4))
    for row, (example, length) in enumerate(zip(examples, lengths)):
        ids[row, :length], shown[row, :length] = example.ids, example.shown
        types[row, :length], is_chosen[row, example.chosen] = example.types, True
    places, real = real_places(is_chosen, multiple)
    inputs = {"ids": shown, "types": types, "lengths": lengths, "places": places}
    batch = Batch(inputs | {"words": ids.ravel()[places]}, {"mlm": real})
    if pairs:
        batch.inputs["is_random"] = np.array([example.is_random for example in examples], np.int32)
        batch.masks["nsp"] = np.ones(len(examples), np.float32)
    return batch
