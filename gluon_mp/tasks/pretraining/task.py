"""Pre-training as a task of the training loop."""

import functools

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.cluster.job import Job
from gluon_mp.encoders.start import Start
from gluon_mp.tasks.pretraining import learning
from gluon_mp.tasks.pretraining.demo import demo_file
from gluon_mp.tasks.pretraining.documents import Documents, find_files
from gluon_mp.tasks.pretraining.examples import Examples, Recipe, collate
from gluon_mp.tasks.pretraining.flags import DataFlags, Flags
from gluon_mp.tasks.pretraining.masking import Masking
from gluon_mp.tasks.pretraining.scoring import Scorer, losses
from gluon_mp.tasks.pretraining.scratch import new_definition
from gluon_mp.tasks.pretraining.stream import cached_stream
from gluon_mp.tasks.pretraining.vocabulary import Vocabulary
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.settings import check_workers_agree
from gluon_mp.training.task import Batch, Description, Interval, Metrics, Report


class PretrainingTask:
    def __init__(self, flags: Flags, job: Job, folder: RunFolder) -> None:
        self._flags, self._job, self._has_warned = flags, job, False
        data, recipe = flags.data, _recipe(flags)
        train, valid = _find_documents(data)
        check_workers_agree(job.workers, {"data": {}, "dev_batch_size": data.dev_batch_size})
        scratch = (lambda: new_definition(flags, train)) if flags.scratch.from_scratch else None
        start = Start(flags.start, flags.update, data.max_len, job, folder, scratch=scratch)
        if recipe.pairs and (start.shape.family != "bert" or start.shape.token_types < 2):
            raise UserError(f"{start.name} has no next-sentence head. Use --objective mlm.")
        vocabulary = Vocabulary(start.tokenizer)

        def examples(documents: Documents) -> Examples:
            stream = cached_stream(documents, vocabulary)
            return Examples.of(stream, vocabulary, recipe, documents.flag)

        self._train, self._valid = (
            (examples(train), examples(valid)) if valid.files else examples(train).split()
        )
        self._frequencies = learning.Frequencies(self._train)
        if (share := self._frequencies.unknown_share) > learning.MANY_UNKNOWN:
            log.warning(
                f"{share:.0%} of --train is unknown tokens, from which nothing is learnt. Check "
                "--encoding, choose a model for this language, or let --from_scratch learn a "
                "vocabulary."
            )
        model = start.place("words", None, recipe.record(), data.dev_batch_size)
        self.net, self.optimizer, self.schedule = model.net, start.optimizer, start.schedule
        self.lengths, self.objective = self._train.lengths, functools.partial(losses, model.net)
        self._scorer = Scorer(model)
        self.description = Description(
            model.card.record(),
            start.files,
            start.settings,
            {"train": self._train.rows.stream.digest, "valid": self._valid.rows.stream.digest},
            self._notes(start, train, valid),
            "pretrain_bert.log",
            "loss",
            lower_is_better=True,
            scores_start=True,
        )

    def collate(self, rows: np.ndarray, epoch: int) -> Batch:
        drawn = [self._train.draw(row, self._flags.update.seed, epoch) for row in rows.tolist()]
        return collate(drawn, self._train.recipe.pairs, self._job.kernels.multiple)

    def tokens(self, rows: np.ndarray) -> int:
        return int(self.lengths[rows].sum())

    def log_line(self, interval: Interval) -> str:
        terms, baseline = interval.terms, self._frequencies.training_loss
        warm = int(self._flags.start.warmup_ratio * interval.updates)
        if "mlm" in terms and interval.update - warm >= learning.PATIENCE and not self._has_warned:
            self._warn_unless_learning(f"After {interval.update:,} updates", terms["mlm"], baseline)
        losses = [f"{name}_loss={terms[name]:.4f}" for name in ("mlm", "nsp") if name in terms]
        losses.insert(1, f"by_frequency={baseline:.4f}")
        return (
            f"[Update {interval.update}/{interval.updates}] {', '.join(losses)}, "
            f"gnorm={interval.grad_norm:.4f}, lr={interval.lr:.7f}, "
            f"throughput={interval.tokens / interval.seconds / 1000:.1f}K tokens/s"
        )

    def validate(self, epoch: int) -> Report:
        metrics, examples = self._score()
        return Report({"valid": metrics}, lines=[f"Validation: {_in_words(metrics)}", *examples])

    def conclude(self, epoch: int, valid: Metrics) -> Report:
        if self._flags.run.max_updates != 0:
            loss = valid.get("mlm_loss", valid["loss"])
            self._warn_unless_learning("On the validation text", loss, valid["baseline_loss"])
        examples = [] if self._flags.data.train else self._score()[1]
        return Report(results=[*examples, f"Best model: {_in_words(valid)}"])

    def _score(self) -> tuple[Metrics, list[str]]:
        metrics, words, guesses = self._scorer.score(self._valid)
        examples = [f"  {line}" for line in learning.filled_in(self._valid, guesses)]
        examples.insert(0, "Filled in, as [right] or [wrong|right]:")
        return metrics | self._frequencies.metrics(words), examples

    def _warn_unless_learning(self, when: str, loss: float, baseline: float) -> None:
        if not learning.beats(loss, baseline):
            self._has_warned = True
            log.warning(
                f"{when}, the model has not beaten guessing by word frequency: its loss is "
                f"{loss:.3f}, against {baseline:.3f}. "
                + learning.likely_causes(self._frequencies, self._flags.update.lr)
            )

    def _notes(self, start: Start, train: Documents, valid: Documents) -> list[str]:
        shape, stream, vocabulary = start.shape, self._train.rows.stream, self._train.vocabulary
        origin = start.name
        if self._flags.scratch.from_scratch:
            origin = "from scratch" + f", like {start.name}" * bool(start.name)
        first = self._train.draw(0, self._flags.update.seed, 0)
        source = f"{len(valid.files):,} file(s)" if valid.files else "the end of --train, held out"
        return [
            f"Model: {origin}; {shape.layers} layers of {shape.units} units; {shape.words:,} "
            "tokens in its vocabulary",
            f"Objective: {self._flags.guessing.objective}",
            f"Text: {len(train.files):,} file(s), {len(stream.documents) - 1:,} document(s), "
            f"{len(stream.ids) - len(stream.documents) + 1:,} tokens, "
            f"{self._frequencies.unknown_share:.1%} of them unknown",
            f"Validation rows: {len(self._valid.lengths):,}, from {source}",
            train.first_example(),
            f"First row, as the model sees it: {learning.as_shown(first, vocabulary)}",
        ]


