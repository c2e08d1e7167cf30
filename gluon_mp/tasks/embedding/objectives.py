"""What is learnt from each kind of example, and how it is scored."""

import functools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from gluon_mp.base.errors import UserError
from gluon_mp.data.corpus import chunks
from gluon_mp.interop.sentence_modules import Modules
from gluon_mp.models.bert_heads import unit_length
from gluon_mp.ops.kernels import PLAIN, Kernels
from gluon_mp.ops.native.operators import NATIVE
from gluon_mp.tasks.embedding import losses, metrics
from gluon_mp.tasks.embedding.flags import PromptFlags
from gluon_mp.tasks.embedding.metrics import Measured
from gluon_mp.tasks.embedding.reading import Examples, Kind
from gluon_mp.tasks.embedding.vectors import Text, TextEncoder

Rows = Sequence[Sequence[int]]  # The numbers of each row's texts.
VectorsOf = Callable[[np.ndarray], NDArray]  # The unit vectors of the texts with these numbers.
_MOST_COSINES = 2**20  # At a time, in validation.


class Objective(ABC):
    """Its rows point into one list of the examples' distinct `texts`."""

    metric: str  # It chooses the best model.
    _prompt_names: Sequence[Sequence[str]] = ((), ())  # For a row's first text, and for its others.

    def __init__(self, examples: Examples, modules: Modules, kernels: Kernels) -> None:
        self._examples, self._ops = examples, NATIVE if kernels.exact else PLAIN  # In float32.
        self.prompts = first, other = [modules.prompt(*names) for names in self._prompt_names]
        numbers: dict[Text, int] = {}

        def number(prompt: str, text: str) -> int:
            return numbers.setdefault(Text(prompt, text), len(numbers))

        self.rows = [
            [number(first, texts[0]), *(number(other, text) for text in texts[1:])]
            for texts, _ in examples.rows
        ]
        self.texts = list(numbers)

    def draw(self, rows: np.ndarray, random: np.random.Generator) -> Rows:
        """The texts that these rows have in an update."""
        return [self.rows[row] for row in rows]

    def score(self, encoder: TextEncoder) -> Measured:
        vectors = mx.nd.array(encoder.vectors(self.texts), encoder.model.job.contexts[0])
        return self._measure(functools.partial(losses.take, unit_length(vectors)))

    @abstractmethod
    def losses(self, rows: np.ndarray, drawn: Rows, vectors_of: VectorsOf) -> NDArray:
        """Of an update."""

    @abstractmethod
    def _measure(self, vectors_of: VectorsOf) -> Measured: ...


