"""`pretrain_bert`, and scoring its models on a text."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gluon_mp.base.console import log
from gluon_mp.encoders.flags import LengthFlags
from gluon_mp.encoders.model import Model
from gluon_mp.interop.heads import MASKED_LM
from gluon_mp.tasks.pretraining.documents import Documents, find_files
from gluon_mp.tasks.pretraining.examples import FIXED, ExampleForm, Examples
from gluon_mp.tasks.pretraining.flags import FieldFlags, Flags, layers
from gluon_mp.tasks.pretraining.learning import count_unknown, with_guesses
from gluon_mp.tasks.pretraining.masking import Vocabulary
from gluon_mp.tasks.pretraining.scoring import Scorer
from gluon_mp.tasks.pretraining.stream import Stream, write_stream
from gluon_mp.tasks.pretraining.task import PretrainingTask
from gluon_mp.tasks.spec import TaskSpec, with_heads
from gluon_mp.training import predictor
from gluon_mp.training.config import Command


@dataclass(frozen=True)
class EvaluateFlags(FieldFlags, LengthFlags, predictor.EvaluateFlags):
    pass


class Predictor:
    def __init__(self, model: Model) -> None:
        self._model, self.account = model, model.account

    def evaluate_file(self, flags: EvaluateFlags) -> predictor.Evaluation:
        files = find_files("--input", [str(flags.input)])
        documents = Documents("--input", files, flags.encoding, flags.text_field)
        vocabulary, form = Vocabulary(self._model.tokenizer), ExampleForm.of(self._model.config)
        log.info(documents.first_example())
        with tempfile.TemporaryDirectory() as folder:  # Not the cache: evaluate stores nothing.
            write_stream(documents, vocabulary, Path(folder))
            examples = Examples.of(Stream(Path(folder)), vocabulary, form, documents.flag)
        count_unknown([examples], self.account)
        metrics, _, guesses, by_row = Scorer(self._model).score(examples)

        def rows() -> Iterator[list[Any]]:
            for index, (words, loss, *_) in enumerate(by_row.rows):
                tokens = with_guesses(examples.draw(index, *FIXED), guesses[index], vocabulary)
                yield [index, loss / max(words, 1), " ".join(tokens)]

        return predictor.Evaluation(metrics, "loss", by_row, ["filled_in"], rows())


_DEMO_LINE = "This is a demonstration, on a generated text. For your own, give --train FILE."
_TRAIN = Command("pretrain_bert", Flags, layers, PretrainingTask, _DEMO_LINE)
PRETRAINING = TaskSpec([_TRAIN], with_heads([MASKED_LM], Predictor), EvaluateFlags)
