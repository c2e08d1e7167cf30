"""An embedding model as a task of the training loop.

An update's loss needs all its vectors. So its micro-batches are made of its distinct texts, of
similar length each, and `update_loss` puts the rows together again.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from mxnet.ndarray import NDArray

from gluon_mp.base.errors import UserError
from gluon_mp.cluster.job import Job
from gluon_mp.data.account import Account
from gluon_mp.data.corpus import Ids, chunks
from gluon_mp.data.output import as_tsv
from gluon_mp.encoders.finetuning import FineTuningTask
from gluon_mp.encoders.model import encoder_inputs
from gluon_mp.encoders.start import EncoderStart
from gluon_mp.interop.embedding_head import EMBEDDING
from gluon_mp.interop.sentence_modules import Modules
from gluon_mp.models.bert_heads import unit_length
from gluon_mp.tasks.embedding.flags import Flags
from gluon_mp.tasks.embedding.losses import take
from gluon_mp.tasks.embedding.objectives import Objective, Rows, objective_for, with_prompts
from gluon_mp.tasks.embedding.reading import ExampleReader, Examples
from gluon_mp.tasks.embedding.vectors import TextEncoder
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.splits import SplitRule, read_splits
from gluon_mp.training.task import Batch, Description, Metrics, Review, Scored

_ERRORS_FILE = "valid_errors.tsv"
_MOST_ERRORS = 1000
_SAMPLES = 3


class EmbeddingTask(FineTuningTask):
    outputs = (_ERRORS_FILE,)

    def __init__(self, flags: Flags, job: Job, folder: RunFolder) -> None:
        self._job, self._seed, reader = job, flags.update.seed, ExampleReader(flags.data)
        self.splits = read_splits(reader, flags.data, SplitRule.of(flags, folder.resumed()))
        self.splits.account.add(reader.account)
        start, train = EncoderStart(flags, job, folder), reader.joined(self.splits.train, "--train")
        start.open(EMBEDDING)
        modules = with_prompts(Modules.of(start.earlier), flags.data, train)
        modules = modules._replace(similarity_fn_name="cosine")
        self._objective = objective_for(train, modules, job.kernels)
        if flags.update.rows == 1 and max(map(len, self._objective.rows)) < 3:
            raise UserError(
                "A row is compared with the other rows of its update, so --batch_size 1 would "
                "learn nothing. To save memory, give --accumulate too."
            )
        scored = self.splits.every_set[len(self.splits.train) :]
        self._scored = {id(rows): objective_for(rows, modules, job.kernels) for rows in scored}
        columns = {"text_columns": flags.data.text_columns, "label_column": flags.data.label_column}
        super().__init__(flags, start, folder, modules.record() | columns)
        self._encoder = TextEncoder(self._model)
        self.objective = self._encoder.objective

        self._load_corpus(self._tokenise, self._objective.prompts)
        self._text_lengths, self.items = self._corpus.first.lengths, self._texts
        self._prompt_lengths = self._encoder.prompt_lengths(self._objective.texts)
        self.sizes = [len(examples.rows) for examples in self.splits.train]
        # With one length for all, batches are random. Rows of like length often share a passage.
        every = self._objective.draw(np.arange(len(train.rows)), np.random.default_rng(0))
        tokens = int(self._text_lengths[list(itertools.chain(*every))].sum())
        self.lengths = np.full(len(every), -(-tokens // len(every)))
        self.description = self._describe(reader.whole, scored)

    def collate(self, texts: np.ndarray, epoch: int) -> Batch:
        corpus, multiple = self._corpus, self._job.kernels.multiple
        inputs = encoder_inputs(corpus.first, corpus.second, texts, multiple)
        return Batch(inputs | {"prompts": self._prompt_lengths[texts]}, {})

    def update_loss(
        self, rows: np.ndarray, epoch: int, outputs: dict[str, NDArray]
    ) -> dict[str, tuple[NDArray, np.ndarray]]:
        texts, vectors = self._texts(rows, epoch)[0], unit_length(outputs["vectors"])
        order = texts.argsort()

        def vectors_of(wanted: np.ndarray) -> NDArray:
            return take(vectors, order[texts.searchsorted(wanted, sorter=order)])

        losses = self._objective.losses(rows, self._draw(rows, epoch), vectors_of)
        return {"rows": (losses, np.ones(len(losses), np.float32))}

    def score(self, rows: Examples) -> Scored:
        by_row, header, cells = self._scored[id(rows)].score(self._encoder)
        return Scored(by_row.metrics(), lambda: as_tsv(header, cells), by_row=by_row)

    def review(self, valid: Examples, metrics: Metrics) -> Review:
        if id(valid) not in self._scored:  # Its own training rows, which can be very many.
            return Review()
        _, header, cells = self._scored[id(valid)].score(self._encoder)
        worst = sorted(cells, key=lambda row: -row[0])[:_MOST_ERRORS]
        samples = [f"{row[2]!r} finds {row[3]!r}" for row in cells[:: len(cells) // _SAMPLES + 1]]
        return Review({_ERRORS_FILE: as_tsv(header, worst)}, samples=samples)

    def _texts(self, rows: np.ndarray, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """An update's distinct texts and their lengths, the shortest first."""
        texts = np.unique(np.concatenate(self._draw(rows, epoch)))
        texts = texts[np.argsort(self._text_lengths[texts], kind="stable")]
        return texts, self._text_lengths[texts]

    def _draw(self, rows: np.ndarray, epoch: int) -> Rows:
        return self._objective.draw(rows, np.random.default_rng([self._seed, epoch, rows[0]]))

    def _tokenise(self, train: Examples, account: Account) -> Iterator[tuple[Ids, Ids]]:
        """Files may share texts, so all are counted to the first."""
        for texts in chunks(self._objective.texts if train is self.splits.train[0] else ()):
            encoded = self._encoder.tokenise(texts, account)
            yield encoded.ids, encoded.types

    def _describe(self, whole: Examples, scored: list[Examples]) -> Description:
        chooser: Objective = self._scored.get(id(self.splits.chooser), self._objective)
        pooling, (query, passage) = self._encoder.modules.pooling, self._objective.prompts
        notes = [
            f"Vectors: {self.net.dimensions} dimensions, from the {' and '.join(pooling.modes)} "
            f"pooling of up to {self._model.config.max_len} tokens",
            *[f"Prompts: {query!r} before a row's first text, {passage!r} before its others"]
            * bool(query or passage),
            whole.summary(),
            whole.first_example(),
            *(examples.summary() for examples in scored),
        ]
        return replace(self._description(chooser.metric, notes), scores_start=True)
