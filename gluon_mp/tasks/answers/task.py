"""Finding answers as a task of the training loop. A row is a question and a window."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.cluster.job import Job
from gluon_mp.data.account import Account, Fate
from gluon_mp.data.cache import digest
from gluon_mp.data.corpus import Ids, chunks
from gluon_mp.encoders.defaults import FEW_ROWS
from gluon_mp.encoders.features import Labelled, Probing
from gluon_mp.encoders.finetuning import MORE_TRAINING, FineTuningTask
from gluon_mp.encoders.probe import Targets, place_loss
from gluon_mp.encoders.start import EncoderStart
from gluon_mp.interop.heads import SPANS
from gluon_mp.models.bert_heads import span_loss
from gluon_mp.ops.arrays import Array
from gluon_mp.ops.dropout import Noise
from gluon_mp.tasks.answers import review
from gluon_mp.tasks.answers.answerer import Answerer, Choosing, as_json
from gluon_mp.tasks.answers.demo import demonstration
from gluon_mp.tasks.answers.flags import DataFlags, Flags
from gluon_mp.tasks.answers.reading import Question, is_usable, read_questions, report_offsets
from gluon_mp.tasks.answers.rows import NOWHERE, Windowing
from gluon_mp.training.intervals import summed
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.splits import Reader, SplitRule, Splits, read_splits
from gluon_mp.training.task import Batch, Metrics, Review, Scored

_WITH_ANSWER = Fate("windows", "hold an answer", tolerated=1)
_NO_WINDOW = Fate(
    "questions",
    "are left out, as no window holds their whole answer",
    "Check that their answers are in their contexts, or raise --max_len.",
    is_loss=True,
)


class QuestionReader(Reader):
    unit, test_file = "context", "test_predictions.json"
    fewest_held = 25  # A context has several questions.
    demonstration = staticmethod(demonstration)

    def __init__(self, data: DataFlags) -> None:
        self._data = data

    def joined(self, parts: list[list[Question]], pattern: Path) -> list[Question]:
        ids = [question.id for part in parts for question in part]
        questions = super().joined(_numbered(parts) if len(set(ids)) < len(ids) else parts, pattern)
        if any(part[0].answers is None for part in parts):
            return [question._replace(answers=None) for question in questions]
        return questions

    def training(self, path: Path) -> list[Question]:
        return self.scored(path, is_test=False)

    def scored(self, path: Path, is_test: bool) -> list[Question]:
        return read_questions(path, self._data.encoding, self._data, need_answers=not is_test)

    def keys(self, rows: list[Question]) -> Iterator[str]:
        return (question.context for question in rows)

    def digest(self, rows: list[Question]) -> str:
        """Of what a file says, so that one saved in another way is still the same data."""
        parts = ([(one.text, one.context, one.answers) for one in part] for part in chunks(rows))
        return digest(list(map(digest, parts)))

    def only(self, train: list[list[Question]], numbers: set[int]) -> list[Question]:
        return super().only(_numbered(train) if len(train) > 1 else train, numbers)


def _numbered(files: list[list[Question]]) -> list[list[Question]]:
    """Each file may number its questions from 0."""
    return [[q._replace(id=f"{n}:{q.id}") for q in part] for n, part in enumerate(files, 1)]


class AnswersTask(FineTuningTask):
    outputs = ("predictions.json", "valid_predictions.tsv")

    def __init__(self, flags: Flags, job: Job, folder: RunFolder) -> None:
        data, reader = flags.data, QuestionReader(flags.data)
        self.splits = read_splits(reader, flags.data, SplitRule.of(flags, folder.resumed()))
        all_answered = all(one.answers for part in self.splits.train for one in part)
        choosing = Choosing(version_2=not all_answered).but(flags.spans)
        windowing = Windowing(data.max_len, data.doc_stride, data.max_query_length)
        name = " and ".join(map(str, data.train)) or "Training"
        notes = _check(self.splits, name, data, choosing.version_2)
        own = {"windowing": asdict(windowing), "choosing": asdict(choosing)}
        start = EncoderStart(flags, job, folder)
        start.open(SPANS)
        suits = sum(map(len, self.splits.train)) < FEW_ROWS
        probing = Probing(place_loss, _labelled, _score_probe, suits)
        super().__init__(flags, start, folder, own, probing)
        self._answerer = Answerer(self._model, windowing, choosing)
        self._load_corpus(self._tokenise, own["windowing"])
        if not self._corpus.account[_WITH_ANSWER]:
            raise UserError(
                f"No question of {name} has an answer that is in its context and fits a "
                "window, so there is nothing to learn. Check its answers, or raise --max_len."
            )
        if flags.gluonnlp.n_best_size:
            notes.append("No effect, as the best of all spans is found: --n_best_size")
        self.description = self._description("f1", notes)

    def collate(self, rows: np.ndarray, epoch: int) -> Batch:
        ids, lengths = self._corpus.first.padded(rows, self._model.job.kernels.multiple)
        targets, types = np.split(self._corpus.second.padded(rows)[0], [2], axis=1)
        types = np.pad(types, ((0, 0), (0, ids.shape[1] - types.shape[1])))
        inputs = {"ids": ids, "types": types, "lengths": lengths, "targets": targets}
        return Batch(inputs, {"rows": np.ones(len(rows), np.float32)})

    def objective(
        self, noise: Noise, ids: Array, types: Array, lengths: Array, targets: Array
    ) -> dict[str, Array]:
        logits = self.net(ids, types, lengths, noise)
        return {"rows": span_loss(self.net.ops, logits, lengths, targets)}

    def score(self, rows: list[Question]) -> Scored:
        found = list(self._answerer.answer(rows, "Scoring"))
        scored = Scored({}, lambda: b"".join(as_json(found)))
        if rows[0].answers is None:
            return scored
        return scored._replace(metrics=review.score(found), by_row=review.row_scores(found))

    def review(self, valid: list[Question], metrics: Metrics) -> Review:
        found, context = list(self._answerer.answer(valid, "Predicting")), valid[0].context
        asked = [
            (one.question.text, one.answer.text) for one in found if one.question.context == context
        ]
        return Review(
            {
                "predictions.json": b"".join(as_json(found)),
                "valid_predictions.tsv": review.errors_table(found),
            },
            weaknesses=[f"{fault} {MORE_TRAINING}"] if (fault := review.weakness(found)) else [],
            samples=[context, *(f"  {text}  ->  {said or '(no answer)'}" for text, said in asked)],
        )

    def _tokenise(self, train: list[Question], account: Account) -> Iterator[tuple[Ids, Ids]]:
        """Ids, and the answer's first and last token followed by the token types."""
        for questions in chunks(train, 1024):
            cut = list(self._answerer.windowing.cut(self._model.tokenizer, questions, account))
            rows = [row for each in cut if each.is_learnable for row in each.rows]
            account.count(_WITH_ANSWER, sum(row.target != NOWHERE for row in rows), of=len(rows))
            account.count(_NO_WINDOW, sum(not each.is_learnable for each in cut), of=len(cut))
            yield [row.ids for row in rows], [[*row.target, *row.types] for row in rows]


