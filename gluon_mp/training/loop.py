"""The training loop of every task."""

import dataclasses
import json
import math
import time
from collections.abc import Callable
from typing import Any

from gluon_mp.base.console import Progress, log, print_result
from gluon_mp.base.errors import RunStopped, UserError
from gluon_mp.cluster.job import Job
from gluon_mp.core.update import Updater
from gluon_mp.models.weights import get_weights, set_weights
from gluon_mp.training.averaging import mean_weights
from gluon_mp.training.flags import TrainingFlags
from gluon_mp.training.health import check_replicas
from gluon_mp.training.memory import in_update
from gluon_mp.training.pieces import Pieces
from gluon_mp.training.plan import Plan
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.schedules import Position
from gluon_mp.training.settings import check_workers_agree, differences, settings_of
from gluon_mp.training.state import State, Sums
from gluon_mp.training.task import Interval, Report, Task

FIRST_LOSS_SCALE = 128.0


class Loop:
    def __init__(
        self, command: str, task: Task, job: Job, folder: RunFolder, flags: TrainingFlags
    ) -> None:
        update, run, described = flags.update, flags.run, task.description
        self._task, self._job, self._folder, self._run = task, job, folder, run
        self._scaled = update.dtype == "float16"
        given, defaults = settings_of(flags)
        self._defaults = {k: v for k, v in defaults.items() if k not in described.settings}
        settings = {"command": command, **given, **update.sizes(), **described.settings}
        described.settings = json.loads(json.dumps(settings))
        self._settings = described.settings | {"data": described.data}
        length = {k: v for k, v in dataclasses.asdict(run).items() if k != "save_dir"}
        check_workers_agree(job.workers, self._settings | length)
        self._plan = Plan(task.lengths, update, run)
        self._updater = Updater(
            task.net,
            task.optimizer,
            max_norm=update.clip or None,
            kvstore=job.new_store(),
            loss_scale=FIRST_LOSS_SCALE if self._scaled else None,
            threads=len(job.contexts) > 1,
            kernels=job.kernels,
        )
        pieces = update.accumulate * flags.devices.pieces
        self._pieces = Pieces(task, job, update.seed, pieces)
        self._has_checkpoint = False
        self._state = self._resume()
        folder.begin(command, described, self._state.events, run.reports)
        plan = self._plan.describe(job, pieces)
        for line in [*plan, *described.notes, f"Run folder: {folder.path}"]:
            log.info(line)

    def train(self, asked_to_stop: Callable[[], bool]) -> bool:
        """Returns whether the run has ended. If not, it was asked to stop, and has saved."""
        updater = self._updater
        progress = Progress("Training", "updates", self._plan.updates, done=updater.updates)
        with progress, self._pieces:
            while True:
                if self._validation_is_due():
                    if self._job.workers.total([asked_to_stop()])[0]:  # It may take long.
                        break
                    if not self._has_checkpoint:  # A folder with a model must have one.
                        self._save()
                    self._validate()
                    self._save()
                if self._has_ended():
                    return True
                self._update(asked_to_stop(), progress)
                if updater.stop_requested:
                    break
                if updater.updates % self._run.checkpoint_interval == 0:
                    self._save()
        self._save()
        self._folder.finish()
        return False

    def conclude(self) -> None:
        self._try_average()
        weights, best = self._folder.load_model()
        if self._updater.updates and not best["update"]:
            log.warning("No validation beat the starting model, so it is kept. Try a lower --lr.")
        set_weights(self._task.net, weights)
        self._publish(self._task.conclude(best["epoch"], best["valid"]), best["epoch"])
        self._folder.finish()

    def _validation_is_due(self) -> bool:
        updates, interval = self._updater.updates, self._run.valid_interval
        if self._state.validated_at == updates:
            return False
        if updates >= self._plan.updates:
            return True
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
            log.info(f"Stopping early: {state.since_best} validations without a new best.")
            return True
        return self._updater.updates >= self._plan.updates

    def _update(self, wants_stop: bool, progress: Progress) -> None:
        task, updater, state, plan = self._task, self._updater, self._state, self._plan
        started, number = time.perf_counter(), updater.updates
        rows, cursor = plan.next(state.cursor)
        self._pieces.prepare(number, cursor.epoch, rows)
        shards, counts = self._pieces.take(number)
        if not plan.ends_epoch(cursor):
            self._pieces.prepare(number + 1, cursor.epoch, plan.next(cursor)[0])
        rate = task.schedule(Position(number, plan.updates, cursor.epoch, plan.epochs))
        updater.trainer.set_learning_rate(rate)
        with in_update(number + 1, self._pieces.most_rows):
            result = updater.apply(shards, counts=counts, wants_stop=wants_stop)
        state.cursor = cursor

        sums = state.sums
        sums.tokens += task.tokens(rows)
        sums.seconds += time.perf_counter() - started
        if result.applied:
            sums.add(result, updater.term_means)
        else:
            self._record("skip", cursor.epoch, {"loss_scale": updater.loss_scale})
        state.health.check(updater.updates, result)
        progress.advance(note=f"loss {result.loss:.3f}, {sums.tokens / sums.seconds:,.0f} tokens/s")
        if updater.updates % self._run.log_interval == 0:
            self._log(rate)

    def _log(self, rate: float) -> None:
        sums, (epoch, batch) = self._state.sums, self._state.cursor
        measured: dict[str, Any] = sums.means()
        measured |= {"lr": rate, "tokens": sums.tokens, "seconds": sums.seconds}
        terms = sums.term_means()
        several = {f"{name}_loss": mean for name, mean in terms.items() if len(terms) > 1}
        self._record("train", epoch, measured | several)
        measured |= {"update": self._updater.updates, "updates": self._plan.updates, "terms": terms}
        measured["outputs"] = self._pieces.outputs()
        batches = len(self._plan.batches(epoch))
        log.info(self._task.log_line(Interval(epoch, batch, batches, **measured)))
        self._state.sums = Sums()

    def _validate(self) -> None:
        state, epoch = self._state, self._state.cursor.epoch
        check_replicas(self._task.net, self._job)
        report = self._task.validate(epoch)
        self._publish(report, epoch)
        score = self._score(report)
        if math.isnan(score[1]):
            raise RunStopped(
                "The validation loss is NaN, so these weights were not kept as the model. Lower "
                "--lr or set --clip, in a new run folder."
            )
        state.validated_at = self._updater.updates
        state.validations.append([state.validated_at, *score])
        state.since_best = 0 if self._keep_if_best(report, score) else state.since_best + 1

    def _try_average(self) -> None:
        state, task, epoch = self._state, self._task, self._state.cursor.epoch
        stored = self._folder.stored_updates()
        there = [entry for entry in state.validations if entry[0] in stored]
        updates = task.description.averaging.choose(there)
        if len(updates) < 2 or updates == state.averaged:
            return
        trained = get_weights(task.net)
        set_weights(task.net, mean_weights(map(self._folder.weights_at, updates)))
        report, name = task.validate(epoch), task.description.score
        self._record("average", epoch, report.metrics["valid"])
        kept = self._keep_if_best(report, self._score(report))
        log.info(
            f"The average of updates {', '.join(map(str, updates))} has a validation {name} of "
            f"{report.metrics['valid'][name]:.4g}. It is {'now' if kept else 'not'} the best model."
        )
        set_weights(task.net, trained)  # A longer run goes on from these.
        state.averaged = updates
        self._save()

    def _score(self, report: Report) -> list[float]:
        valid, described = report.metrics["valid"], self._task.description
        score = [(-1 if described.lower_is_better else 1) * valid[described.score], -valid["loss"]]
        return self._job.workers.decide(lambda: score)

    def _keep_if_best(self, report: Report, score: list[float]) -> bool:
        state, task = self._state, self._task
        if state.best is not None and not score > state.best:
            return False
        state.best = score
        place = {"epoch": state.cursor.epoch, "update": self._updater.updates}
        as_saved = task.description.as_saved or dict
        self._folder.save_model(
            lambda: as_saved(get_weights(task.net)), place | {"valid": report.metrics["valid"]}
        )
        self._folder.write(report.files_if_best)
        return True

    def _publish(self, report: Report, epoch: int) -> None:
        self._folder.write(report.files | (report.plots if "plots" in self._run.reports else {}))
        for event, metrics in report.metrics.items():
            self._record(event, epoch, metrics)
        for line in report.lines:
            log.info(line)
        for line in report.results:
            print_result(line)

    def _record(self, event: str, epoch: int, values: dict[str, Any]) -> None:
        self._state.events += 1
        place = {"event": event, "update": self._updater.updates, "epoch": epoch}
        self._folder.record(place | values)

    def _save(self) -> None:
        check_replicas(self._task.net, self._job)
        progress = {"settings": self._settings, "state": self._state.record()}
        progress["planned_updates"] = self._plan.updates
        keep = self._task.description.averaging.choose(self._state.validations)
        self._folder.save_checkpoint(self._updater, progress, keep)
        self._job.workers.gather("saved")  # Or another worker's exit would end the job mid-write.
        self._has_checkpoint = True

    def _resume(self) -> State:
        checkpoint = self._folder.last_checkpoint()
        if checkpoint is None:
            return State()
        saved, updater, plan = checkpoint[1]["extra"], self._updater, self._plan
        before = json.loads(json.dumps(self._defaults)) | saved["settings"]
        if found := differences(before, self._settings, "in the checkpoint", "now"):
            raise UserError(f"{self._folder.path} cannot be resumed with these flags: {found}.")
        updater.restore(*checkpoint)
        if updater.updates > plan.updates:
            raise UserError(
                f"The run has made {updater.updates} updates, and --epochs or --max_updates "
                f"allows {plan.updates}. Raise it."
            )
        state = State.from_record(saved["state"])
        if state.best is not None:
            self._folder.load_model()  # A damaged one should not wait for the end of the run.
        log.info(f"Resuming after update {updater.updates}.")
        if saved["planned_updates"] != plan.updates:
            log.info(f"From here on, the schedule is that of a run of {plan.updates} updates.")
        self._has_checkpoint = True
        return state
