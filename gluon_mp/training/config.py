"""A run as a value: its flags, resolved once, and the same in every process that takes part."""

import dataclasses
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gluon_mp.cluster.job import Job
from gluon_mp.config.given import as_plain, as_toml, from_mapping, from_toml
from gluon_mp.config.gluonnlp import rewritten
from gluon_mp.config.schema import Values, build, flags_of, layered, values_of
from gluon_mp.training.run_folder import RunFolder, beside_any_run
from gluon_mp.training.saved_model import RUN_FILE
from gluon_mp.training.task import Task

_HEADING = b"# The flags of the run in this folder, as gluon_mp resolved them.\n"
_OF_ONE_START = ("save_dir", "resume", "nodes", "node_rank", "coordinator")
_NOT_READ_AGAIN = ("save_dir", "config", "model_parameters", "pretrained_bert_parameters")
_CUT = ("batch_size", "max_tokens", "accumulate")  # Machines may differ in all but their product.


class Command(NamedTuple):
    """One that trains."""

    name: str
    schema: Any  # A dataclass of groups, among them those of `TrainingFlags`.
    # From the user's values to the layers above the schema's defaults, of which they are one.
    layers: Callable[[Values], Sequence[Values]]
    task: Callable[[Any, Job, RunFolder], Task]  # From the flags.
    demo_line: str


@dataclass(frozen=True)
class Config:
    command: Command
    flags: Any
    # These two are only printed, as the line that resumes.
    program: str
    given: Values
    stated: list[str]  # The flags that the user has set, also in a config file.
    listener: str | None = None  # A file to which the events and the outcome are added.

    def but(self, **values: Any) -> "Config":
        flags = build(self.command.schema, values_of(self.flags) | values)
        return dataclasses.replace(self, flags=flags, given=self.given | values)

    def shared(self) -> Values:
        """The flags that are the same on all machines of a job."""
        flags = flags_of(self.command.schema)
        return {
            name: value
            for name, value in values_of(self.flags).items()
            if flags[name].kind is not Path and flags[name].group != "devices" and name not in _CUT
        }

    def inputs(self) -> list[Path]:
        """The files and globs that a run reads, also on a resume."""

        def paths(value: Any) -> list[Path]:
            if isinstance(value, tuple):
                return [path for item in value for path in paths(item)]
            return [value] if isinstance(value, Path) else []

        values = values_of(self.flags)
        return paths(tuple(values[name] for name in values if name not in _NOT_READ_AGAIN))

    def identity(self) -> dict[str, str]:
        """What tells this job from another before any file is read, wherever the files lie."""

        def outline(path: Path) -> str:
            return f"{path.stat().st_size} bytes" if path.is_file() else path.name

        values = self.shared() | self.flags.update.sizes() | {"train": self.flags.data.train}
        texts = {f"--{name}": json.dumps(value, default=outline) for name, value in values.items()}
        return {"the command": self.command.name} | texts

    def as_toml(self) -> bytes:
        values = {k: v for k, v in values_of(self.flags).items() if k not in _OF_ONE_START}
        return _HEADING + as_toml(self.command.name, self.command.schema, values)

    def as_json(self) -> bytes:
        values = {"command": self.command.name, "flags": values_of(self.flags)}
        return json.dumps(vars(self) | values, default=as_plain).encode()

    @classmethod
    def from_json(cls, data: bytes, commands: Mapping[str, Command]) -> "Config":
        own = json.loads(data)
        command = commands[own["command"]]
        values, given = (
            from_mapping(command.name, command.schema, own[k]) for k in ("flags", "given")
        )
        flags = build(command.schema, own["flags"] | values)
        return cls(**own | {"command": command, "flags": flags, "given": given})

    def tell(self, kind: str, content: Any) -> None:
        if self.listener:
            with open(self.listener, "ab", buffering=0) as file:
                file.write(json.dumps([kind, content], default=os.fspath).encode() + b"\n")


def config_file(folder: Path) -> str:
    """The name for a run's own. A user may keep theirs in its folder too."""
    usual = folder / "config.toml"
    return "resolved.toml" if usual.exists() and not _is_a_runs(usual) else usual.name


def _is_a_runs(file: Path) -> bool:
    return file.with_name(RUN_FILE).exists() and file.read_bytes().startswith(_HEADING)


def resolve(command: Command, given: Values, program: str | None = None) -> Config:
    """Defaults, the recipe, the starting model, the config file, and the user's values."""
    stated, repeats = dict(given), False
    if file := stated.pop("config", None):
        repeats = "save_dir" not in stated and _is_a_runs(file)
        place = {"save_dir": file.parent} if repeats else {}
        stated = layered(place, from_toml(command.name, command.schema, file), stated)
    flags = build(command.schema, *command.layers(rewritten(command.name, stated)))
    config = Config(command, flags, program or f"gluon-mp {command.name}", given, sorted(stated))
    folder: Path = flags.run.save_dir
    is_demo = flags.data.is_demo
    # GluonNLP's users run --only_inference in the folder that they trained in.
    may_nest = repeats or stated.get("only_inference") or is_demo and "save_dir" not in stated
    if may_nest and not flags.run.resume and (free := beside_any_run(folder)) != folder:
        return config.but(save_dir=free)
    return config
