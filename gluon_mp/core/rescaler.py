"""The gradient of the mean loss over all real tokens of an update, however it is cut."""

import functools
import math
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import mxnet as mx
from mxnet import autograd, nd  # noqa: F401  The example uses `nd`.
from mxnet.gluon import Trainer

from gluon_mp.base import mxnet_private
from gluon_mp.base.errors import RunStopped
from gluon_mp.comm.kvstores import WorkerStore, start_store, store_for, workers_behind
from gluon_mp.comm.workers import Workers
from gluon_mp.core import checkpoint, misuse, refusals
from gluon_mp.core.tally import Tally, Totals
from gluon_mp.core.terms import CachedGradient, Term, heads_of, terms_of
from gluon_mp.ops.kernels import Kernels
from gluon_mp.ops.norm import global_norm
from gluon_mp.optimizers.grouped import update_many_at_once
from gluon_mp.replicas.buckets import make_buckets
from gluon_mp.replicas.gradients import Gradients, Order, Phase
from gluon_mp.replicas.random_numbers import separate_ranks


class Tuning(NamedTuple):
    """What a caller that makes the whole update can arrange, and a user's loop cannot."""

    order: Order | None = None
    after_backward: Callable[[mx.Context], None] = lambda _: None
    # Those of our own model. It draws nothing from MXNet's generators, keeps each loss on its
    # weights' context, and leaves the gradients alone, so none of that is checked.
    kernels: Kernels | None = None
    knows_the_net: bool = False  # So it warns of BatchNorm itself.


