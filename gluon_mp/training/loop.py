"""The training loop of both tasks."""

import dataclasses
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gluon_mp.base.console import Progress, log, print_result
from gluon_mp.base.errors import RunStopped, UserError
from gluon_mp.cluster.job import Job
from gluon_mp.core.step import StepResult, TrainStep
from gluon_mp.models.weights import get_weights, set_weights
from gluon_mp.training.flags import RunFlags, UpdateFlags
from gluon_mp.training.health import Health, check_replicas, check_workers_agree, differences
from gluon_mp.training.plan import Plan
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.task import Interval, Position, Report, Task

FIRST_LOSS_SCALE = 128.0


@dataclass
class Sums:
    """Over the updates since the last log line."""

    loss: float = 0.0
    count: int = 0
    grad_norm: float = 0.0
    applied: int = 0
    tokens: int = 0
    seconds: float = 0.0


@dataclass
class State:
    """With the TrainStep's state, all that a resume needs."""

    epoch: int = 0
    batch: int = 0  # The next one of the epoch.
    validated_at: int = -1  # An update.
    best: list[float] | None = None  # The score, and minus the loss to break ties.
    since_best: int = 0  # Validations.
    events: int = 0  # Lines of metrics.jsonl.
    sums: Sums = field(default_factory=Sums)
    health: Health = field(default_factory=Health)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "State":
        record = dict(record, sums=Sums(**record["sums"]), health=Health(**record["health"]))
        return cls(**record)


