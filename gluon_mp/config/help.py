"""A command's `--help`: the flags that most people need, and then the others by group."""

import argparse
import ast
import dataclasses
import functools
import inspect
import itertools
import textwrap
import typing
from pathlib import Path
from typing import Any

from gluon_mp.config.gluonnlp import other_names, rewrites
from gluon_mp.config.schema import Flag, flags_of

# In the order in which a user meets them. Each command shows those that it has.
_COMMON = """
    train valid test src_lang tgt_lang bert_model model input output format save_dir epochs
    batch_size lr accumulate dtype gpus processes resume
"""
_VALUES = {Path: "PATH", int: "N", float: "X", str: "TEXT"}


def help_text(command: str, schema: type) -> str:
    formatter = functools.partial(argparse.HelpFormatter, max_help_position=28)
    usage = f"gluon-mp {command} [FLAGS]"
    parser = argparse.ArgumentParser(
        usage=usage, description=schema.__doc__, formatter_class=formatter, add_help=False
    )
    flags, aliases = flags_of(schema), other_names(command)

    def owner(flag: Flag) -> type:
        return type(getattr(schema, flag.group)) if flag.group else schema

    def add(section: Any, name: str) -> None:
        flag = flags.pop(name)
        text = _descriptions(owner(flag)).get(name, "")
        others = [f"--{theirs}" for theirs, ours in aliases.items() if ours == name]
        text += _default(flag, text) + f" Also {', '.join(others)}." * bool(others)
        _add_flag(section, name, flag, text)

    common = parser.add_argument_group("The flags that most people need")
    for name in filter(flags.__contains__, _COMMON.split()):
        add(common, name)
    for group, names in itertools.groupby(list(flags), lambda name: flags[name].group):
        title = "Other flags"
        if group:
            title = " ".join(f"{type(getattr(schema, group)).__doc__}".split()).removesuffix(".")
        section = parser.add_argument_group(textwrap.fill(title, 78))
        for name in list(names):
            add(section, name)
    section = parser.add_argument_group("Flags of GluonNLP's script that stand for others")
    for name, rewrite in rewrites(command).items():
        _add_flag(section, name, rewrite.flag, rewrite.meaning)
    return parser.format_help()


def _add_flag(section: Any, name: str, flag: Flag, text: str) -> None:
    choices = ",".join(map(str, typing.get_args(flag.kind)))
    value: dict[str, Any] = {"action": "store_true"}
    if flag.kind is not bool:
        value = {"metavar": f"{{{choices}}}" if choices else _VALUES[flag.kind]}
        value["metavar"] += " ..." * bool(flag.depth)
    section.add_argument(f"--{name}", help=text.replace("%", "%%"), **value)


def _default(flag: Flag, text: str) -> str:
    """Unless the text says how it is chosen."""
    value = flag.default
    if value is dataclasses.MISSING:
        return " Required."
    if value is None or value is False or value == () or "Default" in text:
        return ""
    return f" Default: {' '.join(map(str, value)) if flag.depth else value}."


@functools.cache
def _descriptions(schema: type) -> dict[str, str]:
    """The string under each field, which Python keeps only in the source."""
    found = {}
    for base in reversed(schema.__mro__):
        if base.__module__.startswith("gluon_mp."):  # Not one that was made of others at run time.
            definition: Any = ast.parse(inspect.getsource(base)).body[0]
            for field, after in itertools.pairwise(definition.body):
                if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                    found[ast.unparse(field.target)] = ast.literal_eval(after.value)
    return found
