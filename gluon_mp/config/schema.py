"""A command's schema is a frozen dataclass of flags, or of groups of them. Values are flat."""

import dataclasses
import types
import typing
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from gluon_mp.base.errors import UserError

T = TypeVar("T")
Values = dict[str, Any]  # By the flags' names.
# A flag, or a group of them, that a resume may change. Flags on how to read a file are such, and
# so are all paths, since the rows that were read are compared by their digest.
Free = Annotated[T, "free"]
NameOrFolder = Annotated[str, "name or folder"]

# A flag takes the place of these, where they come from a lower layer.
_REPLACES = {
    "batch_size": "max_tokens",
    "max_tokens": "batch_size",
    "epochs": "max_updates",
    "train": "train_weights dataset task_name data_dir",
    **dict.fromkeys(["dataset", "task_name"], "train train_weights"),
    **dict.fromkeys(["gpus", "cpu_contexts"], "gpus cpu_contexts"),
}


class Flag(NamedTuple):
    kind: Any  # Of one value: a class, or a Literal.
    depth: int  # 0 for one value, 1 for a tuple of them, 2 for a tuple of tuples.
    marks: frozenset[str]
    default: Any
    group: str | None = None


def flags_of(schema: Any) -> dict[str, Flag]:
    found, hints = {}, typing.get_type_hints(schema, include_extras=True)
    for field in dataclasses.fields(schema):
        flag = _unwrapped(hints[field.name], field.default)
        if not dataclasses.is_dataclass(flag.kind):
            found[field.name] = flag
            continue
        for name, inner in flags_of(flag.kind).items():
            default, marks = getattr(field.default, name), inner.marks | flag.marks
            found[name] = inner._replace(default=default, marks=marks, group=field.name)
    return found


def defaults_of(schema: type) -> Values:
    flags = flags_of(schema).items()
    return {name: flag.default for name, flag in flags if flag.default is not dataclasses.MISSING}


def values_of(built: Any) -> Values:
    flags = flags_of(type(built)).items()
    return {k: getattr(getattr(built, flag.group or "", built), k) for k, flag in flags}


def layered(*layers: Values) -> Values:
    """The last has the last word.

    >>> layered({"batch_size": 64, "lr": 1, "seed": 2}, {"max_tokens": 900, "lr": 3})
    {'lr': 3, 'seed': 2, 'max_tokens': 900}
    """
    values: Values = {}
    for layer in layers:
        replaced = {other for name in layer for other in _REPLACES.get(name, "").split()}
        values = {name: values[name] for name in values if name not in replaced} | layer
    return values


def build(schema: type[T], *layers: Values) -> T:
    """From its defaults and the layers above them. Names that it lacks are passed over."""
    values, groups = layered(defaults_of(schema), *layers), dict[Any, Values]()
    for name, flag in flags_of(schema).items():
        if name in values:
            groups.setdefault(flag.group, {})[name] = values[name]
        elif flag.default is dataclasses.MISSING:
            raise UserError(f"--{name} is required. See --help.")
    own = groups.pop(None, {})
    return schema(**own, **{k: type(getattr(schema, k))(**group) for k, group in groups.items()})


def at_most(flags: object, most: float, *names: str) -> None:
    for name in names:
        value = getattr(flags, name)
        if value is not None and value > most:
            raise UserError(f"--{name} must be at most {most:,}, not {value:,}.")


def at_least(flags: object, least: int, *names: str) -> None:
    for name in names:
        value = getattr(flags, name)
        if value is not None and not least <= value < float("inf"):
            raise UserError(f"--{name} must be at least {least}, not {value}.")


def fractions(flags: object, *names: str) -> None:
    for name in names:
        value = getattr(flags, name)
        if value is not None and not 0 <= value < 1:
            raise UserError(f"--{name} must be from 0 to below 1, not {value}.")


def _unwrapped(hint: Any, default: Any) -> Flag:
    depth, marks = 0, set[str]()
    while (origin := typing.get_origin(hint)) not in (None, Literal):
        hint, *rest = (part for part in typing.get_args(hint) if part is not types.NoneType)
        depth += origin is tuple
        marks.update(rest if origin is Annotated else ())
    return Flag(hint, depth, frozenset(marks | {"free"} if hint is Path else marks), default)
