"""`pretrain_bert`, and scoring its models on a text."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from gluon_mp.base.console import log
from gluon_mp.encoders.flags import LengthFlags
from gluon_mp.encoders.model import Model
from gluon_mp.interop.heads import MASKED_LM
from gluon_mp.tasks.pretraining.documents import Documents, find_files
from gluon_mp.tasks.pretraining.examples import ExampleForm, Examples
from gluon_mp.tasks.pretraining.flags import FieldFlags, Flags, layers
from gluon_mp.tasks.pretraining.masking import Vocabulary
from gluon_mp.tasks.pretraining.scoring import Scorer
from gluon_mp.tasks.pretraining.stream import Stream, write_stream
from gluon_mp.tasks.pretraining.task import PretrainingTask
from gluon_mp.tasks.spec import TaskSpec, with_heads
from gluon_mp.training import predictor
from gluon_mp.training.config import Command
from gluon_mp.training.task import Metrics


@dataclass(frozen=True)
class EvaluateFlags(FieldFlags, LengthFlags, predictor.EvaluateFlags):
    pass


class Predictor:
    def __init__(self, model: Model) -> None:
        self._model, self.account = model, model.account

    def evaluate_file(self, flags: EvaluateFlags) -> Metrics:
        files = find_files("--input", [str(flags.input)])
        documents = Documents("--input", files, flags.encoding, flags.text_field)
        vocabulary, form = Vocabulary(self._model.tokenizer), ExampleForm.of(self._model.card)
        log.info(documents.first_example())
        with tempfile.TemporaryDirectory() as folder:  # Not the cache: evaluate stores nothing.
            write_stream(documents, vocabulary, Path(folder))
            examples = Examples.of(Stream(Path(folder)), vocabulary, form, documents.flag)
            return Scorer(self._model).score(examples).metrics


_DEMO_LINE = "This is a demonstration, on a generated text. For your own, give --train FILE."
_TRAIN = Command("pretrain_bert", Flags, layers, PretrainingTask, _DEMO_LINE)
PRETRAINING = TaskSpec([_TRAIN], with_heads([MASKED_LM], Predictor), EvaluateFlags)
