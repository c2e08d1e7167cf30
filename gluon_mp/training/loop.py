"""The training loop of every task."""

import functools
import time
from collections.abc import Callable
from typing import Any

from gluon_mp.base.console import Progress, log
from gluon_mp.base.errors import is_out_of_memory
from gluon_mp.cluster.job import Job
from gluon_mp.training.config import Config
from gluon_mp.training.evaluator import Evaluator, Result
from gluon_mp.training.micro_batches import MicroBatches
from gluon_mp.training.plan import Plan, shares
from gluon_mp.training.resuming import CheckpointManager
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.schedules import Position
from gluon_mp.training.state import Sums
from gluon_mp.training.task import Interval

FIRST_LOSS_SCALE = 128.0
# For a loss over the whole update: up to this size it keeps its graphs, and spares a second pass.
MOST_KEPT_TOKENS = 8192


class UpdateTooLarge(Exception):
    """Its arguments are the update's number, its largest micro-batch's rows, and the lanes."""


class Loop:
    def __init__(self, config: Config, job: Job, folder: RunFolder) -> None:
        task: Any = config.command.task(config.flags, job, folder)
        config = config.but(**task.description.chosen)
        flags, update = config.flags, config.flags.update
        self._task, self._job, self._flags, self._run = task, job, flags, flags.run
        if (
            flags.run.max_updates != 0 and not folder.resumed()
        ):  # A run that has begun can always go on.
            task.splits.account.refuse_if_mostly_lost("Training data")
        mix = shares(task.sizes, task.splits.weights, flags.data.weighted_epoch == "smallest")
        self._plan = Plan(task.lengths, update, flags.run, mix)
        per_device = update.accumulate * flags.devices.pieces
        self._micro_batches = MicroBatches(
            task, job, update.seed, per_device, update.shards, task.items
        )
        keeps_graphs = (
            task.update_loss is not None
            and per_device == 1  # Nobody asked to save memory.
            and max(map(task.tokens, self._plan.batches(0))) <= MOST_KEPT_TOKENS
        )
        self._updater = self._micro_batches.updater(
            task.optimizer,
            max_norm=update.clip or None,
            loss_scale=FIRST_LOSS_SCALE if update.dtype == "float16" else None,
            keeps_graphs=keeps_graphs,
        )
        self._manager = CheckpointManager(
            config, task, job, folder, self._updater, self._plan.updates
        )
        self._state, self._evaluator = (
            self._manager.state,
            Evaluator(task, job, folder, self._manager),
        )
        plan = self._plan.describe(job, per_device, not task.items) + self._micro_batches.describe()
        for line in [*plan, *task.description.notes, f"Run folder: {folder.path}"]:
            log.info(line)
        task.splits.account.report("Training data")

    def train(self, asked_to_stop: Callable[[], bool]) -> bool:
        """Returns whether the run has ended. If not, it was asked to stop, and has saved."""
        updater, manager = self._updater, self._manager
        progress = Progress("Training", "updates", self._plan.updates, done=updater.updates)
        with progress, self._micro_batches:
            while True:
                if self._validation_is_due():
                    if self._job.workers.total([asked_to_stop()])[0]:  # It may take long.
                        break
                    if not manager.has_checkpoint:  # A folder with a model must have one.
                        manager.save()
                    self._evaluator.validate()
                    manager.save()
                if self._has_ended():
                    return True
                made = self.update(asked_to_stop(), progress)
                if updater.stop_requested:
                    break
                if made % self._run.checkpoint_interval == 0:
                    manager.save()
        manager.save()
        return False

    def conclude(self) -> Result:
        return self._evaluator.conclude(self._flags)

    def update(self, wants_stop: bool, progress: Progress) -> int:
        """Returns how many have been made."""
        task, updater, state, plan = self._task, self._updater, self._state, self._plan
        started, number = time.perf_counter(), updater.updates
        rows, cursor = plan.next(state.cursor)
        self._micro_batches.prepare(number, cursor.epoch, rows)
        micro_batches, counts = self._micro_batches.take(number)
        if not plan.ends_epoch(cursor):
            self._micro_batches.prepare(number + 1, cursor.epoch, plan.next(cursor)[0])
        rate = task.schedule(Position(number, plan.updates, cursor.epoch, plan.epochs))
        updater.trainer.set_learning_rate(rate)
        whole = task.update_loss and functools.partial(task.update_loss, rows, cursor.epoch)
        try:
            result = updater.apply(
                micro_batches, counts=counts, update_loss=whole, wants_stop=wants_stop
            )
        except Exception as error:
            if is_out_of_memory(error):
                most_rows, at_once = self._micro_batches.most_rows, len(self._micro_batches.lanes)
                raise UpdateTooLarge(number + 1, most_rows, at_once) from error
            raise
        state.cursor = cursor

        sums = state.sums
        sums.tokens += task.tokens(rows)
        sums.seconds += time.perf_counter() - started
        if result.applied:
            sums.add(result, updater.term_means)
        else:
            self._manager.record("skip", {"loss_scale": updater.loss_scale})
        state.health.check(updater.updates, result)
        progress.advance(note=f"loss {result.loss:.3f}, {sums.tokens / sums.seconds:,.0f} tokens/s")
        if updater.updates % self._run.log_interval == 0:
            self._log(rate)
        return updater.updates

    def _validation_is_due(self) -> bool:
        updates, interval = self._updater.updates, self._run.valid_interval
        if self._state.validated_at == updates:
            return False
        if updates >= self._plan.updates:
            return True
        if not self._task.splits.valid:
            return False
        if not updates:
            return self._task.description.scores_start
        return updates % interval == 0 if interval else self._plan.ends_epoch(self._state.cursor)

    def _has_ended(self) -> bool:
        state, patience = self._state, self._run.early_stop
        if (
            patience
            and state.since_best >= patience
            and state.validated_at == self._updater.updates
        ):
            log.info(f"Stopping early: {state.since_best} validations without a better score.")
            return True
        return self._updater.updates >= self._plan.updates

    def _log(self, rate: float) -> None:
        sums, (epoch, batch) = self._state.sums, self._state.cursor
        measured: dict[str, Any] = sums.means()
        measured |= {"lr": rate, "tokens": sums.tokens, "seconds": sums.seconds}
        terms = sums.term_means()
        several = {f"{name}_loss": mean for name, mean in terms.items() if len(terms) > 1}
        self._manager.record("train", measured | several)
        measured |= {"update": self._updater.updates, "updates": self._plan.updates, "terms": terms}
        measured["outputs"] = self._micro_batches.outputs()
        batches = len(self._plan.batches(epoch))
        log.info(self._task.log_line(Interval(epoch, batch, batches, **measured)))
        self._state.sums = Sums()