class Loop:
    def __init__(
        self,
        command: str,
        task: Task,
        job: Job,
        folder: RunFolder,
        update: UpdateFlags,
        run: RunFlags,
    ) -> None:
        self._task, self._job, self._folder, self._run = task, job, folder, run
        self._scaled = update.dtype == "float16"
        described = task.description
        self._settings = {"command": command, **update.settings(), **described.settings}
        described.settings = dict(self._settings)
        self._settings["data"] = described.data
        length = {k: v for k, v in dataclasses.asdict(run).items() if k != "save_dir"}
        check_workers_agree(job.workers, self._settings | length)
        self._plan = Plan(task.lengths, update, run)
        self._step = TrainStep(
            task.net,
            task.optimizer,
            task.loss,
            max_norm=update.clip or None,
            accumulate=update.accumulate,
            kvstore=job.new_store(),
            seed=update.seed,
            loss_scale=FIRST_LOSS_SCALE if self._scaled else None,
        )
        self._state = self._resume()
        folder.begin(command, described, self._state.events)
        for line in [*self._plan.describe(job), *described.notes, f"Run folder: {folder.path}"]:
            log.info(line)

    def train(self, asked_to_stop: Callable[[], bool]) -> bool:
        """Returns whether the run has ended. If not, it was asked to stop, and has saved."""
        state, step, total = self._state, self._step, self._plan.updates
        with Progress("Training", "updates", total, done=step.updates) as progress:
            while not self._has_ended():
                batches = self._plan.batches(state.epoch)
                while state.batch < len(batches) and step.updates < total:
                    self._update(batches[state.batch], len(batches), progress)
                    stop = self._job.workers.total([asked_to_stop()])[0] > 0
                    if stop or step.updates % self._run.checkpoint_interval == 0:
                        self._save()
                    if stop:
                        return False
                if state.best is None:  # So that a folder with a model always has a checkpoint.
                    self._save()
                self._validate()
                if state.batch == len(batches):
                    state.epoch, state.batch = state.epoch + 1, 0
                self._save()
        return True

    def conclude(self) -> None:
        weights, best = self._folder.load_model()
        set_weights(self._task.net, weights)
        self._publish(self._task.conclude(best["epoch"], best["valid"]), best["epoch"])
        self._folder.draw_curves()

    def _has_ended(self) -> bool:
        if self._state.validated_at != self._step.updates:
            return False
        if self._run.early_stop and self._state.since_best >= self._run.early_stop:
            log.info(f"Stopping early: {self._state.since_best} validations without a new best.")
            return True
        return self._step.updates >= self._plan.updates

    def _update(self, rows: np.ndarray, batches: int, progress: Progress) -> None:
        task, step, state, started = self._task, self._step, self._state, time.perf_counter()
        rate = task.rate(Position(step.updates, self._plan.updates, state.epoch, self._plan.epochs))
        step.trainer.set_learning_rate(rate)
        own = rows[self._job.workers.share(len(rows))]
        result = step._step_on_share(task.collate(own) if len(own) else [])
        state.batch += 1

        sums = state.sums
        sums.tokens += task.tokens(rows)
        sums.seconds += time.perf_counter() - started
        self._account(result)
        progress.advance(note=f"loss {result.loss:.3f}, {sums.tokens / sums.seconds:,.0f} tokens/s")
        if step.updates % self._run.log_interval == 0:
            loss = sums.loss / sums.count if sums.applied else math.nan
            norm = sums.grad_norm / sums.applied if sums.applied else math.nan
            measured: dict[str, Any] = {"loss": loss, "grad_norm": norm, "lr": rate}
            measured |= {"tokens": sums.tokens, "seconds": sums.seconds}
            self._record("train", state.epoch, measured)
            log.info(task.log_line(Interval(state.epoch, state.batch, batches, **measured)))
            state.sums = Sums()

    def _account(self, result: StepResult) -> None:
        sums, scale = self._state.sums, self._step.loss_scale
        if result.applied:
            sums.loss += result.loss * result.count
            sums.count += result.count
            sums.grad_norm += result.grad_norm
            sums.applied += 1
        else:
            self._record("skip", self._state.epoch, {"loss_scale": scale})
        self._state.health.check(self._step.updates, result, scale if self._scaled else None)

    def _validate(self) -> None:
        state, task = self._state, self._task
        check_replicas(task.net, self._job)
        report = task.validate(state.epoch)
        self._publish(report, state.epoch)
        valid = report.metrics["valid"]
        score = self._job.workers.decide(lambda: [valid[task.description.score], -valid["loss"]])
        if math.isnan(score[1]):
            raise RunStopped(
                "The validation loss is NaN, so these weights were not kept as the model. Lower "
                "--lr or set --clip, in a new run folder."
            )
        state.validated_at, state.since_best = self._step.updates, state.since_best + 1
        if state.best is None or score > state.best:
            state.best, state.since_best = score, 0
            best = {"epoch": state.epoch, "update": self._step.updates, "valid": valid}
            self._folder.save_model(lambda: get_weights(task.net), best)
            self._folder.write(report.files_if_best)
        self._folder.draw_curves()

    def _publish(self, report: Report, epoch: int) -> None:
        self._folder.write(report.files)
        for event, metrics in report.metrics.items():
            self._record(event, epoch, metrics)
        for line in report.lines:
            log.info(line)
        for line in report.results:
            print_result(line)

    def _record(self, event: str, epoch: int, values: dict[str, Any]) -> None:
        self._state.events += 1
        self._folder.record({"event": event, "update": self._step.updates, "epoch": epoch} | values)

    def _save(self) -> None:
        check_replicas(self._task.net, self._job)
        record = {"settings": self._settings, "state": dataclasses.asdict(self._state)}
        self._folder.save_checkpoint(self._step, record | {"planned_updates": self._plan.updates})
        self._job.workers.gather("saved")  # Or another worker's exit would end the job mid-write.

    def _resume(self) -> State:
        saved = self._folder.last_checkpoint()
        if saved is None:
            return State()
        if found := differences(saved["settings"], self._settings, "in the checkpoint", "now"):
            raise UserError(f"{self._folder.path} cannot be resumed with these flags: {found}.")
        self._folder.load_checkpoint(saved["name"], self._step)
        if self._step.updates > self._plan.updates:
            raise UserError(
                f"The run has made {self._step.updates} updates, and --epochs or --max_updates "
                f"allows {self._plan.updates}. Raise it."
            )
        log.info(f"Resuming after update {self._step.updates}.")
        if saved["planned_updates"] != self._plan.updates:
            log.info(
                f"From here on, the schedule is that of a run of {self._plan.updates} updates."
            )
        return State.from_record(saved["state"])
