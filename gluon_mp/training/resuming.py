"""Keeping a run's place: its checkpoints and events, and the settings that a resume must share."""

import contextlib
import functools
import json
from typing import Any

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.cluster.job import Job
from gluon_mp.config.given import from_toml
from gluon_mp.config.schema import Values, flags_of, values_of
from gluon_mp.core.update import Updater
from gluon_mp.training.config import Config, config_file
from gluon_mp.training.formats import upgrade_digest
from gluon_mp.training.health import check_replicas
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.shards import Shards
from gluon_mp.training.splits import SplitRule
from gluon_mp.training.state import State
from gluon_mp.training.task import Files, Task

_KEPT_IN_TRAINING = 3
_INHERITED = ("shards", "keep_checkpoints")


def with_inherited_flags(config: Config, job: Job, folder: RunFolder) -> Config:
    """A resume that does not name these keeps the run's, which are in its config.toml."""

    def stored() -> Values:
        path, command = folder.path / config_file(folder.path), config.command
        with contextlib.suppress(UserError, FileNotFoundError):  # The first releases wrote none.
            values = from_toml(command.name, command.schema, path)
            return {name: values[name] for name in _INHERITED if name in values}
        return {}

    if not folder.resumed():
        return config
    own, earlier = values_of(config.flags), job.workers.decide(stored)
    unstated = earlier.keys() - config.stated
    return config.but(**{name: earlier[name] for name in unstated if earlier[name] != own[name]})


class CheckpointManager:
    """It goes on from the folder's last checkpoint, if there is one."""

    def __init__(
        self, config: Config, task: Task, job: Job, folder: RunFolder, updater: Updater, length: int
    ) -> None:
        self._task, self._job, self._folder, self._updater = task, job, folder, updater
        self._length, self._on_event = length, functools.partial(config.tell, "event")
        described, flags = task.description, config.flags
        self._kept = flags.run.keep_checkpoints
        own = flags.update.sizes() | {"split": SplitRule.of(flags, folder.resumed())._asdict()}
        settings = settings_of(flags) | own | described.settings
        described.settings = json.loads(json.dumps(settings))
        digests = task.splits.digests | described.digests
        self._check_workers_agree(config, described.settings | {"data": digests})
        del digests["test"]
        self._settings = described.settings | {"data": digests}
        checkpoint = folder.last_checkpoint()
        self.has_checkpoint = checkpoint is not None
        self.lost_model: list[int] = []  # The checkpoints whose mean is the best model, if lost.
        self.state = self._resume(*checkpoint) if checkpoint else State()
        shards = Shards.of(config, job)
        repeat = config.but(
            **described.pinned, shards=shards.total if shards else flags.update.shards
        )
        resolved: Files = {config_file(folder.path): repeat.as_toml()}
        folder.begin(task, resolved, self.state.events, flags.run.reports)

    @property
    def place(self) -> dict[str, int]:
        return {"update": self._updater.updates, "epoch": self.state.cursor.epoch}

    def record(self, event: str, values: dict[str, Any]) -> None:
        self.state.events += 1
        self._folder.record({"event": event} | self.place | values, self._on_event)

    def save(self) -> None:
        check_replicas(self._task.net, self._job)
        progress = {"settings": self._settings, "state": self.state.record()}
        self._folder.save_checkpoint(self._updater, progress | {"planned_updates": self._length})
        # Only now, so that a full disk never costs the last good one.
        self._folder.prune_checkpoints(max(self._kept, _KEPT_IN_TRAINING), self._to_average())
        self._job.workers.gather("saved")  # Or another worker's exit would end the job mid-write.
        self.has_checkpoint = True

    def finish(self) -> None:
        self._folder.prune_checkpoints(self._kept, self._to_average() if self._kept else [])

    def _to_average(self) -> list[int]:
        return self._task.description.averaging.choose(self.state.validations)

    def _resume(self, tensors: Any, record: dict[str, Any]) -> State:
        saved, updater = record["extra"], self._updater
        upgrade_digest(saved, self._task.splits)
        if found := _differences(saved["settings"], self._settings, "in the checkpoint", "now"):
            raise UserError(f"{self._folder.path} cannot be resumed with these flags: {found}.")
        updater.restore(tensors, record)
        if updater.updates > self._length:
            raise UserError(
                f"The run has made {updater.updates} updates, and --epochs or --max_updates "
                f"allows {self._length}. Raise it."
            )
        state = State.from_record(saved["state"])
        if state.validated_at >= 0 and (fault := self._folder.model_fault()):
            self._plan_repair(state, fault)
        log.info(f"Resuming after update {updater.updates}.")
        if saved["planned_updates"] != self._length:
            log.info(f"From here on, the schedule is that of a run of {self._length} updates.")
        return state

    def _plan_repair(self, state: State, fault: str) -> None:
        """Now, since a lost model should not come to light at the end of the run."""
        folder, stored = self._folder, self._folder.stored_updates()
        best = [int(update) for update, *rank in state.validations if rank == state.best][:1]
        needed = (best or state.averaged) if self._task.splits.valid else [state.validated_at]
        whole = folder.whole_ones([n for n in needed if n in stored], "It cannot be restored.")
        if needed and whole == needed:
            log.warning(f"{fault} It is made again from the checkpoints.")
            self.lost_model = needed
        elif folder.has_model():
            raise UserError(
                f"{fault} No checkpoint holds that model. Restore the file from a copy, or delete "
                "it to let the run choose the best model from here on."
            )
        else:
            log.warning(f"{fault} The best model is chosen from here on.")
            state.best, state.validated_at, state.since_best = None, -1, 0

    def _check_workers_agree(self, config: Config, settings: Values) -> None:
        own = {"command": config.command.name} | config.shared() | settings
        first, *others = self._job.workers.gather(own)
        for rank, theirs in enumerate(others, 1):
            if found := _differences(first, theirs, "on rank 0", f"on rank {rank}"):
                raise UserError(f"The workers were not given the same job: {found}.")


def settings_of(built: Any) -> Values:
    """The flags that decide the result."""
    flags = flags_of(type(built))
    return {
        name: value
        for name, value in values_of(built).items()
        if "free" not in flags[name].marks and flags[name].group not in ("run", "devices")
    }


def _differences(old: Values, new: Values, was: str, now: str) -> str:
    """The flags that both have, with other values. Digests of files are under the key "data"."""
    found = [
        f"--{name} is {old[name]} {was} and {new[name]} {now}"
        for name in sorted(old.keys() & new.keys())
        if name != "data" and old[name] != new[name]
    ]
    found += [
        f"the data of --{name} is not the same {was} and {now}"
        for name in sorted(old["data"].keys() | new["data"].keys())
        if old["data"].get(name) != new["data"].get(name)
    ]
    return "; ".join(found)
