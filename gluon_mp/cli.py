"""`gluon-mp COMMAND`. The scripts in `scripts/` are the same commands."""

import functools
import importlib
import logging
import shlex
import sys
import warnings
from collections.abc import Callable, Sequence

from gluon_mp.base.console import as_shown, show_messages
from gluon_mp.base.errors import RunStopped, explain
from gluon_mp.cluster.devices import reuse_freed_memory
from gluon_mp.config.given import from_words

# The modules in `commands/`, by the command. The tasks bring the others.
_SHARED = {name: name for name in ("predict", "evaluate", "doctor", "launch", "install_cuda")}
_SHARED["export_bert"] = "export"


def main(argv: Sequence[str] | None = None, program: str | None = None) -> int:
    """Returns the exit status: 2 for a user's mistake, 1 for another failure."""
    name, *words = (sys.argv[1:] if argv is None else argv) or [""]
    return exit_status(functools.partial(_run, name, words, program))


def script(command: str) -> None:
    sys.exit(main([command, *sys.argv[1:]], shlex.join([sys.executable, sys.argv[0]])))


def exit_status(work: Callable[[], None], tell: Callable[[RunStopped], None] | None = None) -> int:
    """An error that is no bug gets its message alone, on standard error unless it is told."""
    reuse_freed_memory()
    show_messages()
    for library in ("matplotlib", "sacrebleu", "huggingface_hub"):
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="mxnet|gluonnlp")
            work()
    except (Exception, KeyboardInterrupt) as error:
        if not (known := explain(error)):
            raise
        if tell:
            tell(known)
        else:
            message = str(known) if known.status > 128 else f"Error: {known}"
            print(as_shown(message, sys.stderr), file=sys.stderr)
        return known.status
    return 0


def schemas() -> dict[str, type]:
    """Each command's flags."""
    from gluon_mp.tasks.all import TASKS

    own = {one.name: one.schema for task in TASKS for one in task.commands}
    own |= {tool.name: tool.schema for task in TASKS for tool in task.tools}
    shared = {
        name: importlib.import_module(f"gluon_mp.commands.{_SHARED[name]}") for name in _SHARED
    }
    return own | {name: module.Flags for name, module in shared.items()}


def _run(written: str, words: Sequence[str], program: str | None) -> None:
    if (name := written.replace("-", "_")) in _SHARED:
        return importlib.import_module(f"gluon_mp.commands.{_SHARED[name]}").main(words)
    # Only now, as `launch` and `install_cuda` need no task's libraries.
    from gluon_mp.tasks.all import TASKS, TRAINING
    from gluon_mp.training.command import run_training
    from gluon_mp.training.config import resolve

    if command := TRAINING.get(name):
        return run_training(resolve(command, from_words(name, command.schema, words), program))
    for tool in (tool for task in TASKS for tool in task.tools if tool.name == name):
        return tool.main(words)
    summaries = {
        name: f"{kind.__doc__}".split(". ")[0].rstrip(".") for name, kind in schemas().items()
    }
    listed = "\n".join(f"  {name:19}{summary}." for name, summary in summaries.items())
    asked = written in ("-h", "--help")
    print(f"usage: gluon-mp COMMAND [--help]\n\n{listed}", file=sys.stdout if asked else sys.stderr)
    sys.exit(0 if asked else 2)
