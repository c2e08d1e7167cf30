"""Tagging as a task of the training loop. A row is a window, and the loss is per word."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from gluon_mp.cluster.job import Job
from gluon_mp.data.account import Account, Fate
from gluon_mp.data.corpus import Ids, chunks
from gluon_mp.data.flags import listed
from gluon_mp.data.output import as_tsv
from gluon_mp.data.text import excerpt
from gluon_mp.encoders.defaults import MOST_PROBED_OUTPUTS
from gluon_mp.encoders.features import Labelled, Probing
from gluon_mp.encoders.finetuning import MORE_TRAINING, FineTuningTask
from gluon_mp.encoders.probe import Targets, softmax_loss
from gluon_mp.encoders.start import EncoderStart
from gluon_mp.interop.heads import TAGS
from gluon_mp.models.bert_heads import cross_entropy
from gluon_mp.ops.arrays import Array
from gluon_mp.ops.dropout import Noise
from gluon_mp.tasks.tagging.demo import demonstration
from gluon_mp.tasks.tagging.entities import TagTally
from gluon_mp.tasks.tagging.flags import DataFlags, Flags
from gluon_mp.tasks.tagging.reading import IGNORED, NO_CHOICE, read_sentences
from gluon_mp.tasks.tagging.sentences import NO_TAG, Sentences
from gluon_mp.tasks.tagging.tag_set import counted, find_tags, fit_tags
from gluon_mp.tasks.tagging.tagger import Tagged, Tagger, as_conll
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.splits import Reader, SplitRule, read_splits
from gluon_mp.training.task import Batch, Metrics, Review, Scored

_SEVERAL_WINDOWS = Fate("sentences", "are past --max_len, and so in several windows", tolerated=1)


class SentenceReader(Reader):
    unit, test_file = "sentence", "test_predictions.conll"
    demonstration = staticmethod(demonstration)

    def __init__(self, data: DataFlags, start: EncoderStart) -> None:
        self._data, self._named, self._start = data, listed(data.tag_names), start
        self.choice = data.choice
        self.tags: list[str] = []

    def joined(self, parts: list[Sentences], pattern: Path) -> Sentences:
        layout = f"{len(parts):,} files, the first {parts[0].layout}"
        return replace(_joined(parts), name=str(pattern), layout=layout)

    def training(self, path: Path) -> Sentences:
        return read_sentences(path, self._data.encoding, self.choice, flags=self._data)

    def learn_from(self, train: list[Sentences]) -> None:
        tags = find_tags(_joined(train), self._named)
        self.tags = self._start.open(TAGS, tags, fixed=bool(self._named))
        self.choice = self.choice._replace(width=train[0].width)

    def scored(self, path: Path, is_test: bool) -> Sentences:
        choices = (NO_CHOICE, self.choice) if is_test else (self.choice, NO_CHOICE)
        data = self._data
        found = read_sentences(path, data.encoding, *choices, need_tags=not is_test, flags=data)
        return fit_tags(found, self.tags, optional=is_test)

    def keys(self, rows: Sentences) -> Iterator[tuple[str, ...]]:
        return (tuple(sentence.words) for sentence in rows.rows)

    def answers(self, rows: Sentences) -> Iterator[tuple[str, ...]]:
        return (tuple(sentence.tags) for sentence in rows.rows)

    def without(self, rows: Sentences, numbers: set[int]) -> Sentences:
        return replace(rows, rows=super().without(rows.rows, numbers))

    def only(self, train: list[Sentences], numbers: set[int]) -> Sentences:
        held = super().only([part.rows for part in train], numbers)
        return replace(train[0], name="Held out", rows=held)


def _with_entities(tagged: Tagged) -> str:
    found = ", ".join(f"{entity.label} {entity.text}" for entity in tagged.entities)
    return f"{' '.join(tagged.words)}  ->  {found}"


def _joined(train: list[Sentences]) -> Sentences:
    name = " and ".join(part.name for part in train)
    return replace(train[0], name=name, rows=[row for part in train for row in part.rows])


class TaggingTask(FineTuningTask):
    outputs = ("valid_predictions.conll", "valid_classes.tsv")
    least_updates = 80  # Most words have no entity, and the first updates learn only that.

    def __init__(self, flags: Flags, job: Job, folder: RunFolder) -> None:
        start = EncoderStart(flags, job, folder)
        reader = SentenceReader(flags.data, start)
        self.splits = read_splits(reader, flags.data, SplitRule.of(flags, folder.resumed()))
        tags, own = reader.tags, {"columns": reader.choice._asdict()}
        suits = len(tags) <= MOST_PROBED_OUTPUTS
        probing = Probing(softmax_loss, self._labelled, self._score_probe, suits)
        super().__init__(flags, start, folder, own, probing)
        self._tagger = Tagger(self._model)
        self._load_corpus(self._tokenise, tags)
        pinned = run["settings"]["metric"] if (run := folder.resumed()) else None
        score = pinned or self._tagger.main_metric
        self.description = self._description(score, self._notes(_joined(self.splits.train)))
        self.description.settings |= {"tag_names": ",".join(tags), "metric": pinned}

    def collate(self, rows: np.ndarray, epoch: int) -> Batch:
        multiple = self._model.job.kernels.multiple
        ids, lengths = self._corpus.first.padded(rows, multiple)
        tags = self._corpus.second.padded(rows, multiple)[0] - 1
        inputs = {"ids": ids, "types": np.zeros_like(ids), "lengths": lengths}
        return Batch(inputs | {"tags": tags.clip(0)}, {"words": (tags >= 0).astype(np.float32)})

    def objective(
        self, noise: Noise, ids: Array, types: Array, lengths: Array, tags: Array
    ) -> dict[str, Array]:
        logits = self.net(ids, types, lengths, noise)
        return {"words": cross_entropy(self.net.ops, logits, tags)}

    def score(self, rows: Sentences) -> Scored:
        if rows.are_tagged:
            tagged, tally, metrics, _ = self._tagger.score(rows.rows)
            scored = Scored(metrics, by_row=tally.row_scores())
        else:
            tagged, scored = self._tagger.tag(rows.rows, "Predicting"), Scored({})
        return scored._replace(
            predictions=lambda: b"".join(as_conll(one.words, one.tags) for one in tagged)
        )

    def review(self, valid: Sentences, metrics: Metrics) -> Review:
        tagged, tally, *_ = self._tagger.score(valid.rows)
        true = ([tag or IGNORED for tag in row.tags] for row in valid.rows)
        both = (as_conll(found.words, tags, found.tags) for tags, found in zip(true, tagged))
        table = as_tsv(["class", "precision", "recall", "f1", "support"], tally.rows())
        return Review(
            {"valid_predictions.conll": b"".join(both), "valid_classes.tsv": table},
            weaknesses=[f"{fault} {MORE_TRAINING}"] if (fault := tally.weakness()) else [],
            samples=list(map(_with_entities, tagged[:5])),
        )

    def _labelled(self, batch: Batch) -> Labelled:
        words = batch.masks["words"] > 0
        tags = batch.inputs["tags"][words]
        return Labelled(words, (tags[:, None] == np.arange(len(self._tagger.tags))).astype(float))

    def _score_probe(self, logits: np.ndarray, targets: Targets) -> Scored:
        tally, tags = TagTally(self._tagger.by_entity), np.array(self._tagger.tags, object)
        both = np.stack([tags[targets.values.argmax(1)], tags[logits.argmax(1)]])
        for true, found in np.split(both, targets.firsts[1:], axis=1):
            tally.add(list(true), list(found))
        return Scored(tally.metrics(), by_row=tally.row_scores())

    def _tokenise(self, train: Sentences, account: Account) -> Iterator[tuple[Ids, Ids]]:
        """Ids, and for each token its tag's number plus 1, or else 0."""
        numbers = self._tagger.numbers | {NO_TAG: -1}
        for rows in chunks(train.rows):
            cut, marks = list(self._tagger.windows([row.words for row in rows])), []
            for sentence, ids, words, places in cut:
                marked = np.zeros(len(ids), int)
                marked[places] = [numbers[tag] + 1 for tag in rows[sentence].tags[words]]
                marks.append(marked.tolist())
            long = {window.sentence for window in cut if window.words.start}
            account.count(_SEVERAL_WINDOWS, len(long), of=len(rows))
            yield [window.ids for window in cut], marks

    def _notes(self, train: Sentences) -> list[str]:
        first, counts = train.rows[0], train.tag_counts()
        shown = " ".join(f"{word}/{tag}" for word, tag in zip(first.words, first.tags))
        meaning = (
            "They mark entities, so f1 counts whole entities, and is the main score."
            if self._tagger.by_entity
            else "They are no B- and I- tags of entities, so accuracy is the main score, and f1 is "
            "the mean over the tags."
        )
        return [
            *(part.summary() for part in self.splits.every_set),
            f"First example, from line {first.line}, as word/tag: {excerpt(shown, 400)}",
            f"{len(counts):,} tags, with their training words: {counted(counts)}",
            meaning,
        ]
