"""Finding answers as a task of the training loop. A row is a question and a window."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.cluster.job import Job
from gluon_mp.data.cache import digest
from gluon_mp.data.corpus import Ids, chunks
from gluon_mp.encoders.finetuning import FineTuningTask, in_words
from gluon_mp.encoders.splits import hold_out
from gluon_mp.models.bert_heads import span_loss
from gluon_mp.ops.arrays import Array
from gluon_mp.ops.dropout import Noise
from gluon_mp.tasks.answers import review
from gluon_mp.tasks.answers.answerer import Answerer, Choosing, as_json, score, weakness
from gluon_mp.tasks.answers.demo import demonstration
from gluon_mp.tasks.answers.flags import DataFlags, Flags
from gluon_mp.tasks.answers.reading import Question, is_usable, read_questions, report_offsets
from gluon_mp.tasks.answers.rows import NOWHERE, Windowing
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.task import Batch, Metrics, Report

_WITH_ANSWER = "Training rows that hold an answer"


class Splits(NamedTuple):
    train: list[Question]
    valid: list[Question]
    test: list[Question]


def read_splits(data: DataFlags, seed: int) -> Splits:
    if not data.train:
        return Splits(*demonstration(), [])
    train = read_questions(data.train, data.encoding, need_answers=True)
    if data.valid:
        valid = read_questions(data.valid, data.encoding, need_answers=True)
    else:
        train, valid = hold_out(train, [question.context for question in train], "context", seed)
    test = read_questions(data.test, data.encoding, need_answers=False) if data.test else []
    return Splits(train, valid, test)


class AnswersTask(FineTuningTask):
    def __init__(self, flags: Flags, job: Job, folder: RunFolder) -> None:
        data, splits = flags.data, read_splits(flags.data, flags.update.seed)
        train, self._valid, self._test = splits
        choosing = Choosing(version_2=not all(one.answers for one in train)).but(flags.spans)
        windowing = Windowing(data.max_len, data.doc_stride, data.max_query_length)
        notes = _check(splits, data, choosing.version_2)
        digests = {name: _digest(part) for name, part in splits._asdict().items()}
        own = {"windowing": asdict(windowing), "choosing": asdict(choosing)}
        super().__init__(flags, job, folder, digests, "answers", None, own)
        self._answerer, self._is_demo = Answerer(self._model, windowing, choosing), data.is_demo
        self._load_corpus(lambda counts: self._tokenise(train, counts), own["windowing"])
        if _WITH_ANSWER not in self._corpus.counts:
            raise UserError(
                f"No question of {data.train} has an answer that is in its context and fits a "
                "window, so there is nothing to learn. Check its answers, or raise --max_len."
            )
        if flags.gluonnlp.n_best_size:
            notes.append("No effect, as the best of all spans is found: --n_best_size")
        self.description = self._description("finetune_squad.log", "f1", notes)

    def collate(self, rows: np.ndarray, epoch: int) -> Batch:
        ids, lengths = self._corpus.first.padded(rows, self._model.job.kernels.multiple)
        targets, types = np.split(self._corpus.second.padded(rows)[0], [2], axis=1)
        types = np.pad(types, ((0, 0), (0, ids.shape[1] - types.shape[1])))
        inputs = {"ids": ids, "types": types, "lengths": lengths, "targets": targets}
        return Batch(inputs, {"rows": np.ones(len(rows), np.float32)})

    def objective(
        self, noise: Noise, ids: Array, types: Array, lengths: Array, targets: Array
    ) -> dict[str, Array]:
        return {"rows": span_loss(self.net(ids, types, lengths, noise), lengths, targets)}

    def validate(self, epoch: int) -> Report:
        metrics = score(list(self._answerer.answer(self._valid, "Scoring")))
        line = f"Epoch {epoch + 1}, validation: {in_words(metrics)}"
        return Report({"valid": metrics}, lines=[line])

    def conclude(self, epoch: int, valid: Metrics) -> Report:
        report, found = Report(), list(self._answerer.answer(self._valid, "Predicting"))
        if fault := weakness(found):
            log.warning(f"{fault} Try more --epochs or another --lr.")
        report.files["predictions.json"] = b"".join(as_json(found))
        report.files["valid_predictions.tsv"] = review.errors_table(found)
        report.lines.append(f"To see where the best model errs: {', '.join(report.files)}.")
        if self._is_demo:
            report.results.append(context := found[0].question.context)
            for question, answer, _ in (one for one in found if one.question.context == context):
                report.results.append(f"  {question.text}  ->  {answer.text or '(no answer)'}")
        report.results.append(f"Best model, of epoch {epoch + 1}. Validation: {in_words(valid)}")
        if self._test:
            found = list(self._answerer.answer(self._test, "Predicting"))
            report.files["test_predictions.json"] = b"".join(as_json(found))
            if self._test[0].answers is not None:
                report.metrics["test"] = score(found)
                report.results.append(f"Test: {in_words(report.metrics['test'])}")
        return report

    def _tokenise(self, train: list[Question], counts: Counter[str]) -> Iterator[tuple[Ids, Ids]]:
        """Ids, and the answer's first and last token followed by the token types."""
        for questions in chunks(train, 1024):
            cut = list(self._answerer.windowing.cut(self._model.tokenizer, questions))
            rows = [row for each in cut if each.is_learnable for row in each.rows]
            counts[_WITH_ANSWER] += sum(row.target != NOWHERE for row in rows)
            for each in cut:
                counts["Training questions read through several windows"] += len(each.rows) > 1
                counts["Training questions that were cut short"] += each.is_shortened
                counts["Left out, as no window holds their whole answer"] += not each.is_learnable
            yield [row.ids for row in rows], [[*row.target, *row.types] for row in rows]


def _check(splits: Splits, data: DataFlags, version_2: bool) -> list[str]:
    """Warns of what is wrong with the questions, and says how they were understood."""
    names = str(data.train or "Training"), str(data.valid or "Held out"), str(data.test)
    report_offsets(splits.train, names[0], "A question with no other answer is left out.")
    for name, questions in zip(names[1:], splits[1:]):
        review.check_scored(name, questions, version_2)
    if not any(map(is_usable, splits.valid)):
        raise UserError(f"{names[1]}: no answer is in its context. Is this the right file?")
    notes = [review.summary(name, part) for name, part in zip(names, splits) if part]
    return notes + review.first_example(splits.train[0])


def _digest(questions: list[Question]) -> str:
    """Of what a file says, so that one saved in another way is still the same data."""
    parts = ([(one.text, one.context, one.answers) for one in part] for part in chunks(questions))
    return digest(list(map(digest, parts)))
