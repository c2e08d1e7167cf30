"""Tagging as a task of the training loop. A row is a window, and the loss is per word."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.cluster.job import Job
from gluon_mp.data.corpus import Ids, chunks
from gluon_mp.data.flags import listed
from gluon_mp.data.results import as_tsv
from gluon_mp.data.text import excerpt
from gluon_mp.encoders.finetuning import FineTuningTask, in_words
from gluon_mp.encoders.splits import hold_out
from gluon_mp.models.bert_heads import cross_entropy
from gluon_mp.ops.arrays import Array
from gluon_mp.ops.dropout import Noise
from gluon_mp.tasks.tagging.demo import demonstration
from gluon_mp.tasks.tagging.flags import DataFlags, Flags
from gluon_mp.tasks.tagging.reading import NO_CHOICE, read_sentences
from gluon_mp.tasks.tagging.sentences import Choice, Sentences
from gluon_mp.tasks.tagging.tag_set import counted, find_tags, fit_tags
from gluon_mp.tasks.tagging.tagger import Tagger, as_conll
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.task import Batch, Metrics, Report


class Splits(NamedTuple):
    train: Sentences
    valid: Sentences
    test: Sentences | None
    tags: list[str]
    choice: Choice


def read_splits(data: DataFlags, seed: int) -> Splits:
    if not data.train:
        train, valid = demonstration()
        return Splits(train, valid, None, find_tags(train, ()), NO_CHOICE)
    choice = Choice(data.word_column, data.tag_column, data.tag_names)
    train, test = read_sentences(data.train, data.encoding, choice), None
    tags, choice = find_tags(train, listed(data.tag_names)), choice._replace(width=train.width)
    if data.valid:
        valid = fit_tags(read_sentences(data.valid, data.encoding, choice), tags)
    else:
        kept, held = hold_out(train.rows, [tuple(s.words) for s in train.rows], "sentence", seed)
        train, valid = replace(train, rows=kept), replace(train, name="Held out", rows=held)
    if data.test:
        test = read_sentences(data.test, data.encoding, NO_CHOICE, choice, need_tags=False)
        test = fit_tags(test, tags, optional=True)
    return Splits(train, valid, test, tags, choice)


class TaggingTask(FineTuningTask):
    def __init__(self, flags: Flags, job: Job, folder: RunFolder) -> None:
        train, self._valid, self._test, tags, choice = read_splits(flags.data, flags.update.seed)
        parts = {"train": train, "valid": self._valid, "test": self._test}
        digests = {name: part.digest() if part else "" for name, part in parts.items()}
        super().__init__(flags, job, folder, digests, "tags", tags, {"columns": choice._asdict()})
        self._tagger, self._is_demo = Tagger(self._model), flags.data.is_demo
        self._load_corpus(lambda counts: self._tokenise(train, counts), tags)
        score = "f1" if self._tagger.by_entity else "accuracy"
        self.description = self._description("finetune_tagger.log", score, self._notes(train))
        self.description.settings["tag_names"] = ",".join(tags)

    def collate(self, rows: np.ndarray, epoch: int) -> Batch:
        multiple = self._model.job.kernels.multiple
        ids, lengths = self._corpus.first.padded(rows, multiple)
        tags = self._corpus.second.padded(rows, multiple)[0] - 1
        inputs = {"ids": ids, "types": np.zeros_like(ids), "lengths": lengths}
        return Batch(inputs | {"tags": tags.clip(0)}, {"words": (tags >= 0).astype(np.float32)})

    def objective(
        self, noise: Noise, ids: Array, types: Array, lengths: Array, tags: Array
    ) -> dict[str, Array]:
        return {"words": cross_entropy(self.net(ids, types, lengths, noise), tags)}

    def validate(self, epoch: int) -> Report:
        metrics = self._tagger.score(self._valid.rows).metrics
        line = f"Epoch {epoch + 1}, validation: {in_words(metrics)}"
        return Report({"valid": metrics}, lines=[line])

    def conclude(self, epoch: int, valid: Metrics) -> Report:
        report, rows = Report(), self._valid.rows
        tagged, tally, _ = self._tagger.score(rows)
        if weakness := tally.weakness():
            log.warning(f"{weakness} Try more --epochs or another --lr.")
        both = (as_conll(row.words, row.tags, found.tags) for row, found in zip(rows, tagged))
        report.files["valid_predictions.conll"] = b"".join(both)
        header = ["class", "precision", "recall", "f1", "support"]
        report.files["valid_classes.tsv"] = as_tsv(header, tally.rows())
        report.lines.append(f"To see where the best model errs: {', '.join(report.files)}.")
        for words, _, _, entities in tagged[:5] if self._is_demo else ():
            found = ", ".join(f"{entity.label} {entity.text}" for entity in entities)
            report.results.append(f"{' '.join(words)}  ->  {found}")
        report.results.append(f"Best model, of epoch {epoch + 1}. Validation: {in_words(valid)}")
        if self._test:
            if self._test.are_tagged:
                tagged, _, report.metrics["test"] = self._tagger.score(self._test.rows)
                report.results.append(f"Test: {in_words(report.metrics['test'])}")
            else:
                tagged = self._tagger.tag(self._test.rows, "Predicting")
            lines = (as_conll(one.words, one.tags) for one in tagged)
            report.files["test_predictions.conll"] = b"".join(lines)
        return report

    def _tokenise(self, train: Sentences, counts: Counter[str]) -> Iterator[tuple[Ids, Ids]]:
        """Ids, and for each token its tag's number plus 1, or else 0."""
        for rows in chunks(train.rows):
            cut, marks = list(self._tagger.windows([row.words for row in rows])), []
            for sentence, ids, words, places in cut:
                marked = np.zeros(len(ids), int)
                marked[places] = [self._tagger.numbers[t] + 1 for t in rows[sentence].tags[words]]
                marks.append(marked.tolist())
            long = {window.sentence for window in cut if window.words.start}
            counts["Training sentences past --max_len, and so in several windows"] += len(long)
            yield [window.ids for window in cut], marks

    def _notes(self, train: Sentences) -> list[str]:
        first, counts = train.rows[0], train.tag_counts()
        shown = " ".join(f"{word}/{tag}" for word, tag in zip(first.words, first.tags))
        meaning = (
            "They mark entities, so f1 counts whole entities, and chooses the best model."
            if self._tagger.by_entity
            else "They are no B- and I- tags of entities, so accuracy chooses the best model, and "
            "f1 is the mean over the tags."
        )
        return [
            *(part.summary() for part in (train, self._valid, self._test) if part),
            f"First example, from line {first.line}, as word/tag: {excerpt(shown, 400)}",
            f"{len(counts):,} tags, with their training words: {counted(counts)}",
            meaning,
        ]
