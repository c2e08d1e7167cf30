"""`finetune_bert`, and what `predict`, `evaluate` and `gluon_mp.load` do with its models."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gluon_mp.base.console import Progress, log
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import replacing
from gluon_mp.data.flags import KeepFlags, TableFlags, listed, with_kept
from gluon_mp.data.output import chosen_format, write_table
from gluon_mp.data.sample import Row
from gluon_mp.data.streaming import in_chunks
from gluon_mp.data.table import Table
from gluon_mp.data.text import excerpt
from gluon_mp.encoders.finetuning import finetuning
from gluon_mp.encoders.flags import DEMO_MODEL, LengthFlags
from gluon_mp.encoders.model import Model
from gluon_mp.encoders.model_config import match_labels
from gluon_mp.interop.heads import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from gluon_mp.tasks.classification import columns, metrics, review
from gluon_mp.tasks.classification.classifier import Classifier, answer_columns, cells_of
from gluon_mp.tasks.classification.columns import Columns
from gluon_mp.tasks.classification.decision import DecisionFlags, rarer_class
from gluon_mp.tasks.classification.examples import Examples, Texts, read_scored, texts_of
from gluon_mp.tasks.classification.flags import Flags
from gluon_mp.tasks.classification.labels import Labels
from gluon_mp.tasks.classification.task import ClassificationTask
from gluon_mp.tasks.spec import TaskSpec, with_heads
from gluon_mp.training import predictor

_CHUNK = 2048  # Rows. Enough to find batches of one length among them.
_MOST_LOGITS = 2**21  # Of a chunk, which so has fewer rows if there are thousands of labels.


@dataclass(frozen=True)
class PredictFlags(DecisionFlags, TableFlags, KeepFlags, LengthFlags, predictor.PredictFlags):
    top_k: int | None = None
    """Write this many of the most probable labels."""


@dataclass(frozen=True)
class EvaluateFlags(DecisionFlags, TableFlags, LengthFlags, predictor.EvaluateFlags):
    label_column: str | None = None
    """A name or a position from 0, or A,B,C. Default: as in training, or found from the header."""
    plot: Path | None = None
    """A PNG file for the precision-recall curve of the positive class, or of several labels."""


class Predictor:
    def __init__(self, model: Model) -> None:
        self.classifier, self.account = Classifier(model), model.account

    def predict(
        self,
        texts: Sequence[str | Sequence[str]],
        top_k: int | None = None,
        threshold: float | None = None,
        positive_label: str | None = None,
    ) -> list[Any]:
        answer_columns(self.classifier.labels, top_k)  # It refuses one that cannot be met.
        rows = [self._row(index, given) for index, given in enumerate(texts)]
        decision = self.classifier.decide(DecisionFlags(threshold, positive_label))
        found = self.classifier.answer(rows, top_k, decision)
        return [answer and (answer.top if top_k else answer.best) for answer in found]

    def predict_file(self, flags: PredictFlags) -> None:
        _predict_table(self.classifier, flags)

    def evaluate_file(self, flags: EvaluateFlags) -> predictor.Evaluation:
        if flags.plot and (flags.plot.suffix.lower() != ".png" or not flags.plot.parent.is_dir()):
            raise UserError(
                f"--plot {flags.plot} must end in .png, and be in a folder that exists."
            )
        classifier, asked = self.classifier, Columns(flags.texts, listed(flags.label_column))
        trained, classes = classifier.columns, classifier.labels.classes or []
        examples = read_scored(flags.input, flags, flags.encoding, trained, classes, asked=asked)
        log.info(examples.summary())
        labels, written = classifier.labels, examples.labels or []
        targets = labels.targets(self._in_the_models_words(examples))
        if classifier.is_from_elsewhere and not flags.positive_label:
            flags = replace(flags, positive_label=rarer_class(labels, targets, written))
        if (decision := classifier.decide(flags)).positive is not None:
            log.info(metrics.positive_note(classes[decision.positive]))
        outputs = classifier.outputs(examples.texts)
        for weakness in review.weaknesses(classifier, outputs, targets, decision):
            log.warning(weakness)
        if flags.plot:
            _draw(
                flags.plot,
                review.precision_recall_plot(labels, outputs, targets, decision.positive),
            )
        # In the file's words, which are the same for any model that it is compared with.
        spelt = dict(zip(targets.tolist(), written)) if labels.kind == "class" else {}
        names = [spelt.get(at, name) for at, name in enumerate(classes)]
        return predictor.Evaluation(
            metrics.score(outputs, targets, decision),
            classifier.metric,
            metrics.row_scores(outputs, targets, decision, names),
            *review.scored_rows(examples, labels, outputs, targets, decision),
        )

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


def _draw(path: Path, plot: Callable[[Path], None] | None) -> None:
    if plot is None:
        raise UserError(
            "--plot needs rows of the positive class, or rows with several labels. With over two "
            "classes, name one with --positive_label."
        )
    with replacing(path) as partial:
        plot(partial)


def _predict_table(classifier: Classifier, flags: PredictFlags) -> None:
    labels, trained, decision = classifier.labels, classifier.columns, classifier.decide(flags)
    names, asked = answer_columns(labels, flags.top_k), flags.kept
    wanted = Columns(flags.texts or trained.texts, asked, trained.header)
    table = columns.open_table(flags.input, flags, flags.encoding, wanted, whole=False)
    texts = columns.find_texts(table, trained, flags.texts)
    kept = [table.require(name, "--keep_columns") for name in asked]
    table.doubt_first_row()
    read = " and ".join(map(table.name_of, texts))
    log.info(f"{table.name} ({table.header_note}). Text: column {read}.")
    labelled = table.find_all(trained.labels or ["label"])
    if unread := columns.unread_texts(table, [*texts, *kept, *labelled]):
        is_guess = not (flags.texts or trained.texts)  # A model from elsewhere may read pairs.
        (log.warning if is_guess else log.info)(columns.unread_note(unread))
    if not table.header and not flags.texts:
        _refuse_unread_prose(table, [*texts, *kept], labels)

    form, copied = chosen_format(flags.output, flags.output_format) or "tsv", []
    if form == "jsonl":  # With its texts, it can be corrected in an annotation tool and read again.
        copied = list(zip(("text", "text_pair"), texts))
    copied = list(dict.fromkeys([*copied, *((table.name_of(at), at) for at in kept)]))
    header = with_kept(["index", *names], [name for name, _ in copied])
    kept = [at for _, at in copied]

    def results() -> Iterator[list[Any]]:
        rows, indices = table.rows(texts, optional=kept), itertools.count()
        progress = Progress("Predicting", "rows")
        size = min(_CHUNK, _MOST_LOGITS // classifier.model.config.outputs)
        for chunk in in_chunks(rows, flags.input, size, Row.characters, progress):
            inputs = [texts_of(table, row, texts) if row.cells else () for row in chunk]
            for row, answer in zip(chunk, classifier.answer(inputs, flags.top_k, decision)):
                cells = cells_of(answer) if answer else [None] * len(names)
                copies = [row.cells[at] if row.cells else None for at in kept]
                yield [next(indices), *cells, *copies]

    write_table(flags.output, header, results(), form)


def _refuse_unread_prose(table: Table, read: list[int], labels: Labels) -> None:
    """Plain lines, such as `it costs 1,000 a day`, may look like a table with no header."""
    unread = {cell for at in range(table.width) if at not in read for cell in table.column(at)}
    if prose := sorted(cell for cell in unread - set(labels.classes or []) if " " in cell):
        raise UserError(
            f"{table.name} has no header, and {excerpt(prose[0], 40)!r} may be part of a text or "
            "another column. Give --separator tab if each line is one text, or --text_columns."
        )


_DEMO = {"bert_model": DEMO_MODEL, "batch_size": 16, "lr": 1e-4, "epochs": 6, "log_interval": 4}
_DEMO_DATA = "a small sample of model-written, model-labelled messages"
_TRAIN = finetuning("finetune_bert", Flags, ClassificationTask, _DEMO, _DEMO_DATA)
_HEADS = [SINGLE_LABEL, MULTI_LABEL, REGRESSION]
CLASSIFICATION = TaskSpec([_TRAIN], with_heads(_HEADS, Predictor), EvaluateFlags, PredictFlags)
