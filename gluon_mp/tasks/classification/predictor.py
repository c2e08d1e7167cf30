"""What `predict`, `evaluate` and `gluon_mp.load` do with a model that labels or scores rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from gluon_mp.base.console import log
from gluon_mp.data.flags import PredictionFlags, TableFlags, listed
from gluon_mp.data.text import excerpt
from gluon_mp.encoders.card import match_labels
from gluon_mp.encoders.flags import LengthFlags
from gluon_mp.encoders.model import Model
from gluon_mp.tasks.classification.classifier import Classifier, answer_columns
from gluon_mp.tasks.classification.columns import Columns
from gluon_mp.tasks.classification.examples import Examples, Texts, read_scored
from gluon_mp.tasks.classification.predictions import predict_table
from gluon_mp.tasks.classification.review import weaknesses
from gluon_mp.training import predictor
from gluon_mp.training.task import Metrics


@dataclass(frozen=True)
class PredictFlags(PredictionFlags, LengthFlags, predictor.PredictFlags):
    pass


@dataclass(frozen=True)
class EvaluateFlags(TableFlags, LengthFlags, predictor.EvaluateFlags):
    label_column: str | None = None
    """A name or a position from 0, or A,B,C. Default: as in training, or found from the header."""


class Predictor:
    def __init__(self, model: Model) -> None:
        self.classifier = Classifier(model)

    def predict(self, texts: Sequence[str | Sequence[str]], top_k: int | None = None) -> list[Any]:
        answer_columns(self.classifier.labels, top_k)  # It refuses one that cannot be met.
        rows = [self._row(index, given) for index, given in enumerate(texts)]
        found = self.classifier.answer(rows, top_k)
        self.classifier.report_truncated()
        return [answer and (answer.top if top_k else answer.best) for answer in found]

    def predict_file(self, flags: PredictFlags) -> None:
        predict_table(self.classifier, flags.input, flags.output, flags, flags.encoding)

    def evaluate_file(self, flags: EvaluateFlags) -> Metrics:
        classifier, asked = self.classifier, Columns(flags.texts, listed(flags.label_column))
        trained, classes = classifier.columns, classifier.labels.classes or []
        examples = read_scored(flags.input, flags, flags.encoding, trained, classes, asked=asked)
        log.info(examples.summary())
        targets = classifier.labels.targets(self._in_the_models_words(examples))
        outputs, _ = classifier.outputs(examples.texts)
        for weakness in weaknesses(classifier.labels, outputs, targets):
            log.warning(weakness)
        return classifier.score(outputs, targets)

    def _in_the_models_words(self, examples: Examples) -> Examples:
        """A model from elsewhere may call NEGATIVE what a file calls negative, or 0."""
        labels, written = self.classifier.labels, sorted(set(examples.labels or []))
        if self.classifier.columns.labels or labels.multi or not labels.classes:
            return examples
        places = match_labels(written, labels.classes) or []
        names = {a: b for a, at in zip(written, places) if (b := labels.classes[at]) != a}
        if names:
            pairs = ", ".join(f"{label} is its {name}" for label, name in names.items())
            log.info(f"The model has other names for the labels: {excerpt(pairs, 300)}.")
        return replace(examples, labels=[names.get(a, a) for a in examples.labels or []])

    def _row(self, index: int, given: object) -> Texts:
        row = tuple(given) if isinstance(given, list | tuple) else (given,)
        count = len(self.classifier.columns.texts)
        if len(row) not in ((count,) if count else (1, 2)) or not all(
            isinstance(text, str) for text in row
        ):
            wanted = ("a string or a pair of strings", "a string", "a pair of strings")[count]
            raise TypeError(f"For this model texts[{index}] must be {wanted}, not {given!r:.80}.")
        return tuple(map(str.strip, row))
