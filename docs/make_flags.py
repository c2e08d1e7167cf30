"""Writes flags.md from the commands' own flags: python docs/make_flags.py"""

import ast
import dataclasses
import functools
import importlib
import inspect
import itertools
import typing
from collections import Counter, defaultdict
from pathlib import Path

from gluon_mp.cli import COMMANDS

HEAD = """# Flags

`python docs/make_flags.py` writes this page from the code. A command has the flags of every
section that names it, and `--help` lists them. Dashes work in place of underscores.
"""
LEAST_FLAGS_OF_A_SHARED_SECTION = 4


def flags_class(command):
    return importlib.import_module(f"gluon_mp.{COMMANDS[command][0]}").Flags


@functools.cache
def docstrings(kind):
    found = {}
    for base in filter(dataclasses.is_dataclass, reversed(kind.__mro__)):
        body = ast.parse(inspect.getsource(base)).body[0].body
        for field, after in itertools.pairwise(body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[field.target.id] = " ".join(after.value.value.split())
    return found


def parts(hint):
    """A type and all that is written inside it."""
    yield hint
    for inner in typing.get_args(hint):
        yield from parts(inner)


def flags(kind, defaults=None):
    """Each flag's names, meaning and default."""
    hints = typing.get_type_hints(kind, include_extras=True)
    for field in dataclasses.fields(kind):
        default = getattr(defaults, field.name, field.default)
        inside = list(parts(hints[field.name]))
        if groups := [p for p in inside[:2] if isinstance(p, type) and dataclasses.is_dataclass(p)]:
            yield from flags(groups[0], default)
            continue
        aliases = [alias for part in inside for alias in getattr(part, "aliases", None) or ()]
        choices = [
            f"`{choice}`"
            for part in inside
            if typing.get_origin(part) is typing.Literal
            for choice in typing.get_args(part)
        ]
        meaning = docstrings(kind)[field.name].replace("|", "\\|").replace("<", "&lt;")
        names = ", ".join(f"`{name}`" for name in [f"--{field.name}", *aliases])
        yield names, f"{', '.join(choices)}. {meaning}" if choices else meaning, _shown(default)


def page():
    defaults = defaultdict(dict)
    for command in COMMANDS:
        for names, meaning, default in flags(flags_class(command)):
            defaults[names, meaning][command] = default
    sharing = Counter(tuple(by_command) for by_command in defaults.values())
    sections = defaultdict(list)
    for (names, meaning), by_command in defaults.items():
        together = sharing[tuple(by_command)] >= LEAST_FLAGS_OF_A_SHARED_SECTION
        for part in [by_command] if together else [{c: d} for c, d in by_command.items()]:
            sections[tuple(part)].append(f"| {names} | {_listed(part)} | {meaning} |\n")
    text, order = HEAD, list(COMMANDS)
    for commands in sorted(sections, key=lambda them: (-len(them), order.index(them[0]))):
        text += f"\n## {', '.join(commands)}\n\n| Flag | Default | Meaning |\n|---|---|---|\n"
        text += "".join(sections[commands])
    return text


def _shown(default):
    if default is dataclasses.MISSING:
        return "Required"
    if isinstance(default, tuple):
        return " ".join(map(str, default))
    return "" if default is None or default is False else str(default)


def _listed(by_command):
    commands = defaultdict(list)
    for command, default in by_command.items():
        commands[default].append(command)
    if len(commands) == 1:
        return next(iter(commands))
    return "; ".join(f"{value} ({', '.join(them)})" for value, them in commands.items() if value)


if __name__ == "__main__":
    Path(__file__).with_name("flags.md").write_text(page(), "utf-8")
