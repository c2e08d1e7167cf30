"""Validation, the choice of the best model, and its test, for every task."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gluon_mp.base.console import log, log_to_file, print_result
from gluon_mp.base.errors import RunStopped
from gluon_mp.base.storage import checksum
from gluon_mp.cluster.job import Job
from gluon_mp.models.weights import get_weights, set_weights
from gluon_mp.training.checkpoints import mean_weights
from gluon_mp.training.flags import TrainingFlags
from gluon_mp.training.health import check_replicas
from gluon_mp.training.intervals import interval_in_words
from gluon_mp.training.resuming import CheckpointManager
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.task import Metrics, Scored, Task, in_words


class Result(NamedTuple):
    path: Path  # The run folder.
    update: int  # Of the best model, whose scores these are.
    valid: Metrics  # If no rows were held out, a cross-validated estimate, or else empty.
    test: Metrics  # Empty without a labelled test set.


class Evaluator:
    def __init__(self, task: Task, job: Job, folder: RunFolder, manager: CheckpointManager) -> None:
        self._task, self._job, self._folder, self._manager = task, job, folder, manager
        self._best: dict[str, Scored] = {}  # Of the kept model, unless it is from before a resume.
        self._accounted: set[str] = set()
        if manager.lost_model:
            self._restore_model(manager.lost_model)

    def validate(self) -> None:
        task, state = self._task, self._manager.state
        check_replicas(task.net, self._job)
        if not task.splits.valid:
            state.validated_at = self._manager.place["update"]
            self._folder.save_model(task.weights_to_save, self._manager.place | {"valid": {}})
            return
        scored = self._score(task.splits.valid)
        self._publish("valid", scored)
        if task.description.always_tests and task.splits.test:
            self._publish("test", self._score(task.splits.test))
        rank = self._rank(scored)
        if math.isnan(rank[1]):
            raise RunStopped(
                "The validation loss is NaN, so these weights were not kept as the model. Lower "
                "--lr or set --clip, in a new run folder."
            )
        state.validated_at = self._manager.place["update"]
        state.validations.append([state.validated_at, *rank])
        # A lower loss breaks a tie for the best model, but is no reason to go on.
        state.since_best = state.since_best + 1 if state.best and rank[0] <= state.best[0] else 0
        self._keep_if_best(scored, rank)

    def conclude(self, flags: TrainingFlags) -> Result:
        task, folder = self._task, self._folder
        self._try_average()
        weights, best = folder.load_model()
        if self._manager.place["update"] and not best["update"]:
            log.warning("No validation beat the starting model, so it is kept. Try a lower --lr.")
        task.take_saved(weights)
        valid = self._show_validation(flags, best) if task.splits.valid else self._show_estimate()
        log.info(f"Digest of the model's weights: {checksum(weights)[:16]}")
        tested = self._score(task.splits.test)
        folder.write({name: scored.predictions() for name, scored in tested.items()}, derived=True)
        if test := _joined(tested):
            self._manager.record("test", {"epoch": best["epoch"]} | test)
            print_result(task.result_line("test", best["epoch"], test))
            self._show_intervals(tested)
        self._manager.finish()
        return Result(folder.path, best["update"], valid, test)

    def _show_validation(self, flags: TrainingFlags, best: dict[str, Any]) -> Metrics:
        task = self._task
        log.info(f"The model of update {best['update']} is kept, for its {task.description.score}.")
        scored = self._best or self._score(task.splits.valid)
        self._review(flags, best["valid"])
        for name, metrics in _by_set(best["valid"], list(task.splits.valid)).items():
            print_result(task.result_line("valid", _shown_epoch(best), metrics) + name)
            self._log_as_gluonnlp("best", best["epoch"], metrics, name)
        self._show_intervals(scored)
        return best["valid"]

    def _show_estimate(self) -> Metrics:
        """Its own training rows cannot show that a model is good, but may show that it is bad."""
        task, rows = self._task, self._task.splits.train[0]
        log.info(f"The last model, of update {self._manager.place['update']}, is kept.")
        for weakness in task.review(rows, {}).weaknesses:
            log.warning(f"On its own training rows: {weakness}")
        if estimate := task.cross_validate():
            self._manager.record("cross_validation", estimate.metrics)
            print_result(f"Cross-validated estimate: {in_words(estimate.metrics)}")
            for line in estimate.lines:
                log.info(line)
            return estimate.metrics
        if not task.splits.test:
            print_result(
                "No rows were held out, so there is no estimate of how the model does on new ones. "
                f"For one, run: gluon-mp evaluate --model {self._folder.path} --input OTHER_ROWS"
            )
        return {}

    def _show_intervals(self, scored: dict[str, Scored]) -> None:
        metric = self._task.description.score
        for name, one in scored.items():
            if one.by_row and (line := interval_in_words(metric, one.by_row)):
                log.info(line + f" ({name})" * (len(scored) > 1))

    def _score(self, sets: dict[str, Any]) -> dict[str, Scored]:
        task, scored = self._task, {}
        for name, rows in sets.items():
            task.scoring_account.clear()
            scored[name] = task.score(rows)
            if name not in self._accounted:
                task.scoring_account.report(task.splits.title(name))
                self._accounted.add(name)
        return scored

    def _rank(self, scored: dict[str, Scored]) -> list[float]:
        """Higher is better."""
        valid, described = _joined(scored), self._task.description
        rank = [(-1 if described.lower_is_better else 1) * valid[described.score], -valid["loss"]]
        return self._job.workers.decide(lambda: rank)

    def _publish(self, part: str, scored: dict[str, Scored]) -> None:
        task, epoch = self._task, self._manager.state.cursor.epoch
        self._folder.write(task.epoch_files(part, epoch, next(iter(scored.values()))))
        self._manager.record(part, _joined(scored))
        for name, (metrics, _, lines, _) in scored.items():
            ending = f" ({name})" * (len(scored) > 1)
            log.info(task.epoch_line(part, _shown_epoch(self._manager.place), metrics) + ending)
            self._log_as_gluonnlp(part, epoch, metrics, ending)
            for line in lines:
                log.info(line)

    def _log_as_gluonnlp(self, part: str, epoch: int, metrics: Metrics, ending: str) -> None:
        if line := self._task.gluonnlp_line(part, epoch, metrics):
            log_to_file(line + ending)

    def _keep_if_best(self, scored: dict[str, Scored], rank: list[float]) -> bool:
        state, task = self._manager.state, self._task
        if state.best is not None and not rank > state.best:
            return False
        state.best, record = rank, self._manager.place | {"valid": _joined(scored)}
        self._best = scored
        self._folder.save_model(task.weights_to_save, record)
        self._folder.write(task.best_files(next(iter(scored.values()))), derived=True)
        return True

    def _restore_model(self, updates: list[int]) -> None:
        task, folder = self._task, self._folder
        with self._with_mean_of(updates):
            record = {"update": updates[-1], "epoch": folder.epoch_at(updates[-1])}
            scored = self._score(task.splits.valid)
            folder.save_model(
                task.weights_to_save, record | {"valid": _joined(scored)}, is_new=False
            )
        if len(updates) > 1:  # The best may have been an earlier average.
            self._manager.state.best = self._rank(scored)

    @contextlib.contextmanager
    def _with_mean_of(self, updates: list[int]) -> Iterator[None]:
        net = self._task.net
        trained = get_weights(net)
        set_weights(net, mean_weights(map(self._folder.weights_at, updates)))
        yield
        set_weights(net, trained)  # The run goes on from these.

    def _try_average(self) -> None:
        state, task, folder = self._manager.state, self._task, self._folder
        stored = folder.stored_updates()
        chosen = task.description.averaging.choose([v for v in state.validations if v[0] in stored])
        if chosen == state.averaged:
            return
        updates = folder.whole_ones(chosen, "It is left out of the average.")
        if len(updates) < 2:
            return
        with self._with_mean_of(updates):
            scored, name = self._score(task.splits.valid), task.description.score
            self._manager.record("average", _joined(scored))
            kept = self._keep_if_best(scored, self._rank(scored))
        log.info(
            f"The average of updates {', '.join(map(str, updates))} has a validation {name} of "
            f"{_joined(scored)[name]:.4g}. It is {'now' if kept else 'not'} the best model."
        )
        state.averaged = chosen
        self._manager.save()

    def _review(self, flags: TrainingFlags, metrics: Metrics) -> None:
        review = self._task.review(self._task.splits.chooser, metrics)
        files = review.files | (review.plots if "plots" in flags.run.reports else {})
        self._folder.write(files, derived=True)
        for weakness in review.weaknesses:
            log.warning(weakness)
        if files:
            log.info(f"To see where the best model errs: {', '.join(files)}.")
        for sample in review.samples if flags.data.is_demo else ():
            print_result(sample)


def _shown_epoch(place: dict[str, Any]) -> int:
    """-1 before any update, which lines that count from 1 show as epoch 0."""
    return place["epoch"] if place["update"] else -1


def _joined(scored: dict[str, Scored]) -> Metrics:
    """The first set's metrics, and if there are several, each one's after its name."""
    sets = [("", one) for one in scored.values()][:1]
    sets += [(f"{name}_", one) for name, one in scored.items() if len(scored) > 1]
    return {name + metric: value for name, one in sets for metric, value in one.metrics.items()}


def _by_set(joined: Metrics, names: list[str]) -> dict[str, Metrics]:
    """By what its line ends with."""
    found = {
        f" ({name})": {k: joined[f"{name}_{k}"] for k in joined if f"{name}_{k}" in joined}
        for name in names
    }
    return found if len(names) > 1 and all(found.values()) else {"": joined}
