"""Pre-training as a task of the training loop."""

import functools

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.cluster.job import Job
from gluon_mp.encoders.start import EncoderStart
from gluon_mp.interop.heads import MASKED_LM
from gluon_mp.tasks.pretraining import learning
from gluon_mp.tasks.pretraining.documents import Documents
from gluon_mp.tasks.pretraining.examples import ExampleForm, Examples, collate
from gluon_mp.tasks.pretraining.flags import Flags
from gluon_mp.tasks.pretraining.masking import Masking, Vocabulary
from gluon_mp.tasks.pretraining.reader import TextReader
from gluon_mp.tasks.pretraining.scoring import Scorer, losses
from gluon_mp.tasks.pretraining.scratch import new_definition
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.splits import SplitRule
from gluon_mp.training.task import Batch, Description, Interval, Metrics, Review, Scored, Task


class PretrainingTask(Task):
    def __init__(self, flags: Flags, job: Job, folder: RunFolder) -> None:
        self._flags, self._job, self._has_warned = flags, job, False
        data, form = flags.data, _example_form(flags)
        reader = TextReader(data, form, functools.partial(self._open_start, folder, form))
        self.splits = reader.splits(SplitRule.of(flags, folder.resumed()))
        start, self._train = self._start, self.splits.train
        self._frequencies = learning.Frequencies(self._train)
        learning.count_unknown(self._train, self.splits.account)
        model = start.place(form.record(), data.dev_batch_size)
        self.net, self.optimizer, self.schedule = model.net, start.optimizer, start.schedule
        self.scoring_account = model.account
        self.lengths = np.concatenate([part.lengths for part in self._train])
        self.sizes = [len(part.lengths) for part in self._train]
        self.objective, self._scorer = functools.partial(losses, model.net), Scorer(model)
        self.description = Description(
            model.config.record(),
            start.files,
            start.settings,
            self._notes(start, reader.whole),
            "loss",
            lower_is_better=True,
            scores_start=True,
            pinned=start.pinned,
        )

    def collate(self, rows: np.ndarray, epoch: int) -> Batch:
        firsts, seed = np.cumsum([0, *self.sizes]), self._flags.update.seed
        sources = firsts.searchsorted(rows, side="right") - 1
        places = zip(sources.tolist(), (rows - firsts[sources]).tolist())
        drawn = [self._train[source].draw(row, seed, epoch) for source, row in places]
        return collate(drawn, self._train[0].form.pairs, self._job.kernels.multiple)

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

    def score(self, rows: Examples) -> Scored:
        metrics, words, guesses, by_row = self._scorer.score(rows)
        learning.count_unknown([rows], self.scoring_account)
        lines = [f"  {line}" for line in learning.filled_in(rows, guesses)]
        lines.insert(0, "Filled in, as [right] or [wrong|right]:")
        return Scored(metrics | self._frequencies.metrics(words), lines=lines, by_row=by_row)

    def review(self, valid: Examples, metrics: Metrics) -> Review:
        if self._flags.run.max_updates != 0:
            loss = metrics.get("mlm_loss", metrics["loss"])
            self._warn_unless_learning("On the validation text", loss, metrics["baseline_loss"])
        return Review(samples=self.score(valid).lines if self._flags.data.is_demo else ())

    def epoch_line(self, part: str, epoch: int, metrics: Metrics) -> str:
        return f"Validation: {_in_words(metrics)}"

    def result_line(self, part: str, epoch: int, metrics: Metrics) -> str:
        return f"Best model: {_in_words(metrics)}"

    def _open_start(self, folder: RunFolder, form: ExampleForm, train: Documents) -> Vocabulary:
        """A model from scratch may learn its vocabulary from the training text."""
        flags = self._flags
        scratch = (lambda: new_definition(flags, train)) if flags.scratch.from_scratch else None
        start = self._start = EncoderStart(flags, self._job, folder, scratch)
        start.open(MASKED_LM)
        if form.pairs and (start.shape.family != "bert" or start.shape.token_types < 2):
            raise UserError(f"{start.name} has no next-sentence head. Use --objective mlm.")
        return Vocabulary(start.tokenizer)

    def _warn_unless_learning(self, when: str, loss: float, baseline: float) -> None:
        if not learning.beats(loss, baseline):
            self._has_warned = True
            log.warning(
                f"{when}, the model has not beaten guessing by word frequency: its loss is "
                f"{loss:.3f}, against {baseline:.3f}. "
                + learning.likely_causes(self._frequencies, self._flags.update.lr)
            )

    def _notes(self, start: EncoderStart, train: Documents) -> list[str]:
        shape, streams = start.shape, [part.rows.stream for part in self._train]
        vocabulary = self._train[0].vocabulary
        documents = sum(len(stream.documents) - 1 for stream in streams)
        tokens = sum(len(stream.ids) for stream in streams) - documents
        rows = sum(len(part.lengths) for part in self.splits.valid.values())
        origin = start.origin
        if self._flags.scratch.from_scratch:
            origin = "from scratch" + f", like {start.name}" * bool(start.name)
        first = self._train[0].draw(0, self._flags.update.seed, 0)
        source = "--valid" if self._flags.data.valid else "--train, held out"
        return [
            f"Model: {origin}; {shape.layers} layers of {shape.units} units; {shape.words:,} "
            "tokens in its vocabulary",
            f"Objective: {self._flags.guessing.objective}",
            f"Text: {len(train.files):,} file(s), {documents:,} document(s), {tokens:,} tokens",
            f"Validation rows: {rows:,}, from {source}",
            train.first_example(),
            f"First row, as the model sees it: {learning.as_shown(first, vocabulary)}",
        ]


def _example_form(flags: Flags) -> ExampleForm:
    asked = flags.guessing
    masking = Masking(asked.masked_lm_prob, asked.max_predictions_per_seq, asked.whole_word_mask)
    return ExampleForm(flags.data.max_len, asked.objective == "mlm+nsp", masking)


def _in_words(metrics: Metrics) -> str:
    words = (
        f"masked LM loss {metrics.get('mlm_loss', metrics['loss']):.4f} (by word frequency "
        f"{metrics['baseline_loss']:.4f}), accuracy {metrics['mlm_accuracy']:.1%} "
        f"({metrics['baseline_accuracy']:.1%})"
    )
    if "nsp_loss" not in metrics:
        return words
    pairs = f"next-sentence loss {metrics['nsp_loss']:.4f}, accuracy {metrics['nsp_accuracy']:.1%}"
    return f"{words}; {pairs}"