class LossRescaler:
    """Runs the backward passes of one update, and reduces them to the per-token mean gradient.

    Call `backward` for each micro-batch, on any contexts, from any threads and any number of
    times, and then `allreduce_grads`. A context that got no rows adds zero and still updates. The
    losses are multiplied by `loss_scale` for the backward pass, and the gradients divided by it
    again. `trainer` may be a list of Trainers that learn from one loss. With `kvstore="mpi"`, the
    update also takes in the rows that the other processes of a launched job pass.

    >>> net = mx.gluon.nn.Dense(1, in_units=1, use_bias=False, weight_initializer="ones")
    >>> net.initialize(ctx=[mx.cpu(0), mx.cpu(1)])
    >>> trainer = mx.gluon.Trainer(net.collect_params(), "sgd", update_on_kvstore=False)
    >>> rescaler = LossRescaler(trainer)
    >>> with autograd.record():
    ...     losses = net(nd.array([[1], [3], [100]]))
    >>> rescaler.backward(losses, mask=nd.array([[1], [1], [0]]))
    >>> rescaler.allreduce_grads()
    (2.0, 2)
    >>> trainer.update(1)
    """

    _tuning = Tuning()

    def __init__(
        self,
        trainer: Trainer | Sequence[Trainer],
        *,
        loss_scale: float = 1.0,
        allow_unused: bool = False,
        kvstore: Any = None,
    ) -> None:
        self.loss_scale, self._allow_unused = loss_scale, allow_unused
        self._trainers = list(trainer) if isinstance(trainer, Sequence) else [trainer]
        refusals.check_trainers(self._trainers)
        self._is_users = self._tuning.kernels is None
        self._stores = {trainer: store_for(trainer, kvstore) for trainer in self._trainers}
        self.workers = workers_behind(self._stores[self._trainers[0]])
        params, buckets = [], []
        for trainer, store in self._stores.items():
            params += (own := mxnet_private.trainer_parameters(trainer))
            refusals.check_devices(trainer.optimizer, store, len(own[0].list_ctx()), self.workers)
            for bucket in [] if mxnet_private.needs_mxnets_kvstore(trainer) else make_buckets(own):
                buckets.append(bucket)
                if isinstance(store, WorkerStore):
                    views = {at: bucket.views[p] for at, p in enumerate(own) if p in bucket.views}
                    store.join(views, bucket.arrays)
            start_store(trainer, store)
            update_many_at_once(trainer, self._tuning.kernels)
        self.gradients = Gradients(params, buckets, self._tuning.order)
        self.note: Any = None  # A JSON value that all workers hear in `totals.notes`.
        self.totals = Totals({}, 1, 0, set(), [])  # Of the last update.
        self._tally, self._checks = Tally(self.workers), misuse.GradientChecks(self.gradients)
        self._batch_norms = misuse.BatchNormWatch([] if self._tuning.knows_the_net else params)
        self._state = checkpoint.TrainerState(self._trainers)
        in_job = self._is_users and self.workers.size > 1
        self._streams = separate_ranks(self.workers.rank) if in_job else None
        self._replicas_are_due = in_job
        self._flags_are_ours = False  # Until an update clears them, they show no other backward.
        self._lock, self._updates = threading.Lock(), 0
        self.reset()

    @property
    def term_means(self) -> dict[str, tuple[float, float]]:
        """Each term's mean and count in the last update."""
        return self.totals.means

    def reset(self) -> None:
        """Skip an update, or forget one that will not be finished."""
        self._tally.forget()
        self._waiting: list[tuple[dict[str, Term], set[mx.Context]]] = []
        self._unapplied: set[Trainer] = set()  # They hold reduced gradients.
        self.gradients.phase = Phase.IDLE

    def expect(self, counts: Mapping[str, float]) -> None:
        """Begin an update whose terms have these counts in this process.

        Then `backward` need not keep the micro-batches' graphs until `allreduce_grads`.
        """
        self._begin()
        self._tally.settle(counts)

    def backward(self, losses: Any, mask: Any = None) -> None:
        """Add one micro-batch: its recorded, unreduced losses, and their weights, 0 for padding.

        For a sum of several means, pass `{name: (losses, mask)}` alone.
        """
        with self._lock:
            if self.gradients.phase is not Phase.ADDING:
                self._begin()
        if isinstance(losses, CachedGradient):
            self._tally.passes.append(losses.terms)
            self._run_pass(losses.heads, losses.grads, self._contexts(losses.heads), losses.retain)
            return
        terms = terms_of(losses if mask is None else (losses, mask))
        contexts = self._contexts([term.losses for term in terms.values()])
        self._tally.passes.append(terms)
        if isinstance(losses, Mapping) and self._tally.counts is None:
            self._waiting.append((terms, contexts))
            return
        # Another thread may hold a graph that shares the nodes of frozen parameters with this one.
        in_pool = self._is_users and threading.current_thread() is not threading.main_thread()
        has_frozen = in_pool and any(param.grad_req == "null" for param in self.gradients.params)
        self._add(terms, contexts, retain=has_frozen)

    def allreduce_grads(self) -> tuple[float, float]:
        """Leave the mean gradient on every context. Returns the mean loss and the token count."""
        gradients, without_backward = self.gradients, self._mistake_if_no_pass()
        try:
            self._tally.settle()
            while self._waiting:
                terms, contexts = self._waiting.pop(0)
                self._add(terms, contexts, any(contexts & later for _, later in self._waiting))
            self._checks.before_reduction()
            for trainer in self._trainers if self._is_users else ():
                refusals.check_optimizer_state(trainer)
            with autograd.pause():
                gradients.complete()
            note = [self._replicas_are_due, self.note]
            totals = self._tally.total(self._tally.report(gradients.unused(), note))
            self._check(totals, without_backward)
            self._reduce()
        finally:
            self.reset()
        for replica in gradients.replicas.values():
            replica.release(totals.unused if self._allow_unused else set())
        gradients.scale(1 / (totals.divisor * self._scale))
        gradients.phase, self._unapplied = Phase.REDUCED, set(self._trainers)
        self._checks.after_reduction()
        self.totals = totals._replace(notes=[note for _, note in totals.notes])
        self._updates += 1
        if self._streams:
            self._streams.end_update()
        return totals.loss, totals.tokens

    def save(self, path: str | os.PathLike[str], extra: Any = None) -> None:
        """Write the weights, the optimizers' states and `extra` to one file, atomically."""
        scale = None if self.loss_scale == 1 else checkpoint.LossScale(self.loss_scale)
        progress = checkpoint.Progress(self._updates, None, scale)
        checkpoint.write(path, *self.capture(progress), extra)

    def load(self, path: str | os.PathLike[str]) -> Any:
        """Restore what `save` wrote, on whatever contexts the Trainer has. Returns its `extra`."""
        tensors, record, extra = checkpoint.read(path)
        progress = self.restore(tensors, record)
        if progress.loss_scale:
            self.loss_scale = progress.loss_scale.value
        return extra

    def capture(self, progress: checkpoint.Progress, names: Any = None) -> checkpoint.Content:
        if self._is_users:  # One rank may save alone.
            misuse.check_replicas(self.gradients.params, Workers())
        return self._state.capture(progress, names)

    def restore(self, tensors: Any, record: Any, names: Any = None) -> checkpoint.Progress:
        progress = self._state.restore(tensors, record, names)
        self._updates, self._replicas_are_due = progress.updates, self._is_users
        self._batch_norms.look(was_cut=False)
        self.reset()
        return progress

    def _begin(self) -> None:
        self._check_not_lost()
        self.reset()
        self.gradients.begin()
        self._flags_are_ours = True
        self._scale = self.loss_scale
        at_interval = self._is_users and (self._updates + 1) % misuse.INTERVAL == 0
        self._checks.begin(at_interval or self._is_users and self._updates < misuse.FIRST_UPDATES)
        self._replicas_are_due |= at_interval
        for trainer in self._trainers:  # Each time, as a Trainer may have several rescalers.
            mxnet_private.attach(trainer, self.gradients)
            mxnet_private.around_allreduce(trainer, functools.partial(self._on_allreduce, trainer))
            mxnet_private.before_update(trainer, functools.partial(self._before_update, trainer))
            mxnet_private.around_update(trainer, functools.partial(self._on_update, trainer))

    def _contexts(self, heads: list[nd.NDArray]) -> set[mx.Context]:
        """Those whose gradients a backward pass will write. A loss may have moved to another."""
        found = {head.context for head in heads}
        if self._is_users and len(found | {*self.gradients.contexts}) > 1:
            found = {context for _, context in self.gradients.weights_behind(heads)} or found
        if not found <= self.gradients.replicas.keys():
            raise ValueError(
                f"The losses on {', '.join(map(str, found))} were not recorded from the model's "
                f"weights, which are on {self.gradients.contexts}."
            )
        return found

    def _add(self, terms: dict[str, Term], contexts: set[mx.Context], retain: bool) -> None:
        self._run_pass(*heads_of(terms, self._tally.counts or {}, self._scale), contexts, retain)
        for term in terms.values():
            term.forget_graph()

    def _run_pass(self, heads: Any, grads: Any, contexts: set[mx.Context], retain: bool) -> None:
        """Graphs on one context share the nodes of frozen parameters and constants, and a backward
        pass clears those unless it retains its graph.
        """
        with self.gradients.locked(contexts):
            self._checks.before_pass(contexts)
            with self.gradients.adding(contexts), refusals.naming_a_cleared_graph():
                autograd.backward(heads, grads, retain)
                for context in contexts:
                    self._tuning.after_backward(context)
            self._checks.after_pass(contexts)

    def _reduce(self) -> None:
        self.reset()  # So that the Trainers may reduce.
        try:
            with autograd.pause(), self.workers.waiting():
                for trainer in self._trainers:
                    trainer.allreduce_grads()
                if self.workers.size > 1:
                    self.gradients.wait_for(self.gradients.contexts[0])
        except (mx.MXNetError, MemoryError) as error:
            if self.workers.size == 1:
                raise
            # The others may have some of this worker's gradients, so it cannot try again.
            cause = str(error).strip().rpartition("\n")[2]
            raise RunStopped(
                f"A device failed while the workers were adding their gradients: {cause}. If its "
                "memory is full, resume with smaller micro-batches (accumulate)."
            ) from error

    def _mistake_if_no_pass(self) -> str | None:
        """Begins the update if no `backward` has. That is legal while another process has rows."""
        if self.gradients.phase is Phase.ADDING:
            return None
        mistake, params = None, [p for p in self.gradients.params if p.grad_req != "null"]
        if self._is_unapplied() and self.totals.tokens:
            mistake = (
                "allreduce_grads() was called twice for one update. Call it once, and then "
                "trainer.update(1), or reset() to skip the update."
            )
        elif not self._flags_are_ours and any(
            mxnet_private.is_fresh(weight) for p in params for weight in p.list_data()
        ):
            mistake = (
                "The rescaler got no losses in this update. Replace loss.backward() with "
                "rescaler.backward(losses, mask)."
            )
        self.reset()
        self._begin()
        return mistake

    def _check(self, totals: Totals, without_backward: str | None) -> None:
        if without_backward and not totals.passes:
            raise RuntimeError(without_backward)
        if totals.tokens and totals.unused and not self._allow_unused:
            names = ", ".join(self.gradients.params[index].name for index in sorted(totals.unused))
            raise RuntimeError(
                f"No micro-batch of this update used {names}. Freeze what the loss does not depend "
                'on, with grad_req = "null". For heads that take turns, pass allow_unused=True. '
                "Create the rescaler before you record the first forward pass."
            )
        if any(is_due for is_due, _ in totals.notes):
            misuse.check_replicas(self.gradients.params, self.workers)
            self._replicas_are_due = False
        self._batch_norms.look(was_cut=totals.passes > 1)

    def _is_unapplied(self) -> bool:
        return len(self._unapplied) == len(self._trainers)

    def _check_not_lost(self) -> None:
        """An overflow is a reason to skip. So may be the clip's norm, which makes it uncertain."""
        phase = self.gradients.phase
        if not (self._is_unapplied() and self.totals.tokens and math.isfinite(self.totals.loss)):
            return
        said = (
            "The gradient of the last allreduce_grads() was never applied. To accumulate, call "
            "backward on all micro-batches, and then allreduce_grads() once. To skip an update, "
            "call rescaler.reset()."
        )
        if phase is Phase.CLIPPED:
            warnings.warn(said, stacklevel=4)
        firsts = (replicas[0] for replicas in self.gradients.arrays())
        if phase is Phase.REDUCED and 0 < global_norm(firsts) < math.inf:
            self.reset()
            raise RuntimeError(said)

    def _check_not_adding(self) -> None:
        if self.gradients.phase is Phase.ADDING:
            raise RuntimeError(
                "The rescaler reduces these gradients. Replace the Trainer's allreduce_grads() or "
                "step() with rescaler.allreduce_grads(), and then call trainer.update(1)."
            )

    def _on_allreduce(self, trainer: Trainer, allreduce: Callable[[], None]) -> None:
        """A second sum would multiply the update by the number of devices."""
        self._check_not_adding()
        if trainer not in self._unapplied:
            allreduce()
            if isinstance(store := mxnet_private.given_kvstore(trainer), WorkerStore):
                store.flush(in_order=self._tuning.order is not None)

    def _before_update(self, trainer: Trainer, batch_size: float) -> float:
        self._check_not_adding()
        if trainer not in self._unapplied:  # So the gradients are not this rescaler's.
            return 1
        if batch_size != 1:
            raise RuntimeError(
                f"The Trainer would divide by {batch_size:g}, and the gradient is already the "
                "mean over the update's real tokens. Call trainer.update(1)."
            )
        self._checks.before_update()
        return self.gradients.deferred_factor

    def _on_update(self, trainer: Trainer, update: Callable[[bool], None], ignore: bool) -> None:
        update(ignore or trainer in self._unapplied and bool(self.totals.unused))
        self._unapplied.discard(trainer)
        self._flags_are_ours = bool(self._unapplied)
        if not self._unapplied:
            self.reset()
