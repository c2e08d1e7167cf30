"""From the shards' losses to their gradient's sum over all devices."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import mxnet as mx
from mxnet import autograd
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private
from gluon_mp.base.errors import RunStopped
from gluon_mp.comm.kvstores import WorkerStore, start_store, workers_behind
from gluon_mp.core.gradients import Bucket, Gradients, Order
from gluon_mp.core.refusals import check_devices, check_trainer
from gluon_mp.core.terms import UNNAMED, Term, Terms, pairs_of


class Totals(NamedTuple):
    """Of one update, over all workers, with the same bits on each."""

    means: dict[str, tuple[float, int]]  # Each term's mean and count.
    divisor: float  # Turns the reduced gradient into that of the sum of the means.
    shards: int
    unused: set[int]  # The indices of the parameters that no shard used.
    notes: list[Any]  # By rank.

    @property
    def loss(self) -> float:
        return sum((mean for mean, _ in self.means.values()), 0.0)

    @property
    def tokens(self) -> int:
        return sum(count for _, count in self.means.values())


class Reduction:
    """One update is `begin`, `add` for each shard from any thread, `reduce`, and `release`.

    The gradient is that of sums, so one term needs no count until the end. Several must be
    weighed against each other in the backward pass, which therefore waits for `reduce` unless
    `begin` was given their counts. `after_pass` hears of every forward and backward pass.
    """

    def __init__(
        self,
        trainer: mx.gluon.Trainer,
        buckets: Sequence[Bucket] = (),
        after_pass: Callable[[mx.Context], None] = lambda _: None,
        order: Order | None = None,
    ) -> None:
        self.params = mxnet_private.trainer_parameters(trainer)
        check_trainer(trainer, self.params)
        self.contexts = self.params[0].list_ctx()
        self._trainer, self._after_pass = trainer, after_pass
        self._store = start_store(trainer)
        self.workers = workers_behind(self._store)
        check_devices(trainer.optimizer, self._store, len(self.contexts), self.workers.size)
        self._gradients = Gradients(self.params, buckets, order)
        self._in_order = order is not None
        # Whether workers must exchange counts before the backward pass. The first update tells.
        self._several_terms: bool | None = None
        self._exchanged: tuple[dict[str, int], dict[str, int]] | None = None
        self.forget()

    def forget(self) -> None:
        self._done: list[dict[str, Term]] = []
        self._waiting: list[dict[str, Term]] = []
        self._counts: dict[str, int] | None = None

    def begin(
        self,
        loss_scale: float,
        counts: Mapping[str, int] | None = None,
        passes: Mapping[mx.Context, int] | None = None,
    ) -> None:
        """`counts` are this worker's, for each term. An order needs each context's `passes`."""
        self.forget()
        self._gradients.begin(passes or {})
        self._scale = loss_scale
        if counts is not None:
            own = {name: int(count) for name, count in counts.items()}
            self._counts = self._count_everywhere(own, ahead=True)

    def add(self, returned: Terms, *, shares_nodes: bool = False) -> None:
        """`shares_nodes` says that another recorded graph may still need some of this one's.

        Graphs on one context share the nodes of frozen parameters and constants, and a backward
        pass clears those unless it retains its graph.
        """
        terms = {name: Term(*pair) for name, pair in pairs_of(returned).items()}
        found = {term.losses.context for term in terms.values()}
        if len(found) > 1 or not found <= self._gradients.replicas.keys():
            raise ValueError(
                f"A shard's losses are on {', '.join(map(str, found))}. They must be on one of "
                f"the model's contexts, {self.contexts}."
            )
        self._after_pass(_context(terms))
        if self._counts is None and isinstance(returned, Mapping):
            self._waiting.append(terms)
        else:
            self._backward(terms, shares_nodes)

    def reduce(self, note: Callable[[], Any] = lambda: None) -> Totals:
        """Leave the sum on every context. Then all workers hear each other's `note()`."""
        try:
            own = _add_counts(
                {name: term.count for name, term in terms.items()}
                for terms in self._done + self._waiting
            )
            if self._counts is None:
                self._counts = self._count_everywhere(own, ahead=False)
            while self._waiting:
                terms = self._waiting.pop(0)
                self._backward(terms, _context(terms) in map(_context, self._waiting))
            replicas = self._gradients.replicas.values()
            with autograd.pause():
                self._gradients.complete()
                # This waits for the forward passes only, and most errors surface in time.
                report: dict[str, Any] = {"counts": own, "sums": self._sums(own)}
                unused = set.intersection(*(replica.unused for replica in replicas))
                report |= {"shards": len(self._done), "unused": list(unused) if self._done else []}
                with self._no_way_back(), self.workers.waiting():
                    self._trainer.allreduce_grads()
                    if isinstance(self._store, WorkerStore):
                        self._store.flush(self._in_order)
                    return self._totals(self.workers.gather(report | {"note": note()}))
        finally:
            self.forget()

    def release(self, totals: Totals, allow_unused: bool = False) -> None:
        """Let the Trainer update every replica, also those that had no shard."""
        if totals.tokens and totals.unused and not allow_unused:
            names = ", ".join(self.params[index].name for index in sorted(totals.unused))
            raise RuntimeError(
                f"No shard of this update used {names}. Freeze what the loss does not depend on, "
                'with grad_req = "null". For heads that take turns, use '
                "TrainStep(..., allow_unused=True)."
            )
        for replica in self._gradients.replicas.values():
            replica.release(totals.unused if allow_unused else set())

    @property
    def gradients(self) -> list[list[NDArray]]:
        """For each context, arrays that hold all its gradients once."""
        return [self._gradients.replicas[context].arrays for context in self.contexts]

    def wait_for(self, context: mx.Context) -> None:
        """Until its backward passes have ended."""
        for grad in self._gradients.replicas[context].arrays:
            grad.wait_to_read()

    def _backward(self, terms: dict[str, Term], shares_nodes: bool) -> None:
        counts = self._counts or {}
        unit = _unit(counts)
        # Terms may share their losses, and MXNet keeps only the last gradient of a repeated head.
        heads = {id(term.losses): term.losses for term in terms.values()}
        weights: dict[int, NDArray] = {}
        with autograd.pause():
            for name, term in terms.items():
                own = term.weights(self._scale * (unit / counts[name] if counts.get(name) else 1))
                head = id(term.losses)
                weights[head] = weights[head] + own if head in weights else own
        replica = self._gradients.replicas[_context(terms)]
        replica.backward(list(heads.values()), list(weights.values()), retain=shares_nodes)
        self._after_pass(_context(terms))
        for term in terms.values():
            term.forget_graph()
        self._done.append(terms)

    def _count_everywhere(self, own: dict[str, int], ahead: bool) -> dict[str, int]:
        """The terms' counts on all workers, or nothing if there is only one term to weigh."""
        if self.workers.size == 1:
            return own if len(own) > 1 else {}
        if self._several_terms is False:
            return {}
        # A worker that repeats a failed update must not ask the others a second time.
        if self._exchanged is None or self._exchanged[0] != own:
            self._exchanged = own, _add_counts(self.workers.gather(own))
        counts = self._exchanged[1]
        if counts and self._several_terms is None:
            # A dict may gain a term later, as with heads that take turns.
            self._several_terms = len(counts) > 1 or not (ahead or UNNAMED in counts)
        return counts if len(counts) > 1 else {}

    def _sums(self, names: Iterable[str]) -> dict[str, list[float]]:
        return {name: [done[name].sum() for done in self._done if name in done] for name in names}

    def _totals(self, reports: list[dict[str, Any]]) -> Totals:
        self._exchanged = None
        counts = _add_counts(report["counts"] for report in reports)
        real = {name: count for name, count in counts.items() if count}
        weighed = {name: count for name, count in (self._counts or {}).items() if count}
        if weighed and weighed != real:
            raise ValueError(f"The counts given ahead add up to {weighed}, the masks to {real}.")
        if not weighed and len(real) > 1:
            raise ValueError(
                f"The terms {', '.join(real)} were not all there in the first update, or in the "
                "counts given ahead. Name each every time; its mask may be all 0."
            )
        means = {}
        for name, count in counts.items():
            # Sorted, so that it does not matter who had which shard.
            sums = sorted(part for report in reports for part in report["sums"].get(name, ()))
            means[name] = sum(sums) / max(count, 1), count
        unused = [set(report["unused"]) for report in reports if report["shards"]]
        return Totals(
            means,
            divisor=_unit(real) * self._scale,
            shards=sum(report["shards"] for report in reports),
            unused=set.intersection(*unused) if unused else set(),
            notes=[report["note"] for report in reports],
        )

    @contextlib.contextmanager
    def _no_way_back(self) -> Iterator[None]:
        """The others may have some of this worker's gradients, so it cannot try again."""
        try:
            yield
        except (mx.MXNetError, MemoryError) as error:
            if self.workers.size == 1:
                raise
            cause = str(error).strip().rpartition("\n")[2]
            raise RunStopped(
                "A device failed while the workers were adding their gradients: "
                f"{cause}. If its memory is full, resume with "
                "the same updates in more pieces (accumulate)."
            ) from error


def _context(terms: dict[str, Term]) -> mx.Context:
    return next(iter(terms.values())).losses.context


def _add_counts(parts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    counts: collections.Counter[str] = collections.Counter()
    for part in parts:
        counts.update(part)
    return dict(counts)


def _unit(counts: Mapping[str, int]) -> int:
    """The count whose term has the weight 1. A bare pair's, as its backward pass never waits."""
    return counts.get(UNNAMED) or min(filter(None, counts.values()), default=1)
