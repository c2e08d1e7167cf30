"""Values as users give them, in a command line, a TOML file or a call, and back in those forms."""

import difflib
import os
import sys
import typing
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import tomlkit

from gluon_mp.base.errors import UserError
from gluon_mp.config.gluonnlp import left_out, other_names, rewrites
from gluon_mp.config.help import help_text
from gluon_mp.config.schema import Flag, Values, build, flags_of

T = TypeVar("T")
_TRUTH = {"true": True, "false": False}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number"}


class _Words(list[str]):
    """Those after one flag of a command line."""


def parse(command: str, argv: Sequence[str], schema: type[T]) -> T:
    return build(schema, from_words(command, schema, argv))


def from_words(command: str, schema: type, argv: Sequence[str]) -> Values:
    if {"-h", "--help"} & set(argv):
        print(help_text(command, schema), end="")
        sys.exit(0)
    pairs: list[tuple[str, _Words]] = []
    for word in argv:
        if word.startswith("--"):
            name, *value = word[2:].split("=", 1)
            pairs.append((name, _Words(value)))
        elif pairs:
            pairs[-1][1].append(word)
        else:
            raise UserError(f"{word} comes before any flag. See gluon-mp {command} --help.")
    return _gathered(command, schema, pairs)


def from_mapping(command: str, schema: type, values: Mapping[str, Any]) -> Values:
    """None is a flag that is not given."""
    return _gathered(command, schema, (pair for pair in values.items() if pair[1] is not None))


def from_toml(command: str, schema: type, path: Path) -> Values:
    try:
        values = tomlkit.parse(path.read_text("utf-8-sig")).unwrap()
        if (meant := values.pop("command", command)) != command:
            raise UserError(f"It is for {meant}, and this command is {command}.")
        if "config" in values:
            raise UserError("One config file cannot name another.")
        return from_mapping(command, schema, values)
    except (ValueError, tomlkit.exceptions.TOMLKitError) as error:
        raise UserError(f"--config {path}: {error}") from error


def as_toml(command: str, schema: type, values: Values) -> bytes:
    """With whole paths, so that it works in any folder."""
    flags, document = flags_of(schema), Values(command=command)
    for name, value in values.items():
        flag = flags[name]
        is_path = (
            os.path.exists(value or "") if "name or folder" in flag.marks else flag.kind is Path
        )
        if value is not None and (value != () or flag.default):
            document[name] = as_plain(value, os.path.abspath if is_path else os.fspath)
    return tomlkit.dumps(document).encode(errors="replace")


def as_words(values: Values) -> list[str]:
    """
    >>> as_words({"train": (Path("a"), Path("b")), "resume": True, "lr": 0.1})
    ['--train', 'a', '--train', 'b', '--resume', '--lr', '0.1']
    """
    words = []
    for name, value in values.items():
        for one in (value or [()]) if isinstance(value, tuple) else [value]:
            after = one if isinstance(one, tuple) else () if one is True else [one]
            words += [f"--{name}", *map(str, after)]
    return words


def as_plain(value: Any, spell: Any = os.fspath) -> Any:
    """For JSON or TOML."""
    if isinstance(value, tuple):
        return [as_plain(item, spell) for item in value]
    return spell(value) if isinstance(value, str | Path) else value


def _gathered(command: str, schema: type, pairs: Iterable[tuple[str, Any]]) -> Values:
    flags, values, spelt = flags_of(schema), Values(), dict[str, str]()
    flags |= {name: rewrite.flag for name, rewrite in rewrites(command).items()}
    for written, raw in pairs:
        name = written.replace("-", "_")
        name = other_names(command).get(name, name)
        if name not in flags:
            near = "".join(f" Is it --{n}?" for n in difflib.get_close_matches(name, flags, 1))
            cause = left_out(command, name) or f"is no flag of {command}.{near} See --help."
            raise UserError(f"--{written} {cause}")
        value = _converted(written, flags[name], raw)
        if flags[name].depth:
            value = values.get(name, ()) + value
        elif name in values and values[name] != value:
            raise UserError(
                f"--{spelt[name]} {values[name]} and --{written} {value} are two values for one "
                "setting. Give one."
            )
        values[name], spelt[name] = value, written
    return values


def _converted(name: str, flag: Flag, raw: Any) -> Any:
    items = list(raw) if isinstance(raw, list | tuple) else [raw]
    if not items and flag.kind is bool:
        return True
    if isinstance(raw, _Words):
        if not items and not (flag.depth and flag.default):
            raise UserError(f"--{name} needs {'one or more values' if flag.depth else 'a value'}.")
        if len(items) > 1 and not flag.depth:
            raise UserError(f"--{name} takes one value, and has {len(items)}: {', '.join(items)}.")
        items = [items] if flag.depth == 2 else items
    if not flag.depth:  # A list is for flags such as --gpus 0,1.
        return _one(name, flag.kind, ",".join(map(str, items)))
    if flag.kind is float:
        items = [part for item in items for part in str(item).split(",")]
    return tuple(_converted(name, flag._replace(depth=flag.depth - 1), item) for item in items)


def _one(name: str, kind: Any, text: str) -> Any:
    choices = {str(choice): choice for choice in typing.get_args(kind)}
    try:
        return choices[text] if choices else _TRUTH[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        wanted = f"one of {', '.join(choices)}" if choices else _KINDS[kind]
        raise UserError(f"--{name} takes {wanted}, not {text!r}.") from None