class Retrieval(Objective):
    """A query should be nearer to its passage than to any passage that does not answer it."""

    metric = "ndcg@10"
    _prompt_names: Sequence[Sequence[str]] = (("query",), ("document", "passage", "corpus"))
    _passages_from = 1  # The place in a row.
    _counts_any_hit = False
    _needs = "a passage that does not answer some query"

    def __init__(self, examples: Examples, modules: Modules, kernels: Kernels) -> None:
        super().__init__(examples, modules, kernels)
        members = defaultdict[Hashable, set[int]](set)
        for row, texts in enumerate(self.rows):
            members[self._group(row)].add(texts[self._passages_from])
        self._members = {group: np.array(sorted(own)) for group, own in members.items()}
        self._groups = defaultdict[int, set[Hashable]](set)  # By query.
        for row, texts in enumerate(self.rows):
            self._groups[texts[0]].add(self._group(row))
        answered = (query for query in self._groups if set(self._answers(query)[:2]) - {query})
        passages = len(self._passages(self.rows))
        if not any(len(self._answers(query)) < passages for query in answered):
            raise UserError(f"{examples.name} has nothing to tell apart. It needs {self._needs}.")

    def losses(self, rows: np.ndarray, drawn: Rows, vectors_of: VectorsOf) -> NDArray:
        queries, positives = np.array([texts[:2] for texts in drawn]).T
        passages = self._passages(drawn)
        cosines = losses.cosines(self._ops, vectors_of(queries), vectors_of(passages))
        excluded = self._relevant(queries, passages) | (queries[:, None] == passages)
        return losses.ranking_losses(self._ops, cosines, passages.searchsorted(positives), excluded)

    def _measure(self, vectors_of: VectorsOf) -> Measured:
        """Each distinct query is looked up among all the passages but itself."""
        passages, numbers, cells = self._passages(self.rows), [], []
        candidates = vectors_of(passages)
        for some in chunks(self._groups, max(_MOST_COSINES // len(passages), 1)):
            queries = np.array(some)
            is_itself = queries[:, None] == passages
            relevant = self._relevant(queries, passages) & ~is_itself
            found = losses.cosines(self._ops, vectors_of(queries), candidates)
            own = losses.ranking_losses(
                self._ops, found, relevant.argmax(axis=1), relevant | is_itself
            )
            cosines = np.where(is_itself, -np.inf, found.asnumpy())
            for query, row, answers, loss in zip(some, cosines, relevant, own.asnumpy().tolist()):
                if answers.any():  # The only text of its class has nothing to find.
                    ranks = metrics.first_ranks(row, answers)
                    numbers.append(
                        [loss, *metrics.of_ranks(ranks, answers.sum(), self._counts_any_hit)]
                    )
                    shown = (
                        query,
                        passages[row.argmax()],
                        passages[np.where(answers, row, -2).argmax()],
                    )
                    cells.append([loss, int(ranks[0]), *(self.texts[at].text for at in shown)])
        return Measured(
            metrics.means(numbers), ["loss", "rank", "query", "nearest", "wanted"], cells
        )

    def _group(self, row: int) -> Hashable:
        """Rows of one group answer each other's queries."""
        return self._examples.rows[row].texts[0]

    def _answers(self, query: int) -> np.ndarray:
        parts = [self._members[group] for group in self._groups[query]]
        return parts[0] if len(parts) == 1 else np.unique(np.concatenate(parts))

    def _passages(self, rows: Rows) -> np.ndarray:
        return np.unique([text for texts in rows for text in texts[self._passages_from :]])

    def _relevant(self, queries: np.ndarray, passages: np.ndarray) -> np.ndarray:
        """(queries, passages): whether the passage answers the query, in any row of the data."""
        answers = map(self._answers, queries.tolist())
        return np.array([own[own.searchsorted(passages) % len(own)] == passages for own in answers])


class SameClass(Retrieval):
    """Every text is a query, which the other texts of its class answer."""

    _prompt_names = ((), ())
    _passages_from = 0
    _counts_any_hit = True  # As in metric learning. Ten texts are only a small share of a class.
    _needs = "two classes, and two texts of one class"

    def draw(self, rows: np.ndarray, random: np.random.Generator) -> Rows:
        """Each text with another of its class, or with itself if there is none."""
        drawn = []
        for row in rows:
            (text,), members = self.rows[row], self._members[self._group(row)]
            step = 1 + random.integers(max(len(members) - 1, 1))
            drawn.append([text, members[(members.searchsorted(text) + step) % len(members)]])
        return drawn

    def _group(self, row: int) -> Hashable:
        return self._examples.rows[row].label


class Similarity(Objective):
    """The pair with the higher score should have the higher cosine."""

    metric = "spearman"

    def __init__(self, examples: Examples, modules: Modules, kernels: Kernels) -> None:
        super().__init__(examples, modules, kernels)
        self._scores = np.array([row.label for row in examples.rows], float)
        if not np.ptp(self._scores):
            raise UserError(
                f"Every pair of {examples.name} has the score {self._scores[0]:g}, so there is "
                "nothing to tell apart. If they are all matches, give --label_column none."
            )

    def losses(self, rows: np.ndarray, drawn: Rows, vectors_of: VectorsOf) -> NDArray:
        return losses.cosent_loss(self._ops, self._cosines(drawn, vectors_of), self._scores[rows])

    def _measure(self, vectors_of: VectorsOf) -> Measured:
        cosines = self._cosines(self.rows, vectors_of).asnumpy().astype(float)
        own = metrics.pair_losses(cosines * losses.SCALE, self._scores)
        numbers = np.stack([own, cosines, self._scores], axis=1).tolist()
        cells = [[*some, *row.texts] for some, row in zip(numbers, self._examples.rows)]
        header = ["loss", "cosine", "score", "text", "text_pair"]
        return Measured(metrics.correlated(numbers), header, cells)

    def _cosines(self, rows: Rows, vectors_of: VectorsOf) -> NDArray:
        firsts, seconds = map(vectors_of, np.array(rows).T)
        return mx.nd.sum(firsts * seconds, axis=1)


def with_prompts(modules: Modules, flags: PromptFlags, examples: Examples) -> Modules:
    has_passages = examples.kind is Kind.PAIRS
    if flags.passage_prompt is not None and not has_passages:
        raise UserError(
            f"{examples.name} has {examples.kind.value}, and so no use for --passage_prompt. "
            "--query_prompt goes before every text."
        )
    given = {"query": flags.query_prompt, "document": flags.passage_prompt}
    prompts = modules.prompts | {name: text for name, text in given.items() if text is not None}
    if flags.query_prompt is not None and not has_passages:
        modules = modules._replace(default_prompt_name="query")
    return modules._replace(prompts=prompts)


def objective_for(examples: Examples, modules: Modules, kernels: Kernels) -> Objective:
    kinds = {Kind.PAIRS: Retrieval, Kind.CLASSES: SameClass, Kind.SCORES: Similarity}
    return kinds[examples.kind](examples, modules, kernels)
