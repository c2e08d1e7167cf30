"""The flags that decide a run's result. They are the same on all workers, and on a resume."""

import dataclasses
import typing
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from gluon_mp.base.errors import UserError
from gluon_mp.comm.workers import Workers

_FREE_GROUPS = ("run", "devices")


class Settings(NamedTuple):
    values: dict[str, Any]
    # What a run from before a flag existed did. So a new flag's default in its own class must be
    # the old behaviour, whatever default a command gives it.
    defaults: dict[str, Any]


def settings_of(flags: Any) -> Settings:
    """Of a command's flags, whose fields are groups."""
    found = Settings({}, {})
    for group in _bound_fields(flags):
        if group.name not in _FREE_GROUPS:
            given = getattr(flags, group.name)
            for flag in _bound_fields(given):
                found.values[flag.name] = getattr(given, flag.name)
                found.defaults[flag.name] = flag.default
    return found


def check_workers_agree(workers: Workers, values: dict[str, Any]) -> None:
    first, *others = workers.gather(values)
    for rank, theirs in enumerate(others, 1):
        if found := differences(first, theirs, "on rank 0", f"on rank {rank}"):
            raise UserError(f"The workers were not given the same job: {found}.")


def differences(old: dict[str, Any], new: dict[str, Any], was: str, now: str) -> str:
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


def _bound_fields(flags: Any) -> list[dataclasses.Field[Any]]:
    hints = typing.get_type_hints(type(flags), include_extras=True)
    return [flag for flag in dataclasses.fields(flags) if not _is_free(hints[flag.name])]


def _is_free(hint: Any) -> bool:
    if typing.get_origin(hint) is Annotated:
        return "free" in hint.__metadata__ or _is_free(hint.__origin__)
    return hint is Path or any(map(_is_free, typing.get_args(hint)))