def _recipe(flags: Flags) -> Recipe:
    asked = flags.guessing
    masking = Masking(asked.masked_lm_prob, asked.max_predictions_per_seq, asked.whole_word_mask)
    return Recipe(flags.data.max_len, asked.objective == "mlm+nsp", masking)


def _find_documents(data: DataFlags) -> tuple[Documents, Documents]:
    train = find_files("--train", data.train) if data.train else [demo_file()]
    valid = find_files("--valid", data.valid)
    if both := {path.resolve() for path in train} & {path.resolve() for path in valid}:
        log.warning(f"{min(both)} is in --train and in --valid, so validation will flatter.")
    reading = data.encoding, data.text_field
    return Documents("--train", train, *reading), Documents("--valid", valid, *reading)


def _in_words(metrics: Metrics) -> str:
    words = (
        f"masked-word loss {metrics.get('mlm_loss', metrics['loss']):.4f} (by word frequency "
        f"{metrics['baseline_loss']:.4f}), accuracy {metrics['mlm_accuracy']:.1%} "
        f"({metrics['baseline_accuracy']:.1%})"
    )
    if "nsp_loss" not in metrics:
        return words
    pairs = f"next-sentence loss {metrics['nsp_loss']:.4f}, accuracy {metrics['nsp_accuracy']:.1%}"
    return f"{words}; {pairs}"
