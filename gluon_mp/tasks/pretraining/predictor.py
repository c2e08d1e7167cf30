"""Scoring a pre-trained model on a text."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from gluon_mp.base.console import log
from gluon_mp.encoders.model import Model
from gluon_mp.tasks.pretraining.documents import Documents, find_files
from gluon_mp.tasks.pretraining.examples import Examples, Recipe
from gluon_mp.tasks.pretraining.flags import FieldFlags
from gluon_mp.tasks.pretraining.scoring import Scorer
from gluon_mp.tasks.pretraining.stream import Stream, write_stream
from gluon_mp.tasks.pretraining.vocabulary import Vocabulary
from gluon_mp.training import inference_flags
from gluon_mp.training.task import Metrics


@dataclass(frozen=True)
class EvaluateFlags(FieldFlags, inference_flags.EvaluateFlags):
    pass


class Predictor:
    evaluate_flags = EvaluateFlags

    def __init__(self, model: Model) -> None:
        self._model = model

    def evaluate_file(self, flags: EvaluateFlags) -> Metrics:
        files = find_files("--input", [str(flags.input)])
        documents = Documents("--input", files, flags.encoding, flags.text_field)
        vocabulary, recipe = Vocabulary(self._model.tokenizer), Recipe.of(self._model.card)
        log.info(documents.first_example())
        with tempfile.TemporaryDirectory() as folder:  # Not the cache: evaluate stores nothing.
            write_stream(documents, vocabulary, Path(folder))
            examples = Examples.of(Stream(Path(folder)), vocabulary, recipe, documents.flag)
            return Scorer(self._model).score(examples).metrics