def _labelled(batch: Batch) -> Labelled:
    steps = np.arange(batch.inputs["ids"].shape[1])
    real = steps < batch.inputs["lengths"][:, None]
    return Labelled(real, (steps[:, None] == batch.inputs["targets"][:, None])[real].astype(float))


def _score_probe(logits: np.ndarray, targets: Targets) -> Scored:
    """The share of windows whose likeliest start and end are both right."""
    found, true = (np.split(part, targets.firsts[1:]) for part in (logits, targets.values))
    rows = [[(one.argmax(0) == other.argmax(0)).all(), 1] for one, other in zip(found, true)]
    name = "window_accuracy"
    by_row = summed(rows, lambda sums: {name: float(sums[0] / sums[1])}, "windows", [name])
    return Scored(by_row.metrics(), by_row=by_row)


def _check(splits: Splits, name: str, data: DataFlags, version_2: bool) -> list[str]:
    """Warns of what is wrong with the questions, and says how they were understood."""
    train = [question for part in splits.train for question in part]
    report_offsets(train, name, "A question with no other answer is left out.")
    notes = [review.summary(name, train)]
    names = map(str, [*(data.valid or splits.valid), data.test])
    for name, questions in zip(names, [*splits.valid.values(), *splits.test.values()]):
        review.check_scored(name, questions, version_2)
        if questions is splits.chooser and not any(map(is_usable, questions)):
            raise UserError(f"{name}: no answer is in its context. Is this the right file?")
        notes.append(review.summary(name, questions))
    return notes + review.first_example(train[0])
